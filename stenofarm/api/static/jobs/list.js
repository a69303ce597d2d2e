// The tenant's jobs, a page at a time, kept up to date.

import { request } from "../common/api.js";
import { el, keyedList, redrawing, setText } from "../common/dom.js";
import { ago, dateTime, dotted, percent } from "../common/format.js";
import {
  STATUSES,
  isActive,
  jobName,
  jobSummary,
  lacksSpeakers,
  statusBadge,
} from "../common/job-facts.js";
import { Trouble, announce, emptyState, loading } from "../common/notices.js";
import { poll } from "../common/polling.js";
import { uploadEvents } from "./uploads.js";

const PAGE_SIZE = 25;
const BUSY_POLL_SECONDS = 2;
const IDLE_POLL_SECONDS = 15;

function jobRow(first) {
  const note = el("p", { class: "note" });
  const bar = el("progress", { "aria-label": `Progress of ${jobName(first)}` });
  const share = el("span");
  const progress = el("div", { class: "progress" }, bar, share);
  const state = el("div", { class: "state" });
  const showStatus = redrawing(state, statusBadge);
  const age = el("time", { datetime: first.created_at, title: dateTime(first.created_at) });
  const link = el("a", { class: "name", href: `#/jobs/${first.id}`, dir: "auto" }, jobName(first));
  const text = el("div", { class: "entry-text" }, link, note);
  let wasActive = false;

  function update(job) {
    const summary = dotted(jobSummary(job), lacksSpeakers(job) && "Speaker labels failed");
    setText(note, job.error?.message ?? job.message ?? summary);
    note.classList.toggle("failure", Boolean(job.error));
    progress.hidden = job.status !== "processing";
    bar.value = job.progress;
    setText(share, percent(job.progress));
    showStatus(job.status);
    setText(age, ago(job.created_at));
    if (wasActive && !isActive(job)) announce(`${jobName(job)}: ${job.status}.`);
    wasActive = isActive(job);
  }

  return { element: el("li", { class: "entry job" }, text, progress, state, age), update };
}

function noJobs(status) {
  if (status) return emptyState("search", `No ${status} jobs`, "Choose “All jobs” for the others.");
  const advice = "Drop a recording above. Jobs sent through the API appear here too.";
  return emptyState("sound", "No jobs yet", advice);
}

export function jobList(signal) {
  // Those that led to the page that is shown.
  let cursors = [];
  let nextCursor = null;

  const trouble = new Trouble();
  const list = el("ul", { "aria-label": "Jobs" });
  const showJobs = keyedList(list, jobRow);
  const placeholder = el("div", {}, loading("Loading your jobs…"));
  const showPlaceholder = redrawing(placeholder, (status) => status !== null && noJobs(status));
  const filter = el(
    "select",
    { "aria-label": "Show", onchange: () => turnTo([]) },
    new Option("All jobs", ""),
    Object.entries(STATUSES).map(([status, { label }]) => new Option(label, status)),
  );
  const turner = (label, onclick) => el("button", { class: "button", onclick }, label);
  const newer = turner("Newer", () => turnTo(cursors.slice(0, -1)));
  const older = turner("Older", () => nextCursor && turnTo([...cursors, nextCursor]));
  const pager = el("div", { class: "pager", hidden: true }, newer, older);
  const title = el("h2", { tabindex: -1 }, "Recent");

  function turnTo(newCursors) {
    if (pager.contains(document.activeElement)) title.focus();
    [cursors, nextCursor] = [newCursors, null];
    poller.wake();
  }

  async function refresh() {
    const [status, asked] = [filter.value, cursors];
    const query = new URLSearchParams({ limit: PAGE_SIZE });
    if (status) query.set("status", status);
    if (asked.length) query.set("cursor", asked.at(-1));
    const { jobs, next_cursor } = await request(`v1/jobs?${query}`, { signal });
    if (asked !== cursors) return 0;
    nextCursor = next_cursor;
    showJobs(jobs);
    showPlaceholder(jobs.length ? null : status);
    newer.disabled = !cursors.length;
    older.disabled = !nextCursor;
    pager.hidden = newer.disabled && older.disabled;
    return jobs.some(isActive) ? BUSY_POLL_SECONDS : IDLE_POLL_SECONDS;
  }

  function showNewest() {
    filter.value = "";
    turnTo([]);
  }

  const poller = poll(refresh, { signal, trouble, title: "The list may be out of date" });
  uploadEvents.addEventListener("accepted", showNewest, { signal });
  const header = el("header", { class: "card-header" }, title, filter);
  return [trouble.element, el("section", { class: "card" }, header, list, placeholder, pager)];
}
