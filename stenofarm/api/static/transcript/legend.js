// Says what the marks and the keys mean.

import { el, setText } from "../common/dom.js";
import { count, number } from "../common/format.js";
import { requiring } from "../common/scope.js";

export const KEYS_HELP_ID = "transcript-keys";

export function legend() {
  const total = el("span");
  const doubts = el("span", { class: "doubtful" });
  const edits = el("span", { class: "edited" });
  const masks = el("span", { class: "masked" });
  const key = (name, meaning) => el("span", {}, el("kbd", {}, name), ` ${meaning} `);
  const keys = el(
    "p",
    { id: KEYS_HELP_ID, class: "keys" },
    key("Arrows", "choose a word"),
    key("Enter", "go to it"),
    key("Space", "play"),
    key("/", "search"),
    [
      key("Shift", "+ arrows select"),
      key("E", "edit (or double-click)"),
      key("Delete", "delete"),
      key("S", "set speaker"),
      key("N", "next doubtful"),
      key("H", "hear it"),
    ].map((each) => requiring("submit", each)),
  );

  function describe({ words }) {
    const doubtful = words.filter((word) => word.isDoubtful).length;
    const isTimed = words[0]?.confidence !== undefined;
    setText(total, count(words.length, isTimed ? "word" : "sentence"));
    setText(doubts, `${number(doubtful)} doubtful`);
    doubts.hidden = !doubtful;
    const edited = words.filter((word) => word.isEdited).length;
    setText(edits, `${number(edited)} corrected`);
    edits.hidden = !edited;
    const masked = words.filter((word) => word.redacted).length;
    setText(masks, `${number(masked)} masked`);
    masks.hidden = !masked;
  }

  const counts = el("p", {}, total, doubts, edits, masks);
  return { element: el("footer", { class: "legend" }, counts, keys), describe };
}
