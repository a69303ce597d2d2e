// Shows the page that the address names, or sign-in.

import { accountPage } from "./account/page.js";
import { auditPage } from "./audit/page.js";
import { batchPage } from "./batches/batch.js";
import { batchesPage } from "./batches/page.js";
import { request } from "./common/api.js";
import { el } from "./common/dom.js";
import { emptyState, setTitle } from "./common/notices.js";
import { setScope } from "./common/scope.js";
import { currentKey, identifyTenant, onKeyChange, signIn, signOut } from "./common/session.js";
import { fleetPage } from "./fleet/page.js";
import { jobPage } from "./job/page.js";
import { jobsPage } from "./jobs/page.js";
import { livePage } from "./live/page.js";
import { searchPage } from "./search/page.js";
import { signInPage } from "./sign-in.js";
import { voicesPage } from "./voices/page.js";

// A page gets a signal that aborts when it is left, and then its pattern's groups. It reads
// any query after the path itself.
const ROUTES = [
  { pattern: /^(?:#\/?|#\/jobs\/?)?$/, page: jobsPage, tab: "#/jobs" },
  { pattern: /^#\/jobs\/([\w-]+)$/, page: jobPage, tab: "#/jobs" },
  { pattern: /^#\/search$/, page: searchPage, tab: "#/search" },
  { pattern: /^#\/batches$/, page: batchesPage, tab: "#/batches" },
  { pattern: /^#\/batches\/([\w-]+)$/, page: batchPage, tab: "#/batches" },
  { pattern: /^#\/live$/, page: livePage, tab: "#/live" },
  { pattern: /^#\/voices$/, page: voicesPage, tab: "#/voices" },
  { pattern: /^#\/fleet$/, page: fleetPage, tab: "#/fleet" },
  { pattern: /^#\/audit(?:\/([\w-]+))?$/, page: auditPage, tab: "#/audit" },
  { pattern: /^#\/account$/, page: accountPage, tab: "#/account" },
];
const UNKNOWN_ROUTE = { pattern: /^/, page: unknownPage };
const KEY_PREFIX = "#key=";
const KEY_RETRY_MS = 3000;

const main = document.getElementById("page");
const masthead = document.getElementById("masthead");
let visit = new AbortController();

function unknownPage() {
  setTitle("No such page");
  const home = el("a", { class: "button", href: "#/jobs" }, "See your jobs");
  return emptyState("search", "There is no such page", "The link may have been cut short.", home);
}

function showPage(signInReason) {
  visit.abort();
  visit = new AbortController();
  masthead.hidden = !currentKey();
  main.replaceChildren(currentKey() ? routedPage(visit.signal) : signInPage(signInReason));
  scrollTo(0, 0);
  // Otherwise a screen reader says nothing of the new page.
  const first = main.querySelector("[autofocus]") ?? main.querySelector("h1") ?? main;
  first.focus({ preventScroll: true });
}

function routedPage(signal) {
  const [path] = location.hash.split("?");
  const route = ROUTES.find(({ pattern }) => pattern.test(path)) ?? UNKNOWN_ROUTE;
  for (const link of masthead.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.hash === route.tab ? "page" : "false");
  }
  return route.page(signal, ...route.pattern.exec(path).slice(1));
}

async function showTenant() {
  const label = document.getElementById("tenant");
  const key = currentKey();
  label.textContent = "";
  setScope(null);
  // The page itself reports a farm that does not answer.
  const facts = key && (await request("v1/key").catch(() => null));
  if (!key || key !== currentKey()) return;
  if (!facts) {
    setTimeout(() => key === currentKey() && showTenant(), KEY_RETRY_MS);
    return;
  }
  identifyTenant(facts.tenant);
  label.textContent = facts.tenant;
  setScope(facts.scope);
}

/** Tells whether the address held a key. */
function signInByLink() {
  if (!location.hash.startsWith(KEY_PREFIX)) return false;
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  history.replaceState(null, "", "#/jobs");
  signIn(key);
  return true;
}

/** Where no page takes a dropped file, the browser would open it, and might end the uploads. */
function refuseFiles(event) {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
}

function start(signInReason) {
  showPage(signInReason);
  showTenant();
}

history.scrollRestoration = "manual";
onKeyChange(start);
addEventListener("hashchange", () => signInByLink() || showPage());
for (const type of ["dragover", "drop"]) addEventListener(type, refuseFiles);
document.getElementById("sign-out").addEventListener("click", () => signOut());
if (!signInByLink()) start();
