"""Turns quiet speech up before it is rounded to 16 bits. Ordinary speech is left as it is."""

import numpy as np
from numpy.typing import NDArray

from stenofarm.audio.dsp import TINY, Series, around, ramped, windows, without_dips
from stenofarm.audio.pcm import Mono
from stenofarm.audio.vad import FRAME, Flags

# Speech that peaks under the first of these is brought to the second: -30 and -18 dBFS.
_QUIET_PEAK = 0.03
_RAISED_PEAK = 0.125
# Where all of a chunk is quiet, one gain brings it here.
_FULL_PEAK = 0.5
# Lossy codecs overshoot full scale a little, and that much is clipped.
_LOUDEST_PEAK = 1.25
# A dip of twice this many frames, 0.8 s, is a soft syllable and not a quieter voice.
_SYLLABLE_REACH = 12


def levelled(samples: Mono, is_speech: Flags) -> Mono:
    """The gain follows the speech alone: noise is raised only as much as the speech beside it."""
    frames = windows(samples, FRAME)
    highs, lows = frames.max(axis=1), frames.min(axis=1)
    if (peak := max(highs.max(), -lows.min())) > _LOUDEST_PEAK:
        return levelled(samples / peak, is_speech)
    speech = np.flatnonzero(is_speech)
    if not len(speech):
        return samples
    offset = samples.mean()
    peaks = np.maximum(highs - offset, offset - lows) + TINY
    if (quietest := without_dips(peaks[speech], _SYLLABLE_REACH).min()) >= _QUIET_PEAK:
        return samples
    overall = _FULL_PEAK / peaks.max() if peaks.max() < _RAISED_PEAK else 1
    if quietest * overall >= _QUIET_PEAK:
        return np.asarray((samples - offset) * overall)
    gains = np.maximum(_RAISED_PEAK / _voice_levels(peaks, speech), overall)
    # Each ramp lies on the quiet side of its step, so that nothing clips.
    raised: Mono = (samples - offset) * ramped(around(gains, 1).min(axis=1), FRAME, len(samples))
    return raised


def _voice_levels(peaks: Series, speech: NDArray[np.intp]) -> Series:
    """A pause takes the level of the quieter voice beside it, whose edges the detector misses."""
    spoken = without_dips(peaks[speech], _SYLLABLE_REACH)
    frames = np.arange(len(peaks))
    before = np.maximum(np.searchsorted(speech, frames, "right") - 1, 0)
    after = np.minimum(np.searchsorted(speech, frames), len(speech) - 1)
    levels: Series = np.maximum(np.minimum(spoken[before], spoken[after]), peaks)
    return without_dips(levels, _SYLLABLE_REACH)
