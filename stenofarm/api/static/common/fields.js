// Labelled form controls, and the button that downloads what they select.

import { request } from "./api.js";
import { el, whileBusy } from "./dom.js";
import { icon } from "./icons.js";
import { saveBlob } from "./save.js";

/** `control` must have an `id`. */
export function labelledField(label, control, hint) {
  const hintId = `${control.id}-hint`;
  if (hint) control.setAttribute("aria-describedby", hintId);
  return el(
    "div",
    { class: "field" },
    el("label", { for: control.id }, label),
    control,
    hint && el("p", { id: hintId, class: "muted small" }, hint),
  );
}

export function dateInput(id) {
  // Without a maximum, the year takes six digits.
  return el("input", { id, type: "date", max: "9999-12-31" });
}

/** Returns a time of the chosen day in the browser's zone, in which times are shown. */
export function localTime(input, time) {
  return input.value && new Date(`${input.value}T${time}`).toJSON();
}

/** Returns a query of the values that are not blank. */
export function queryOf(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value));
}

/** Returns a button that saves `v1/ROUTE` as CSV, with the parameters that `filters()` gives. */
export function csvButton(route, filters, trouble) {
  async function download() {
    trouble.clear();
    try {
      const query = queryOf({ ...filters(), format: "csv" });
      saveBlob(await request(`v1/${route}?${query}`, { as: "blob" }), `${route}.csv`);
    } catch (error) {
      trouble.show("Could not download it", error.message);
    }
  }
  const onclick = () => whileBusy(button, download);
  const button = el("button", { class: "button", onclick }, icon("download"), "Download CSV");
  return button;
}

/** Tells whether a request failed for what was typed, so that repeating it cannot help. */
export function isInvalidInput(error) {
  return error.code === "invalid_parameter";
}

/** Gets a page of `v1/ROUTE`. A query that is refused gives no `items`, and `advice` on why. */
export function requestPage(route, query, items, signal) {
  return request(`v1/${route}?${query}`, { signal }).catch((error) => {
    if (!isInvalidInput(error)) throw error;
    return { [items]: [], next_cursor: null, advice: error.message };
  });
}
