// The picture of a recording that has one, with the transcript as its subtitles.

import { request } from "../common/api.js";
import { el, setText } from "../common/dom.js";
import { isInvalidInput } from "../common/fields.js";
import { icon, iconButton } from "../common/icons.js";
import { Trouble } from "../common/notices.js";
import { poll } from "../common/polling.js";
import { inPlainWords } from "./cue-settings.js";

const TITLE = "Could not show the subtitles";

/** `onResize` is called when it has appeared or gone. */
export function picture({ jobId, recording, corrections, cueSettings, onResize, signal }) {
  const media = recording.element;
  const [trouble, refusal] = [new Trouble(), new Trouble()];
  let hasPicture = false;
  let isWanted = true;
  let track = null;

  function dropTrack() {
    if (track) URL.revokeObjectURL(track.src);
    track?.remove();
  }

  async function refreshCues() {
    const { transcript } = corrections;
    if (!hasPicture || !transcript) return Infinity;
    const query = await cueSettings.query();
    // It is for a file that is played elsewhere, and would put the cues out of step here.
    query.delete("offset");
    query.set("format", "vtt");
    query.set("partial", transcript.isPartial);
    try {
      const cues = await request(`v1/jobs/${jobId}/transcript?${query}`, { as: "blob", signal });
      dropTrack();
      track = el("track", {
        kind: "subtitles",
        label: "Transcript",
        src: URL.createObjectURL(cues),
      });
      media.append(track);
      track.track.mode = "showing";
      refusal.clear();
    } catch (error) {
      if (!isInvalidInput(error)) throw error;
      refusal.show(TITLE, `${inPlainWords(error.message)} See Download, Subtitle settings.`);
    }
    return Infinity;
  }

  function draw() {
    element.hidden = !hasPicture || !isWanted;
    toggle.hidden = !hasPicture;
    setText(toggleLabel, isWanted ? "Hide the picture" : "Show the picture");
    toggle.title = toggleLabel.textContent;
    toggle.classList.toggle("active", isWanted);
    onResize();
  }

  function onRecordingChange() {
    // The element has no size while it changes tickets.
    const has = recording.canPlay && (hasPicture || media.videoWidth > 0);
    if (has === hasPicture) return;
    hasPicture = has;
    draw();
    poller.wake();
  }

  function onclick() {
    isWanted = !isWanted;
    draw();
  }

  const enlarge = iconButton("expand", "Full screen", () => media.requestFullscreen());
  enlarge.hidden = !document.fullscreenEnabled;
  const element = el("div", { class: "picture", hidden: true }, media, enlarge);
  const toggleLabel = el("span", { class: "unseen" });
  const toggle = el(
    "button",
    { class: "button quiet square", hidden: true, onclick },
    icon("video"),
    toggleLabel,
  );
  const poller = poll(refreshCues, { signal, trouble, title: TITLE });
  media.addEventListener("click", () => media.controls || recording.toggle());
  media.addEventListener("fullscreenchange", () => {
    media.controls = Boolean(document.fullscreenElement);
  });
  recording.addEventListener("change", onRecordingChange);
  corrections.addEventListener("transcript", poller.wake);
  cueSettings.addEventListener("change", poller.wake);
  signal.addEventListener("abort", dropTrack);
  return { element, toggle, notices: [trouble.element, refusal.element] };
}
