"""Finds out whether each party of a recording has its own channel, and when each one speaks.

A VAD runs on every channel. It also fires on crosstalk, so a frame counts as a channel's own speech
only if it is louder than the other channels' crosstalk would be: a Geigel double-talk detector
(Duttweiler, 1978, https://doi.org/10.1109/TCOM.1978.1094133), with the delay and the loss of each
crosstalk path estimated from the level envelopes. That is far cheaper than cancelling crosstalk.

Levels are in decibels, by (channel, frame).
"""

from collections.abc import Iterable, Iterator
from itertools import combinations, permutations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stenofarm.audio.channels.downmix import CENTRE, SURROUND_CHANNELS
from stenofarm.audio.dsp import (
    EPSILON,
    Flags,
    Series,
    neighbourhoods,
    row_dots,
    split_frames,
)
from stenofarm.audio.pcm import Channels
from stenofarm.audio.vad import FRAME, SileroVad, detect_speech, true_runs
from stenofarm.options import MAX_CHANNELS
from stenofarm.timebase import Span, SpanUnion, to_samples

# A step's frames are judged with the step before them, so crosstalk may change over time.
_STEP_FRAMES = to_samples(60) // FRAME
_SILENCE_DB = -100.0
_NOISE_PERCENTILE, _NOISE_MARGIN_DB = 5, 6.0
# The VAD amplifies pauses, and then fires on sounds that peak this far under the channel's speech.
_FAINT_DB = 20.0

# A panned voice has the same waveform on two channels. It is kept on the first, unless the second
# has this many times its energy, so that a centred voice does not alternate between them.
_COPY_CORRELATION, _COPY_RADIUS, _FIRST_CHANNEL_BIAS = 0.9, 2, 1.7
_MAX_ECHO_FRAMES = to_samples(0.6) // FRAME
# A room with a reverberation time of 0.6 s loses this much in a frame.
_REVERB_DECAY_DB = 3.0
_CROSSTALK_MARGIN_DB = 8.0
# In the downmix, the model does not hear a voice that is this far under another.
_MASKING_DB, _MASKING_RADIUS = 12.0, 4
_MIN_WORD_FRAMES = 3
_MAX_PAUSE = to_samples(0.3)

# A party speaks alone for at least this many frames, and this share of all that is said alone.
_MIN_PARTY_FRAMES, _MIN_PARTY_SHARE = to_samples(0.5) // FRAME, 0.01
# The parties say this share of everything alone. A channel and its late copy do not.
_MIN_SOLO_SHARE = 0.25
# A party's speech is this much louder than its channel's background. What the VAD takes for speech
# in music or noise is not.
_MIN_CONTRAST_DB = 6.0
# A voice's isolation is how much louder it is on its channel than on another. The sum for two
# parties does not depend on the channels' gains. Stereo microphones and mild panning stay under it.
_MIN_MUTUAL_ISOLATION_DB, _MAX_ISOLATION_DB = 18, 40
# Speech with less isolation than this is centred, as a call's opening announcement may be.
_CENTRED_DB, _MAX_CENTRED_SHARE = 3, 0.2
# A film has at least this share of its speech on the centre channel.
_FILM_DIALOGUE_SHARE = 2 / 3
# Measuring stops if this much speech has been mostly centred, or poorly isolated.
_GIVE_UP_FRAMES, _GIVE_UP_CENTRED_SHARE = to_samples(240) // FRAME, 0.5


class ChannelActivity:
    """Measures a recording's channels as they pass, and keeps only their spans of speech."""

    def __init__(self, start: int) -> None:
        self._start = start
        self._meter: _ActivityMeter | None = None
        self._is_ruled_out = False

    def track(self, blocks: Iterable[Channels]) -> Iterator[Channels]:
        """Pass blocks on unchanged. All but the last must hold whole frames."""
        for block in blocks:
            if not self._is_ruled_out:
                self._add(block)
            yield block
        if self._meter:
            self._meter.judge_pending()

    def speech_by_channel(self) -> dict[int, list[Span]] | None:
        """Return the speech of each channel that has a party, or None if parties share channels."""
        return self._meter.speech_by_channel() if self._meter else None

    def _add(self, block: Channels) -> None:
        if self._meter is None and 1 < len(block) <= MAX_CHANNELS:
            self._meter = _ActivityMeter(len(block), self._start)
        if self._meter and self._meter.count == len(block) and not self._meter.is_hopeless:
            self._meter.add(block)
        else:
            self._meter, self._is_ruled_out = None, True


