// The limits and the style of subtitles, which the browser remembers for the tenant.

import { el } from "../common/dom.js";
import { labelledField } from "../common/fields.js";
import { tenantStorage } from "../common/session.js";

const STORED_AS = "cues";
// By the API's names. The farm checks the values.
const SETTINGS = {
  max_line_width: { label: "Line width", placeholder: "42", hint: "Columns" },
  max_lines: { label: "Lines", placeholder: "2", hint: "In one cue" },
  max_cue_seconds: { label: "Cue length", placeholder: "7", hint: "Seconds, at most" },
  max_chars_per_second: {
    label: "Reading speed",
    placeholder: "About 20",
    hint: "Characters a second",
  },
  min_gap: { label: "Least gap", placeholder: "None", hint: "Seconds, after a cue" },
  frame_rate: { label: "Frame rate", placeholder: "None", hint: "Such as 25 or 29.97" },
  offset: { label: "Offset", placeholder: "0", hint: "Seconds or timecode" },
  speaker_style: {
    label: "Speakers",
    hint: "When they are named",
    choices: { "": "Always", change: "At a change", dashes: "By dashes", none: "Never" },
  },
};

/** Sends "change" when a setting has been changed. */
export class CueSettings extends EventTarget {
  #storage = tenantStorage();
  // Where storage is forbidden, they last until the page is left.
  #unstored = "";

  /** Resolves to the query of the settings that are not blank. */
  async query() {
    return new URLSearchParams((await this.#storage).get(STORED_AS) ?? this.#unstored);
  }

  async summary() {
    const phrase = ([name, value]) =>
      `${SETTINGS[name].label}: ${SETTINGS[name].choices?.[value] ?? value}`;
    return [...(await this.query())].map(phrase).join(" · ");
  }

  async fields() {
    const values = await this.query();
    const fields = Object.entries(SETTINGS).map(([name, { label, hint, placeholder, choices }]) => {
      const attributes = { id: `cue-${name}`, name };
      const control = choices
        ? el(
            "select",
            attributes,
            Object.entries(choices).map(([value, text]) => new Option(text, value)),
          )
        : el("input", { ...attributes, placeholder, autocomplete: "off" });
      control.value = values.get(name) ?? "";
      return labelledField(label, control, hint);
    });
    const oninput = ({ target }) => this.#set(target.name, target.value.trim());
    const onchange = async () => {
      await this.query();
      this.dispatchEvent(new Event("change"));
    };
    return el("div", { class: "cue-settings", oninput, onchange }, fields);
  }

  async #set(name, value) {
    const storage = await this.#storage;
    const query = new URLSearchParams(storage.get(STORED_AS) ?? this.#unstored);
    if (value) query.set(name, value);
    else query.delete(name);
    this.#unstored = String(query);
    storage.set(STORED_AS, this.#unstored);
  }
}

/** Words a refusal by the labels of the fields, and not by the API's names. */
export function inPlainWords(message) {
  const names = new RegExp(`\\b(${Object.keys(SETTINGS).join("|")})\\b`, "g");
  return message.replace(names, (name) => SETTINGS[name].label);
}
