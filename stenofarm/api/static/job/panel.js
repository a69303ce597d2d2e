// A card beside the transcript.

import { el } from "../common/dom.js";
import { icon } from "../common/icons.js";

// As in job.css. On a narrower screen panels lie above the transcript, and so start closed.
const HAS_SIDE_COLUMN = "(min-width: 60rem)";

export function panel(title, ...content) {
  return el(
    "details",
    { class: "card panel", open: matchMedia(HAS_SIDE_COLUMN).matches },
    el("summary", {}, el("h2", {}, title), icon("down")),
    el("div", { class: "panel-body stack" }, content),
  );
}
