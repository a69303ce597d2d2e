// A job's webhook events, each with its attempts.

import { request } from "../common/api.js";
import { el, keyedList, redrawing, whileBusy } from "../common/dom.js";
import { dateTime, timeOfDay } from "../common/format.js";
import { isActive } from "../common/job-facts.js";
import { Trouble, badge } from "../common/notices.js";
import { poll } from "../common/polling.js";
import { requiring } from "../common/scope.js";
import { panel } from "./panel.js";

const SHORTEST_POLL_SECONDS = 2;
const LONGEST_POLL_SECONDS = 60;

function outcome({ delivered_at, next_attempt_at }) {
  if (next_attempt_at) return badge("busy", "clock", "Pending");
  return delivered_at ? badge("good", "check", "Delivered") : badge("bad", "error", "Given up");
}

function attemptRow({ at, status_code, error }) {
  return el(
    "li",
    {},
    el("time", { datetime: at, title: dateTime(at) }, timeOfDay(at)),
    el("span", { class: error && "failure" }, error ?? `Accepted with ${status_code}.`),
  );
}

function eventLog(event) {
  const next = event.next_attempt_at;
  return [
    el("header", {}, el("code", {}, event.type), outcome(event)),
    el("ol", { class: "attempts", "aria-label": "Attempts" }, event.attempts.map(attemptRow)),
    next && el("p", { class: "muted" }, `Next attempt: ${dateTime(next)}`),
  ];
}

function secondsToNextAttempt(events) {
  const times = events.map((event) => event.next_attempt_at).filter(Boolean);
  if (!times.length) return Infinity;
  const seconds = (Math.min(...times.map(Date.parse)) - Date.now()) / 1000;
  return Math.min(Math.max(seconds, SHORTEST_POLL_SECONDS), LONGEST_POLL_SECONDS);
}

export function webhooksPanel(first, signal) {
  const path = `v1/jobs/${first.id}/webhooks`;
  const [trouble, refusal] = [new Trouble(), new Trouble()];
  let lastEnd = first.ended_at;

  async function redeliver(eventId) {
    refusal.clear();
    try {
      await request(`${path}/${eventId}/redeliver`, { method: "POST" });
      poller.wake();
    } catch (error) {
      refusal.show("Could not send it again", error.message);
    }
  }

  function eventRow({ id }) {
    const log = el("div", { class: "stack tight" });
    const onclick = () => whileBusy(again, () => redeliver(id));
    const again = requiring("submit", el("button", { class: "button", onclick }, "Send again"));
    return { element: el("li", { class: "event" }, log, again), update: redrawing(log, eventLog) };
  }

  async function refresh() {
    const { events } = await request(path, { signal });
    showEvents(events);
    return secondsToNextAttempt(events);
  }

  function update(job) {
    promise.hidden = !isActive(job);
    if (job.ended_at !== lastEnd) poller.wake();
    lastEnd = job.ended_at;
  }

  const list = el("ul", { class: "stack slot" });
  const showEvents = keyedList(list, eventRow);
  const promise = el("p", { class: "muted" }, "An event is sent when the job ends.");
  const address = el("p", { class: "muted" }, first.webhook_url);
  const poller = poll(refresh, { signal, trouble, title: "Could not read the attempts" });
  const element = panel("Webhook", address, trouble.element, refusal.element, list, promise);
  return { element, update };
}
