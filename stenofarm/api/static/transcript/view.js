// Shows a transcript in step with its recording, and takes clicks and keys on its words.

import { el } from "../common/dom.js";
import { icon } from "../common/icons.js";
import { Blocks } from "./blocks.js";
import { wordAfterKey } from "./keys.js";
import { KEYS_HELP_ID } from "./legend.js";
import { drawRow, wordId } from "./rows.js";

// As shares of the room under the toolbar: a word below the first is brought up to the second.
const LOWEST_PLACE = 0.85;
const RESTING_PLACE = 0.3;
// The page does not follow the speech so soon after it was scrolled.
const SCROLL_TRUCE_MS = 1500;

const spanOf = (word) => (word ? document.getElementById(wordId(word)) : null);
const isStill = () => matchMedia("(prefers-reduced-motion: reduce)").matches;

export class TranscriptView {
  // One tab stop for all the words. The focus stays here, as words come and go with scrolling.
  element = el("div", {
    class: "transcript",
    role: "group",
    tabindex: 0,
    hidden: true,
    "aria-label": "Transcript",
    "aria-describedby": KEYS_HELP_ID,
    onclick: (event) => this.#onClick(event),
    onkeydown: (event) => this.#onKey(event),
    onfocus: () => this.element.matches(":focus-visible") && this.#placeCursorInSight(),
  });
  returnButton = el(
    "button",
    { class: "button primary return", hidden: true, onclick: () => this.#returnToSpeech() },
    icon("sound"),
    "Follow the speech",
  );
  #recording;
  #toolbar;
  #blocks;
  #transcript = null;
  #search = { matches: [] };
  #spoken = [];
  #lastSpoken = null;
  #cursor = null;
  #scrolledAt = -Infinity;
  #frame = 0;

  /** `toolbar` sticks to the top of the viewport, and hides the words beneath it. */
  constructor({ recording, toolbar, signal }) {
    [this.#recording, this.#toolbar] = [recording, toolbar];
    this.#blocks = new Blocks(this.element, {
      drawRow: (row) => drawRow(row, this.#transcript, this.#search),
      onBuilt: () => this.#paint(),
      signal,
    });
    recording.addEventListener("change", () => this.#keepTime(), { signal });
    addEventListener("scroll", () => (this.#scrolledAt = performance.now()), { signal });
    signal.addEventListener("abort", () => cancelAnimationFrame(this.#frame));
  }

  show(transcript) {
    this.#transcript = transcript;
    this.#cursor = transcript.words[this.#cursor?.index];
    this.element.hidden = !transcript.rows.length;
    this.#blocks.show(transcript.rows);
    this.#keepTime();
  }

  mark(matches, current) {
    if (!matches.length && !this.#search.matches.length) return;
    this.#search = { matches, current };
    this.#blocks.redraw();
  }

  revealMatch(match) {
    this.#moveCursor(this.#transcript.wordAt(match.from));
  }

  revealSpoken() {
    const word = this.#transcript?.begunBy(this.#recording.time)[0] ?? this.#transcript?.words[0];
    if (word) this.#moveCursor(word);
  }

  #returnToSpeech() {
    this.revealSpoken();
    this.element.focus({ preventScroll: true });
  }

  #keepTime() {
    cancelAnimationFrame(this.#frame);
    if (!this.#transcript) return;
    const { time, isPlaying } = this.#recording;
    const spoken = this.#transcript.spokenAt(time);
    if (spoken.length !== this.#spoken.length || spoken.some((w) => !this.#spoken.includes(w))) {
      this.#spoken = spoken;
      this.#paint();
      if (isPlaying && spoken.length) this.#follow(spoken[0]);
      this.#lastSpoken = spoken[0] ?? this.#lastSpoken;
    }
    this.returnButton.hidden = !isPlaying || !this.#lastSpoken || this.#isInSight(this.#lastSpoken);
    // The recording itself tells its time only a few times a second.
    if (isPlaying) this.#frame = requestAnimationFrame(() => this.#keepTime());
  }

  /** A reader who has scrolled away from the speech is left there. */
  #follow(word) {
    const isLeftAlone = performance.now() - this.#scrolledAt > SCROLL_TRUCE_MS;
    if (isLeftAlone && this.#isInSight(this.#lastSpoken)) {
      this.#reveal(word, isStill() ? "instant" : "smooth");
    }
  }

  #paint() {
    for (const span of this.element.querySelectorAll(".spoken, .cursor")) {
      span.classList.remove("spoken", "cursor");
    }
    for (const word of this.#spoken) spanOf(word)?.classList.add("spoken");
    const cursor = spanOf(this.#cursor);
    cursor?.classList.add("cursor");
    if (cursor) this.element.setAttribute("aria-activedescendant", cursor.id);
    else this.element.removeAttribute("aria-activedescendant");
  }

  #isInSight(word) {
    const box = spanOf(word)?.getBoundingClientRect();
    return box?.bottom > this.#toolbar.getBoundingClientRect().bottom && box.top < innerHeight;
  }

  #reveal(word, behavior = "instant") {
    this.#blocks.require(word.row);
    const { top } = spanOf(word).getBoundingClientRect();
    const covered = this.#toolbar.offsetHeight;
    const place = (top - covered) / (innerHeight - covered);
    if (place < 0 || place > LOWEST_PLACE) {
      scrollBy({ top: (place - RESTING_PLACE) * (innerHeight - covered), behavior });
    }
    this.#blocks.settle();
  }

  #moveCursor(word) {
    this.#cursor = word;
    this.#reveal(word);
    this.#paint();
  }

  #placeCursorInSight() {
    if (this.#isInSight(this.#cursor)) return;
    const { words } = this.#transcript;
    const built = [...this.element.querySelectorAll(".word")].map((s) => words[s.dataset.word]);
    const word = [...this.#spoken, ...built].find((each) => this.#isInSight(each)) ?? words[0];
    if (word) this.#moveCursor(word);
  }

  #onClick({ target }) {
    // The click that ends a selection is not meant for the player.
    if (!getSelection().isCollapsed) return;
    const word = this.#transcript.words[target.closest(".word")?.dataset.word];
    const row = this.#transcript.rows[target.closest(".stamp, .gap")?.closest(".row").dataset.row];
    if (!word && !row) return;
    this.#cursor = word ?? row.words?.[0] ?? this.#cursor;
    this.#paint();
    this.#recording.seek((word ?? row).start);
  }

  #onKey(event) {
    const { words } = this.#transcript;
    if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey || !words.length) return;
    if (event.key === " ") {
      this.#recording.toggle();
    } else if (/^(Enter|Home|End|Arrow\w+)$/.test(event.key)) {
      this.#placeCursorInSight();
      const isRightToLeft = getComputedStyle(spanOf(this.#cursor)).direction === "rtl";
      if (event.key === "Enter") this.#recording.seek(this.#cursor.start);
      else this.#moveCursor(wordAfterKey(event.key, this.#cursor, words, isRightToLeft));
    } else {
      return;
    }
    event.preventDefault();
  }
}
