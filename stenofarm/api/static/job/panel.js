// A card beside the transcript.

import { el } from "../common/dom.js";
import { icon } from "../common/icons.js";

// As in job.css. On a narrower screen panels lie above the transcript, and so start closed.
const sideColumn = matchMedia("(min-width: 60rem)");

// A tablet that is turned crosses that width.
sideColumn.addEventListener("change", ({ matches }) => {
  for (const element of document.querySelectorAll(".panel")) element.open = matches;
});

export function panel(title, ...content) {
  return el(
    "details",
    { class: "card panel", open: sideColumn.matches },
    el("summary", {}, el("h2", {}, title), icon("down")),
    el("div", { class: "panel-body stack" }, content),
  );
}
