// Opens the microphone, and says in plain words why it would not open.

// The models' own rate, and a third of the bytes of a microphone's.
const SAMPLE_RATE = 16000;
const MONO = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
const ADVICE = {
  NotAllowedError:
    "The microphone is blocked. Allow it for this site, beside the browser’s address bar, and " +
    "for the browser in the system’s settings. Then start again.",
  NotFoundError: "No microphone was found. Connect one, and start again.",
  NotReadableError: "The microphone does not open. Close other programs that may be using it.",
};

function sourceOf(media, sampleRate) {
  const context = new AudioContext({ sampleRate });
  try {
    return context.createMediaStreamSource(media);
  } catch (error) {
    context.close();
    // Firefox does not resample a microphone. The farm does.
    if (sampleRate) return sourceOf(media);
    throw error;
  }
}

/** Gives the rate of the frames, which come until `signal` aborts. */
export async function openMicrophone({ onFrame, onLost, signal }) {
  const whenOver = (release) =>
    signal.aborted ? release() : signal.addEventListener("abort", release);
  try {
    const media = await navigator.mediaDevices.getUserMedia({ audio: true });
    const [track] = media.getAudioTracks();
    // The user may have stopped while the browser was asking.
    whenOver(() => track.stop());
    signal.throwIfAborted();
    track.addEventListener("ended", onLost, { signal });
    const source = sourceOf(media, SAMPLE_RATE);
    const { context } = source;
    whenOver(() => context.close());
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
    const capture = new AudioWorkletNode(context, "capture", MONO);
    capture.port.onmessage = ({ data }) => signal.aborted || onFrame(data.frame, data.peak);
    source.connect(capture);
    return context.sampleRate;
  } catch (error) {
    throw new Error(ADVICE[error.name] ?? `The microphone does not open: ${error.message}`);
  }
}
