// The facts of a job.

import { el, redrawing } from "../common/dom.js";
import {
  bytes,
  clock,
  dateTime,
  duration,
  languageName,
  number,
  percent,
  vendorName,
} from "../common/format.js";
import { POLICIES, isRedacted } from "../common/redaction.js";
import { panel } from "./panel.js";

const SHOWN_RULES = 10;

function language({ language: code, language_probability: probability, options }) {
  if (!code) return null;
  const isDetected = !options.language && probability !== null;
  return `${languageName(code)}${isDetected ? ` (${percent(probability)})` : ""}`;
}

function speakers({ diarize, speakers: exactly, min_speakers: least, max_speakers: most }) {
  if (!diarize) return null;
  const bounds = [least && `at least ${least}`, most && `at most ${most}`].filter(Boolean);
  return exactly ? `${exactly}, as given` : ["Asked for", ...bounds].join(", ");
}

/** Keeps right-to-left names in their order within a list, as `<bdi>` would. */
function isolated(name) {
  return `\u2068${name}\u2069`;
}

function part({ start = 0, end = null }) {
  const exactly = (seconds) => clock(seconds) + number(seconds % 1, 3).slice(1);
  if (end === null) return start > 0 && `From ${exactly(start)} to the end`;
  return `From ${exactly(start)} to ${exactly(end)}`;
}

function replacements({ replacements: rules = [] }) {
  const phrase = ({ from, to }) =>
    `${from.map(isolated).join(", ")} → ${to ? isolated(to) : "nothing"}`;
  const rest = rules.length > SHOWN_RULES && `and ${number(rules.length - SHOWN_RULES)} more`;
  return [...rules.slice(0, SHOWN_RULES).map(phrase), rest].filter(Boolean).join("\n");
}

function audio({ audio_state: state, options }) {
  if (state === "erased") return "Erased";
  if (state === "masked") {
    const sound = options.redact_audio === "beep" ? "beeps" : "silence";
    return `Masked with ${sound}. The original is erased`;
  }
  return options.keep_audio === false && "To be erased when the job ends";
}

function facts(job) {
  const { options, started_at: start, ended_at: end } = job;
  const shares = Object.entries(job.accelerators).map(
    ([kind, seconds]) => `${vendorName(kind)}: ${duration(seconds)}`,
  );
  return {
    Submitted: dateTime(job.created_at),
    Took: start && end && duration((Date.parse(end) - Date.parse(start)) / 1000),
    Size: job.audio_bytes !== null && bytes(job.audio_bytes),
    Part: part(options),
    Language: language(job),
    Task: options.task === "translate" && "Translate into English",
    Model: job.models?.join(", ") || job.model,
    "Heard on": shares.join(", "),
    Channels: options.channels === "separate" && "Separate",
    "Channel names": options.channel_names?.map(isolated).join(", "),
    Speakers: speakers(options),
    Hotwords: options.hotwords?.join(", "),
    Replacements: replacements(options),
    Redaction: isRedacted(job) && options.redact.map((name) => POLICIES[name] ?? "All").join(", "),
    Audio: audio(job),
    Source: job.audio_url,
    Metadata: job.metadata && JSON.stringify(job.metadata),
    ID: job.id,
  };
}

export function detailsPanel() {
  const list = el("dl", { class: "facts" });
  const show = redrawing(list, (known) =>
    known.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );
  return {
    element: panel("Details", list),
    update: (job) => show(Object.entries(facts(job)).filter(([, value]) => value)),
  };
}
