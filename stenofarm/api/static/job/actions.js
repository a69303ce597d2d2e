// The buttons that download, cancel, retry and delete a job.

import { request } from "../common/api.js";
import { confirmed } from "../common/confirm.js";
import { el, whileBusy } from "../common/dom.js";
import { icon } from "../common/icons.js";
import { isActive, jobName, lacksSpeakers } from "../common/job-facts.js";
import { Trouble, announce } from "../common/notices.js";
import { isOriginalErased, isUnredactable } from "../common/redaction.js";
import { requiring } from "../common/scope.js";
import { downloadMenu } from "./downloads.js";

export function jobActions(first, cueSettings, refresh, signal) {
  const path = `v1/jobs/${first.id}`;
  const trouble = new Trouble();

  function action(iconName, label, work, aim = `${label.toLowerCase()} the job`) {
    async function attempt() {
      trouble.clear();
      try {
        await work();
      } catch (error) {
        trouble.show(`Could not ${aim}`, error.message);
      }
      refresh();
    }
    const onclick = () => whileBusy(button, attempt);
    const button = el("button", { class: "button", onclick }, icon(iconName), label);
    return button;
  }

  async function erase() {
    const name = el("bdi", {}, jobName(first));
    const text = ["The recording and transcript of ", name, " will be erased for good."];
    if (!(await confirmed({ title: "Delete this job?", text, action: "Delete", signal }))) return;
    await request(path, { method: "DELETE" });
    announce(`${jobName(first)} is deleted.`);
    if (signal.aborted) return;
    location.replace("#/jobs");
    // The page is left a moment later, and must not ask for the job meanwhile.
    await new Promise((resolve) => signal.addEventListener("abort", resolve));
  }

  async function eraseAudio() {
    const name = el("bdi", {}, jobName(first));
    const text = ["The audio of ", name, " will be erased for good. Any transcript is kept."];
    if (!(await confirmed({ title: "Delete the audio?", text, action: "Delete", signal }))) return;
    await request(`${path}/audio`, { method: "DELETE" });
    announce(`The audio of ${jobName(first)} is deleted.`);
  }

  const downloads = downloadMenu(cueSettings, trouble, signal);
  const cancel = action("stop", "Cancel", () => request(`${path}/cancel`, { method: "POST" }));
  const takeUp = () => request(`${path}/retry`, { method: "POST" });
  const retry = action("retry", "Retry", takeUp);
  const relabel = action("retry", "Retry speakers", takeUp, "retry the speakers");
  for (const button of [cancel, retry, relabel]) requiring("submit", button);
  const dropAudio = action("trash", "Delete audio", eraseAudio, "delete the audio");
  const changing = [cancel, retry, relabel, requiring("all", dropAudio)];
  const remove = requiring("all", action("trash", "Delete", erase));
  const element = el("div", { class: "actions" }, downloads.element, changing, remove);

  function update(job) {
    const focused = changing.find((button) => button === document.activeElement);
    cancel.hidden = !isActive(job);
    const isFutile = isOriginalErased(job) || isUnredactable(job);
    retry.hidden = isActive(job) || job.status === "completed" || isFutile;
    relabel.hidden = job.status !== "completed" || !lacksSpeakers(job) || isOriginalErased(job);
    dropAudio.hidden = isActive(job) || job.audio_bytes === null;
    downloads.update(job);
    const successors = [cancel, retry, relabel, downloads.opener];
    if (focused?.hidden) successors.find(({ hidden }) => !hidden).focus();
  }

  return { element, trouble, update };
}
