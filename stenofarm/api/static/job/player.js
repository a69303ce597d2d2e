// The controls of a recording.

import { el, redrawing, setText } from "../common/dom.js";
import { clock } from "../common/format.js";
import { icon } from "../common/icons.js";
import { notice } from "../common/notices.js";
import { speechOutline } from "./outline.js";

const SPEEDS = [0.5, 0.75, 1, 1.25, 1.5, 2];
const KEY_SECONDS = {
  ArrowLeft: -5,
  ArrowDown: -5,
  ArrowRight: 5,
  ArrowUp: 5,
  PageDown: -60,
  PageUp: 60,
};

function faultNotice(fault, recording) {
  if (fault === "erased") {
    return notice("info", "The audio has been erased", "The farm keeps no copy of it.");
  }
  if (fault === "format") {
    const advice =
      "Its format is unknown here, or it is damaged. Download it to hear it in another player. " +
      "You can still read and search the transcript.";
    return notice("info", "This browser cannot play the recording", advice);
  }
  const again = el("button", { class: "link", onclick: () => recording.load() }, "Try again");
  return notice("warning", "The recording could not be fetched", again);
}

/** `onScrub` is called when the user has moved along the timeline. */
export function player(recording, pictureToggle, onScrub) {
  let knownLength = null;
  const length = () => {
    const own = recording.element.duration;
    return knownLength ?? (Number.isFinite(own) ? own : 0);
  };

  function scrub(seconds) {
    recording.seek(Math.min(Math.max(seconds, 0), length()));
    onScrub();
  }

  // The slider's own steps are a share of its length, which is too far in a long recording.
  function onkeydown(event) {
    if (!(event.key in KEY_SECONDS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    scrub(recording.time + KEY_SECONDS[event.key]);
  }

  const button = el("button", { class: "play", onclick: () => recording.toggle() });
  const showIcon = redrawing(button, icon);
  const slider = el("input", {
    type: "range",
    step: "any",
    "aria-label": "Position",
    oninput: () => scrub(slider.valueAsNumber),
    onkeydown,
  });
  const outline = el("div", { class: "outline" }, speechOutline(null));
  const timeline = el("div", { class: "timeline" }, outline, slider);
  const [elapsed, total] = [el("span"), el("span", { class: "muted" })];
  const speed = el(
    "select",
    { "aria-label": "Speed", onchange: () => recording.setSpeed(Number(speed.value)) },
    SPEEDS.map((value) => el("option", { value, selected: value === 1 }, `${value}×`)),
  );
  const faultSlot = el("div", { class: "slot", role: "status" });
  const showFault = redrawing(faultSlot, (fault) => fault && faultNotice(fault, recording));

  function draw() {
    const { time, isPlaying, fault } = recording;
    showIcon(isPlaying ? "pause" : "play");
    button.setAttribute("aria-label", isPlaying ? "Pause" : "Play");
    button.disabled = speed.disabled = fault === "format";
    slider.max = length();
    slider.value = time;
    slider.setAttribute("aria-valuetext", `${clock(time)} of ${clock(length())}`);
    timeline.style.setProperty("--played", `${length() && (100 * time) / length()}%`);
    setText(elapsed, clock(time));
    setText(total, ` / ${clock(Math.round(length()))}`);
    showFault(fault);
  }

  /** `seconds` is null until the farm has measured the recording. */
  function describe(seconds, transcript) {
    knownLength = seconds;
    outline.replaceChildren(...speechOutline(transcript, length()));
    draw();
  }

  recording.addEventListener("change", draw);
  draw();
  const times = el("p", { class: "times" }, elapsed, total);
  const element = el("div", { class: "player" }, button, timeline, times, speed, pictureToggle);
  return { element, faultSlot, describe };
}
