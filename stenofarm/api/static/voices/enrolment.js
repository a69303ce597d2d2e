// The form that enrols a known voice, from a clip or from a speaker of a job.

import { el, fill, whileBusy } from "../common/dom.js";
import { labelledField } from "../common/fields.js";
import { duration } from "../common/format.js";
import { Trouble, notice } from "../common/notices.js";

/**
 * Builds the form. `sourceField` chooses the speech, and `enrol(name)` sends the request and
 * resolves to the new voice. A refusal leaves the fields filled in, so that one can be corrected.
 */
export function enrolmentForm(sourceField, enrol) {
  const trouble = new Trouble();
  const status = el("div", { class: "slot", role: "status" });
  const name = el("input", { id: "voice-name", required: true, autocomplete: "off", dir: "auto" });
  const button = el("button", { class: "button primary" }, "Enrol");

  async function submit() {
    trouble.clear();
    fill(status, notice("info", null, "Enrolling… The first voice can take a minute."));
    try {
      const voice = await enrol(name.value);
      const outcome = ` is enrolled, from ${duration(voice.seconds)} of speech.`;
      fill(status, notice("info", null, el("bdi", {}, voice.name), outcome));
      form.reset();
    } catch (error) {
      fill(status);
      trouble.show("Could not enrol the voice", error.message);
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    whileBusy(button, submit);
  }

  const form = el(
    "form",
    { class: "enrolment stack", onsubmit },
    el("div", { class: "enrolment-fields" }, sourceField, labelledField("Name", name)),
    el("div", { class: "actions" }, button),
    status,
    trouble.element,
  );
  return form;
}
