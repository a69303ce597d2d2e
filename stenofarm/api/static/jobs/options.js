// The options of new jobs.

import { HOTWORDS, LANGUAGE, MODEL, formOf, servedModels } from "../common/options-form.js";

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
];

export const optionsForm = formOf(OPTIONS);
