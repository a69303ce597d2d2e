// Turns the pages of a list that the farm gives by cursor.

import { el } from "./dom.js";
import { poll } from "./polling.js";

/**
 * Polls one page of a list, and gives the buttons that turn it.
 *
 * `load(cursor)` resolves to an answer with a `next_cursor`. `show(answer, isFirstPage)` draws it,
 * and gives the seconds until it is loaded again. `heading` takes the focus at a turn. The place
 * is kept in the browser's history, so that Back and a reload return to it.
 */
export function pager({ load, show, heading, labels = ["Newer", "Older"], ...polling }) {
  // Those that led to the page that is shown.
  let cursors = history.state?.cursors ?? [];
  let nextCursor = null;

  const turner = (label, onclick) => el("button", { class: "button", onclick }, label);
  const back = turner(labels[0], () => turnTo(cursors.slice(0, -1)));
  const forward = turner(labels[1], () => nextCursor && turnTo([...cursors, nextCursor]));
  const element = el("div", { class: "pager", hidden: true }, back, forward);

  function turnTo(newCursors) {
    if (polling.signal.aborted) return;
    if (element.contains(document.activeElement)) heading.focus();
    [cursors, nextCursor] = [newCursors, null];
    history.replaceState({ cursors }, "");
    wake();
  }

  async function refresh() {
    const asked = cursors;
    const answer = await load(asked.at(-1));
    if (asked !== cursors) return 0;
    nextCursor = answer.next_cursor;
    back.disabled = !cursors.length;
    forward.disabled = !nextCursor;
    element.hidden = back.disabled && forward.disabled;
    return show(answer, !cursors.length);
  }

  const { wake } = poll(refresh, polling);
  return { element, wake, restart: () => turnTo([]) };
}
