// Keeps a job's transcript up to date, and joins it to the player, the search and the editing.

import { pageQuery } from "../common/address.js";
import { el, redrawing } from "../common/dom.js";
import { isActive } from "../common/job-facts.js";
import { Trouble, emptyState, loading, warningNotices } from "../common/notices.js";
import { poll } from "../common/polling.js";
import { hasAudio, isWithheld } from "../common/redaction.js";
import { Editing } from "../transcript/editing.js";
import { finder } from "../transcript/finder.js";
import { legend } from "../transcript/legend.js";
import { replacer } from "../transcript/replacer.js";
import { TranscriptView } from "../transcript/view.js";
import { picture } from "./picture.js";
import { player } from "./player.js";
import { Recording } from "./recording.js";

// The farm stitches a partial transcript anew each time, so a slow one is asked for less often.
const SHORTEST_PARTIAL_SECONDS = 4;
const REST_PER_SECOND_OF_FETCHING = 10;

const PLACEHOLDERS = {
  loading: () => loading("Loading the transcript…"),
  early: () => emptyState("clock", "No words yet", "They appear here as they are transcribed."),
  stopped: () => emptyState("sound", "No transcript", "The job stopped before its first words."),
  withheld: () =>
    emptyState(
      "lock",
      "Withheld until it is redacted",
      "The text and the audio appear when the job completes, with the personal data masked.",
    ),
  unredacted: () =>
    emptyState(
      "lock",
      "Nothing was redacted, so nothing is shown",
      "The recording is erased an hour after the job stopped.",
    ),
  erased: () =>
    emptyState("sound", "No transcript", "To transcribe the recording, submit it again."),
  silent: () =>
    emptyState(
      "sound",
      "No speech was found",
      "If the recording has singing or faint voices, send it to the API again with vad=false.",
    ),
};

function placeholderFor(job, transcript) {
  if (isWithheld(job) && job.audio_state === "erased") return "erased";
  if (isWithheld(job)) return isActive(job) ? "withheld" : "unredacted";
  if (transcript?.words.length) return null;
  if (isActive(job)) return "early";
  if (!transcript) return "loading";
  if (job.status !== "completed") return "stopped";
  return transcript.isPartial ? "loading" : "silent";
}

/** A job that failed before its recording was measured may not have been given one at all. */
function hasSound(job) {
  return hasAudio(job) && (job.status !== "failed" || job.duration !== null);
}

/** The span that the page's address names, as the link of a search hit does. */
function linkedSpan() {
  const numberOf = (name) => Number.parseFloat(pageQuery().get(name));
  const [start, end, channel] = ["t", "end", "channel"].map(numberOf);
  if (!(start >= 0 && start < Infinity)) return null;
  return { start, end: end > start ? end : start, channel: channel >= 0 ? channel : null };
}

export function reader({ first, corrections, cueSettings, signal }) {
  let linked = linkedSpan();
  let job = null;
  let transcript = null;
  let fetchedAt = null;
  let isLoaded = false;

  const recording = new Recording(first, signal);
  const toolbar = el("div", { class: "toolbar" });
  const view = new TranscriptView({ recording, toolbar, signal });
  const onResize = () => view.revealCursor();
  const video = picture({ jobId: first.id, recording, corrections, cueSettings, onResize, signal });
  const controls = player(recording, video.toggle, () => view.revealSpoken());
  const search = finder(view, signal);
  const key = legend();
  const replace = replacer({ corrections, search, report: (...how) => editing.report(...how) });
  const replaceButton = replace.opener;
  const editing = new Editing({ corrections, view, recording, replaceButton, signal });
  toolbar.append(video.element, controls.element, editing.element, search.element);
  toolbar.append(replace.element, editing.failure);
  // What is scrolled into view must not end up under the toolbar.
  const covering = new ResizeObserver(() => {
    view.element.style.setProperty("--covered", `${toolbar.offsetHeight}px`);
  });
  covering.observe(toolbar);
  signal.addEventListener("abort", () => covering.disconnect());
  const trouble = new Trouble();
  const warnings = el("div", { class: "slot stack tight", role: "status" });
  const showWarnings = redrawing(warnings, warningNotices);
  const placeholder = el("div");
  const showPlaceholder = redrawing(placeholder, (name) => name && PLACEHOLDERS[name]());
  const toCome = el("p", { class: "loading", hidden: true }, "More words are on their way…");

  function draw() {
    const hasWords = Boolean(transcript?.words.length);
    showPlaceholder(placeholderFor(job, transcript));
    // The page shows the job's own warnings, which are most often the same.
    const isNew = ({ message }) => !job.warnings.some((shown) => shown.message === message);
    showWarnings(transcript?.warnings.filter(isNew) ?? []);
    search.element.hidden = key.element.hidden = !hasWords;
    controls.element.hidden = !hasSound(job);
    const isFinal = job.status === "completed" && transcript && !transcript.isPartial;
    // With every word deleted, there is still that to undo.
    editing.element.hidden = !(isFinal && (hasWords || transcript.revision));
    card.classList.toggle("editable", !editing.element.hidden);
    toolbar.hidden = controls.element.hidden && !hasWords && editing.element.hidden;
    toCome.hidden = !(hasWords && isActive(job) && transcript.isPartial);
  }

  function show() {
    transcript = corrections.transcript;
    draw();
    key.describe(transcript);
    view.show(transcript);
    search.lookIn(transcript);
    controls.describe(job.duration, transcript);
    editing.describe(transcript);
    if (linked && transcript.words.length) {
      const words = transcript.wordsWithin(linked);
      recording.seek(linked.start);
      view.select(words.length ? words : [transcript.wordFrom(linked)]);
      linked = null;
    }
  }

  function catchUp() {
    fetchedAt = null;
    poller.wake();
  }

  /** Only a change of this can bring other words. A retry may begin and end between two polls. */
  const stage = () => `${job.status} ${job.progress} ${job.ended_at}`;

  async function refresh() {
    const [wanted, began] = [stage(), performance.now()];
    if (wanted !== fetchedAt && job.status !== "queued" && !isWithheld(job)) {
      await corrections.load(job.status !== "completed");
      fetchedAt = wanted;
    }
    const rest = ((performance.now() - began) / 1000) * REST_PER_SECOND_OF_FETCHING;
    return isActive(job) ? Math.max(rest, SHORTEST_PARTIAL_SECONDS) : Infinity;
  }

  function update(newJob) {
    const before = job;
    job = newJob;
    draw();
    if (job.duration !== before?.duration) controls.describe(job.duration, transcript);
    if (before && (job.status !== before.status || job.ended_at !== before.ended_at)) poller.wake();
    if (hasSound(job) && !isLoaded) recording.load();
    isLoaded ||= hasSound(job);
    if (job.audio_state === "erased" && recording.fault !== "erased") recording.unload();
  }

  const poller = poll(refresh, { signal, trouble, title: "Could not read the transcript" });
  corrections.addEventListener("transcript", show);
  corrections.addEventListener("behind", catchUp);
  const card = el(
    "section",
    { class: "card reader", "aria-label": "Recording and transcript" },
    toolbar,
    placeholder,
    view.element,
    toCome,
    key.element,
    view.returnButton,
  );
  const notices = [trouble.element, warnings, controls.faultSlot, video.notices];
  const renameSpeaker = (words) => editing.openSpeaker(words, "all");
  return { element: el("div", { class: "stack" }, notices, card), update, renameSpeaker };
}
