// The dialog that renames or merges a speaker, or gives some words to another.

import { el, fill, whileBusy } from "../common/dom.js";
import { labelledField } from "../common/fields.js";
import { count } from "../common/format.js";
import { announce, Trouble } from "../common/notices.js";
import { speakerEdits } from "./edits.js";

const MAX_NAME_LENGTH = 64;

/** What a name can be applied to. Each has a `label`, and a `request` for a name. */
function scopesOf(transcript, words) {
  const rows = [...new Set(words.map((word) => word.row))];
  const sentences = rows.flatMap((row) => row.words);
  const { speaker, channel } = rows[0];
  const reassigning = (chosen) => (name) => ({ edits: speakerEdits(chosen, name) });
  const scopes = {};
  if (words.length < sentences.length) {
    const word = el("q", {}, el("bdi", {}, transcript.textOf([words[0]])));
    const label =
      words.length > 1 ? `The ${count(words.length, "selected word")}` : ["The word ", word];
    scopes.words = { label, request: reassigning(words) };
  }
  scopes.sentence = {
    label: rows.length > 1 ? `These ${count(rows.length, "sentence")}` : "This sentence",
    request: reassigning(sentences),
  };
  if (speaker) {
    scopes.all = {
      label: [
        "All that ",
        el("bdi", {}, transcript.speakers.get(speaker)),
        " says (rename or merge)",
      ],
      request: (name) => ({ speakers: { [speaker]: name } }),
    };
  } else if (!transcript.speech.some((row) => row.speaker && row.channel === channel)) {
    const whole = { start: 0, end: transcript.duration, channel };
    scopes.all = {
      label: channel === null ? "The whole recording" : `All of channel ${channel}`,
      request: (name) => ({ edits: [{ ...whole, speaker: name }] }),
    };
  }
  return scopes;
}

/** Opens it for some words. `scope` is chosen at first: "words", "sentence" or "all". */
export function openSpeakerDialog({ corrections, words, scope, signal }) {
  const { transcript } = corrections;
  const { speakers } = transcript;
  const { speaker } = words[0].row;
  const scopes = scopesOf(transcript, words);
  const trouble = new Trouble();
  const chosenScope = () => form.elements.scope.value;

  /** "Speaker B" means the one who is shown so, whose label is "B". */
  function label() {
    const typed = input.value.trim();
    return [...speakers].find(([, shownAs]) => shownAs === typed)?.[0] ?? typed;
  }

  function draw() {
    const isMerge =
      speaker && chosenScope() === "all" && label() !== speaker && speakers.has(label());
    const names = [speaker, label()].map((each) => el("bdi", {}, speakers.get(each)));
    fill(outcome, isMerge && [names[0], " and ", names[1], " become one speaker."]);
    submit.textContent = isMerge ? "Merge" : "Save";
  }

  async function save() {
    trouble.clear();
    try {
      await corrections.save(scopes[chosenScope()].request(label()));
      announce("The speaker is saved.");
      dialog.close();
    } catch (error) {
      trouble.show("Not saved", error.message);
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    whileBusy(submit, save);
  }

  function suggestion([, shownAs]) {
    function onclick() {
      input.value = shownAs;
      input.focus();
      draw();
    }
    return el(
      "button",
      { class: "button", type: "button", onclick },
      el("bdi", { class: "clipped" }, shownAs),
    );
  }

  function choice([value, { label: text }]) {
    const checked = value === (scope in scopes ? scope : "sentence");
    return el(
      "label",
      {},
      el("input", { type: "radio", name: "scope", value, checked }),
      el("span", {}, text),
    );
  }

  const input = el("input", {
    id: "speaker-name",
    required: true,
    maxlength: MAX_NAME_LENGTH,
    autocomplete: "off",
    autofocus: true,
    dir: "auto",
  });
  const others = [...speakers].filter(([each]) => words.some(({ row }) => row.speaker !== each));
  const outcome = el("p", { class: "slot", role: "status" });
  const submit = el("button", { class: "button primary" }, "Save");
  const cancel = el(
    "button",
    { class: "button", type: "button", onclick: () => dialog.close() },
    "Cancel",
  );
  const hint = others.length > 0 && "Type a new name, or choose another speaker:";
  const form = el(
    "form",
    { class: "stack", onsubmit, oninput: draw },
    el("h2", { id: "speaker-title" }, "Who is speaking?"),
    el(
      "div",
      { class: "stack tight" },
      labelledField("Speaker’s name", input, hint || null),
      others.length > 0 && el("div", { class: "suggestions" }, others.map(suggestion)),
    ),
    el("fieldset", {}, el("legend", {}, "Apply it to"), Object.entries(scopes).map(choice)),
    outcome,
    trouble.element,
    el("div", { class: "actions" }, cancel, submit),
  );
  const attributes = { class: "card form-dialog", "aria-labelledby": "speaker-title" };
  const dialog = el("dialog", { ...attributes, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  signal.addEventListener("abort", () => dialog.close());
}
