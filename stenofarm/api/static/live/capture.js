// Runs on the audio thread, and hands on the microphone's sound as frames of 16-bit samples.

const FRAME_SECONDS = 0.1;
const FULL_SCALE = 32767;

class Capture extends AudioWorkletProcessor {
  #frame = new Int16Array(Math.round(sampleRate * FRAME_SECONDS));
  #filled = 0;
  #peak = 0;

  process([[samples = []]]) {
    for (const sample of samples) {
      this.#frame[this.#filled++] = Math.round(Math.max(-1, Math.min(sample, 1)) * FULL_SCALE);
      this.#peak = Math.max(this.#peak, Math.abs(sample));
      if (this.#filled < this.#frame.length) continue;
      this.port.postMessage({ frame: this.#frame, peak: this.#peak });
      this.#filled = this.#peak = 0;
    }
    return true;
  }
}

registerProcessor("capture", Capture);
