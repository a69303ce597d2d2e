// What the tenant has had transcribed, and its limits.

import { el } from "../common/dom.js";
import { count, dotted, duration } from "../common/format.js";

const DAYS_SHOWN = 14;
const DAY_MS = 86_400_000;

function recentDays(days) {
  const seconds = new Map(days.map(({ day, audio_seconds }) => [day, audio_seconds]));
  return Array.from({ length: DAYS_SHOWN }, (_, index) => {
    const [day] = new Date(Date.now() - (DAYS_SHOWN - 1 - index) * DAY_MS).toISOString().split("T");
    return { day, seconds: seconds.get(day) ?? 0 };
  });
}

function chart(days) {
  const most = Math.max(...days.map(({ seconds }) => seconds)) || 1;
  const columns = days.map(({ day, seconds }) => {
    const title = `${day}: ${duration(seconds)}`;
    const column = el("li", { title }, el("span", { class: "unseen" }, title));
    column.style.setProperty("--share", `${(100 * seconds) / most}%`);
    return column;
  });
  const axis = [`${DAYS_SHOWN - 1} days ago`, "Today (UTC)"].map((end) => el("span", {}, end));
  return el(
    "div",
    {},
    el("ol", { class: "days", "aria-label": "Audio by day" }, columns),
    el("p", { class: "axis muted small", "aria-hidden": "true" }, axis),
  );
}

export function usageCard({ audio_seconds, jobs, days, limits }) {
  const { requests_per_minute: rate, queued_jobs: queue } = limits;
  const bounds = dotted(
    rate && `${count(rate, "request")} a minute`,
    queue && `${count(queue, "job")} at once`,
  );
  const total = el("strong", {}, duration(audio_seconds));
  return el(
    "section",
    { class: "card padded stack", "aria-label": "Your usage" },
    el("h2", {}, "Your usage"),
    el("p", {}, total, ` of audio · ${count(jobs, "job")} done`),
    chart(recentDays(days)),
    bounds && el("p", { class: "muted small" }, `Limits: ${bounds}`),
  );
}
