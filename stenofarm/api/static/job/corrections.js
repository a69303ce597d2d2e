// A job's transcript at its newest revision, and the requests that correct it.

import { ApiError, request } from "../common/api.js";
import { respelt } from "../transcript/edits.js";
import { Transcript } from "../transcript/model.js";

// The farm's limit for one revision.
const MOST_EDITS = 5000;
const LISTED_REVISIONS = 8;
const REMEMBERED_RESULTS = 50;
const CONFLICT = "Someone else has corrected the transcript meanwhile. It now shows their changes.";

/**
 * Sends "transcript" when it has another, "revisions" when their list has changed, and "behind"
 * when the farm has a newer transcript that could not be read.
 */
export class Corrections extends EventTarget {
  transcript = null;
  /** The latest, oldest first. */
  revisions = [];
  #path;
  #signal;
  // By revision, since the last download. They share all that did not change.
  #results = new Map();
  #queue = Promise.resolve();

  constructor(jobId, signal) {
    super();
    [this.#path, this.#signal] = [`v1/jobs/${jobId}`, signal];
  }

  get canUndo() {
    return this.revisions.at(-1)?.undo != null;
  }

  load(isPartial) {
    return this.#inTurn(() => this.#download(isPartial ? "?partial=true" : ""));
  }

  /** Corrects the transcript as it is now shown. */
  save({ edits = [], speakers }) {
    const shown = this.transcript.revision;
    return this.#inTurn(async () => {
      let base = shown;
      do {
        base = await this.#revise({ base, edits: edits.splice(0, MOST_EDITS), speakers });
      } while (edits.length);
    });
  }

  restore(restore) {
    return this.#inTurn(() => this.#revise({ base: this.transcript.revision, restore }));
  }

  /** Resolves to whether there was anything to undo. */
  undo() {
    return this.#inTurn(async () => {
      if (!this.canUndo) return false;
      const { revision, undo } = this.revisions.at(-1);
      await this.#revise({ base: revision, restore: undo });
      return true;
    });
  }

  listEarlier() {
    return this.#inTurn(async () => {
      this.#list([...(await this.#revisionsTo(this.revisions[0].revision - 1)), ...this.revisions]);
    });
  }

  #inTurn(work) {
    const outcome = this.#queue.then(work);
    this.#queue = outcome.catch(() => {}); // The caller hears of it.
    return outcome;
  }

  async #revise(json) {
    let revision;
    try {
      revision = await request(`${this.#path}/revisions`, { method: "POST", json });
    } catch (error) {
      if (error.code !== "stale_revision") throw error;
      await this.#download();
      throw new ApiError(CONFLICT, error);
    }
    const result = this.#foreseen(revision);
    if (result) {
      this.#show(result);
      this.#list([...this.revisions, revision]);
    } else {
      await this.#download().catch(() => this.dispatchEvent(new Event("behind")));
    }
    return revision.revision;
  }

  /** A revision's transcript, if it is certain without a download, which is long for many hours. */
  #foreseen(revision) {
    if (revision.base !== this.transcript.revision) return null;
    const { restore, base } = revision;
    if (restore === null) return respelt(this.#results.get(base), this.transcript, revision);
    const restored = this.#results.get(restore);
    return restored && { ...restored, revision: revision.revision };
  }

  async #download(query = "") {
    const result = await request(`${this.#path}/transcript${query}`, { signal: this.#signal });
    const revisions = await this.#revisionsTo(result.revision ?? 0);
    this.#results.clear();
    this.#show(result);
    this.#list(revisions);
  }

  async #revisionsTo(last) {
    const found = [];
    let cursor = Math.max(last - LISTED_REVISIONS, 0);
    // A page of large revisions is cut short.
    while (cursor < last) {
      const path = `${this.#path}/revisions?cursor=${cursor}&limit=${last - cursor}`;
      const { revisions } = await request(path, { signal: this.#signal });
      found.push(...revisions);
      cursor = revisions.at(-1)?.revision ?? last;
    }
    return found;
  }

  #show(result) {
    this.transcript = new Transcript(result);
    this.#results.set(this.transcript.revision, result);
    this.#results.delete(this.transcript.revision - REMEMBERED_RESULTS);
    this.dispatchEvent(new Event("transcript"));
  }

  #list(revisions) {
    this.revisions = revisions;
    this.dispatchEvent(new Event("revisions"));
  }
}
