// Takes files that are chosen, or dropped anywhere on the page.

import { el } from "../common/dom.js";
import { icon } from "../common/icons.js";

export function dropZone(onFiles, signal) {
  const input = el("input", { type: "file", multiple: true, hidden: true });
  input.addEventListener("change", () => {
    onFiles([...input.files]);
    // Otherwise the same file could not be chosen twice running.
    input.value = "";
  });
  const zone = el(
    "div",
    { class: "drop-zone", onclick: () => input.click() },
    el("span", { class: "emblem" }, icon("upload")),
    el(
      "div",
      {},
      el("h2", {}, "Drop recordings here"),
      el("p", { class: "muted" }, "Audio or video, in almost any format. Each file becomes a job."),
    ),
    el("button", { class: "button primary", type: "button" }, "Choose files"),
  );

  function onDrag(event) {
    if (!event.dataTransfer.types.includes("Files")) return;
    const isForField = Boolean(event.target.closest?.(".file-or-text"));
    event.preventDefault();
    zone.classList.toggle("ready", event.type === "dragover" && !isForField);
    if (event.type === "drop" && !isForField) onFiles([...event.dataTransfer.files]);
  }

  for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, onDrag, { signal });
  return [zone, input];
}
