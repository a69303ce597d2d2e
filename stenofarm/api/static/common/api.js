// Requests to the farm. Every failure but an abort is an ApiError.

import { currentKey, signOut } from "./session.js";

const UNAUTHORIZED = 401;
const NO_CONTENT = 204;
const UNFIT_FOR_A_HEADER = /[^ -~]/g;

export class ApiError extends Error {
  constructor(message, { status = 0, code = "unreachable", retryAfter = 0 } = {}) {
    super(message);
    Object.assign(this, { status, code, retryAfter });
  }
}

function unreachable() {
  return new ApiError("The farm does not answer. Check that it is running, and your connection.");
}

function refusal(key, status, body, retryAfter) {
  let problem = null;
  try {
    problem = JSON.parse(body);
  } catch {
    // A proxy's error page is no problem document.
  }
  const message = problem?.detail ?? `The server answered with status ${status}.`;
  if (status === UNAUTHORIZED && key === currentKey()) signOut(message);
  const code = problem?.code ?? "unknown";
  return new ApiError(message, { status, code, retryAfter: Number(retryAfter) || 0 });
}

/** A key that no header could carry is still sent, so that it is refused like any wrong one. */
function authorization(key) {
  return `Bearer ${key?.replace(UNFIT_FOR_A_HEADER, "?")}`;
}

/** Sends `json` or a `form`. Gives the answer as JSON, or with `as: "blob"` as a file. */
export async function request(path, options = {}) {
  const { method = "GET", json, form, signal, key = currentKey(), as = "json" } = options;
  const headers = { Authorization: authorization(key) };
  if (json) headers["Content-Type"] = "application/json";
  try {
    const body = form ?? JSON.stringify(json);
    const response = await fetch(path, { method, headers, body, signal, cache: "no-store" });
    if (response.ok) return response.status === NO_CONTENT ? null : await response[as]();
    const retryAfter = response.headers.get("Retry-After");
    throw refusal(key, response.status, await response.text(), retryAfter);
  } catch (error) {
    throw error instanceof ApiError || signal?.aborted ? error : unreachable();
  }
}

/** Makes a job of a file. `fetch` would not tell how much has been sent. */
export function submitFile(file, { options, idempotencyKey, signal, onProgress }) {
  const form = new FormData();
  // Options go first, so that a mistake is refused before the recording is stored.
  for (const [name, value] of Object.entries(options)) form.append(name, value);
  form.append("file", file);
  return new Promise((resolve, reject) => {
    const key = currentKey();
    const xhr = new XMLHttpRequest();
    xhr.open("POST", "v1/jobs");
    xhr.setRequestHeader("Authorization", authorization(key));
    xhr.setRequestHeader("Idempotency-Key", idempotencyKey);
    xhr.upload.onprogress = ({ loaded, total }) => onProgress(total ? loaded / total : 0);
    xhr.onerror = () => reject(unreachable());
    xhr.onabort = () => reject(signal.reason);
    xhr.onload = () => {
      if (xhr.status >= 200 && xhr.status < 300) resolve();
      else reject(refusal(key, xhr.status, xhr.responseText, xhr.getResponseHeader("Retry-After")));
    };
    signal.addEventListener("abort", () => xhr.abort());
    xhr.send(form);
  });
}

/** An address for the recording that needs no header, and when it stops working. */
export async function recordingAddress(jobId, signal) {
  const json = { job_id: jobId };
  const { ticket, expires_at } = await request("v1/tickets", { method: "POST", json, signal });
  return {
    url: `v1/jobs/${jobId}/audio?${new URLSearchParams({ ticket })}`,
    expiresAt: Date.parse(expires_at),
  };
}
