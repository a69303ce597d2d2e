// What the list of jobs is filtered by. The filters are kept in the page's address.

import { pageQuery, replacePageQuery } from "../common/address.js";
import { el } from "../common/dom.js";
import { dateInput, labelledField, localTime, queryOf } from "../common/fields.js";
import { STATUSES } from "../common/job-facts.js";

const TYPING_PAUSE_MS = 300;

/** Reads `show=Ship It, season=2`. A comma that no `key=` follows belongs to its value. */
function metadataParameters(text) {
  const pairs = text.split(/,(?=[^,=]+=)/).map((pair) => /^([^=]+)=(.*)$/.exec(pair.trim()));
  if (!pairs.every(Boolean)) return null;
  return pairs.map(([, key, value]) => [`metadata.${key.trim()}`, value.trim()]);
}

/** `query()` gives the API's parameters, or null if the metadata cannot be read. */
export function jobFilters(onChange, signal) {
  const textInput = (id, placeholder) => el("input", { id, placeholder, autocomplete: "off" });
  const controls = {
    filename: textInput("jobs-filename", "Any part of it"),
    metadata: textInput("jobs-metadata", "key=value"),
    from: dateInput("jobs-from"),
    to: dateInput("jobs-to"),
    status: el(
      "select",
      { id: "jobs-status" },
      new Option("All jobs", ""),
      Object.entries(STATUSES).map(([status, { label }]) => new Option(label, status)),
    ),
  };
  const labels = ["File name", "Metadata", "From", "To", "Show"];
  const entries = Object.entries(controls);
  const values = () => Object.fromEntries(entries.map(([name, { value }]) => [name, value.trim()]));
  for (const [name, control] of entries) control.value = pageQuery().get(name) ?? "";
  if (!controls.status.value) controls.status.value = "";
  let timer;

  function apply() {
    clearTimeout(timer);
    if (signal.aborted) return;
    replacePageQuery(queryOf(values()));
    onChange();
  }

  function oninput({ target }) {
    clearTimeout(timer);
    timer = setTimeout(apply, target === controls.status ? 0 : TYPING_PAUSE_MS);
  }

  function clear() {
    for (const [, control] of entries) control.value = "";
    apply();
  }

  function query() {
    const { filename, metadata, status } = values();
    const pairs = metadata ? metadataParameters(metadata) : [];
    if (!pairs) return null;
    const created_after = localTime(controls.from, "00:00");
    const created_before = localTime(controls.to, "23:59:59.999");
    const others = queryOf({ filename, status, created_after, created_before });
    return new URLSearchParams([...others, ...pairs]);
  }

  const fields = entries.map(([, control], index) => labelledField(labels[index], control));
  const element = el("search", { class: "filters job-filters", oninput }, fields);
  return { element, values, query, clear };
}
