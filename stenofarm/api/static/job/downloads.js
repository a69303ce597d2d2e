// The menu that saves a job's transcript or its recording.

import { recordingAddress, request } from "../common/api.js";
import { el, whileBusy } from "../common/dom.js";
import { icon } from "../common/icons.js";
import { jobName } from "../common/job-facts.js";
import { announce } from "../common/notices.js";

const FORMATS = {
  srt: "SubRip subtitles",
  vtt: "WebVTT subtitles",
  txt: "Plain text",
  json: "Words and times",
};
// Some browsers read the file only once the user has said where it goes.
const KEEP_FILE_SECONDS = 600;

function save(url, name) {
  el("a", { href: url, download: name }).click();
  announce(`Downloading ${name}.`);
}

async function saveTranscript(job, format) {
  const partial = job.status !== "completed";
  const query = new URLSearchParams({ format, partial });
  const file = await request(`v1/jobs/${job.id}/transcript?${query}`, { as: "blob" });
  const url = URL.createObjectURL(file);
  const stem = jobName(job).replace(/(.)\.\w+$/, "$1");
  save(url, `${stem}${partial ? ".partial" : ""}.${format}`);
  setTimeout(() => URL.revokeObjectURL(url), KEEP_FILE_SECONDS * 1000);
}

async function saveRecording(job) {
  save((await recordingAddress(job.id)).url, jobName(job));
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
  const list = el("div", { class: "card menu", hidden: true }, caveat, transcripts, recording);
  const onkeydown = ({ key }) => key === "Escape" && setOpen(false);
  const element = el("div", { class: "menu-holder", onkeydown }, opener, list);
  for (const type of ["pointerdown", "focusin"]) {
    addEventListener(type, ({ target }) => element.contains(target) || setOpen(false), { signal });
  }

  function update(newJob) {
    job = newJob;
    const isWhole = job.status === "completed";
    const isHeard = isWhole || Object.keys(job.accelerators).length > 0;
    caveat.hidden = isWhole || !isHeard;
    for (const button of transcripts) button.hidden = !isHeard;
    recording.hidden = job.audio_bytes === null;
    opener.disabled = !isHeard && recording.hidden;
    opener.classList.toggle("primary", isWhole);
  }

  return { element, opener, update };
}
