// The options of new jobs.

import { HOTWORDS, LANGUAGE, MODEL, formOf, servedModels } from "../common/options-form.js";
import { POLICIES } from "../common/redaction.js";

const OPTIONS = [
  LANGUAGE,
  {
    ...MODEL,
    hint: `${MODEL.hint}, or auto`,
    suggest: async (signal) => [...(await servedModels(signal)), "auto"],
  },
  HOTWORDS,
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
    hint: "The transcript is kept either way",
  },
  {
    name: "redact",
    remembered: true,
    label: "Redact",
    choices: POLICIES,
    multiple: true,
    hint: "Masks these in the text and the audio. English only. The original is not kept",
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

export const optionsForm = formOf(OPTIONS);
