// The first page: files go in at the top, and their jobs are listed below.

import { el, heading } from "../common/dom.js";
import { setTitle } from "../common/notices.js";
import { hasScope, requiring, scopeNotice } from "../common/scope.js";
import { dropZone } from "./drop-zone.js";
import { jobList } from "./list.js";
import { uploadOptionsForm } from "./options.js";
import { uploadList } from "./upload-list.js";
import { addUploads } from "./uploads.js";

export function jobsPage(signal) {
  setTitle("Jobs");
  const options = uploadOptionsForm(signal);

  async function submit(files) {
    // Until then, a recording that is to be redacted would be stored as it is.
    await options.restored;
    if (!hasScope("submit")) return;
    addUploads(files, options.chosen());
    // It would not fit the next recording.
    options.clear("script");
  }

  const newJobs = el(
    "section",
    { class: "card", "aria-label": "New jobs" },
    dropZone(submit, signal),
    options.element,
    uploadList(options.chosen, signal),
  );
  return el(
    "div",
    { class: "stack loose" },
    el("header", {}, heading("Jobs")),
    requiring("submit", newJobs),
    scopeNotice("submit", "submit jobs"),
    jobList(signal),
  );
}
