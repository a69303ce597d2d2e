// Shows the files that have not yet become jobs.

import { el, keyedList, setText } from "../common/dom.js";
import { bytes, percent } from "../common/format.js";
import { iconButton } from "../common/icons.js";
import { removeUpload, retryUpload, uploadEvents, uploads } from "./uploads.js";

function describe({ state, progress, file, reason }) {
  if (state === "waiting") return `Waiting its turn · ${bytes(file.size)}`;
  if (state === "held") return `${reason} It will be sent again by itself.`;
  if (state === "failed") return reason;
  return progress < 1 ? `Uploading · ${percent(progress)} of ${bytes(file.size)}` : "Storing…";
}

function uploadRow(upload, chosenOptions) {
  const { name } = upload.file;
  const note = el("p", { class: "note" });
  const bar = el("progress", { "aria-label": `Upload of ${name}` });
  // The form forgets a script once it is used.
  const ownScript = () => upload.options.script && { script: upload.options.script };
  const onclick = () => retryUpload(upload, { ...ownScript(), ...chosenOptions() });
  const retry = el("button", { class: "button", onclick }, "Try again");
  const element = el(
    "li",
    { class: "entry upload" },
    el("div", { class: "entry-text" }, el("bdi", { class: "name" }, name), note),
    bar,
    retry,
    iconButton("close", `Remove ${name}`, () => removeUpload(upload)),
  );

  function update() {
    setText(note, describe(upload));
    note.classList.toggle("failure", upload.state === "failed");
    bar.value = upload.progress ?? 0;
    bar.hidden = upload.state !== "sending";
    retry.hidden = upload.state !== "failed";
  }

  return { element, update };
}

export function uploadList(chosenOptions, signal) {
  const list = el("ul", { "aria-label": "Uploads" });
  const show = keyedList(list, (upload) => uploadRow(upload, chosenOptions));
  uploadEvents.addEventListener("change", () => show([...uploads]), { signal });
  show([...uploads]);
  return list;
}
