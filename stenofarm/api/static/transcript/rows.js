// Draws one row of a transcript.

import { el } from "../common/dom.js";
import { clock, duration, percent } from "../common/format.js";
import { icon } from "../common/icons.js";
import { describeMask } from "../common/redaction.js";
import { requiring } from "../common/scope.js";
import { firstWhere } from "./bisect.js";

// As many as transcript.css has.
const PARTY_COLOURS = 8;
const GAP_LABELS = {
  no_speech: "No speech",
  outside_range: "Not transcribed: outside the chosen range",
  undecodable: "The recording is damaged",
  unreliable: "Speech that could not be made out",
  unspoken: "In the script, but not heard",
};

export function wordId(word) {
  return `word-${word.index}`;
}

/** A stretch of the text, with the parts that match the search marked. */
function marked(text, from, to, { matches, current }) {
  const pieces = [];
  let index = firstWhere(matches, (match) => match.to > from);
  for (; from < to && matches[index]?.from < to; index++) {
    const match = matches[index];
    const [start, end] = [Math.max(match.from, from), Math.min(match.to, to)];
    const mark = el("mark", { class: match === current && "current" }, text.slice(start, end));
    pieces.push(text.slice(from, start), mark);
    from = end;
  }
  return [...pieces, text.slice(from, to)];
}

function wordSpan(word, content) {
  const attributes = {
    id: wordId(word),
    class: word.isDoubtful ? "word doubtful" : "word",
    title: word.isDoubtful && `Doubtful: the model’s confidence is ${percent(word.confidence)}`,
    "data-word": word.index,
  };
  const mask = word.redacted && { class: "word masked", title: describeMask(word.redacted) };
  const edited = word.isEdited && { class: "word edited", title: "Corrected" };
  return el("span", { ...attributes, ...mask, ...edited }, content);
}

function speech(row, { text, parties }, search) {
  const pieces = [];
  let reached = row.from;
  for (const word of row.words) {
    pieces.push(marked(text, reached, word.from, search));
    pieces.push(wordSpan(word, marked(text, word.from, word.to, search)));
    reached = word.to;
  }
  pieces.push(marked(text, reached, row.to, search));
  const colour = `party party-${parties.indexOf(row.party) % PARTY_COLOURS}`;
  const pencil = requiring("submit", icon("edit"));
  return [
    row.party && row.isNewParty && el("bdi", { class: colour }, row.party, pencil),
    el("p", { class: "speech", lang: row.language, dir: "auto" }, pieces),
  ];
}

export function gapNote({ reason, start, end, isLoss, quote }, control) {
  const label = isLoss && quote ? "Not in the script" : (GAP_LABELS[reason] ?? reason);
  return el(
    "p",
    { class: isLoss ? "gap loss" : "gap" },
    isLoss && icon("warning"),
    el(
      "span",
      {},
      end > start ? `${label} · ${duration(end - start)}` : label,
      quote && [": ", el("q", { dir: "auto" }, quote)],
    ),
    control,
  );
}

/** `start` is null while it is not known. */
export function timedRow(start, content, index) {
  return el(
    "div",
    { class: "row", "data-row": index },
    el("span", { class: "stamp" }, start !== null && clock(start)),
    el("div", {}, content),
  );
}

export function drawRow(row, transcript, search) {
  if (row.words) return timedRow(row.start, speech(row, transcript, search), row.index);
  // A gap does not say on which of separate channels its words would be.
  const takesWords = row.isLoss && (transcript.speech[0]?.channel ?? null) === null;
  const add = takesWords && el("button", { class: "link add-words" }, "Add words");
  return timedRow(row.start, gapNote(row, add && requiring("submit", add)), row.index);
}
