// The row under the search box that replaces its matches.

import { el, setText, whileBusy } from "../common/dom.js";
import { number } from "../common/format.js";
import { icon } from "../common/icons.js";
import { requiring } from "../common/scope.js";
import { replacements } from "./edits.js";
import { isComposing } from "./field.js";

/** `search` is the finder. `report` awaits a correction and says how it went. */
export function replacer({ corrections, search, report }) {
  function setOpen(isOpen) {
    element.hidden = !isOpen;
    opener.setAttribute("aria-expanded", String(isOpen));
    narrow();
    if (isOpen) (search.input.value ? input : search.input).focus({ preventScroll: true });
    else opener.focus({ preventScroll: true });
  }

  /** Only what can be replaced is marked, so that the count is what will change. */
  function narrow() {
    search.narrow(element.hidden ? {} : { inSentence: true, wholeWords: wholeWords.checked });
  }

  async function replace(matches) {
    if (!matches.length) return;
    const edits = replacements(corrections.transcript, matches, input.value.trim());
    // The button is disabled once no match is left, and would lose the focus.
    input.focus({ preventScroll: true });
    await report(corrections.save({ edits }), `Replaced ${number(matches.length)}`);
  }

  async function replaceCurrent() {
    const { current } = search.found();
    if (!current) return;
    const before = corrections.transcript;
    await replace([current]);
    if (corrections.transcript !== before) search.goPast(current.from + input.value.trim().length);
  }

  function onkeydown(event) {
    if (isComposing(event)) return;
    if (event.key === "Escape") setOpen(false);
    if (event.key === "Enter" && event.target === input) one.click();
  }

  function draw() {
    const { length } = search.found().matches;
    one.disabled = all.disabled = !length;
    setText(all, length ? `Replace all ${number(length)}` : "Replace all");
  }

  const label = "Replace with";
  const input = el("input", { placeholder: label, "aria-label": label, dir: "auto" });
  const wholeWords = el("input", { type: "checkbox", checked: true, onchange: narrow });
  const button = (text, work) =>
    el("button", { class: "button", onclick: () => whileBusy(buttons, work) }, text);
  const one = button("Replace one", replaceCurrent);
  const all = button("Replace all", () => replace(search.found().matches));
  const buttons = el("div", { class: "actions" }, one, all);
  const element = el(
    "div",
    { class: "replacer", hidden: true, onkeydown },
    icon("replace"),
    input,
    el("label", { class: "small" }, wholeWords, "Whole words"),
    buttons,
  );
  const opener = el(
    "button",
    { class: "button quiet", "aria-expanded": "false", onclick: () => setOpen(element.hidden) },
    icon("replace"),
    "Replace",
  );
  search.element.addEventListener("matches", draw);
  return { element: requiring("submit", element), opener };
}
