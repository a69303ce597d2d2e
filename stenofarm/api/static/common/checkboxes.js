// A field of which any number of choices may be ticked.

import { el } from "./dom.js";

/** Returns a fieldset. Its `value` is the ticked choices, joined with commas. */
export function checkboxes({ name, label, hint, choices }, value) {
  const ticked = value?.split(",") ?? [];
  const checkbox = (attributes) => el("input", { type: "checkbox", ...attributes });
  const boxes = Object.keys(choices).map((key) =>
    checkbox({ value: key, checked: ticked.includes(key) }),
  );
  const all = checkbox({});

  function update(event) {
    if (event?.target === all) for (const box of boxes) box.checked = all.checked;
    const chosen = boxes.filter((box) => box.checked);
    all.checked = chosen.length === boxes.length;
    group.value = chosen.map((box) => box.value).join(",");
  }

  const hintId = `option-${name}-hint`;
  const group = el(
    "fieldset",
    { class: "field checkboxes", name, "aria-describedby": hintId, oninput: update },
    el("legend", {}, label),
    el(
      "div",
      {},
      el("label", {}, all, "All"),
      boxes.map((box) => el("label", {}, box, choices[box.value])),
    ),
    el("p", { id: hintId, class: "muted small" }, hint),
  );
  update();
  return group;
}
