// The menu that saves a job's transcript or its recording.

import { recordingAddress, request } from "../common/api.js";
import { el, setText, whileBusy } from "../common/dom.js";
import { icon } from "../common/icons.js";
import { jobName } from "../common/job-facts.js";
import { hasAudio, isWithheld } from "../common/redaction.js";
import { saveBlob, saveUrl } from "../common/save.js";
import { inPlainWords } from "./cue-settings.js";
import { openSubtitleDialog } from "./subtitle-dialog.js";

// By the API's names, which are the files' suffixes unless another is given.
const SUBTITLES = {
  srt: { label: "SubRip subtitles" },
  vtt: { label: "WebVTT subtitles" },
  ttml: { label: "TTML (IMSC) subtitles" },
  ass: { label: "ASS subtitles" },
};
const DOCUMENTS = {
  txt: { label: "Plain text" },
  paragraphs_txt: { label: "Text in paragraphs", suffix: "paragraphs.txt" },
  docx: { label: "Word document" },
};
const DATA = {
  json: { label: "Words and times" },
  paragraphs: { label: "Paragraphs and times", suffix: "paragraphs.json" },
  csv: { label: "Table of sentences" },
  words_csv: { label: "Table of words", suffix: "words.csv" },
  podcast: { label: "Podcasting 2.0", suffix: "podcast.json" },
  rttm: { label: "Speaker turns" },
};
const FORMATS = { ...SUBTITLES, ...DOCUMENTS, ...DATA };

const suffixOf = (format) => FORMATS[format].suffix ?? format;

function stemOf(job) {
  return jobName(job).replace(/(.)\.\w+$/, "$1");
}

async function saveTranscript(job, format, cueSettings) {
  const partial = job.status !== "completed";
  const query = format in SUBTITLES ? await cueSettings.query() : new URLSearchParams();
  query.set("format", format);
  query.set("partial", partial);
  const file = await request(`v1/jobs/${job.id}/transcript?${query}`, { as: "blob" });
  saveBlob(file, `${stemOf(job)}${partial ? ".partial" : ""}.${suffixOf(format)}`);
}

async function saveRecording(job) {
  const masked = `${stemOf(job)}.redacted.${job.options.redact_audio_format}`;
  const name = job.audio_state === "masked" ? masked : jobName(job);
  saveUrl((await recordingAddress(job.id)).url, name);
}

export function downloadMenu(cueSettings, trouble, signal) {
  let job;

  function setOpen(isOpen) {
    if (!isOpen && list.contains(document.activeElement)) opener.focus();
    list.hidden = !isOpen;
    opener.setAttribute("aria-expanded", String(isOpen));
    if (isOpen) cueSettings.summary().then((text) => setText(inBrief, text));
  }

  function item(label, suffix, work) {
    async function attempt() {
      trouble.clear();
      await work().catch(({ message }) => {
        trouble.show("Could not download it", inPlainWords(message));
      });
      setOpen(false);
    }
    const onclick = () => whileBusy(button, attempt);
    const button = el("button", { onclick }, label, suffix && el("code", {}, `.${suffix}`));
    return button;
  }

  function openSettings() {
    setOpen(false);
    openSubtitleDialog({ cueSettings, formats: SUBTITLES, save, signal });
  }

  const opener = el(
    "button",
    { class: "button", "aria-expanded": "false", onclick: () => setOpen(list.hidden) },
    icon("download"),
    "Download",
  );
  const caveat = el("p", { class: "muted small" }, "Only the words so far.");
  const save = (format) => saveTranscript(job, format, cueSettings);
  const itemsOf = (formats) =>
    Object.entries(formats).map(([format, { label }]) =>
      item(label, suffixOf(format).split(".").at(-1), () => save(format)),
    );
  const section = (title, ...items) => el("section", {}, el("h2", {}, title), items);
  const settings = el(
    "button",
    { class: "settings", onclick: openSettings },
    icon("subtitles"),
    "Subtitle settings…",
  );
  const inBrief = el("p", { class: "muted small slot" });
  const transcripts = el(
    "div",
    { class: "formats" },
    section("Subtitles", itemsOf(SUBTITLES), settings, inBrief),
    section("Documents", itemsOf(DOCUMENTS)),
    section("Data", itemsOf(DATA)),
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
    transcripts.hidden = !isHeard;
    recording.hidden = job.audio_state !== "original";
    masked.hidden = job.audio_state !== "masked";
    opener.disabled = !isHeard && !hasAudio(job);
    opener.classList.toggle("primary", isWhole);
  }

  return { element, opener, update };
}
