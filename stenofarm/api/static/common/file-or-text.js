// A field for a long text, which is pasted or chosen as a file.

import { el } from "./dom.js";
import { bytes } from "./format.js";
import { iconButton } from "./icons.js";

/** Returns a fieldset. Its `value` is the text, or the File, whose bytes are left to the farm. */
export function fileOrText({ name, label, hint, placeholder }, value) {
  const id = `option-${name}`;
  const text = el("textarea", { id, placeholder, dir: "auto", "aria-describedby": `${id}-hint` });
  const fileName = el("bdi", { class: "clipped" });
  const remove = iconButton("close", `Remove the ${name}`, () => change(null, choose));
  const chosen = el("p", { class: "chosen-file" }, fileName, remove);
  const onclick = () => picker.click();
  const choose = el("button", { class: "button", type: "button", onclick }, "From a file");
  // It is never in the page, where it could be taken for the picker of recordings.
  const picker = el("input", { type: "file", onchange: () => change(picker.files[0], remove) });
  let file = value instanceof File ? value : null;
  text.value = file ? "" : (value ?? "");

  function draw() {
    group.value = file ?? text.value;
    fileName.textContent = file && `${file.name} · ${bytes(file.size)}`;
    chosen.hidden = !file;
    text.hidden = choose.hidden = Boolean(file);
  }

  function change(newFile, successor) {
    file = newFile;
    picker.value = "";
    group.dispatchEvent(new Event("input", { bubbles: true }));
    successor.focus();
  }

  // Otherwise the page would take a dropped script for a recording.
  function ondrop(event) {
    const [dropped] = event.dataTransfer.files;
    if (!dropped) return;
    event.preventDefault();
    change(dropped, remove);
  }

  const group = el(
    "fieldset",
    { class: "field file-or-text", name, oninput: draw, ondrop },
    el("label", { for: id }, label),
    el("div", {}, text, choose, chosen),
    el("p", { id: `${id}-hint`, class: "muted small" }, hint),
  );
  draw();
  return group;
}
