// The cards beside the transcript.

import { el } from "../common/dom.js";
import { icon } from "../common/icons.js";

// As in job.css. On a narrower screen panels lie above the transcript, and so start closed.
const sideColumn = matchMedia("(min-width: 60rem)");

// A tablet that is turned crosses that width.
sideColumn.addEventListener("change", ({ matches }) => {
  for (const element of document.querySelectorAll(".panel")) element.open = matches;
});

/** Above the transcript, a panel that appears or grows out of sight does not move what is read. */
export function panelColumn(panels, signal) {
  const column = el("aside", { class: "stack" }, panels);
  let height = 0;
  const observer = new ResizeObserver(() => {
    const box = column.getBoundingClientRect();
    if (!sideColumn.matches && box.top + height < 0) scrollBy(0, box.height - height);
    height = box.height;
  });
  observer.observe(column);
  signal.addEventListener("abort", () => observer.disconnect());
  return column;
}

export function panel(title, ...content) {
  return el(
    "details",
    { class: "card panel", open: sideColumn.matches },
    el("summary", {}, el("h2", {}, title), icon("down")),
    el("div", { class: "panel-body stack" }, content),
  );
}
