// The fleet's four headline figures.

import { el, svg } from "../common/dom.js";
import { count, duration, number, timesRealTime } from "../common/format.js";

const TREND_HEIGHT = 10;

function sum(items, field) {
  return items.reduce((total, item) => total + item[field], 0);
}

function figure(name, value, remark, picture) {
  return el(
    "div",
    { class: "card padded figure" },
    el("dt", {}, name),
    el("dd", { class: "value" }, value, picture),
    el("dd", { class: "muted small" }, remark),
  );
}

/** The readings since the page was opened. */
function trend(readings) {
  const highest = Math.max(...readings);
  if (readings.length < 2 || !highest) return null;
  const points = readings.map((value, index) => `${index},${TREND_HEIGHT * (1 - value / highest)}`);
  const viewBox = `0 0 ${readings.length - 1} ${TREND_HEIGHT}`;
  return svg(
    "svg",
    { class: "trend", viewBox, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polyline", { points: points.join(" ") }),
  );
}

function outlook(waiting, throughput) {
  if (!waiting) return "nothing is waiting";
  return throughput ? `about ${duration(waiting / throughput)} at this pace` : "of audio";
}

export function figures(workers, { backlog, throughput }, readings) {
  const ready = workers.filter(({ state }) => state === "ready");
  const others = workers.length - ready.length;
  const waiting = sum(backlog, "audio_seconds");
  return [
    figure("Workers", number(ready.length), others ? `ready, of ${workers.length}` : "ready"),
    figure("Running", number(sum(workers, "running")), `of ${count(sum(ready, "slots"), "slot")}`),
    figure("Backlog", duration(waiting), outlook(waiting, throughput)),
    figure("Throughput", timesRealTime(throughput), "real time, now", trend(readings)),
  ];
}
