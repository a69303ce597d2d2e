"""Turns a live stream's raw mono frames into floats at 16 kHz, as soon as they come."""

import av
import numpy as np

from stenofarm.audio.pcm import Mono, to_floats
from stenofarm.catalog import LiveEncoding
from stenofarm.timebase import SAMPLE_RATE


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
