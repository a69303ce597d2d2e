// Transcribes the microphone as it is spoken into.

import { confirmed } from "../common/confirm.js";
import { el, fill, heading } from "../common/dom.js";
import { icon } from "../common/icons.js";
import { Trouble, emptyState, notice, setTitle } from "../common/notices.js";
import { HOTWORDS, LANGUAGE, MODEL, formOf } from "../common/options-form.js";
import { saveBlob } from "../common/save.js";
import { requiring, scopeNotice } from "../common/scope.js";
import { onKeyChange } from "../common/session.js";
import { Captions } from "./captions.js";
import { liveControls } from "./controls.js";
import { Stream } from "./stream.js";

// Within this of the page's end, the page follows the text.
const FOLLOW_PIXELS = 120;
const FAILURES = { no_capacity: "The farm has no room for a live stream" };

const optionsForm = formOf([LANGUAGE, MODEL, HOTWORDS]);

// The farm keeps none of the text, so it outlasts a visit to another page, and so does a stream
// until its last words have come. `shown` is the page's latest parts.
let captions = new Captions();
let stream = null;
let state = "off";
let shown = null;

onKeyChange(() => (captions = new Captions()));

addEventListener("beforeunload", (event) => {
  if (stream) event.preventDefault();
});

function setState(newState) {
  state = newState;
  shown.draw();
}

function following(change) {
  const root = document.documentElement;
  const wasAtEnd = root.scrollHeight - scrollY - innerHeight < FOLLOW_PIXELS;
  change();
  shown.drawText();
  if (wasAtEnd && captions.element.isConnected) scrollTo(0, root.scrollHeight);
}

async function listen(options) {
  // After a sign-out, the last words must not reach the next user's page.
  const own = captions;
  stream = new Stream({
    onState: setState,
    onMessage: (message) => following(() => own.take(message)),
    onLevel: (peak) => shown.controls.measure(peak, stream.seconds),
  });
  shown.trouble.clear();
  setState("asking");
  try {
    await stream.run(options);
  } catch (error) {
    const title = state === "listening" && !own.isEmpty ? "The stream stopped" : "Could not listen";
    shown.trouble.show(FAILURES[error.code] ?? title, error.message);
    shown.trouble.element.scrollIntoView({ block: "nearest" });
  }
  own.endStream(stream.seconds);
  stream = null;
  setState("off");
}

function insecureNotice() {
  return notice(
    "warning",
    "The microphone needs a secure address",
    "Browsers give it only to pages on HTTPS or on localhost. Put the farm behind HTTPS, forward ",
    "its port to this machine, or stream with ",
    el("code", {}, "stenofarm live"),
    ".",
  );
}

export function livePage(signal) {
  setTitle("Live");
  const trouble = new Trouble();
  const options = optionsForm(signal);
  const controls = liveControls(() => (stream ? stream.stop() : listen(options.chosen())));
  controls.button.disabled = !isSecureContext;

  function download() {
    saveBlob(new Blob([`${captions.text}\n`], { type: "text/plain" }), "live.txt");
  }

  async function erase() {
    const text = "The farm has no copy of it.";
    if (!(await confirmed({ title: "Clear the text?", text, action: "Clear", signal }))) return;
    captions = new Captions();
    draw();
    controls.button.focus();
  }

  const button = (iconName, label, onclick) =>
    el("button", { class: "button", onclick }, icon(iconName), label);
  const clear = button("trash", "Clear", erase);
  const footer = el(
    "footer",
    { class: "legend live-footer" },
    el("p", {}, el("span", { class: "settled" }, "Settled"), el("i", {}, "May still change")),
    el("div", { class: "actions" }, button("download", "Download", download), clear),
  );
  const advice = [
    requiring("submit", el("span", {}, "Start the microphone, and speak. ")),
    "The farm stores neither the sound nor the text, and redacts nothing here.",
  ];
  const placeholder = emptyState("microphone", "Your words appear here", advice);
  const holder = el("div");

  function drawText() {
    if (holder.firstChild !== captions.element) fill(holder, captions.element);
    placeholder.hidden = !captions.isEmpty;
    footer.hidden = captions.isEmpty;
  }

  function draw() {
    controls.show(state);
    // A stream's options are fixed when it starts.
    options.element.inert = clear.disabled = state !== "off";
    drawText();
  }

  shown = { trouble, controls, draw, drawText };
  draw();
  signal.addEventListener("abort", () => stream?.stop());
  return el(
    "div",
    { class: "stack loose" },
    el("header", {}, heading("Live")),
    !isSecureContext && insecureNotice(),
    scopeNotice("submit", "start a live stream"),
    trouble.element,
    el(
      "section",
      { class: "card live", "aria-label": "Live transcription" },
      requiring("submit", controls.element),
      requiring("submit", options.element),
      placeholder,
      holder,
      footer,
    ),
  );
}
