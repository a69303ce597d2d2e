// Shows and changes how long the tenant's audio and transcripts are kept.

import { request } from "../common/api.js";
import { confirmed } from "../common/confirm.js";
import { el, fill, whileBusy } from "../common/dom.js";
import { labelledField } from "../common/fields.js";
import { notice, Trouble } from "../common/notices.js";
import { poll } from "../common/polling.js";
import { requiring, scopeNotice } from "../common/scope.js";

const PERIODS = {
  audio_days: { label: "Days to keep audio", erased: "The audio of jobs" },
  transcript_days: { label: "Days to keep transcripts", erased: "Jobs, with their transcripts," },
};

const days = (amount) => `${amount} ${amount === 1 ? "day" : "days"}`;

export function retentionCard(signal) {
  let saved = null;
  const trouble = new Trouble();
  const status = el("div", { class: "slot", role: "status" });
  const inputs = Object.keys(PERIODS).map((name) =>
    el("input", { id: name, name, type: "number", min: 0, step: "any" }),
  );
  const inEffect = el("dl", { class: "facts" });
  const button = el("button", { class: "button primary", disabled: true }, "Save");
  const entered = (input) => (input.value === "" ? null : input.valueAsNumber);

  function show(retention) {
    saved = retention;
    for (const input of inputs) {
      const most = retention[`max_${input.name}`];
      input.value = retention[input.name] ?? "";
      input.placeholder = most === null ? "For ever" : `${most}, the farm’s limit`;
    }
    const fact = (name, amount) => [
      el("dt", {}, name),
      el("dd", {}, amount === null ? "Kept for ever" : `Erased after ${days(amount)}`),
    ];
    const { audio_days: audio, transcript_days: transcripts } = retention;
    // The audio goes with its job.
    const audioDays = transcripts === null ? audio : Math.min(audio ?? Infinity, transcripts);
    fill(inEffect, fact("Audio", audioDays), fact("Transcripts", transcripts));
    button.disabled = false;
  }

  /** A shorter period also erases what is stored already, so it is confirmed first. */
  async function isAgreed(changed) {
    const isShorter = (input) => entered(input) && entered(input) < (saved[input.name] ?? Infinity);
    const warning = (input) =>
      `${PERIODS[input.name].erased} that ended over ${days(entered(input))} ago will be erased ` +
      "now, for good. ";
    const text = changed.filter(isShorter).map(warning);
    const question = { title: "Shorten retention?", text, action: "Shorten", signal };
    return !text.length || (await confirmed(question));
  }

  async function save() {
    trouble.clear();
    fill(status);
    const changed = inputs.filter((input) => entered(input) !== saved[input.name]);
    if (!(await isAgreed(changed))) return;
    const json = Object.fromEntries(changed.map((input) => [input.name, entered(input)]));
    try {
      if (changed.length) show(await request("v1/retention", { method: "PUT", json }));
      fill(status, notice("info", null, "Saved."));
    } catch (error) {
      trouble.show("Could not save it", error.message);
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    whileBusy(button, save);
  }

  async function load() {
    show(await request("v1/retention", { signal }));
    return Infinity;
  }

  poll(load, { signal, trouble, title: "Could not read the retention" });
  const fields = inputs.map((input) => labelledField(PERIODS[input.name].label, input));
  const form = el(
    "form",
    { class: "stack", onsubmit },
    el("div", { class: "filters" }, fields),
    el("div", { class: "actions" }, button),
  );
  return el(
    "section",
    { class: "card padded stack", "aria-label": "Retention" },
    el("h2", {}, "Retention"),
    inEffect,
    requiring("all", form),
    scopeNotice("all", "change retention"),
    status,
    trouble.element,
  );
}
