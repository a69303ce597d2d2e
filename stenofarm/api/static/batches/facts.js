// How a batch is named and summed up, wherever it is shown.

import { dotted, number } from "../common/format.js";
import { STATUSES } from "../common/job-facts.js";
import { badge } from "../common/notices.js";

export const ITEM_STATUSES = {
  ...STATUSES,
  unchanged: { label: "Unchanged", tone: "plain", icon: "check" },
  skipped: { label: "Skipped", tone: "plain", icon: "close" },
};
export const FORMATS = {
  json: "JSON",
  txt: "Text",
  paragraphs_txt: "Paragraphs",
  docx: "Word",
  srt: "SubRip",
  vtt: "WebVTT",
  ttml: "TTML",
  ass: "ASS",
  csv: "CSV",
  words_csv: "CSV of words",
  paragraphs: "Paragraph JSON",
  podcast: "Podcasting 2.0",
  rttm: "RTTM",
};

export function itemBadge(status) {
  const { tone, icon, label } = ITEM_STATUSES[status];
  return badge(tone, icon, label);
}

/** A batch that has completed may have failed recordings, and should not look all well. */
export function batchBadge({ status, counts }) {
  const isPartial = status === "completed" && counts.failed > 0;
  return isPartial ? badge("warning", "warning", "Has failures") : itemBadge(status);
}

export function batchSummary({ counts, status }) {
  const present = Object.keys(ITEM_STATUSES).filter((name) => counts[name]);
  const tally = dotted(...present.map((name) => `${number(counts[name])} ${name}`));
  return tally || (status === "completed" ? "No recordings were found" : "");
}
