"""Resampling of any rate and sample format to floats at 16 kHz, for files and live streams."""

from collections.abc import Iterator
from functools import cache

import av
import numpy as np
from av.audio.frame import AudioFrame

from stenofarm.audio.pcm import Channels, Mono, to_floats
from stenofarm.options import LiveEncoding
from stenofarm.timebase import SAMPLE_RATE

# A header may claim any rate, and hundreds of channels.
_MAX_BATCH_SAMPLES = 48_000


class Resampler:
    """FFmpeg's resampler, for a track whose rate, layout or sample format may change.

    A call to it costs more than decoding a frame does, so frames are queued to about a second.
    """

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._queue = av.AudioFifo()
        # Interleaved, since PyAV miscounts the planes of eight channels or more.
        self._resampler = av.AudioResampler("flt", rate=SAMPLE_RATE, threads=1)
        self._batch_samples = 0

    def add(self, frame: AudioFrame) -> bool:
        """Queue a frame. Return False if the format has changed: `flush`, then add it again."""
        frame.pts = None
        if not self._batch_samples:
            self._batch_samples = min(frame.sample_rate, _MAX_BATCH_SAMPLES)
        try:
            self._queue.write(frame)
        except ValueError:
            return False
        return True

    def has_batch(self) -> bool:
        return self._queue.samples >= self._batch_samples > 0

    def take_batches(self) -> Iterator[Channels]:
        while self.has_batch():
            yield from self._resample(self._queue.read(self._batch_samples))

    def flush(self) -> Iterator[Channels]:
        """Yield all remaining samples, and get ready for any format."""
        if self._queue.samples:
            yield from self._resample(self._queue.read())
        yield from self._resample(None)
        self._reset()

    def _resample(self, frame: AudioFrame | None) -> Iterator[Channels]:
        for block in self._resampler.resample(frame):
            count = block.samples * block.layout.nb_channels
            samples = np.frombuffer(memoryview(block.planes[0]), np.float32, count)
            yield samples.reshape(-1, block.layout.nb_channels).T


class LiveResampler:
    """Decodes, downmixes and resamples a live stream's raw frames as they arrive."""

    def __init__(self, encoding: LiveEncoding, rate: int, channels: int) -> None:
        self._encoding, self._rate, self._channels = encoding, rate, channels
        self._resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE, threads=1)

    def decode(self, data: bytes, is_last: bool) -> Mono:
        """`data` has whole samples of every channel."""
        if self._encoding == "pcm_s16le":
            samples = to_floats(np.frombuffer(data, "<i2"))
        elif self._encoding == "pcm_f32le":
            samples = np.frombuffer(data, "<f4").clip(-1, 1)
        else:
            samples = _g711_levels(self._encoding)[np.frombuffer(data, np.uint8)]
        samples = samples.reshape(-1, self._channels).mean(axis=1)
        blocks = []
        if len(samples):
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            frame.sample_rate = self._rate
            blocks += self._resampler.resample(frame)
        if is_last:
            blocks += self._resampler.resample(None)
        return np.concatenate([samples[:0], *(b.to_ndarray()[0] for b in blocks)], dtype=np.float32)


@cache
def _g711_levels(encoding: LiveEncoding) -> Mono:
    """Return the sample that each byte stands for, from FFmpeg's decoder."""
    codec = av.CodecContext.create(encoding, "r")
    codec.sample_rate, codec.layout = SAMPLE_RATE, "mono"
    (frame,) = codec.decode(av.Packet(bytes(range(256))))
    return to_floats(frame.to_ndarray()[0].astype(np.int16))
