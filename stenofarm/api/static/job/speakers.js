// The panels that list a job's speakers, and enrol one as a known voice.

import { request } from "../common/api.js";
import { el, redrawing } from "../common/dom.js";
import { labelledField } from "../common/fields.js";
import { duration } from "../common/format.js";
import { requiring } from "../common/scope.js";
import { enrolmentForm } from "../voices/enrolment.js";
import { panel } from "./panel.js";

/** `onRename` gets the words of the speaker's first sentence. */
export function speakersPanel(corrections, onRename) {
  function entry([speaker, shownAs, seconds]) {
    const onclick = () => onRename(sentencesOf(speaker)[0].words);
    const name = el("span", { class: "unseen" }, ` ${shownAs}`);
    return el(
      "li",
      {},
      el(
        "div",
        {},
        el("bdi", { class: "name" }, shownAs),
        el("p", { class: "muted" }, duration(seconds)),
      ),
      requiring("submit", el("button", { class: "link", onclick }, "Rename or merge", name)),
    );
  }

  function draw() {
    const { speakers, isPartial } = corrections.transcript;
    const spoken = (speaker) =>
      sentencesOf(speaker).reduce((sum, row) => sum + row.end - row.start, 0);
    element.hidden = isPartial || !speakers.size;
    show([...speakers].map(([speaker, shownAs]) => [speaker, shownAs, spoken(speaker)]));
  }

  const sentencesOf = (speaker) =>
    corrections.transcript.speech.filter((row) => row.speaker === speaker);
  const list = el("ul", { class: "speakers" });
  const show = redrawing(list, (speakers) => speakers.map(entry));
  const element = panel("Speakers", list);
  element.hidden = true;
  corrections.addEventListener("transcript", draw);
  return element;
}

export function enrolmentPanel(jobId, corrections) {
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

  function draw() {
    const { speakers, isPartial } = corrections.transcript;
    element.hidden = isPartial || !speakers.size;
    showSpeakers([...speakers]);
  }

  corrections.addEventListener("transcript", draw);
  return element;
}
