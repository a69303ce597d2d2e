"""Automatic gain control, applied before a chunk is rounded to 16 bits.

Only quiet speech is amplified. Speech at an ordinary level is left as it is.
"""

import numpy as np
from numpy.typing import NDArray

from stenofarm.audio.dsp import (
    EPSILON,
    Flags,
    Series,
    fill_dips,
    interpolate,
    neighbourhoods,
    split_frames,
)
from stenofarm.audio.pcm import Channels, Mono
from stenofarm.audio.vad import FRAME

# Speech that peaks under the first of these is brought to the second: -30 and -18 dBFS.
_QUIET_PEAK = 0.03
_RAISED_PEAK = 0.125
# Where all of a chunk is quiet, one gain brings it here.
_FULL_PEAK = 0.5
# Lossy codecs overshoot full scale a little, and that much is clipped.
_MAX_PEAK = 1.25
# A dip of twice this many frames, 0.8 s, is a soft syllable and not a quieter voice.
_SYLLABLE_RADIUS = 12


def apply_gain(samples: Mono, is_speech: Flags) -> Mono:
    """Amplify a chunk's quiet speech, and scale down a chunk that is far over full scale.

    The gain follows the speech alone: noise is raised only as much as the speech beside it.
    """
    frames = split_frames(samples, FRAME)
    highs, lows = frames.max(axis=1), frames.min(axis=1)
    if (peak := max(highs.max(), -lows.min())) > _MAX_PEAK:
        return apply_gain(samples / peak, is_speech)
    speech = np.flatnonzero(is_speech)
    if not len(speech):
        return samples
    dc_offset = samples.mean()
    peaks = np.maximum(highs - dc_offset, dc_offset - lows) + EPSILON
    if (quietest := fill_dips(peaks[speech], _SYLLABLE_RADIUS).min()) >= _QUIET_PEAK:
        return samples
    uniform_gain = _FULL_PEAK / peaks.max() if peaks.max() < _RAISED_PEAK else 1
    if quietest * uniform_gain >= _QUIET_PEAK:
        return np.asarray((samples - dc_offset) * uniform_gain)
    gains = np.maximum(_RAISED_PEAK / _speech_envelope(peaks, speech), uniform_gain)
    # Each ramp lies on the quiet side of its step, so that nothing clips.
    raised: Mono = (samples - dc_offset) * interpolate(
        neighbourhoods(gains, 1).min(axis=1), FRAME, len(samples)
    )
    return raised


def limit_level(block: Channels) -> Channels:
    """Scale down a block that is far over full scale, as floats on an integer scale are."""
    peak = max(block.max(), -block.min())
    return block / peak if peak > _MAX_PEAK else block


def _speech_envelope(peaks: Series, speech: NDArray[np.intp]) -> Series:
    """Return the level of the speech at each frame.

    A pause takes the level of the quieter voice beside it, whose edges the VAD misses.
    """
    speech_peaks = fill_dips(peaks[speech], _SYLLABLE_RADIUS)
    frames = np.arange(len(peaks))
    before = np.maximum(np.searchsorted(speech, frames, "right") - 1, 0)
    after = np.minimum(np.searchsorted(speech, frames), len(speech) - 1)
    levels: Series = np.maximum(np.minimum(speech_peaks[before], speech_peaks[after]), peaks)
    return fill_dips(levels, _SYLLABLE_RADIUS)
