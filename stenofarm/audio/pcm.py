"""Audio at 16 kHz: 16-bit integers where it is stored, floats where it is computed on."""

import numpy as np
from numpy.typing import NDArray

Pcm = NDArray[np.int16]
Mono = NDArray[np.float32]
# A row of samples for each channel.
Channels = NDArray[np.float32]


def to_floats(samples: Pcm, out: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
    return np.multiply(samples, np.float32(1 / 32768), out=out, dtype=np.float32)


def to_pcm(samples: Mono) -> Pcm:
    scaled = samples * np.float32(32768)
    np.rint(scaled, out=scaled)
    pcm: Pcm = np.clip(scaled, -32768, 32767, out=scaled).astype(np.int16)
    return pcm
