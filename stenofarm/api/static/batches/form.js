// The form that starts a batch.

import { request } from "../common/api.js";
import { checkboxes } from "../common/checkboxes.js";
import { el, whileBusy } from "../common/dom.js";
import { labelledField } from "../common/fields.js";
import { Trouble } from "../common/notices.js";
import { batchOptionsForm, encodeOptions } from "../jobs/options.js";
import { FORMATS } from "./facts.js";

const FORMATS_FIELD = {
  name: "formats",
  label: "Formats",
  choices: FORMATS,
  hint: "Each recording gets one file of each",
};

function folderInput(id, placeholder) {
  return el("input", { id, placeholder, required: true, spellcheck: "false", inputmode: "url" });
}

export function batchForm(signal) {
  const trouble = new Trouble();
  const source = folderInput("batch-source", "s3://bucket/recordings/");
  const output = folderInput("batch-output", "s3://bucket/transcripts/");
  const formats = checkboxes(FORMATS_FIELD, "json");
  const options = batchOptionsForm(signal);
  const button = el("button", { class: "button primary" }, "Start the batch");

  async function start() {
    // Until then, recordings that are to be redacted would not be.
    await options.restored;
    if (!formats.value) throw new Error("Choose at least one format.");
    const json = {
      source: source.value.trim(),
      output: output.value.trim(),
      formats: formats.value.split(","),
      options: encodeOptions(options.chosen()),
    };
    const batch = await request("v1/batches", { method: "POST", json });
    if (!signal.aborted) location.hash = `#/batches/${batch.id}`;
  }

  function onsubmit(event) {
    event.preventDefault();
    trouble.clear();
    const refuse = (error) => trouble.show("Could not start the batch", error.message);
    whileBusy(button, () => start().catch(refuse));
  }

  return el(
    "form",
    { class: "card batch-form", "aria-label": "New batch", onsubmit },
    el("header", { class: "card-header" }, el("h2", {}, "New batch")),
    el(
      "div",
      { class: "fields" },
      labelledField("Source", source, "Every recording in this folder, and in those below it"),
      labelledField("Output", output, "It gets the same folders and names"),
      formats,
    ),
    options.element,
    el("footer", { class: "stack padded" }, trouble.element, el("div", {}, button)),
  );
}
