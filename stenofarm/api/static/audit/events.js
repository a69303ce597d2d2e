// How an event of the audit log is worded.

import { el } from "../common/dom.js";

export const ACTIONS = {
  "job.submitted": "Job submitted",
  "job.read": "Job read",
  "job.cancelled": "Job cancelled",
  "job.retried": "Job retried",
  "job.deleted": "Job deleted",
  "transcript.read": "Transcript read",
  "transcript.corrected": "Transcript corrected",
  "audio.downloaded": "Audio fetched",
  "audio.deleted": "Audio deleted",
  "batch.submitted": "Batch submitted",
  "batch.cancelled": "Batch cancelled",
  "batch.retried": "Batch retried",
  "batch.deleted": "Batch deleted",
  "webhook.redelivered": "Webhook sent again",
  "voice.enrolled": "Voice enrolled",
  "voice.deleted": "Voice erased",
  "stream.opened": "Live stream opened",
  "key.created": "Key created",
  "key.revoked": "Key revoked",
  "retention.changed": "Retention changed",
  "limits.changed": "Limits changed",
  "secret.rotated": "Webhook secret changed",
};
const DETAILS = {
  "transcript.read": { search: "in a search", revisions: "its revisions" },
  "audio.downloaded": { range: "in part" },
};
const KEYLESS_ACTORS = { operator: "The operator", retention: "Retention" };

export function actionName({ action }) {
  return ACTIONS[action] ?? action;
}

export function detailText({ action, detail }) {
  return DETAILS[action]?.[detail] ?? detail;
}

export function actorName({ actor, key_id, key_label }) {
  return el("bdi", { title: key_id }, key_label ?? key_id ?? KEYLESS_ACTORS[actor] ?? actor);
}

export function eventTime({ at }) {
  const text = new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  return el("time", { datetime: at }, text);
}
