// The tenant's known voices: lists them, enrols one from a clip, and erases one.

import { request } from "../common/api.js";
import { confirmed } from "../common/confirm.js";
import { el, fill, heading, keyedList, whileBusy } from "../common/dom.js";
import { labelledField } from "../common/fields.js";
import { dateTime, dotted, duration } from "../common/format.js";
import { iconButton } from "../common/icons.js";
import { Trouble, announce, emptyState, loading, setTitle } from "../common/notices.js";
import { poll } from "../common/polling.js";
import { requiring, scopeNotice } from "../common/scope.js";
import { enrolmentForm } from "./enrolment.js";

const POLL_SECONDS = 15;
// An embedding network is identified by its file's hash.
const SHOWN_HASH_DIGITS = 8;

function clipForm(onEnrolled, signal) {
  const clip = el("input", { id: "voice-clip", type: "file", required: true });
  const hint = "About 20 seconds in which only this person speaks";

  async function enrol(name) {
    const form = new FormData();
    form.append("name", name);
    form.append("file", clip.files[0]);
    const voice = await request("v1/voices", { method: "POST", form });
    onEnrolled();
    return voice;
  }

  function takeDroppedClip({ dataTransfer: { files } }) {
    if (files.length === 1) clip.files = files;
  }

  addEventListener("drop", takeDroppedClip, { signal });
  return el(
    "section",
    { class: "card padded stack" },
    el("h2", {}, "Enrol a voice"),
    enrolmentForm(labelledField("Clip", clip, hint), enrol),
  );
}

function voiceRow(voice, erase) {
  const onclick = () => whileBusy(button, () => erase(voice));
  const button = iconButton("trash", `Erase ${voice.name}`, onclick);
  const network = `Network ${voice.network.slice(0, SHOWN_HASH_DIGITS)}`;
  const facts = [`${duration(voice.seconds)} of speech`, dateTime(voice.created_at), network];
  const text = el(
    "div",
    { class: "entry-text" },
    el("bdi", { class: "name" }, voice.name),
    el("p", { class: "note" }, dotted(...facts)),
  );
  // A voice never changes.
  return { element: el("li", { class: "entry" }, text, requiring("all", button)), update() {} };
}

function noVoices() {
  const advice = "Enrol one from a clip above, or from a speaker on the page of a finished job.";
  return emptyState("microphone", "No voices yet", requiring("all", el("span", {}, advice)));
}

export function voicesPage(signal) {
  setTitle("Voices");
  const [trouble, refusal] = [new Trouble(), new Trouble()];
  const title = el("h2", { tabindex: -1 }, "Enrolled");
  const list = el("ul", { "aria-label": "Voices" });
  const showVoices = keyedList(list, (voice) => voiceRow(voice, erase));
  const placeholder = el("div", {}, loading("Loading your voices…"));

  async function erase({ id, name }) {
    const text = [
      "This voice of ",
      el("bdi", {}, name),
      " will be erased for good. Finished transcripts keep the name.",
    ];
    if (!(await confirmed({ title: "Erase this voice?", text, action: "Erase", signal }))) return;
    refusal.clear();
    try {
      await request(`v1/voices/${id}`, { method: "DELETE" });
      announce(`${name} is erased.`);
      // The focused button is about to go.
      title.focus({ preventScroll: true });
    } catch (error) {
      refusal.show("Could not erase the voice", error.message);
    }
    poller.wake();
  }

  async function refresh() {
    const { voices } = await request("v1/voices", { signal });
    showVoices(voices);
    fill(placeholder, !voices.length && noVoices());
    return POLL_SECONDS;
  }

  const poller = poll(refresh, { signal, trouble, title: "The list may be out of date" });
  const header = el("header", { class: "card-header" }, title);
  const purpose = "A job that labels its speakers names those whose voices are enrolled here.";
  return el(
    "div",
    { class: "stack loose" },
    el("header", { class: "stack tight" }, heading("Voices"), el("p", { class: "muted" }, purpose)),
    requiring("all", clipForm(poller.wake, signal)),
    scopeNotice("all", "enrol or erase voices"),
    trouble.element,
    refusal.element,
    el("section", { class: "card" }, header, list, placeholder),
  );
}
