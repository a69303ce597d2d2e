"""Turns frames of any rate, layout and format into floats at 16 kHz."""

from collections.abc import Iterator

import av
import numpy as np
from av.audio.frame import AudioFrame

from stenofarm.audio.pcm import Channels, Mono, to_floats
from stenofarm.options import LiveEncoding
from stenofarm.timebase import SAMPLE_RATE

# A header may claim any rate, and hundreds of channels.
_MAX_BATCH_SAMPLES = 48_000


class Resampler:
    """FFmpeg's resampler, for one run of like frames after another.

    A call to it costs more than a codec's frame does, so frames are queued to about a second.
    """

    def __init__(self) -> None:
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._queue = av.AudioFifo()
        # Interleaved, since PyAV miscounts the planes of eight channels or more.
        self._resampler = av.AudioResampler("flt", rate=SAMPLE_RATE, threads=1)
        self._batch = 0

    def add(self, frame: AudioFrame) -> bool:
        """Queue a frame, or say that it is unlike the last and needs a `flush` first."""
        frame.pts = None
        if not self._batch:
            self._batch = min(frame.sample_rate, _MAX_BATCH_SAMPLES)
        try:
            self._queue.write(frame)
        except ValueError:
            return False
        return True

    def has_batch(self) -> bool:
        return self._queue.samples >= self._batch > 0

    def take_batches(self) -> Iterator[Channels]:
        while self.has_batch():
            yield from self._resample(self._queue.read(self._batch))

    def flush(self) -> Iterator[Channels]:
        if self._queue.samples:
            yield from self._resample(self._queue.read())
        yield from self._resample(None)
        self._start_afresh()

    def _resample(self, frame: AudioFrame | None) -> Iterator[Channels]:
        for block in self._resampler.resample(frame):
            count = block.samples * block.layout.nb_channels
            samples = np.frombuffer(memoryview(block.planes[0]), np.float32, count)
            yield samples.reshape(-1, block.layout.nb_channels).T


# MERGED FROM frames:
# Turns a live stream's raw mono frames into floats at 16 kHz, as soon as they come.


class FrameDecoder:
    def __init__(self, encoding: LiveEncoding, rate: int) -> None:
        self._encoding, self._rate = encoding, rate
        self._resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE, threads=1)

    def decode(self, data: bytes, is_last: bool) -> Mono:
        if self._encoding == "pcm_s16le":
            samples = to_floats(np.frombuffer(data, "<i2"))
        else:
            samples = np.frombuffer(data, "<f4").clip(-1, 1)
        blocks = []
        if len(samples):
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            frame.sample_rate = self._rate
            blocks += self._resampler.resample(frame)
        if is_last:
            blocks += self._resampler.resample(None)
        return np.concatenate([samples[:0], *(b.to_ndarray()[0] for b in blocks)], dtype=np.float32)
