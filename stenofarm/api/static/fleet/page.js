// The farm's workers, what waits for them, and how fast it goes.

import { request } from "../common/api.js";
import { el, fill, heading, redrawing } from "../common/dom.js";
import { Trouble, loading, setTitle } from "../common/notices.js";
import { poll } from "../common/polling.js";
import { backlogCard } from "./backlog.js";
import { figures } from "./figures.js";
import { usageCard } from "./usage.js";
import { vendorCards } from "./workers.js";

const POLL_SECONDS = 5;
const USAGE_POLL_SECONDS = 60;
const THROUGHPUT_READINGS = 36;

export function fleetPage(signal) {
  setTitle("Fleet");
  const [trouble, usageTrouble] = [new Trouble(), new Trouble()];
  const figuresSlot = el("dl", { class: "figures slot" });
  const workersSlot = el("div", { class: "stack" }, loading("Loading the fleet…"));
  const [backlogSlot, usageSlot] = [el("div", { class: "slot" }), el("div", { class: "slot" })];
  const showWorkers = redrawing(workersSlot, vendorCards);
  const showBacklog = redrawing(backlogSlot, backlogCard);
  const showUsage = redrawing(usageSlot, usageCard);
  let readings = [];

  async function refresh() {
    const [fleet, load] = await Promise.all([
      request("v1/workers", { signal }),
      request("v1/load", { signal }),
    ]);
    // Without `seen_at`, a worker that has not changed is not drawn again.
    const workers = fleet.workers.map(({ seen_at, ...worker }) => ({
      ...worker,
      running: load.running[worker.id] ?? 0,
      isDefault: worker.model === fleet.default_model,
    }));
    readings = [...readings, load.throughput].slice(-THROUGHPUT_READINGS);
    fill(figuresSlot, figures(workers, load, readings));
    showWorkers(workers);
    showBacklog(load.backlog);
    return POLL_SECONDS;
  }

  async function refreshUsage() {
    showUsage(await request("v1/usage", { signal }));
    return USAGE_POLL_SECONDS;
  }

  poll(refresh, { signal, trouble, title: "These figures may be out of date" });
  poll(refreshUsage, { signal, trouble: usageTrouble, title: "Could not read your usage" });
  const side = el("div", { class: "stack" }, backlogSlot, usageTrouble.element, usageSlot);
  return el(
    "div",
    { class: "stack loose" },
    el("header", {}, heading("Fleet")),
    trouble.element,
    figuresSlot,
    el("div", { class: "fleet-columns" }, workersSlot, side),
  );
}
