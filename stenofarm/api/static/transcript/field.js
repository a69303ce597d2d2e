// The field in which words are typed again, in their place in the transcript.

import { el, fill, whileBusy } from "../common/dom.js";
import { icon } from "../common/icons.js";
import { notice } from "../common/notices.js";
import { wordId } from "./rows.js";

// Safari gives this for the Enter that ends a composition, after it has said that it ended.
const IME_KEY_CODE = 229;
const LEAST_COLUMNS = 4;

export function isComposing(event) {
  return event.isComposing || event.keyCode === IME_KEY_CODE;
}

/** `onSave` gets the text, and is awaited. */
export function textField({ text, onSave, onCancel, onHear }) {
  function save() {
    return whileBusy(saveButton, async () => {
      input.readOnly = true;
      saveButton.textContent = "Saving…";
      await onSave(typed());
      input.readOnly = false;
      saveButton.textContent = "Save";
    });
  }

  function cancel() {
    if (!input.readOnly) onCancel();
  }

  function onkeydown(event) {
    if (isComposing(event)) return;
    if (event.key === "Escape") cancel();
    else if (event.key === "Enter" && event.target === input) save();
    else return;
    event.preventDefault();
  }

  // For browsers without `field-sizing`.
  function resize() {
    input.cols = Math.max(input.value.length + 1, LEAST_COLUMNS);
    input.rows = 1;
    input.rows = Math.round(input.scrollHeight / input.clientHeight) || 1;
  }

  /** Takes the place of `words` in a row's element. Without any, it lies under the row's text. */
  function attach(rowElement, words) {
    const content = rowElement.lastElementChild;
    const isWholeLine = !words.length || words.length === words[0].row.words.length;
    input.classList.toggle("whole-line", isWholeLine);
    if (words.length) {
      const first = document.getElementById(wordId(words[0]));
      // The words that go may be those from which the paragraph takes its direction.
      first.parentElement.dir = getComputedStyle(first).direction;
      const range = new Range();
      range.setStartBefore(first);
      range.setEndAfter(document.getElementById(wordId(words.at(-1))));
      range.deleteContents();
      range.insertNode(input);
    } else {
      content.append(input);
    }
    content.append(controls);
    resize();
  }

  const typed = () => input.value.replace(/\s+/g, " ").trim();
  const input = el("textarea", {
    class: "correction",
    dir: "auto",
    autocapitalize: "off",
    enterkeyhint: "done",
    "aria-label": "Correction",
    oninput: resize,
    onkeydown,
  });
  input.value = text;
  const saveButton = el("button", { class: "button primary", onclick: save }, "Save");
  const failure = el("div", { class: "slot", role: "alert" });
  const controls = el(
    "div",
    { class: "correction-controls", onkeydown },
    saveButton,
    el("button", { class: "button", onclick: cancel }, "Cancel"),
    onHear && el("button", { class: "button quiet", onclick: onHear }, icon("sound"), "Hear it"),
    el("span", { class: "muted small hint" }, "Enter saves · Escape cancels"),
    failure,
  );
  const showFailure = (...body) => fill(failure, notice("error", "Not saved", body));
  return { input, typed, attach, showFailure };
}
