// The queue of files to send. It goes on while another page is shown.

import { submitFile } from "../common/api.js";
import { announce } from "../common/notices.js";
import { onKeyChange } from "../common/session.js";
import { encodeOptions } from "./options.js";

// A browser has six connections to a host, and the pages need some.
const UPLOADS_AT_ONCE = 2;
const TOO_MANY_REQUESTS = 429;
const DEFAULT_HOLD_SECONDS = 5;

/** Each has a `state`: waiting, sending, held (by the tenant's limits) or failed. */
export const uploads = new Set();
/** Sends "change", and "accepted" when a file has become a job. */
export const uploadEvents = new EventTarget();

/** `crypto.randomUUID` is missing on plain HTTP. */
function randomKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

function inState(...states) {
  return [...uploads].filter(({ state }) => states.includes(state));
}

function advance() {
  // One that is held keeps its turn, or the whole queue would run into the same limit.
  const room = Math.max(UPLOADS_AT_ONCE - inState("sending", "held").length, 0);
  inState("waiting").slice(0, room).forEach(send);
  uploadEvents.dispatchEvent(new Event("change"));
}

async function send(upload) {
  Object.assign(upload, { state: "sending", progress: 0, stopper: new AbortController() });
  const { file, idempotencyKey, stopper } = upload;
  const onProgress = (progress) => {
    upload.progress = progress;
    uploadEvents.dispatchEvent(new Event("change"));
  };
  try {
    const options = encodeOptions(upload.options);
    await submitFile(file, { options, idempotencyKey, signal: stopper.signal, onProgress });
    uploads.delete(upload);
    announce(`${file.name} is uploaded.`);
    uploadEvents.dispatchEvent(new Event("accepted"));
  } catch (error) {
    if (uploads.has(upload)) await setBack(upload, error);
  }
  advance();
}

async function setBack(upload, error) {
  if (error.status === TOO_MANY_REQUESTS) {
    Object.assign(upload, { state: "held", reason: error.message });
    const seconds = error.retryAfter || DEFAULT_HOLD_SECONDS;
    setTimeout(() => retryUpload(upload, upload.options), seconds * 1000);
    return;
  }
  const reason = (await whyUnreadable(upload)) ?? error.message;
  Object.assign(upload, { state: "failed", reason });
  announce(`${upload.file.name} was not uploaded. ${reason}`);
}

/** The browser reports a file that it cannot read as a failure of the network. */
async function whyUnreadable({ file, options: { script } }) {
  if (!(await isReadable(file))) {
    return "It cannot be read. It may be a folder, or have been moved or changed.";
  }
  const isLost = script instanceof File && !(await isReadable(script));
  return isLost ? "Its script has been moved or changed. Choose that again." : null;
}

function isReadable(file) {
  const start = file.size ? file.slice(0, 1) : file;
  return start.arrayBuffer().then(Boolean, () => false);
}

export function addUploads(files, options) {
  for (const file of files) {
    uploads.add({ id: randomKey(), idempotencyKey: randomKey(), file, options, state: "waiting" });
  }
  advance();
}

/** The same request keeps its key, in case it was only the answer that was lost. */
export function retryUpload(upload, options) {
  const names = Object.keys({ ...options, ...upload.options });
  const isSame = names.every((name) => options[name] === upload.options[name]);
  if (!isSame) upload.idempotencyKey = randomKey();
  Object.assign(upload, { options, state: "waiting" });
  advance();
}

export function removeUpload(upload) {
  uploads.delete(upload);
  upload.stopper?.abort();
  advance();
}

onKeyChange(() => {
  const abandoned = [...uploads];
  uploads.clear();
  abandoned.forEach(removeUpload);
});

addEventListener("beforeunload", (event) => {
  if (inState("waiting", "sending", "held").length) event.preventDefault();
});
