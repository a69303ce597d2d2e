// How a job is named and summed up, wherever it is shown.

import { dotted, duration, languageName } from "./format.js";
import { badge } from "./notices.js";
import { isRedacted } from "./redaction.js";

export const STATUSES = {
  queued: { label: "Queued", tone: "plain", icon: "clock" },
  processing: { label: "Processing", tone: "busy", icon: "sound" },
  completed: { label: "Completed", tone: "good", icon: "check" },
  failed: { label: "Failed", tone: "bad", icon: "error" },
  cancelled: { label: "Cancelled", tone: "plain", icon: "stop" },
};

export function isActive(job) {
  return job.status === "queued" || job.status === "processing";
}

export function lacksSpeakers(job) {
  return job.warnings.some(({ code }) => code === "diarization_failed");
}

export function statusBadge(status) {
  const { tone, icon, label } = STATUSES[status];
  return badge(tone, icon, label);
}

export function jobName(job) {
  const lastOfPath = job.audio_url?.split(/[?#]/)[0].split("/").filter(Boolean).at(-1);
  return job.filename || lastOfPath || job.id;
}

export function jobSummary(job) {
  const language = job.language && languageName(job.language);
  const redacted = job.status === "completed" && isRedacted(job) && "Redacted";
  return dotted(job.duration && duration(job.duration), language, job.model, redacted);
}
