// A folding form of options, whose values outlast a visit to another page.

import { request } from "./api.js";
import { checkboxes } from "./checkboxes.js";
import { el, fill } from "./dom.js";
import { fileOrText } from "./file-or-text.js";
import { dotted } from "./format.js";
import { icon } from "./icons.js";
import { onKeyChange, tenantStorage } from "./session.js";

export const LANGUAGE = {
  name: "language",
  label: "Language",
  placeholder: "Detect it",
  hint: "A name or a code",
};
export const MODEL = {
  name: "model",
  label: "Model",
  placeholder: "The farm’s default",
  hint: "A model that a worker serves",
  suggest: servedModels,
};
export const HOTWORDS = {
  name: "hotwords",
  label: "Hotwords",
  placeholder: "None",
  hint: "Names and terms, with commas or one on each line",
  multiline: true,
};

export async function servedModels(signal) {
  const { workers } = await request("v1/workers", { signal });
  const serving = workers.filter(({ state }) => state !== "refused");
  const models = serving.flatMap(({ model, fallback_model }) => [model, fallback_model]);
  return [...new Set(models.filter(Boolean))];
}

function field(option, value, signal) {
  if (option.multiple) return checkboxes(option, value);
  if (option.takesFile) return fileOrText(option, value);
  const { name, label, hint, placeholder, inputmode, choices, suggest, multiline } = option;
  const id = `option-${name}`;
  const shared = { id, name, "aria-describedby": `${id}-hint` };
  const suggestions = suggest && el("datalist", { id: `${id}-suggestions` });
  const typed = { placeholder, inputmode, list: suggestions?.id, autocomplete: "off" };
  const control = choices
    ? el("select", shared, Object.entries(choices).map(([value, text]) => new Option(text, value)))
    : el(multiline ? "textarea" : "input", { ...shared, ...typed });
  control.value = value ?? "";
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

/**
 * Gives a function that builds the form. An option's `name` is the API's. One with `choices` is a
 * menu, and any other is text, for which `suggest` may offer values. One that `needs` others is
 * only there when any of them has a value. A blank value is not sent. Unless text is `multiline`,
 * the browser joins the lines that are pasted into it. `multiple` choices are checkboxes.
 * A `remembered` value is stored for the tenant, and `chosen` has it once `restored` resolves.
 * The value of one that `takesFile` may be a File. `clear(name)` blanks a field.
 */
export function formOf(options) {
  let values = {};
  onKeyChange(() => (values = {}));

  const remembered = new Set(options.filter((each) => each.remembered).map(({ name }) => name));
  const applies = ({ needs }) => !needs || needs.some((name) => values[name]);
  const valueOf = ({ name }) => (values[name] instanceof File ? values[name] : values[name]?.trim());
  const given = () => options.filter(applies).filter(valueOf);
  const chosen = () => Object.fromEntries(given().map((option) => [option.name, valueOf(option)]));

  function phrase(option) {
    if (option.takesFile) return `${option.label}: ${valueOf(option).name ?? "pasted"}`;
    const parts = valueOf(option).split(option.multiple ? "," : /\n+/);
    return `${option.label}: ${parts.map((part) => option.choices?.[part] ?? part).join(", ")}`;
  }

  return (signal) => {
    const inBrief = el("span", { class: "muted clipped" });
    const fields = options.map((option) => field(option, values[option.name], signal));

    function draw() {
      inBrief.textContent = dotted(...given().map(phrase)) || "The farm’s defaults";
      options.forEach((option, index) => (fields[index].hidden = !applies(option)));
    }

    function oninput({ target }) {
      const { name, value } = target.closest("[name]");
      values[name] = value;
      if (remembered.has(name)) tenantStorage().then((storage) => storage.set(name, value));
      draw();
    }

    function set(name, value) {
      const index = options.findIndex((option) => option.name === name);
      const filled = field(options[index], value, signal);
      fields[index].replaceWith(filled);
      fields[index] = filled;
      values[name] = value;
      draw();
    }

    function restore(storage) {
      for (const name of remembered) {
        const stored = !(name in values) && storage.get(name);
        if (stored) set(name, stored);
      }
    }

    draw();
    const element = el(
      "details",
      { class: "options" },
      el("summary", {}, "Options", inBrief, icon("down")),
      el("div", { class: "fields", oninput }, fields),
    );
    const clear = (name) => set(name, "");
    return { element, chosen, clear, restored: tenantStorage().then(restore) };
  };
}
