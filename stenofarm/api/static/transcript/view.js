// Shows a transcript in step with its recording, and takes clicks and keys on its words.

import { el } from "../common/dom.js";
import { icon } from "../common/icons.js";
import { Blocks } from "./blocks.js";
import { shortcutOf, wordAfterKey } from "./keys.js";
import { KEYS_HELP_ID } from "./legend.js";
import { drawRow, wordId } from "./rows.js";

// As shares of the room under the toolbar: a word below the first is brought up to the second.
const LOWEST_PLACE = 0.85;
const RESTING_PLACE = 0.3;
// The page does not follow the speech so soon after it was scrolled.
const SCROLL_TRUCE_MS = 1500;

const spanOf = (word) => (word ? document.getElementById(wordId(word)) : null);
const placeOf = ({ start, row }) => ({ start, channel: row.channel });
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
  // Where the selection began. It is null unless words were selected, and the cursor only passes.
  #anchor = null;
  // Tab puts the cursor on any word in sight, which is no place to go on from.
  #isCursorChosen = false;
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
    document.addEventListener("selectionchange", () => this.#takeSelection(), { signal });
    signal.addEventListener("abort", () => cancelAnimationFrame(this.#frame));
  }

  /** The word that the user last went to, if any. */
  get chosen() {
    return this.#isCursorChosen ? this.#cursor : null;
  }

  /** The row at the top and the cursor stay where they are, though the words are others. */
  show(transcript) {
    const covered = this.#toolbar.getBoundingClientRect().bottom;
    const rows = [...this.element.querySelectorAll(".row")];
    const topmost = rows.find((row) => row.getBoundingClientRect().bottom > covered);
    const top = topmost?.getBoundingClientRect().top;
    const kept = top < covered && transcript.rowAt(this.#transcript.rows[topmost.dataset.row]);
    const again = (word) => word && transcript.wordFrom(placeOf(word));
    this.#transcript = transcript;
    [this.#cursor, this.#anchor] = [again(this.#selection[0]), null];
    this.#lastSpoken = again(this.#lastSpoken);
    this.element.hidden = !transcript.rows.length;
    this.#blocks.show(transcript.rows);
    if (kept) {
      this.#blocks.require(kept);
      scrollBy(0, this.#elementOf(kept).getBoundingClientRect().top - top);
      this.#blocks.settle();
    }
    this.#keepTime();
  }

  /** Selects words of one channel, brings them into sight, and takes the focus. */
  select(words) {
    this.#moveCursor(words[0], words.at(-1));
    this.element.focus({ preventScroll: true });
  }

  /** The selected words, brought into sight. If there are none, one in sight is selected. */
  requireSelection() {
    if (!this.#cursor) this.#placeCursorInSight();
    if (this.#cursor && !this.#isInSight(this.#cursor)) this.#reveal(this.#cursor);
    return this.#selection;
  }

  /** Gives a row's element, which is not drawn again until `release` or `show`. */
  hold(row) {
    this.#blocks.hold(row);
    return this.#elementOf(row);
  }

  release() {
    this.#blocks.release();
  }

  /** For when the toolbar has grown, and may have pushed the cursor out of sight. */
  revealCursor() {
    if (this.#anchor && !this.#blocks.isHolding) this.#reveal(this.#cursor);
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

  get #selection() {
    if (!this.#anchor) return this.#cursor ? [this.#cursor] : [];
    const ends = [this.#anchor.index, this.#cursor.index];
    const between = this.#transcript.words.slice(Math.min(...ends), Math.max(...ends) + 1);
    return between.filter(({ row }) => row.channel === this.#anchor.row.channel);
  }

  #elementOf(row) {
    return this.element.querySelector(`[data-row="${row.index}"]`);
  }

  /** Selects the words of which the pointer has selected any part. */
  #takeSelection() {
    const selection = getSelection();
    if (selection.isCollapsed || !this.element.contains(selection.anchorNode)) return;
    const { startContainer, startOffset, endContainer, endOffset } = selection.getRangeAt(0);
    const isOnlyTouched = (span) =>
      (span.lastChild === startContainer && startOffset === startContainer.length) ||
      (span.firstChild === endContainer && endOffset === 0);
    const words = [...this.element.querySelectorAll(".word")]
      .filter((span) => selection.containsNode(span, true) && !isOnlyTouched(span))
      .map((span) => this.#transcript.words[span.dataset.word]);
    if (words.length) this.#setCursor(words.at(-1), words[0]);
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
    if (isLeftAlone && !this.#blocks.isHolding && this.#isInSight(this.#lastSpoken)) {
      this.#reveal(word, isStill() ? "instant" : "smooth");
    }
  }

  #paint() {
    for (const span of this.element.querySelectorAll(".spoken, .cursor, .selected")) {
      span.classList.remove("spoken", "cursor", "selected");
    }
    if (this.#anchor) for (const word of this.#selection) spanOf(word)?.classList.add("selected");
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
    // A word that is being typed again has no span.
    const { top } = (spanOf(word) ?? this.#elementOf(word.row)).getBoundingClientRect();
    const covered = this.#toolbar.offsetHeight;
    const place = (top - covered) / (innerHeight - covered);
    if (place < 0 || place > LOWEST_PLACE) {
      scrollBy({ top: (place - RESTING_PLACE) * (innerHeight - covered), behavior });
    }
    this.#blocks.settle();
  }

  #setCursor(word, anchor = null) {
    [this.#cursor, this.#anchor, this.#isCursorChosen] = [word, anchor, true];
    this.#paint();
  }

  #moveCursor(word, anchor) {
    this.#reveal(word);
    this.#setCursor(word, anchor);
  }

  #placeCursorInSight() {
    if (this.#isInSight(this.#cursor)) return;
    const { words } = this.#transcript;
    const built = [...this.element.querySelectorAll(".word")].map((s) => words[s.dataset.word]);
    const word = [...this.#spoken, ...built].find((each) => this.#isInSight(each)) ?? words[0];
    if (word) this.#moveCursor(word);
    this.#isCursorChosen = false;
  }

  #onClick({ target }) {
    // The click that ends a selection is not meant for the player.
    if (!getSelection().isCollapsed) return;
    const word = this.#transcript.words[target.closest(".word")?.dataset.word];
    const row = this.#transcript.rows[target.closest(".stamp, .gap")?.closest(".row").dataset.row];
    if (!word && !row) return;
    this.#setCursor(word ?? row.words?.[0] ?? this.#cursor);
    this.#recording.seek((word ?? row).start);
  }

  #onKey(event) {
    const { words } = this.#transcript;
    if (event.target !== this.element || !words.length) return;
    const shortcut = shortcutOf(event);
    if (shortcut === " ") {
      this.#recording.toggle();
    } else if (shortcut === "Enter") {
      this.#placeCursorInSight();
      this.#recording.seek(this.#cursor.start);
    } else if (/^(Home|End|(Shift\+)?Arrow\w+)$/.test(shortcut)) {
      this.#placeCursorInSight();
      getSelection().removeAllRanges();
      const { direction } = getComputedStyle(spanOf(this.#cursor) ?? this.element);
      const word = wordAfterKey(event.key, this.#cursor, words, direction === "rtl");
      this.#moveCursor(word, event.shiftKey ? (this.#anchor ?? this.#cursor) : null);
    } else {
      return;
    }
    event.preventDefault();
  }
}
