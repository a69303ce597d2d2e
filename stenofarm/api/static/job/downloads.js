// The menu that saves a job's transcript or its recording.

import { recordingAddress, request } from "../common/api.js";
import { el, whileBusy } from "../common/dom.js";
import { icon } from "../common/icons.js";
import { jobName } from "../common/job-facts.js";
import { hasAudio, isWithheld } from "../common/redaction.js";
import { saveBlob, saveUrl } from "../common/save.js";

const FORMATS = {
  srt: "SubRip subtitles",
  vtt: "WebVTT subtitles",
  txt: "Plain text",
  json: "Words and times",
};

function stemOf(job) {
  return jobName(job).replace(/(.)\.\w+$/, "$1");
}

async function saveTranscript(job, format) {
  const partial = job.status !== "completed";
  const query = new URLSearchParams({ format, partial });
  const file = await request(`v1/jobs/${job.id}/transcript?${query}`, { as: "blob" });
  saveBlob(file, `${stemOf(job)}${partial ? ".partial" : ""}.${format}`);
}

async function saveRecording(job) {
  const masked = `${stemOf(job)}.redacted.${job.options.redact_audio_format}`;
  const name = job.audio_state === "masked" ? masked : jobName(job);
  saveUrl((await recordingAddress(job.id)).url, name);
}

export function downloadMenu(trouble, signal) {
  let job;

  function setOpen(isOpen) {
    if (!isOpen && list.contains(document.activeElement)) opener.focus();
    list.hidden = !isOpen;
    opener.setAttribute("aria-expanded", String(isOpen));
  }

  function item(label, suffix, work) {
    async function attempt() {
      trouble.clear();
      await work().catch((error) => trouble.show("Could not download it", error.message));
      setOpen(false);
    }
    const onclick = () => whileBusy(button, attempt);
    const button = el("button", { onclick }, label, suffix && el("code", {}, `.${suffix}`));
    return button;
  }

  const opener = el(
    "button",
    { class: "button", "aria-expanded": "false", onclick: () => setOpen(list.hidden) },
    icon("download"),
    "Download",
  );
  const caveat = el("p", { class: "muted small" }, "Only the words so far.");
  const transcripts = Object.entries(FORMATS).map(([format, label]) =>
    item(label, format, () => saveTranscript(job, format)),
  );
  const recording = item("The recording", null, () => saveRecording(job));
  const masked = item("The masked audio", null, () => saveRecording(job));
  const items = [caveat, transcripts, recording, masked];
  const list = el("div", { class: "card menu", hidden: true }, items);
  const onkeydown = ({ key }) => key === "Escape" && setOpen(false);
  const element = el("div", { class: "menu-holder", onkeydown }, opener, list);
  for (const type of ["pointerdown", "focusin"]) {
    addEventListener(type, ({ target }) => element.contains(target) || setOpen(false), { signal });
  }

  function update(newJob) {
    job = newJob;
    const isWhole = job.status === "completed";
    const isHeard = isWhole || (!isWithheld(job) && Object.keys(job.accelerators).length > 0);
    caveat.hidden = isWhole || !isHeard;
    for (const button of transcripts) button.hidden = !isHeard;
    recording.hidden = job.audio_state !== "original";
    masked.hidden = job.audio_state !== "masked";
    opener.disabled = !isHeard && !hasAudio(job);
    opener.classList.toggle("primary", isWhole);
  }

  return { element, opener, update };
}
