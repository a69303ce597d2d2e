// The tenant's jobs, a page at a time, kept up to date.

import { el, keyedList, redrawing } from "../common/dom.js";
import { queryOf, requestPage } from "../common/fields.js";
import { dotted } from "../common/format.js";
import { isActive, jobName, jobSummary, lacksSpeakers, statusBadge } from "../common/job-facts.js";
import { Trouble, emptyState, loading } from "../common/notices.js";
import { pager } from "../common/pager.js";
import { progressRow } from "../common/progress-row.js";
import { jobFilters } from "./filters.js";
import { uploadEvents } from "./uploads.js";

const PAGE_SIZE = 25;
const BUSY_POLL_SECONDS = 2;
const IDLE_POLL_SECONDS = 15;
const METADATA_ADVICE = "Give metadata as key=value, such as show=Ship It, season=2.";

function jobRow(first) {
  return progressRow(first, {
    name: jobName(first),
    href: `#/jobs/${first.id}`,
    summary: (job) => dotted(jobSummary(job), lacksSpeakers(job) && "Speaker labels failed"),
    badge: (job) => statusBadge(job.status),
  });
}

function noJobs({ advice, status, ...others }) {
  if (advice) return emptyState("search", "Check the filters", advice);
  if (Object.values(others).some(Boolean)) {
    const href = `#/search?${queryOf({ q: others.filename })}`;
    const search = others.filename && el("a", { class: "button", href }, "Search the transcripts");
    return emptyState("search", "No jobs match", "None has all that the filters ask for.", search);
  }
  if (status) return emptyState("search", `No ${status} jobs`, "Choose “All jobs” for the others.");
  const start = "Drop a recording above. Jobs sent through the API appear here too.";
  return emptyState("sound", "No jobs yet", start);
}

export function jobList(signal) {
  const trouble = new Trouble();
  const list = el("ul", { "aria-label": "Jobs" });
  const showJobs = keyedList(list, jobRow);
  const placeholder = el("div", {}, loading("Loading your jobs…"));
  const showPlaceholder = redrawing(placeholder, (cause) => cause && noJobs(cause));
  const title = el("h2", { tabindex: -1 }, "Recent");
  const filters = jobFilters(() => pages.restart(), signal);
  const clear = el("button", { class: "link muted small", hidden: true, onclick }, "Clear filters");

  function onclick() {
    title.focus();
    filters.clear();
  }

  function load(cursor) {
    const query = filters.query();
    if (!query) return { jobs: [], next_cursor: null, advice: METADATA_ADVICE };
    query.set("limit", PAGE_SIZE);
    if (cursor) query.set("cursor", cursor);
    return requestPage("jobs", query, "jobs", signal);
  }

  function show({ jobs, advice }) {
    showJobs(jobs);
    showPlaceholder(jobs.length ? null : { ...filters.values(), advice });
    clear.hidden = !Object.values(filters.values()).some(Boolean);
    return jobs.some(isActive) ? BUSY_POLL_SECONDS : IDLE_POLL_SECONDS;
  }

  const polling = { signal, trouble, title: "The list may be out of date" };
  const pages = pager({ load, show, heading: title, ...polling });
  uploadEvents.addEventListener("accepted", filters.clear, { signal });
  const header = el("header", { class: "card-header" }, title, clear);
  const parts = [header, filters.element, list, placeholder, pages.element];
  return [trouble.element, el("section", { class: "card" }, parts)];
}
