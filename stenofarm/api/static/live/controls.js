// The microphone's button, and what the stream is doing.

import { el, fill, setText } from "../common/dom.js";
import { clock } from "../common/format.js";
import { icon } from "../common/icons.js";

const STATES = {
  off: "The microphone is off",
  asking: "Waiting for the microphone…",
  connecting: "Connecting…",
  listening: "Listening",
  finishing: "Finishing the last words…",
};
// A peak this far under full scale leaves the meter empty.
const METER_DECIBELS = 60;

export function liveControls(onclick) {
  const button = el("button", { class: "button primary microphone", onclick });
  const status = el("p", { class: "name", role: "status" });
  const elapsed = el("span", { class: "muted small" });
  const meter = el("progress", { value: 0 });
  // A screen reader would sound each change of a progress bar.
  const level = el("div", { class: "level", "aria-hidden": "true" }, meter, elapsed);

  function show(state) {
    const isOff = state === "off";
    fill(button, icon(isOff ? "microphone" : "square"), isOff ? "Start" : "Stop");
    button.setAttribute("aria-label", `${button.textContent} the microphone`);
    button.classList.toggle("danger", !isOff);
    // `disabled` would drop the focus.
    button.ariaDisabled = state === "finishing" ? "true" : null;
    setText(status, STATES[state]);
    level.hidden = state !== "listening";
  }

  function measure(peak, seconds) {
    meter.value = Math.max(1 + (20 * Math.log10(peak)) / METER_DECIBELS, 0);
    setText(elapsed, clock(seconds));
  }

  show("off");
  const element = el("div", { class: "toolbar live-controls" }, button, status, level);
  return { element, button, show, measure };
}
