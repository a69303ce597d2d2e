// The options of new jobs.

import { request } from "../common/api.js";
import { el, fill } from "../common/dom.js";
import { dotted } from "../common/format.js";
import { icon } from "../common/icons.js";
import { onKeyChange } from "../common/session.js";

// `name` is the API's. One with `choices` is a menu, and any other is text, for which `suggest`
// may offer values. A blank value is not sent.
const OPTIONS = [
  { name: "language", label: "Language", placeholder: "Detect it", hint: "A name or a code" },
  {
    name: "model",
    label: "Model",
    placeholder: "The farm’s default",
    hint: "A model that a worker serves, or auto",
    suggest: servedModels,
  },
  {
    name: "channels",
    label: "Channels",
    choices: { "": "Mix them", separate: "Keep them separate" },
    hint: "Separate suits a call",
  },
  {
    name: "hotwords",
    label: "Hotwords",
    placeholder: "None",
    hint: "Names and terms, with commas",
  },
];

// They outlast a visit to another page.
let values = {};
onKeyChange(() => (values = {}));

async function servedModels(signal) {
  const { workers } = await request("v1/workers", { signal });
  const models = workers.filter(({ state }) => state !== "refused").map(({ model }) => model);
  return [...new Set(models), "auto"];
}

function chosen() {
  const trimmed = Object.entries(values).map(([name, value]) => [name, value.trim()]);
  return Object.fromEntries(trimmed.filter(([, value]) => value));
}

function summary() {
  const given = chosen();
  const phrase = ({ name, label }) => given[name] && `${label}: ${given[name]}`;
  return dotted(...OPTIONS.map(phrase)) || "The farm’s defaults";
}

function field({ name, label, hint, placeholder, choices, suggest }, signal) {
  const id = `option-${name}`;
  const shared = { id, name, "aria-describedby": `${id}-hint` };
  const suggestions = suggest && el("datalist", { id: `${id}-suggestions` });
  const control = choices
    ? el("select", shared, Object.entries(choices).map(([value, text]) => new Option(text, value)))
    : el("input", { ...shared, placeholder, list: suggestions?.id, autocomplete: "off" });
  control.value = values[name] ?? "";
  suggest?.(signal)
    .then((offered) => fill(suggestions, offered.map((value) => new Option(value))))
    .catch(() => {}); // The field works without them.
  return el(
    "div",
    { class: "field" },
    el("label", { for: id }, label),
    control,
    suggestions,
    el("p", { id: `${id}-hint`, class: "muted small" }, hint),
  );
}

export function optionsForm(signal) {
  const inBrief = el("span", { class: "muted clipped" }, summary());

  function oninput({ target }) {
    values[target.name] = target.value;
    inBrief.textContent = summary();
  }

  const element = el(
    "details",
    { class: "options" },
    el("summary", {}, "Options", inBrief, icon("down")),
    el("div", { class: "fields", oninput }, OPTIONS.map((option) => field(option, signal))),
  );
  return { element, chosen };
}
