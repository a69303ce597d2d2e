// The text of live streams: closed utterances, and below them the one that is open.

import { el, setText } from "../common/dom.js";
import { gapNote, timedRow } from "../transcript/rows.js";

const speech = (attributes, ...content) =>
  el("p", { class: "speech", dir: "auto", ...attributes }, content);

export class Captions {
  // A screen reader says each of these once, and is spared the drafts.
  #closed = el("div", { role: "log", "aria-label": "Transcript" });
  #settled = el("span", { class: "settled" });
  #tentative = el("span", { class: "tentative" });
  #open = timedRow(null, speech({}, this.#settled, this.#tentative));
  #lines = [];
  // Each stream counts from 0, and the page goes on from the last.
  #offset = 0;
  #lastEnd = 0;
  element = el("div", { class: "transcript captions" }, this.#closed, this.#open);

  constructor() {
    this.#draft("", "");
  }

  get isEmpty() {
    return this.#open.hidden && !this.#closed.hasChildNodes();
  }

  get text() {
    return [...this.#lines, this.#open.textContent.trim()].filter(Boolean).join("\n");
  }

  take(message) {
    const { type, start, end, text, language, reason } = message;
    if (type === "partial") this.#draft(message.settled, message.tentative);
    if (type === "gap") this.#add(start, end, gapNote({ reason, start, end, isLoss: true }));
    if (type === "warning") this.#add(start, start, el("p", { class: "gap loss" }, message.message));
    if (type === "final") {
      this.#add(start, end, speech({ lang: language }, text));
      this.#lines.push(text);
      this.#draft("", "");
    }
  }

  /** A stream that broke leaves an utterance open. Its words are the best that there will be. */
  endStream(seconds) {
    const text = this.#open.textContent.trim();
    if (text) {
      this.#add(this.#lastEnd, seconds, speech({ class: "speech tentative" }, text));
      this.#lines.push(text);
    }
    this.#draft("", "");
    this.#offset = this.isEmpty ? 0 : this.#offset + seconds;
    this.#lastEnd = 0;
  }

  #add(start, end, content) {
    this.#closed.append(timedRow(this.#offset + start, content));
    this.#lastEnd = end;
  }

  #draft(settled, tentative) {
    setText(this.#settled, settled);
    setText(this.#tentative, tentative);
    this.#open.hidden = !(settled + tentative).trim();
  }
}
