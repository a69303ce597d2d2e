// The panel that enrols a speaker of a finished job as a known voice.

import { request } from "../common/api.js";
import { el, redrawing } from "../common/dom.js";
import { labelledField } from "../common/fields.js";
import { requiring } from "../common/scope.js";
import { enrolmentForm } from "../voices/enrolment.js";
import { panel } from "./panel.js";

export function speakersPanel(jobId) {
  const menu = el("select", { id: "voice-speaker", required: true });
  const showSpeakers = redrawing(menu, (speakers) => [
    new Option("Choose one", ""),
    speakers.map(([speaker, shownAs]) => new Option(shownAs, speaker)),
  ]);

  function enrol(name) {
    const json = { name, job_id: jobId, speaker: menu.value };
    return request("v1/voices", { method: "POST", json });
  }

  const purpose = el(
    "p",
    { class: "muted" },
    "Later jobs name this speaker, as one of your ",
    el("a", { class: "link", href: "#/voices" }, "known voices"),
    ". This transcript does not change.",
  );
  const form = enrolmentForm(labelledField("Speaker", menu), enrol);
  const element = requiring("all", panel("Enrol a speaker", purpose, form));
  element.hidden = true;

  function describe({ speakers, isPartial }) {
    element.hidden = isPartial || !speakers.size;
    showSpeakers([...speakers]);
  }

  return { element, describe };
}
