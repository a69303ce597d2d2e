// The panel with a job's latest events from the audit log.

import { actionName, actorName, eventTime } from "../audit/events.js";
import { request } from "../common/api.js";
import { el, fill } from "../common/dom.js";
import { Trouble } from "../common/notices.js";
import { poll } from "../common/polling.js";
import { panel } from "./panel.js";

const SHOWN_EVENTS = 6;

const stateOf = (job) => `${job.status} ${job.audio_state}`;

function eventRow(event) {
  const note = el("p", { class: "muted" }, eventTime(event), " · ", actorName(event));
  return el("li", {}, actionName(event), note);
}

export function historyPanel(first, signal) {
  let shownState = stateOf(first);
  const trouble = new Trouble();
  const list = el("ol", { class: "stack tight", "aria-label": "History" });

  async function refresh() {
    const query = new URLSearchParams({ job_id: first.id, limit: SHOWN_EVENTS });
    const { events } = await request(`v1/audit?${query}`, { signal });
    fill(list, events.map(eventRow));
    return Infinity;
  }

  function update(job) {
    if (stateOf(job) !== shownState) poller.wake();
    shownState = stateOf(job);
  }

  const poller = poll(refresh, { signal, trouble, title: "Could not read the history" });
  const all = el("a", { class: "link", href: `#/audit/${first.id}` }, "All of this job’s events");
  return { element: panel("History", trouble.element, list, all), update };
}
