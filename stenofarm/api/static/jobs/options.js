// The options of new jobs, and how what is typed for them is sent.

import { HOTWORDS, LANGUAGE, MODEL, formOf, servedModels } from "../common/options-form.js";
import { POLICIES } from "../common/redaction.js";

const TIME = /^(\d+:){0,2}\d+([.,]\d+)?$/;

// One with `encode` is sent as what that makes of its text.
const OPTIONS = [
  LANGUAGE,
  {
    ...MODEL,
    hint: `${MODEL.hint}, or auto`,
    suggest: async (signal) => [...(await servedModels(signal)), "auto"],
  },
  HOTWORDS,
  {
    name: "replacements",
    label: "Replacements",
    placeholder: "None",
    hint: "One on each line, such as Chivon = Siobhan",
    multiline: true,
  },
  {
    name: "start",
    label: "Start at",
    placeholder: "The beginning",
    hint: "Such as 3:00, or seconds",
    encode: encodeTime,
  },
  {
    name: "end",
    label: "End at",
    placeholder: "The end",
    hint: "Times stay the recording’s own",
    encode: encodeTime,
  },
  {
    name: "verbatim",
    label: "Verbatim",
    choices: { "": "No", true: "Yes" },
    hint: "Keeps fillers and false starts",
  },
  {
    name: "channels",
    label: "Channels",
    choices: { "": "Mix them", separate: "Keep them separate" },
    hint: "Separate suits a call",
  },
  {
    name: "diarize",
    label: "Speakers",
    choices: { "": "No labels", true: "Label them" },
    hint: "Who spoke when. Known voices get their names",
  },
  {
    name: "speakers",
    label: "Number of speakers",
    placeholder: "Detect it",
    hint: "Only if you are sure",
    inputmode: "numeric",
    needs: ["diarize"],
  },
  {
    name: "channel_names",
    label: "Channel names",
    placeholder: "None",
    hint: "Who is on each channel, in order, such as Agent, Customer",
    needs: ["channels", "diarize"],
  },
  {
    name: "keep_audio",
    remembered: true,
    label: "Audio",
    choices: { "": "Keep it", false: "Erase it when the job ends" },
    hint: "The farm’s copy. The transcript is kept either way",
  },
  {
    name: "redact",
    remembered: true,
    label: "Redact",
    choices: POLICIES,
    multiple: true,
    hint: "Masks these in the text and the audio. English only. The farm keeps no original",
  },
  {
    name: "redact_audio",
    remembered: true,
    label: "Masked audio",
    choices: { "": "Beep", silence: "Silence" },
    hint: "What is heard in their place",
    needs: ["redact"],
  },
  {
    name: "redact_text",
    remembered: true,
    label: "Masked text",
    choices: { "": "A label, such as [CARD]", hash: "A # for each letter or digit" },
    hint: "What is written in their place",
    needs: ["redact"],
  },
];
const SCRIPT = {
  name: "script",
  label: "Script",
  placeholder: "None",
  hint: "Your own text or subtitles, to be timed against the next upload",
  takesFile: true,
};

export const uploadOptionsForm = formOf([...OPTIONS, SCRIPT]);
export const batchOptionsForm = formOf(OPTIONS);

function encodeTime(text, label) {
  if (!TIME.test(text)) throw new Error(`${label}: give seconds, or a time such as 1:02:30.5.`);
  const parts = text.replace(",", ".").split(":");
  return parts.reduce((seconds, part) => seconds * 60 + Number(part), 0);
}

/** Returns a form's `chosen` as the API takes them. Throws for a text that it cannot read. */
export function encodeOptions(chosen) {
  const typed = OPTIONS.filter(({ name, encode }) => encode && name in chosen);
  const encoded = typed.map(({ name, label, encode }) => [name, encode(chosen[name], label)]);
  return { ...chosen, ...Object.fromEntries(encoded) };
}
