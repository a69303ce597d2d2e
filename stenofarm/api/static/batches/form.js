// The form that starts a batch.

import { request } from "../common/api.js";
import { checkboxes } from "../common/checkboxes.js";
import { el, whileBusy } from "../common/dom.js";
import { labelledField } from "../common/fields.js";
import { icon } from "../common/icons.js";
import { Trouble } from "../common/notices.js";
import { CueSettings, inPlainWords } from "../job/cue-settings.js";
import { batchOptionsForm, encodeOptions } from "../jobs/options.js";
import { FORMATS } from "./facts.js";

const HAS_CUES = ["srt", "vtt", "ttml", "ass"];
const FORMATS_FIELD = {
  name: "formats",
  label: "Formats",
  choices: FORMATS,
  hint: "Each recording gets one file of each",
};

function folderInput(id, placeholder) {
  return el("input", { id, placeholder, required: true, spellcheck: "false", inputmode: "url" });
}

/** The settings are those that a job's page has, and are there only for formats with cues. */
function cueForm(formats) {
  const settings = new CueSettings();
  const inBrief = el("span", { class: "muted clipped" });
  const summary = el("summary", {}, "Subtitles", inBrief, icon("down"));
  const element = el("details", { class: "options", hidden: true }, summary);

  async function summarise() {
    inBrief.textContent = (await settings.summary()) || "The farm’s defaults";
  }

  settings.fields().then((fields) => element.append(fields));
  settings.addEventListener("change", summarise);
  summarise();
  formats.addEventListener("input", () => {
    element.hidden = !formats.value.split(",").some((name) => HAS_CUES.includes(name));
  });
  const chosen = async () => (element.hidden ? {} : Object.fromEntries(await settings.query()));
  return { element, chosen };
}

export function batchForm(signal) {
  const trouble = new Trouble();
  const source = folderInput("batch-source", "s3://bucket/recordings/");
  const output = folderInput("batch-output", "s3://bucket/transcripts/");
  const formats = checkboxes(FORMATS_FIELD, "json");
  const options = batchOptionsForm(signal);
  const cues = cueForm(formats);
  const button = el("button", { class: "button primary" }, "Start the batch");

  async function start() {
    // Until then, recordings that are to be redacted would not be.
    await options.restored;
    if (!formats.value) throw new Error("Choose at least one format.");
    const json = {
      source: source.value.trim(),
      output: output.value.trim(),
      formats: formats.value.split(","),
      cues: await cues.chosen(),
      options: encodeOptions(options.chosen()),
    };
    const batch = await request("v1/batches", { method: "POST", json });
    if (!signal.aborted) location.hash = `#/batches/${batch.id}`;
  }

  function onsubmit(event) {
    event.preventDefault();
    trouble.clear();
    const reason = ({ message }) =>
      message.startsWith("cues.") ? inPlainWords(message.replaceAll("cues.", "")) : message;
    const refuse = (error) => trouble.show("Could not start the batch", reason(error));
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
    cues.element,
    el("footer", { class: "stack padded" }, trouble.element, el("div", {}, button)),
  );
}
