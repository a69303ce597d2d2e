"""Turns frames of any rate, layout and format into 16 kHz mono."""

from collections.abc import Iterator

import av
import numpy as np
from av.audio.frame import AudioFrame

from stenofarm.audio.pcm import Pcm
from stenofarm.timebase import SAMPLE_RATE

# A header may claim any rate, and hundreds of channels.
_MAX_BATCH_SAMPLES = 48_000
_MIX_WITHOUT_CLIPPING = {"rematrix_maxval": "1"}


class Resampler:
    """FFmpeg's resampler, for one run of like frames after another.

    A call to it costs more than a codec's frame does, so frames are queued to about a second.
    """

    def __init__(self) -> None:
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._queue = av.AudioFifo()
        # Left to itself, FFmpeg would resample every channel and then mix them.
        self._mixer = av.AudioResampler("fltp", "mono", options=_MIX_WITHOUT_CLIPPING, threads=1)
        self._resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE, threads=1)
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

    def take_batches(self) -> Iterator[Pcm]:
        while self.has_batch():
            yield from self._resample(self._queue.read(self._batch))

    def flush(self) -> Iterator[Pcm]:
        if self._queue.samples:
            yield from self._resample(self._queue.read())
        yield from self._resample(None)
        self._start_afresh()

    def _resample(self, frame: AudioFrame | None) -> Iterator[Pcm]:
        is_mono = frame is None or frame.layout.nb_channels == 1
        for mono in [frame] if is_mono else self._mixer.resample(frame):
            for block in self._resampler.resample(mono):
                yield np.frombuffer(memoryview(block.planes[0]), np.int16, block.samples)
