// One stream from the microphone to the farm, from its start to its last words.

import { ApiError, request } from "../common/api.js";
import { openMicrophone } from "./microphone.js";

const STOP = JSON.stringify({ type: "stop" });
const BROKEN = "The connection to the farm broke. Start again to go on.";
const NOT_CONNECTED =
  "The farm did not take the connection. A proxy in front of it must pass WebSockets on. " +
  "If your tenant has a rate limit, try again in a minute.";
const MICROPHONE_LOST = "The microphone was unplugged or taken away. Start again to go on.";
// The farm's own words for these are meant for a program.
const ADVICE = {
  idle: "The microphone sent nothing for a while, perhaps as the device slept. Start again.",
  worker_lost: "The farm lost its worker, and no other took over. Start again to go on.",
};

function address(query) {
  const url = new URL(`v1/live?${new URLSearchParams(query)}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  return url;
}

/** `onState` is told of connecting, listening and finishing. */
export class Stream {
  /** Of the audio that the microphone has given. */
  seconds = 0;
  #listeners;
  #capture = new AbortController();
  #socket = null;
  #sampleRate = null;
  // What is said while the connection opens.
  #early = [];
  #fault = null;
  #end = null;

  constructor({ onState, onMessage, onLevel }) {
    this.#listeners = { onState, onMessage, onLevel };
  }

  /** Settles when the stream has ended, in whatever way, and the microphone is free. */
  async run(options) {
    try {
      await new Promise((resolve, reject) => {
        this.#end = (error = this.#fault) => (error ? reject(error) : resolve());
        this.#open(options).catch(reject);
      });
    } finally {
      this.#capture.abort();
      this.#socket?.close();
    }
  }

  /** Frees the microphone at once. The last words still come. */
  stop() {
    if (this.#capture.signal.aborted) return;
    this.#capture.abort();
    if (this.#socket?.readyState !== WebSocket.OPEN) return this.#end();
    this.#socket.send(STOP);
    this.#listeners.onState("finishing");
  }

  async #open(options) {
    const { signal } = this.#capture;
    this.#sampleRate = await openMicrophone({
      onFrame: (frame, peak) => this.#send(frame, peak),
      onLost: () => {
        this.#fault = new Error(MICROPHONE_LOST);
        this.stop();
      },
      signal,
    });
    signal.throwIfAborted();
    this.#listeners.onState("connecting");
    const { ticket } = await request("v1/tickets", { method: "POST", json: {}, signal });
    const socket = new WebSocket(address({ ...options, sample_rate: this.#sampleRate, ticket }));
    this.#socket = socket;
    socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    socket.onclose = () => this.#end(new Error(NOT_CONNECTED));
    socket.onopen = () => {
      socket.onclose = () => this.#end(new Error(BROKEN));
      for (const frame of this.#early.splice(0)) socket.send(frame);
      this.#listeners.onState("listening");
    };
  }

  #send(frame, peak) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(frame);
    else this.#early.push(frame);
    this.seconds += frame.length / this.#sampleRate;
    this.#listeners.onLevel(peak);
  }

  #receive(message) {
    const { type, code } = message;
    if (type === "done") this.#end();
    else if (type === "error") this.#end(new ApiError(ADVICE[code] ?? message.message, { code }));
    else this.#listeners.onMessage(message);
  }
}
