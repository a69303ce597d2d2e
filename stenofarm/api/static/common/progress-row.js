// A job or a batch in a list: its name, how far it is, its status and its age.

import { el, redrawing, setText } from "./dom.js";
import { ago, dateTime, percent } from "./format.js";
import { isActive } from "./job-facts.js";
import { announce } from "./notices.js";

/** Gives a row for `keyedList`. `summary` and `badge` are functions of the job or batch. */
export function progressRow(first, { name, href, summary, badge }) {
  const note = el("p", { class: "note" });
  const bar = el("progress", { "aria-label": `Progress of ${name}` });
  const share = el("span");
  const progress = el("div", { class: "progress" }, bar, share);
  const state = el("div", { class: "state" });
  const showBadge = redrawing(state, badge);
  const age = el("time", { datetime: first.created_at, title: dateTime(first.created_at) });
  const link = el("a", { class: "name", href, dir: "auto" }, name);
  const text = el("div", { class: "entry-text" }, link, note);
  let wasActive = false;

  function update(work) {
    setText(note, work.error?.message ?? work.message ?? summary(work));
    note.classList.toggle("failure", Boolean(work.error));
    progress.hidden = work.status !== "processing";
    bar.value = work.progress;
    setText(share, percent(work.progress));
    showBadge(work);
    setText(age, ago(work.created_at));
    if (wasActive && !isActive(work)) announce(`${name}: ${work.status}.`);
    wasActive = isActive(work);
  }

  return { element: el("li", { class: "entry job" }, text, progress, state, age), update };
}
