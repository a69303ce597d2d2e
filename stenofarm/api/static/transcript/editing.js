// The buttons and the keys that correct a transcript.

import { el, fill, setText, whileBusy } from "../common/dom.js";
import { number } from "../common/format.js";
import { icon, iconButton } from "../common/icons.js";
import { announce, notice } from "../common/notices.js";
import { hasScope, requiring } from "../common/scope.js";
import { bySentence, deletions, insertion, narrowestEdit } from "./edits.js";
import { textField } from "./field.js";
import { shortcutOf, takesText } from "./keys.js";
import { openSpeakerDialog } from "./speaker-dialog.js";

// A word is hard to make out without those around it.
const HEARD_AROUND_SECONDS = 1;

export class Editing {
  element;
  /** Shows why a correction was not saved. */
  failure = el("div", { class: "slot editing-failure", role: "alert" });
  #corrections;
  #view;
  #recording;
  #signal;
  #status = el("span", { class: "outcome", role: "status" });
  #doubtButton;
  #undoButton;
  // What is being typed: its `field`, its `span` of time, and the `words` that are there.
  #draft = null;
  #isSaving = false;

  constructor({ corrections, view, recording, replaceButton, signal }) {
    [this.#corrections, this.#view] = [corrections, view];
    [this.#recording, this.#signal] = [recording, signal];
    const button = (iconName, label, title, keys, onclick) =>
      el(
        "button",
        { class: "button quiet", title: `${title} (${keys})`, "aria-keyshortcuts": keys, onclick },
        icon(iconName),
        el("span", {}, label),
      );
    const next = () => this.#goToDoubt(1);
    const undo = () => whileBusy(this.#undoButton, () => this.#undo());
    this.#doubtButton = button("down", "Next doubtful", "Hear the next doubtful word", "N", next);
    this.#undoButton = button("undo", "Undo", "Undo the last correction", "Control+Z", undo);
    const bar = el(
      "div",
      { class: "editing", role: "group", "aria-label": "Editing", hidden: true },
      button("edit", "Edit word", "Correct the selected words", "E", () => this.#editWords()),
      button("text", "Edit sentence", "Correct the sentence", "Shift+E", () =>
        this.#editSentence(),
      ),
      button("person", "Set speaker", "Say who is speaking", "S", () => this.#setSpeaker()),
      replaceButton,
      this.#doubtButton,
      this.#status,
      this.#undoButton,
    );
    this.element = requiring("submit", bar);
    view.element.addEventListener("keydown", (event) => this.#onKey(event));
    view.element.addEventListener("click", (event) => this.#onClick(event));
    view.element.addEventListener("dblclick", (event) => this.#onDoubleClick(event));
    document.addEventListener("keydown", (event) => this.#onUndoKey(event), { signal });
    corrections.addEventListener("revisions", () => this.#drawUndo());
  }

  /** Call it after the view has been given a new transcript. What is being typed stays. */
  describe(transcript) {
    this.#doubtButton.disabled = !transcript.words.some((word) => word.isDoubtful);
    setText(this.#status, "");
    if (this.#draft) this.#place(this.#draft);
  }

  /** Awaits a correction, and says how it went. */
  async report(saving, success) {
    fill(this.failure);
    setText(this.#status, "Saving…");
    this.#isSaving = true;
    try {
      setText(this.#status, (await saving) === false ? "Nothing to undo" : success);
    } catch (error) {
      setText(this.#status, "");
      const dismiss = iconButton("close", "Dismiss", () => fill(this.failure));
      fill(this.failure, notice("error", "Not saved", error.message), dismiss);
    }
    this.#isSaving = false;
  }

  openSpeaker(words, scope) {
    openSpeakerDialog({ corrections: this.#corrections, words, scope, signal: this.#signal });
  }

  get #transcript() {
    return this.#corrections.transcript;
  }

  get #isAllowed() {
    return !this.element.hidden && hasScope("submit");
  }

  #onKey(event) {
    if (event.target !== this.#view.element || !this.#isAllowed) return;
    const action = {
      E: () => this.#editWords(),
      F2: () => this.#editWords(),
      "Shift+E": () => this.#editSentence(),
      S: () => this.#setSpeaker(),
      N: () => this.#goToDoubt(1),
      "Shift+N": () => this.#goToDoubt(-1),
      H: () => this.#hear(this.#view.requireSelection()),
      Delete: () => this.#delete(),
      Backspace: () => this.#delete(),
    }[shortcutOf(event)];
    if (!action || !this.#transcript.words.length) return;
    event.preventDefault();
    action();
  }

  #onUndoKey(event) {
    // A field has an undo of its own.
    const isTaken = takesText(event.target);
    if (shortcutOf(event) !== "Control+Z" || isTaken || !this.#isAllowed) return;
    event.preventDefault();
    if (!event.repeat) this.#undo();
  }

  #onClick({ target }) {
    if (target.closest(".word")) setText(this.#status, "");
    const control = target.closest(".party, .add-words");
    if (!control || !this.#isAllowed) return;
    const row = this.#transcript.rows[control.closest(".row").dataset.row];
    if (row.words) this.openSpeaker(row.words, "all");
    else this.#open({ start: row.start, end: row.end, channel: null }, []);
  }

  #onDoubleClick({ target }) {
    const word = this.#transcript.words[target.closest(".word")?.dataset.word];
    if (word && this.#isAllowed) this.#edit([word]);
  }

  #editWords() {
    this.#edit(bySentence(this.#view.requireSelection())[0]);
  }

  #editSentence() {
    this.#edit(this.#view.requireSelection()[0]?.row.words);
  }

  #edit(words) {
    if (!words) return;
    const span = { start: words[0].start, end: words.at(-1).end, channel: words[0].row.channel };
    this.#open(span, words);
  }

  #open(span, words) {
    const old = this.#draft;
    if (old && old.field.typed() !== this.#textOf(old.words)) {
      old.field.showFailure("Save or cancel this correction before you begin another.");
      old.field.input.focus();
      return;
    }
    const canHear = this.#recording.canPlay;
    const field = textField({
      text: this.#textOf(words),
      onSave: (text) => this.#save(draft, text),
      onCancel: () => this.#close(),
      onHear: canHear && (() => this.#hear([span])),
    });
    const draft = { field, span };
    const { input } = field;
    this.#draft = draft;
    // One word is most often replaced, and a sentence only altered.
    input.setSelectionRange(words.length === 1 ? 0 : input.value.length, input.value.length);
    this.#place(draft, words);
    input.scrollIntoView({ block: "nearest" });
  }

  #place(draft, words = bySentence(this.#transcript.wordsWithin(draft.span))[0] ?? []) {
    draft.words = words;
    const row = words[0]?.row ?? this.#transcript.rowAt(draft.span);
    if (!row) return;
    draft.field.attach(this.#view.hold(row), words);
    draft.field.input.focus({ preventScroll: true });
  }

  #close() {
    this.#draft = null;
    this.#view.release();
    this.#view.element.focus({ preventScroll: true });
  }

  async #save(draft, text) {
    const { words, span, field } = draft;
    const old = this.#textOf(words);
    try {
      if (text !== old) {
        const edit = words.length
          ? narrowestEdit(this.#transcript, words, text)
          : insertion(this.#transcript, span, text);
        await this.#corrections.save({ edits: [edit] });
        setText(this.#status, "Saved");
      }
      if (this.#draft === draft) this.#close();
    } catch (error) {
      const now = this.#textOf(draft.words);
      const quote = now ? el("q", {}, el("bdi", {}, now)) : "nothing";
      const advice = error.code === "stale_revision" && " Save again to use your text.";
      field.showFailure(error.message, now !== old && [" Here it says ", quote, "."], advice);
    }
  }

  #textOf(words) {
    return words.length ? this.#transcript.textOf(words) : "";
  }

  #delete() {
    // The selected words are still those that are being deleted.
    if (this.#isSaving) return;
    const edits = deletions(this.#transcript, this.#view.requireSelection());
    this.report(this.#corrections.save({ edits }), "Deleted");
  }

  #setSpeaker() {
    const words = this.#view.requireSelection();
    if (words.length) this.openSpeaker(words, words.length > 1 ? "words" : "sentence");
  }

  #undo() {
    return this.report(this.#corrections.undo(), "Undone");
  }

  #drawUndo() {
    const { canUndo } = this.#corrections;
    if (!canUndo && document.activeElement === this.#undoButton) {
      this.#view.element.focus({ preventScroll: true });
    }
    this.#undoButton.disabled = !canUndo;
  }

  /** Goes to the next doubtful word, or with a `step` of -1 the one before, and plays it. */
  #goToDoubt(step) {
    const doubts = this.#transcript.words.filter((word) => word.isDoubtful);
    if (!doubts.length) return setText(this.#status, "None is doubtful");
    const from = this.#view.chosen?.index ?? -1;
    const word =
      step > 0
        ? (doubts.find(({ index }) => index > from) ?? doubts[0])
        : (doubts.findLast(({ index }) => index < from) ?? doubts.at(-1));
    this.#view.select([word]);
    const place = `${number(doubts.indexOf(word) + 1)} of ${number(doubts.length)}`;
    setText(this.#status, `Doubtful word ${place}`);
    announce(this.#textOf([word]));
    this.#hear([word]);
  }

  #hear(spans) {
    const [{ start }, { end }] = [spans[0], spans.at(-1)];
    this.#recording.playAround(start, end, HEARD_AROUND_SECONDS);
  }
}
