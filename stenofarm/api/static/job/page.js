// One job: its state, its transcript with a player, and what can be done with it.

import { request } from "../common/api.js";
import { el, fill, heading, redrawing, setText } from "../common/dom.js";
import { percent } from "../common/format.js";
import { icon } from "../common/icons.js";
import { isActive, jobName, jobSummary, statusBadge } from "../common/job-facts.js";
import {
  Trouble,
  announce,
  emptyState,
  loading,
  notice,
  setTitle,
  warningNotices,
} from "../common/notices.js";
import { poll } from "../common/polling.js";
import { jobActions } from "./actions.js";
import { Corrections } from "./corrections.js";
import { CueSettings } from "./cue-settings.js";
import { detailsPanel } from "./details.js";
import { historyPanel } from "./history.js";
import { panelColumn } from "./panel.js";
import { reader } from "./reader.js";
import { revisionsPanel } from "./revisions.js";
import { enrolmentPanel, speakersPanel } from "./speakers.js";
import { webhooksPanel } from "./webhooks.js";

const POLL_SECONDS = 2;

function missingJob() {
  setTitle("No such job");
  const home = el("a", { class: "button", href: "#/jobs" }, "See your jobs");
  const causes = "It may have been deleted, or belong to another tenant.";
  return emptyState("search", "There is no such job", causes, home);
}

function standing({ status, error, message, progress, audio_state }) {
  if (status === "completed") return null;
  if (status === "failed") return notice("error", "The job failed", error?.message);
  if (status === "cancelled") {
    const advice = audio_state !== "erased" && "Retry takes it up where it stopped.";
    return notice("info", "The job was cancelled", advice);
  }
  const doing = message ?? (status === "queued" ? "Waiting for its turn." : "Transcribing…");
  return el(
    "div",
    { class: "card padded standing" },
    el("p", {}, doing),
    el("strong", {}, percent(progress)),
    el("progress", { value: progress, "aria-label": "Progress" }),
  );
}

function jobBody(first, refresh, signal) {
  const state = el("span");
  const showStatus = redrawing(state, statusBadge);
  const summary = el("span", { class: "muted" });
  const standingSlot = el("div", { class: "slot" });
  const showStanding = redrawing(standingSlot, standing);
  const warnings = el("div", { class: "slot stack tight", role: "status" });
  const showWarnings = redrawing(warnings, warningNotices);
  const [corrections, cueSettings] = [new Corrections(first.id, signal), new CueSettings()];
  const actions = jobActions(first, cueSettings, refresh, signal);
  const transcript = reader({ first, corrections, cueSettings, signal });
  const panels = [detailsPanel(), ...(first.webhook_url ? [webhooksPanel(first, signal)] : [])];
  panels.push(historyPanel(first, signal));
  const cards = [
    speakersPanel(corrections, transcript.renameSpeaker),
    revisionsPanel(corrections),
    panels.map(({ element }) => element),
    enrolmentPanel(first.id, corrections),
  ];
  let lastStatus = first.status;

  function update(job) {
    const { status, error, message, progress, audio_state } = job;
    showStatus(status);
    setText(summary, jobSummary(job));
    showStanding({ status, error, message, progress, audio_state });
    showWarnings(job.warnings);
    for (const part of [actions, transcript, ...panels]) part.update(job);
    if (status !== lastStatus) announce(`${jobName(job)}: ${status}.`);
    lastStatus = status;
  }

  return {
    update,
    header: [el("p", { class: "job-summary" }, state, summary), actions.element],
    content: [
      actions.trouble.element,
      standingSlot,
      warnings,
      el("div", { class: "job-columns" }, panelColumn(cards, signal), transcript.element),
    ],
  };
}

export function jobPage(signal, jobId) {
  setTitle("Job");
  const trouble = new Trouble();
  const title = heading("Job");
  const back = el("a", { class: "back", href: "#/jobs" }, icon("back"), "All jobs");
  const header = el("header", { class: "job-header" }, back, title);
  const content = el("div", { class: "stack" }, loading("Loading the job…"));
  const page = el("div", { class: "stack" }, header, trouble.element, content);
  let body = null;

  function show(job) {
    if (!body) {
      setTitle(jobName(job));
      fill(title, el("bdi", {}, jobName(job)));
      body = jobBody(job, poller.wake, signal);
      header.append(...body.header);
      fill(content, body.content);
    }
    body.update(job);
  }

  async function refresh() {
    try {
      const job = await request(`v1/jobs/${jobId}`, { signal });
      show(job);
      return isActive(job) ? POLL_SECONDS : Infinity;
    } catch (error) {
      if (error.code !== "not_found") throw error;
      fill(page, missingJob());
      return Infinity;
    }
  }

  const poller = poll(refresh, { signal, trouble, title: "Could not read the job" });
  return page;
}
