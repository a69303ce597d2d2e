// The search box, and the stepping from match to match.

import { el, setText } from "../common/dom.js";
import { number } from "../common/format.js";
import { icon, iconButton } from "../common/icons.js";
import { firstWhere } from "./bisect.js";
import { takesText } from "./keys.js";
import { searcher } from "./search.js";

const FOCUS_KEY = "/";

/** Its element sends "matches" when they may have changed. */
export function finder(view, signal) {
  let search = searcher("");
  let matches = [];
  let current = 0;
  let narrowing = {};

  function draw() {
    const outcome = matches.length
      ? `${number(current + 1)} of ${number(matches.length)}`
      : "No matches";
    setText(tally, input.value.trim() ? outcome : "");
    previous.disabled = next.disabled = !matches.length;
    view.mark(matches, matches[current]);
    element.dispatchEvent(new Event("matches"));
  }

  function goTo(index) {
    current = matches.length && (index + matches.length) % matches.length;
    draw();
    if (matches.length) view.revealMatch(matches[current]);
  }

  function oninput() {
    matches = search(input.value, narrowing);
    goTo(0);
  }

  function onkeydown({ key, shiftKey, isComposing }) {
    if (key === "Enter" && !isComposing) goTo(current + (shiftKey ? -1 : 1));
  }

  function focusByKey(event) {
    const isTaken = takesText(event.target) || event.target.closest("select");
    if (event.key !== FOCUS_KEY || event.ctrlKey || event.metaKey || isTaken) return;
    event.preventDefault();
    input.focus({ preventScroll: true });
    input.select();
  }

  /** A transcript that has grown keeps the user's place among the matches. */
  function lookIn(transcript) {
    search = searcher(transcript.text);
    narrow(narrowing);
  }

  function narrow(newNarrowing) {
    narrowing = newNarrowing;
    matches = search(input.value, narrowing);
    if (current >= matches.length) current = 0;
    draw();
  }

  /** Goes to the first match from an offset in the text on. */
  function goPast(offset) {
    goTo(firstWhere(matches, ({ from }) => from >= offset));
  }

  const label = "Search the transcript";
  const input = el("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": FOCUS_KEY,
    dir: "auto",
    oninput,
    onkeydown,
  });
  const tally = el("span", { class: "tally", role: "status" });
  const previous = iconButton("up", "Previous match", () => goTo(current - 1));
  const next = iconButton("down", "Next match", () => goTo(current + 1));
  document.addEventListener("keydown", focusByKey, { signal });
  const parts = [icon("search"), input, tally, previous, next];
  const element = el("div", { class: "finder", role: "search" }, parts);
  const found = () => ({ matches, current: matches[current] });
  return { element, input, lookIn, narrow, goPast, found };
}
