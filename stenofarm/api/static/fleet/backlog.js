// The audio that is still to be transcribed, by model and kind of worker.

import { el } from "../common/dom.js";
import { duration, vendorName } from "../common/format.js";

function queueRow({ model, accelerator, audio_seconds }, longest) {
  return el(
    "li",
    { class: "queue" },
    el("p", {}, model, el("span", { class: "tag" }, vendorName(accelerator))),
    el("strong", {}, duration(audio_seconds)),
    el("progress", { value: audio_seconds, max: longest, "aria-hidden": "true" }),
  );
}

export function backlogCard(backlog) {
  const queues = backlog
    .filter(({ audio_seconds }) => audio_seconds > 0)
    .sort((one, other) => other.audio_seconds - one.audio_seconds);
  const rows = queues.map((queue) => queueRow(queue, queues[0].audio_seconds));
  return el(
    "section",
    { class: "card padded stack", "aria-label": "Backlog" },
    el("h2", {}, "Backlog by model"),
    rows.length
      ? el("ul", { class: "stack" }, rows)
      : el("p", { class: "muted" }, "No audio is waiting, from any tenant."),
  );
}