class _ActivityMeter:
    """The spans of speech and the isolation of a fixed number of channels."""

    def __init__(self, count: int, start: int) -> None:
        self.count, self.is_hopeless = count, False
        self._detectors = [SileroVad(whispers=False) for _ in range(count)]
        self._levels: Series = np.zeros((count, 0), np.float32)
        self._voiced = self._copies = np.zeros((count, 0), np.bool_)
        # The buffered frames start at this sample. So many of them have been judged already.
        self._position, self._judged = start, 0
        self._end = start
        self._spans = [SpanUnion(bridge=_MAX_PAUSE) for _ in range(count)]
        self._solo_frames = np.zeros(count, np.int64)
        # Histograms of speech frames, by (its channel, another channel, isolation).
        self._isolation = np.zeros((count, count, _MAX_ISOLATION_DB + 1), np.int64)
        self._speech_frames = self._measured_frames = self._centred_frames = 0

    def add(self, block: Channels) -> None:
        frames = split_frames(block, FRAME)
        frames = frames - frames.mean(axis=-1, keepdims=True)
        energies = row_dots(frames, frames)
        copies = find_copies(frames, energies)
        voiced = np.zeros_like(copies)
        for channel in np.flatnonzero(~copies.all(axis=1)):
            voiced[channel] = detect_speech(block[channel], self._detectors[channel])
        levels = np.maximum(10 * np.log10(energies / FRAME + EPSILON), _SILENCE_DB)
        self._levels = np.hstack([self._levels, levels])
        self._voiced = np.hstack([self._voiced, voiced])
        self._copies = np.hstack([self._copies, copies])
        self._end += block.shape[1]
        if self._levels.shape[1] - self._judged >= _STEP_FRAMES:
            self.judge_pending()

    def judge_pending(self) -> None:
        """Turn the frames that have not been judged into spans and statistics."""
        judged = self._judged
        if judged == self._levels.shape[1]:
            return
        levels = neighbourhoods(self._levels, 1).max(axis=-1)
        noise = np.percentile(levels, _NOISE_PERCENTILE, axis=1, keepdims=True)
        voiced = self._voiced & ~self._copies & (levels > noise + _NOISE_MARGIN_DB)
        leading = voiced & (levels >= np.where(voiced, levels, _SILENCE_DB).max(axis=0))
        # The loudest channel is only a first guess at who speaks: it may hold an echo.
        speech = leading
        for _ in range(2):
            crosstalk = _crosstalk_levels(levels, speech, _louder_half(levels, leading & speech))
            speech = _drop_blips(levels, voiced & (levels > crosstalk))
        self._count(levels, speech, leading & speech)
        for spans, flags in zip(self._spans, _drop_masked(levels, speech), strict=True):
            first = self._position + judged * FRAME
            for run in true_runs(flags[judged:]):
                spans.add(first + run.start * FRAME, min(first + run.end * FRAME, self._end))
        self._levels = self._levels[:, judged:]
        self._voiced, self._copies = self._voiced[:, judged:], self._copies[:, judged:]
        self._position, self._judged = self._position + judged * FRAME, self._levels.shape[1]
        if self._speech_frames >= _GIVE_UP_FRAMES:
            self.is_hopeless = not self._is_isolated(_GIVE_UP_CENTRED_SHARE)

    def speech_by_channel(self) -> dict[int, list[Span]] | None:
        parties, solo = self._parties(), self._solo_frames
        is_film = (
            self.count >= SURROUND_CHANNELS and solo[CENTRE] > _FILM_DIALOGUE_SHARE * solo.sum()
        )
        takes_turns = len(parties) > 1 and solo.sum() >= _MIN_SOLO_SHARE * self._speech_frames
        if is_film or not takes_turns or not self._is_isolated(_MAX_CENTRED_SHARE):
            return None
        # One who says too little to count as a party still has their own words.
        speaking = np.flatnonzero(solo >= _MIN_PARTY_FRAMES).tolist()
        return {channel: list(self._spans[channel]) for channel in speaking}

    def _count(self, levels: Series, speech: Flags, leading: Flags) -> None:
        """Add to the statistics. `leading` flags the speech that is the loudest in its frame."""
        pending = np.arange(levels.shape[1]) >= self._judged
        self._speech_frames += int((speech.any(axis=0) & pending).sum())
        self._solo_frames += (_solo_speech(levels, speech) & pending).sum(axis=1)
        # Music or noise on another channel is no sign that the voice is there too.
        voice_levels = np.where(self._voiced | self._copies, levels, -np.inf)
        # Noise does not hide a copy, however softly it is spoken.
        measured = _louder_half(levels, leading) | leading & self._copies.any(axis=0)
        for channel, frames in enumerate(measured & pending):
            isolation = levels[channel, frames] - voice_levels[:, frames]
            isolation[channel] = _MAX_ISOLATION_DB
            bins = isolation.clip(0, _MAX_ISOLATION_DB).astype(np.intp)
            np.add.at(self._isolation[channel], (np.arange(self.count)[:, None], bins), 1)
            self._measured_frames += bins.shape[1]
            self._centred_frames += int((bins.min(axis=0) < _CENTRED_DB).sum())

    def _parties(self) -> list[int]:
        least = max(_MIN_PARTY_FRAMES, _MIN_PARTY_SHARE * self._solo_frames.sum())
        return [channel for channel, frames in enumerate(self._solo_frames) if frames >= least]

    def _is_isolated(self, max_centred_share: float) -> bool:
        cumulative = self._isolation.cumsum(axis=-1)
        medians = (2 * cumulative < cumulative[..., -1:]).sum(axis=-1)
        return self._centred_frames <= max_centred_share * self._measured_frames and all(
            medians[one, other] + medians[other, one] >= _MIN_MUTUAL_ISOLATION_DB
            for one, other in combinations(self._parties(), 2)
        )


