// Plays a job's recording, through tickets that run out.

import { recordingAddress } from "../common/api.js";
import { el } from "../common/dom.js";
import { jobName } from "../common/job-facts.js";
import { isRedacted } from "../common/redaction.js";

const UNAUTHORIZED = 401;
// So many tickets in a row that open nothing mean that another will not help.
const MOST_FRUITLESS_TICKETS = 2;
const AUDIO_SUFFIX = /\.(aac|aiff?|amr|flac|m4[ab]|mp3|oga|ogg|opus|raw|wav|wma)$/i;

/** Only the browser can tell whether any other has a picture. A masked copy has none. */
function isSoundAlone(job) {
  return isRedacted(job) || AUDIO_SUFFIX.test(jobName(job));
}

/** Sends "change" when its time, its state or its `fault` changes. */
export class Recording extends EventTarget {
  element;
  /** Null, "format" if the browser cannot play it, "fetch" if it could not be had, or "erased". */
  fault = null;
  isPlaying = false;
  #jobId;
  #signal;
  #address = null;
  #isLoaded = false;
  #isRenewing = false;
  #fruitlessTickets = 0;
  // The element forgets its time when it gets a new address.
  #position = 0;
  // While an excerpt plays: when to stop, and where to go back to.
  #excerpt = null;

  constructor(job, signal) {
    super();
    [this.#jobId, this.#signal] = [job.id, signal];
    const attributes = { preload: "metadata", playsinline: true };
    this.element = el(isSoundAlone(job) ? "audio" : "video", attributes);
    const on = (type, listener) => this.element.addEventListener(type, listener, { signal });
    on("loadedmetadata", () => this.#resume());
    on("error", () => this.#recover());
    on("timeupdate", () => this.#follow());
    // The system's media keys also play and pause.
    on("play", () => this.#follow());
    on("pause", () => this.#follow());
    signal.addEventListener("abort", () => {
      this.element.removeAttribute("src");
      this.element.load();
    });
  }

  get time() {
    return this.#isSound ? this.element.currentTime : this.#position;
  }

  get canPlay() {
    return this.fault !== "format" && this.fault !== "erased";
  }

  get #isSound() {
    return this.#isLoaded && !this.element.error;
  }

  /** Gets a ticket, and goes on from where it was. */
  async load() {
    if (this.#isRenewing) return;
    [this.#isLoaded, this.#isRenewing, this.fault] = [false, true, null];
    this.#changed();
    try {
      this.#address = await recordingAddress(this.#jobId, this.#signal);
      this.element.src = this.#address.url;
      // A phone loads nothing until it is asked to play.
      if (this.isPlaying) this.#play();
    } catch {
      this.#fail("fetch");
    } finally {
      this.#isRenewing = false;
    }
  }

  /** Stops for good, and drops what the browser has buffered. */
  unload() {
    [this.#isLoaded, this.#address, this.fault, this.isPlaying] = [false, null, "erased", false];
    this.element.removeAttribute("src");
    this.element.load();
    this.#changed();
  }

  /** Works without sound too, so that a word that is clicked is lit all the same. */
  seek(seconds) {
    [this.#position, this.#excerpt] = [seconds, null];
    this.#renewIfExpired();
    if (this.#isSound) this.element.currentTime = seconds;
    this.#changed();
  }

  /** Plays a span with `margin` seconds on either side, and then waits at the span's start. */
  playAround(start, end, margin) {
    if (!this.canPlay) return this.seek(start);
    this.seek(Math.max(start - margin, 0));
    if (!this.isPlaying) this.toggle();
    this.#excerpt = { until: end + margin, start };
  }

  toggle() {
    if (!this.canPlay) return;
    this.#excerpt = null;
    this.isPlaying = !this.isPlaying;
    if (!this.isPlaying) this.element.pause();
    else if (this.fault) this.load();
    else this.#renewIfExpired();
    if (this.isPlaying && !this.#isRenewing) this.#play();
    this.#changed();
  }

  setSpeed(speed) {
    this.element.defaultPlaybackRate = this.element.playbackRate = speed;
  }

  #play() {
    this.element.play().catch((error) => {
      // Any other failure is an "error" event, or a new address that took over.
      if (error.name !== "NotAllowedError") return;
      this.isPlaying = false;
      this.#changed();
    });
  }

  #renewIfExpired() {
    if (!this.fault && Date.now() >= this.#address?.expiresAt) this.load();
  }

  #resume() {
    if (this.#isRenewing) return;
    [this.#isLoaded, this.#fruitlessTickets] = [true, 0];
    if (this.#position) this.element.currentTime = this.#position;
    this.#changed();
  }

  #follow() {
    if (!this.#isSound) return;
    [this.#position, this.isPlaying] = [this.element.currentTime, !this.element.paused];
    if (this.#excerpt && (this.#position >= this.#excerpt.until || this.element.ended)) {
      this.isPlaying = false;
      this.element.pause();
      this.seek(this.#excerpt.start);
    }
    this.#changed();
  }

  /** The element does not say whether the farm refused it, so the farm is asked. */
  async #recover() {
    const address = this.#address;
    const isBrokenOff = this.element.error?.code === MediaError.MEDIA_ERR_NETWORK;
    this.#isLoaded = false;
    const probe = { method: "HEAD", cache: "no-store", signal: this.#signal };
    const answer = await fetch(address.url, probe).catch(() => null);
    if (this.#isRenewing || address !== this.#address) return;
    if (answer?.status === UNAUTHORIZED && this.#fruitlessTickets++ < MOST_FRUITLESS_TICKETS) {
      this.load();
    } else {
      this.#fail(answer?.ok && !isBrokenOff ? "format" : "fetch");
    }
  }

  #fail(fault) {
    [this.fault, this.isPlaying] = [fault, false];
    this.#changed();
  }

  #changed() {
    if (!this.#signal.aborted) this.dispatchEvent(new Event("change"));
  }
}
