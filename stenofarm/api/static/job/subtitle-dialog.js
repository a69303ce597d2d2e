// The dialog that sets the limits of subtitle cues, and downloads subtitles with them.

import { el, whileBusy } from "../common/dom.js";
import { labelledField } from "../common/fields.js";
import { icon } from "../common/icons.js";
import { Trouble } from "../common/notices.js";
import { inPlainWords } from "./cue-settings.js";

/** `formats` gives each format's `label`, and `save` downloads one. */
export async function openSubtitleDialog({ cueSettings, formats, save, signal }) {
  async function download() {
    trouble.clear();
    try {
      await save(format.value);
      dialog.close();
    } catch (error) {
      trouble.show("Could not download it", inPlainWords(error.message));
      submit.scrollIntoView({ block: "nearest" });
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    whileBusy(submit, download);
  }

  const trouble = new Trouble();
  const options = Object.entries(formats).map(([name, { label }]) => new Option(label, name));
  const format = el("select", { id: "cue-format" }, options);
  const submit = el("button", { class: "button primary" }, icon("download"), "Download subtitles");
  const close = el(
    "button",
    { class: "button", type: "button", onclick: () => dialog.close() },
    "Close",
  );
  const note = "This browser remembers them. The player uses them too, except the offset.";
  const form = el(
    "form",
    { class: "stack", onsubmit },
    el("div", {}, el("h2", { id: "cue-title" }, "Subtitle settings"), el("p", {}, note)),
    await cueSettings.fields(),
    labelledField("Format", format),
    trouble.element,
    el("div", { class: "actions" }, close, submit),
  );
  const attributes = { class: "card form-dialog", "aria-labelledby": "cue-title" };
  const dialog = el("dialog", { ...attributes, onclose: () => dialog.remove() }, form);
  if (signal.aborted) return;
  document.body.append(dialog);
  dialog.showModal();
  signal.addEventListener("abort", () => dialog.close());
}
