"""Mixes channels to one, so that none cancels or drowns another."""

import numpy as np

from stenofarm.audio.dsp import TINY, Series, around, dots, ramped, windows
from stenofarm.audio.pcm import Channels, Mono
from stenofarm.timebase import Span

_WINDOW = 1024
_AVERAGING = np.full(_WINDOW, 1 / _WINDOW, np.float32)
# Correlations with the loudest channel. A window decides its own polarity only if it is sure.
_SURE_IN_A_WINDOW = 0.95
_OPPOSED_IN_A_BLOCK = -0.3
_WORTH_A_WARNING = -0.7
# Energies, as multiples of the channel's least in the block.
_IDLE_ENERGY, _BUSY_ENERGY = 2.5, 30.0
_BUSY_REACH = 3
# An idle channel's hiss is turned down until it has this share of a busy channel's energy.
_HISS_SHARE = 0.001
# In every surround layout the third channel is the centre, which has the dialogue.
_SURROUND_CHANNELS, _CENTRE, _CENTRE_WEIGHT = 5, 2, 2


class Mixer:
    """Takes a recording's blocks in order, and notes where their channels would have cancelled."""

    def __init__(self, start: int) -> None:
        self._position = start
        self._used: set[int] = set()
        self.first_opposed: Span | None = None
        self.opposed_samples = 0

    def mix(self, block: Channels) -> Mono:
        span = Span(self._position, self._position + block.shape[1])
        self._position = span.end
        if len(block) == 1:
            return np.asarray(block[0])
        # Much stereo is mono, copied.
        if len(block) == len(self._used) and (block[1:] == block[0]).all():
            return np.asarray(block[0])
        parts = windows(block, _WINDOW)
        # An offset from zero is no sound, and would pass for agreement between channels.
        parts = parts - dots(parts, _AVERAGING)[..., None]
        energies = dots(parts, parts)
        if not energies.any():
            return np.zeros(span.length, np.float32)
        polarities, weights = self._polarities(parts, energies, span), _hiss_gains(energies)
        # A channel that has been silent all along takes no share of the level.
        self._used.update(np.flatnonzero(energies.any(axis=1)).tolist())
        shares = np.array([index in self._used for index in range(len(block))], np.float32)
        if len(block) >= _SURROUND_CHANNELS:
            shares[_CENTRE] *= _CENTRE_WEIGHT
        weights *= shares[:, None] / shares.sum()
        if polarities.min() < 0:
            block = _in_phase(block, polarities)
        if (weights == weights[:, :1]).all():
            return np.asarray(weights[:, 0] @ block)
        mixed = np.zeros(span.length, np.float32)
        for channel, row in zip(block, weights, strict=True):
            mixed += channel * ramped(row, _WINDOW, span.length)
        return mixed

    def _polarities(self, parts: Channels, energies: Series, span: Span) -> Series:
        totals = energies.sum(axis=1)
        loudest = totals.argmax()
        products = dots(parts, parts[loudest])
        by_window = products / (np.sqrt(energies) * np.sqrt(energies[loudest]) + TINY)
        by_block = products.sum(axis=1) / (np.sqrt(totals) * np.sqrt(totals[loudest]) + TINY)
        if by_block.min() < _WORTH_A_WARNING:
            self.first_opposed = self.first_opposed or span
            self.opposed_samples += span.length
        usual = np.where(by_block < _OPPOSED_IN_A_BLOCK, -1, 1)[:, None]
        signs = np.where(np.abs(by_window) > _SURE_IN_A_WINDOW, np.sign(by_window), usual)
        # The first channel keeps its sign, whichever is the loudest from block to block.
        polarities: Series = (signs * signs[0]).astype(np.float32)
        return polarities


def _in_phase(block: Channels, polarities: Series) -> Channels:
    """A sign changes at the very sample that suits best. A fade between signs would cancel."""
    signs = np.repeat(polarities, _WINDOW, axis=1)[:, : block.shape[1]]
    settled = [0] * len(block)
    for channel, window in np.argwhere(np.diff(polarities)).tolist():
        start, end = max(window * _WINDOW, settled[channel]), (window + 2) * _WINDOW
        before = polarities[channel, window]
        agreement = np.cumsum(before * block[channel, start:end] * block[0, start:end])
        change = start + int(np.argmax(np.append(0, agreement)))
        signs[channel, start:change], signs[channel, change:end] = before, -before
        settled[channel] = change
    return block * signs


def _hiss_gains(energies: Series) -> Series:
    """One party's line noise can be as loud as the other party's voice."""
    floors = energies.min(axis=1, keepdims=True)
    nearby = around(energies, _BUSY_REACH).max(axis=-1)
    voices = np.where(nearby > _BUSY_ENERGY * floors, nearby, 0).max(axis=0)
    is_hiss = (nearby < _IDLE_ENERGY * floors) & (voices > 0)
    gains = np.sqrt(np.minimum(_HISS_SHARE * voices, nearby) / (nearby + TINY))
    return np.where(is_hiss, gains, np.float32(1))
