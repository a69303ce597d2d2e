// The search box, and the stepping from match to match.

import { el, setText } from "../common/dom.js";
import { number } from "../common/format.js";
import { icon, iconButton } from "../common/icons.js";
import { searcher } from "./search.js";

const FOCUS_KEY = "/";

export function finder(view, signal) {
  let search = searcher("");
  let matches = [];
  let current = 0;

  function draw() {
    const outcome = matches.length
      ? `${number(current + 1)} of ${number(matches.length)}`
      : "No matches";
    setText(tally, input.value.trim() ? outcome : "");
    previous.disabled = next.disabled = !matches.length;
    view.mark(matches, matches[current]);
  }

  function goTo(index) {
    current = matches.length && (index + matches.length) % matches.length;
    draw();
    if (matches.length) view.revealMatch(matches[current]);
  }

  function oninput() {
    matches = search(input.value);
    goTo(0);
  }

  function onkeydown({ key, shiftKey, isComposing }) {
    if (key === "Enter" && !isComposing) goTo(current + (shiftKey ? -1 : 1));
  }

  function focusByKey(event) {
    const isTaken = event.target.closest("input[type=search], select, dialog");
    if (event.key !== FOCUS_KEY || event.ctrlKey || event.metaKey || isTaken) return;
    event.preventDefault();
    input.focus({ preventScroll: true });
    input.select();
  }

  /** A transcript that has grown keeps the user's place among the matches. */
  function lookIn(transcript) {
    search = searcher(transcript.text);
    matches = search(input.value);
    if (current >= matches.length) current = 0;
    draw();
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
  return { element: el("div", { class: "finder", role: "search" }, parts), lookIn };
}