def find_copies(frames: NDArray[np.float32], energies: Series) -> Flags:
    """Flag where a channel has the waveform of another, which keeps that sound."""
    nearby = neighbourhoods(energies, _COPY_RADIUS).sum(axis=-1)
    copies = np.zeros(energies.shape, np.bool_)
    for first, second in combinations(range(len(frames)), 2):
        shared = neighbourhoods(row_dots(frames[first], frames[second]), _COPY_RADIUS).sum(axis=-1)
        most = np.sqrt(nearby[first]) * np.sqrt(nearby[second])
        is_copy = np.abs(shared) >= _COPY_CORRELATION * most
        is_first_kept = _FIRST_CHANNEL_BIAS * nearby[first] >= nearby[second]
        copies[second] |= is_copy & is_first_kept
        copies[first] |= is_copy & ~is_first_kept
    return copies


def _crosstalk_levels(levels: Series, speech: Flags, loud: Flags) -> Series:
    """Return the level up to which a channel may hold only the voices of the others.

    Each pair has a direct path and an echo, whose gains are measured in the source's `loud` frames.
    """
    crosstalk = np.full_like(levels, _SILENCE_DB)
    voices, length = np.where(speech, levels, _SILENCE_DB), levels.shape[1]
    for source, target in permutations(range(len(levels)), 2):
        if not loud[source].any():
            continue
        for delay in {0, _echo_delay(levels[source], levels[target], loud[source])}:
            gain = np.median((np.roll(levels[target], -delay) - levels[source])[loud[source]])
            late = np.pad(voices[source], (delay, 0), constant_values=_SILENCE_DB)[:length]
            crosstalk[target] = np.maximum(crosstalk[target], late + min(gain, 0))
    decay = np.float32(_REVERB_DECAY_DB) * np.arange(length, dtype=np.float32)
    reverberant: Series = np.maximum.accumulate(crosstalk + decay, axis=1) - decay
    return reverberant + _CROSSTALK_MARGIN_DB


def _echo_delay(source: Series, target: Series, is_speaking: Flags) -> int:
    """Return the delay in frames at which `target` best follows the rises and falls of `source`."""
    slopes = np.tanh(np.gradient([source, target], axis=1) / _REVERB_DECAY_DB)
    correlation = np.correlate(np.pad(slopes[1], (0, _MAX_ECHO_FRAMES)), slopes[0] * is_speaking)
    return int(correlation.argmax())


def _solo_speech(levels: Series, speech: Flags) -> Flags:
    """Flag the speech that is neither an echo nor part of a background, and so proves a party."""
    padded = np.pad(speech, ((0, 0), (_MAX_ECHO_FRAMES, 0)))
    recent = sliding_window_view(padded, _MAX_ECHO_FRAMES + 1, axis=1).any(axis=-1)
    solo = speech & (recent.sum(axis=0) == 1)
    anyone = speech.any(axis=0)
    # Hold music fills only the pauses, and crosstalk only the time in which others speak.
    background = np.minimum(
        _median_levels(levels, ~speech & anyone), _median_levels(levels, ~speech & ~anyone)
    )
    return np.asarray(solo & (_median_levels(levels, solo) >= background + _MIN_CONTRAST_DB))


def _median_levels(levels: Series, flags: Flags) -> Series:
    """Return a column with each channel's median level over its flagged frames."""
    chosen = [row[own] for row, own in zip(levels, flags, strict=True)]
    return np.array([[np.median(row) if len(row) else _SILENCE_DB] for row in chosen], np.float32)


def _louder_half(levels: Series, speech: Flags) -> Flags:
    """Flag the frames of speech in which noise least hides its crosstalk."""
    return speech & (levels >= _median_levels(levels, speech))


def _drop_blips(levels: Series, speech: Flags) -> Flags:
    """Clear the runs that are too short or too faint to be a word, in place."""
    is_audible = levels > _median_levels(levels, speech) - _FAINT_DB
    for flags, audible in zip(speech, is_audible, strict=True):
        for run in true_runs(flags):
            frames = slice(run.start, run.end)
            flags[frames] = run.length >= _MIN_WORD_FRAMES and audible[frames].any()
    return speech


def _drop_masked(levels: Series, speech: Flags) -> Flags:
    """Return `speech` without the frames in which a much louder voice covers it."""
    peaks = neighbourhoods(np.where(speech, levels, _SILENCE_DB), _MASKING_RADIUS).max(axis=-1)
    loudest = np.where(speech, peaks, _SILENCE_DB).max(axis=0)
    return _drop_blips(levels, speech & (peaks > loudest - _MASKING_DB))
