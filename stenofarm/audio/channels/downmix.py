"""Downmix to mono.

Polarity correction keeps channels from cancelling, and a noise gate keeps one from masking another.
"""

import numpy as np

from stenofarm.audio.dsp import EPSILON, Series, interpolate, neighbourhoods, row_dots, split_frames
from stenofarm.audio.pcm import Channels, Mono
from stenofarm.timebase import Span

_WINDOW = 1024
_AVERAGING = np.full(_WINDOW, 1 / _WINDOW, np.float32)
# Correlations with the loudest channel. A window decides its own polarity only if it is sure.
_WINDOW_POLARITY_CORRELATION = 0.95
_BLOCK_INVERSION_CORRELATION = -0.3
_WARNING_CORRELATION = -0.7
# Energies, as multiples of the channel's noise floor in the block.
_IDLE_ENERGY, _ACTIVE_ENERGY = 2.5, 30.0
_ACTIVITY_RADIUS = 3
# An idle channel's noise is attenuated until it has this share of an active channel's energy.
_NOISE_SHARE = 0.001
# In every surround layout the third channel is the centre, which has the dialogue.
SURROUND_CHANNELS, CENTRE, _CENTRE_WEIGHT = 5, 2, 2


class Downmixer:
    """Mixes a track's blocks to mono, in order, and records where channels were out of phase."""

    def __init__(self, start: int) -> None:
        self._position = start
        self._active_channels: set[int] = set()
        self.first_out_of_phase: Span | None = None
        self.out_of_phase_samples = 0

    def mix(self, block: Channels) -> Mono:
        span = Span(self._position, self._position + block.shape[1])
        self._position = span.end
        if len(block) == 1:
            return np.asarray(block[0])
        # Dual mono is common.
        if len(block) == len(self._active_channels) and (block[1:] == block[0]).all():
            return np.asarray(block[0])
        frames = split_frames(block, _WINDOW)
        # A DC offset is inaudible, and would pass for correlation between channels.
        frames = frames - row_dots(frames, _AVERAGING)[..., None]
        energies = row_dots(frames, frames)
        if not energies.any():
            return np.zeros(span.length, np.float32)
        polarities, weights = self._polarities(frames, energies, span), _noise_gate_gains(energies)
        # A channel that has been silent all along takes no share of the level.
        self._active_channels.update(np.flatnonzero(energies.any(axis=1)).tolist())
        shares = np.array(
            [index in self._active_channels for index in range(len(block))], np.float32
        )
        if len(block) >= SURROUND_CHANNELS:
            shares[CENTRE] *= _CENTRE_WEIGHT
        weights *= shares[:, None] / shares.sum()
        if polarities.min() < 0:
            block = _correct_polarity(block, polarities)
        if (weights == weights[:, :1]).all():
            return np.asarray(weights[:, 0] @ block)
        mixed = np.zeros(span.length, np.float32)
        for channel, row in zip(block, weights, strict=True):
            mixed += channel * interpolate(row, _WINDOW, span.length)
        return mixed

    def _polarities(self, frames: Channels, energies: Series, span: Span) -> Series:
        """Return the sign, by (channel, window), that puts each channel in phase with the first."""
        totals = energies.sum(axis=1)
        loudest = totals.argmax()
        products = row_dots(frames, frames[loudest])
        by_window = products / (np.sqrt(energies) * np.sqrt(energies[loudest]) + EPSILON)
        by_block = products.sum(axis=1) / (np.sqrt(totals) * np.sqrt(totals[loudest]) + EPSILON)
        if by_block.min() < _WARNING_CORRELATION:
            self.first_out_of_phase = self.first_out_of_phase or span
            self.out_of_phase_samples += span.length
        block_signs = np.where(by_block < _BLOCK_INVERSION_CORRELATION, -1, 1)[:, None]
        signs = np.where(
            np.abs(by_window) > _WINDOW_POLARITY_CORRELATION, np.sign(by_window), block_signs
        )
        # The first channel keeps its sign, whichever is the loudest from block to block.
        polarities: Series = (signs * signs[0]).astype(np.float32)
        return polarities


def _correct_polarity(block: Channels, polarities: Series) -> Channels:
    """Apply the polarities, flipping each at the sample that best keeps the channels in phase.

    A crossfade between signs would cancel.
    """
    signs = np.repeat(polarities, _WINDOW, axis=1)[:, : block.shape[1]]
    last_flip = [0] * len(block)
    for channel, window in np.argwhere(np.diff(polarities)).tolist():
        start, end = max(window * _WINDOW, last_flip[channel]), (window + 2) * _WINDOW
        before = polarities[channel, window]
        agreement = np.cumsum(before * block[channel, start:end] * block[0, start:end])
        flip = start + int(np.argmax(np.append(0, agreement)))
        signs[channel, start:flip], signs[channel, flip:end] = before, -before
        last_flip[channel] = flip
    return block * signs


def _noise_gate_gains(energies: Series) -> Series:
    """Return gains, by (channel, window), that attenuate idle channels while another is active.

    On a call, one side's line noise can be as loud as the other side's voice.
    """
    noise_floors = energies.min(axis=1, keepdims=True)
    nearby = neighbourhoods(energies, _ACTIVITY_RADIUS).max(axis=-1)
    speech_energies = np.where(nearby > _ACTIVE_ENERGY * noise_floors, nearby, 0).max(axis=0)
    is_noise = (nearby < _IDLE_ENERGY * noise_floors) & (speech_energies > 0)
    gains = np.sqrt(np.minimum(_NOISE_SHARE * speech_energies, nearby) / (nearby + EPSILON))
    return np.where(is_noise, gains, np.float32(1))
