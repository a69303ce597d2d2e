// Numbers, times and codes as people read them.

const MINUTE = 60;
const HOUR = 3600;
const DAY = 86400;
const RECENT_SECONDS = 7 * DAY;
const BYTE_UNITS = ["bytes", "kB", "MB", "GB", "TB"];
const VENDORS = {
  cpu: "CPU",
  gpu: "Any GPU",
  any: "Any worker",
  nvidia: "NVIDIA",
  amd: "AMD",
  metax: "MetaX",
  iluvatar: "Iluvatar",
  mthreads: "Moore Threads",
  ascend: "Ascend",
};

const languageNames = new Intl.DisplayNames("en", { type: "language" });
const relativeTime = new Intl.RelativeTimeFormat("en", { style: "short" });

/** As a player shows it: 1:05, or 2:01:05. */
export function clock(seconds) {
  const whole = Math.floor(seconds);
  const [hours, minutes] = [Math.floor(whole / HOUR), Math.floor((whole % HOUR) / MINUTE)];
  const padded = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(whole % MINUTE)}`;
}

/** In its two largest units: 9 s, 1 min 5 s, or 2 h 1 min. */
export function duration(seconds) {
  if (seconds > 0 && seconds < 1) return `${Math.max(seconds, 0.1).toFixed(1)} s`;
  const whole = Math.round(seconds);
  if (whole < MINUTE) return `${whole} s`;
  const [large, small, largeUnit, smallUnit] =
    whole < HOUR ? [MINUTE, 1, "min", "s"] : [HOUR, MINUTE, "h", "min"];
  const rest = Math.floor((whole % large) / small);
  return `${number(Math.floor(whole / large))} ${largeUnit}${rest ? ` ${rest} ${smallUnit}` : ""}`;
}

export function number(value, maximumFractionDigits = 0) {
  return value.toLocaleString("en", { maximumFractionDigits });
}

export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** Rounded down, so that nothing unfinished is at 100%. */
export function percent(share) {
  return `${Math.floor(share * 100)}%`;
}

export function timesRealTime(speed) {
  return `${number(speed, speed < 100 ? 1 : 0)}×`;
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), BYTE_UNITS.length - 1);
  return `${number(size / 1000 ** power, power > 1 ? 1 : 0)} ${BYTE_UNITS[power]}`;
}

export function dateTime(iso) {
  return new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

export function timeOfDay(iso) {
  return new Date(iso).toLocaleTimeString();
}

export function ago(iso) {
  const seconds = (Date.now() - Date.parse(iso)) / 1000;
  if (seconds < MINUTE) return "just now";
  if (seconds < HOUR) return relativeTime.format(-Math.floor(seconds / MINUTE), "minute");
  if (seconds < DAY) return relativeTime.format(-Math.floor(seconds / HOUR), "hour");
  if (seconds < RECENT_SECONDS) return relativeTime.format(-Math.floor(seconds / DAY), "day");
  return new Date(iso).toLocaleDateString(undefined, { dateStyle: "medium" });
}

export function languageName(code) {
  try {
    return languageNames.of(code);
  } catch {
    // A checkpoint may have codes of its own.
    return code;
  }
}

export function vendorName(accelerator) {
  return VENDORS[accelerator] ?? accelerator;
}

/** Leaves out the facts that are not known. */
export function dotted(...facts) {
  return facts.filter(Boolean).join(" · ");
}
