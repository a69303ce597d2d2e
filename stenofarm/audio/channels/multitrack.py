"""Files with several audio tracks: alignment, track selection and automixing."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, islice, zip_longest
from typing import NamedTuple

import numpy as np

from stenofarm.audio.channels.crosstalk import CROSSTALK_BLOCK, remove_crosstalk
from stenofarm.audio.channels.downmix import Downmixer
from stenofarm.audio.channels.echo import gcc_phat_delays, phat_spectrum, stft
from stenofarm.audio.decode.demux import SkipReason
from stenofarm.audio.dsp import (
    EPSILON,
    Flags,
    Series,
    dilate,
    erode,
    interpolate,
    neighbourhoods,
    row_dots,
    split_frames,
)
from stenofarm.audio.pcm import NO_SAMPLES, Channels, Mono, concatenate, reblock
from stenofarm.audio.vad import BLOCK, FRAME, SileroVad, detect_speech

# The tracks advance by half a second in turn, so their demuxers read the same part of the file.
_STEP = BLOCK // 4
_CONTEXT_FRAMES = 32
# In frames: a track's gate stays open for 0.8 s around its speech, whose soft edges the VAD misses.
_GATE_HOLD_RADIUS = 25

# In frames of 32 ms. The VAD places the edges of one sound differently on two tracks.
_NEAR_RADIUS = 6
# Crosstalk resembles its source only now and then.
_CROSSTALK_RADIUS = 15
# Less speech than this is no word.
_MIN_WORD_FRAMES = 5
_SMOOTHING_RADIUS = 6
# The bins of a spectrum up to 4 kHz, and the radius over which harmonics are smoothed away.
_VOICE_BINS, _HARMONIC_RADIUS = slice(4, 256), 6
# The correlation of two tracks' harmonics from which they hold the same voice, and the
# least that is left of it across a room.
_SAME_VOICE_CORRELATION, _DISTANT_VOICE_CORRELATION = 0.5, 0.3
# With this share of the energy that a voice has on another track, it is crosstalk.
_CROSSTALK_ENERGY = 0.06
# Two tracks overlap as a dub does from these shares of the lesser's and the greater's speech.
# Backchannels, such as a listener's "yes", reach only the first.
_OVERLAP_OF_LESSER, _OVERLAP_OF_GREATER = 2 / 5, 1 / 6
# A copy or a mix may differ from its sources in this share of its speech.
_MAX_UNMATCHED = 0.25


@dataclass(frozen=True)
class VadBlock:
    """Samples and VAD flags, a row for each track, with a second of context on each side."""

    audio: Channels
    speech: Flags
    # The frames that are not context.
    core: slice


def align_tracks(
    tracks: Sequence[Iterable[Channels]], starts: Sequence[int]
) -> Iterator[list[Channels]]:
    """Yield a block of each track at a time, from the earliest start, padded with silence."""
    steps = zip_longest(
        *(
            reblock(chain(silence(start - min(starts)), arrays), _STEP)
            for arrays, start in zip(tracks, starts, strict=True)
        ),
        fillvalue=NO_SAMPLES,
    )
    while group := list(islice(steps, BLOCK // _STEP)):
        blocks = [concatenate(parts) for parts in zip(*group, strict=True)]
        length = max(block.shape[1] for block in blocks)
        yield [np.pad(block, ((0, 0), (0, length - block.shape[1]))) for block in blocks]


def silence(length: int) -> Iterator[Channels]:
    for start in range(0, length, _STEP):
        yield np.zeros((1, min(_STEP, length - start)), np.float32)


def downmix_tracks(
    blocks: Iterable[list[Channels]], downmixers: Sequence[Downmixer]
) -> Iterator[Channels]:
    """Yield blocks of `CROSSTALK_BLOCK` samples, with one row for each track."""
    rows = (np.stack(list(map(Downmixer.mix, downmixers, tracks))) for tracks in blocks)
    return reblock(rows, CROSSTALK_BLOCK)


def stack_channels(
    blocks: Iterable[list[Channels]], channel_counts: Sequence[int]
) -> Iterator[Channels]:
    """Yield blocks of `CROSSTALK_BLOCK` samples, with a row for every channel of every track."""

    def pad_channels(block: Channels, count: int) -> Channels:
        return np.pad(block, ((0, count - len(block)), (0, 0)))

    rows = (np.vstack(list(map(pad_channels, each, channel_counts))) for each in blocks)
    return reblock(rows, CROSSTALK_BLOCK)


def run_vad(blocks: Iterable[Channels], count: int, *, whispers: bool = True) -> Iterator[VadBlock]:
    """Run a VAD on each of `count` tracks, and yield each block with its flags and context."""
    detectors = [SileroVad(whispers=whispers) for _ in range(count)]
    flagged = ((audio, np.stack(list(map(detect_speech, audio, detectors)))) for audio in blocks)
    before = empty = np.zeros((count, 0), np.float32), np.zeros((count, 0), np.bool_)
    audio, speech = next(flagged, empty)
    while audio.size:
        after = next(flagged, empty)
        yield VadBlock(
            np.hstack([before[0], audio, after[0][:, : _CONTEXT_FRAMES * FRAME]]),
            np.hstack([before[1], speech, after[1][:, :_CONTEXT_FRAMES]]),
            slice(before[1].shape[1], before[1].shape[1] + speech.shape[1]),
        )
        before = audio[:, -_CONTEXT_FRAMES * FRAME :], speech[:, -_CONTEXT_FRAMES:]
        audio, speech = after


def automix(blocks: Iterable[Channels], count: int) -> Iterator[Channels]:
    """Sum the tracks as a gating automixer does, after removing crosstalk.

    A track without speech is muted while another has some, as its music or noise could mask that.
    While none has, all gates are open, so what the VAD misses still reaches the model.
    """
    for block in run_vad(remove_crosstalk(blocks), count):
        is_open = dilate(block.speech, _GATE_HOLD_RADIUS)
        is_open |= ~is_open.any(axis=0)
        mixed = np.zeros(block.audio.shape[1], np.float32)
        for samples, gains in zip(block.audio, is_open.astype(np.float32), strict=True):
            mixed += samples * interpolate(gains, FRAME, len(samples))
        yield mixed[None, block.core.start * FRAME : block.core.stop * FRAME]


class _FrameKind(NamedTuple):
    """What the other tracks hold in a frame where `track` has speech. Sets are bit masks."""

    track: int
    # The tracks with the same voice, as more than crosstalk.
    same: int
    # The tracks with another voice.
    other: int
    # The tracks with the same voice, or with any speech now or a moment away.
    near: int


class TrackComparison:
    """Compares a file's audio tracks from start to end, to choose those that are transcribed.

    A track is chosen for speech that no other has. That rules out a copy and a mix of others. A dub
    differs from a second speaker in its timing: it speaks when the original does, not in its
    pauses.

    Frames are only counted by kind, so memory does not grow with the recording's length. Tracks are
    rows, from 0. Row 0 is the one that a player would start with.
    """

    def __init__(self, blocks: Iterable[VadBlock], count: int) -> None:
        self._counts = Counter[_FrameKind]()
        self._has_sound = np.zeros(count, np.bool_)
        self._has_speech = np.zeros(count, np.bool_)
        for block in blocks:
            self._add(block)

    def choose(
        self, rows: Sequence[int], *, separate: bool, vad: bool
    ) -> tuple[list[int], dict[int, SkipReason]]:
        """Return those of `rows` to read, and why each other one that is not silent is skipped."""
        audible = [row for row in rows if self._has_sound[row]]
        skipped = {row: SkipReason.DUPLICATE for row in audible if self._has_speech[row]}
        read: list[int] = []
        for row in filter(self._speech_frames, audible):
            # Separate channels cannot garble each other.
            if not separate and any(self._overlaps(row, earlier) for earlier in read):
                skipped[row] = SkipReason.OVERLAPS
            else:
                read.append(row)
        if separate:
            # The tracks that a mix was made from tell its speakers apart.
            read = [row for row in read if not self._is_mix(row, read)] or read
        for row in read[:0:-1]:
            others = [each for each in read if each != row]
            if self._is_duplicate(row, others):
                read = others
            elif not separate and not self._has_own_speech(row, others):
                read, skipped[row] = others, SkipReason.OVERLAPS
        speechless = [row for row in audible if not self._has_speech[row]]
        if vad:
            skipped |= dict.fromkeys(speechless, SkipReason.NO_SPEECH)
        else:
            read = sorted(read + speechless)
        read = read or [rows[0]]
        return read, {row: reason for row, reason in skipped.items() if row not in read}

    def _add(self, block: VadBlock) -> None:
        audio = block.audio
        has_sound = np.ptp(audio, axis=1) > 0
        self._has_sound |= has_sound
        # Clicks are no speech.
        speech = dilate(erode(block.speech, 1), 1)
        if not speech.any():
            return
        self._has_speech |= speech.any(axis=1)
        is_same, is_crosstalk = _match_voices(audio, np.flatnonzero(has_sound).tolist())
        speech &= ~is_crosstalk
        bits = 1 << np.arange(len(audio))
        near = dilate(speech, _NEAR_RADIUS)
        for row, same in enumerate(is_same & ~is_crosstalk):
            masks = np.stack([bits @ each for each in (same, speech & ~same, near | same)], axis=1)
            kinds = masks[block.core][speech[row, block.core]].tolist()
            self._counts.update(_FrameKind(row, *kind) for kind in kinds)

    def _frame_counts(self, row: int) -> Iterable[tuple[_FrameKind, int]]:
        return ((kind, count) for kind, count in self._counts.items() if kind.track == row)

    def _speech_frames(self, row: int) -> int:
        return sum(count for _, count in self._frame_counts(row))

    def _unmatched(self, row: int, others: Iterable[int]) -> int:
        """Count the track's speech frames whose voice is on none of the `others`."""
        mask = _bit_mask(others)
        return sum(count for kind, count in self._frame_counts(row) if not kind.same & mask)

    def _has_own_speech(self, row: int, others: Iterable[int]) -> bool:
        """Return whether the track has a word's worth of speech while the `others` pause."""
        mask = _bit_mask(others)
        unique = sum(count for kind, count in self._frame_counts(row) if not kind.near & mask)
        return unique >= min(_MIN_WORD_FRAMES, self._speech_frames(row))

    def _is_duplicate(self, row: int, others: Sequence[int]) -> bool:
        """Return whether the `others` between them have all of this track's speech."""
        allowed = _MAX_UNMATCHED * self._speech_frames(row)
        is_matched = self._unmatched(row, others) <= allowed
        return is_matched and not self._has_own_speech(row, others)

    def _is_mix(self, row: int, rows: Sequence[int]) -> bool:
        """Return whether the track is a mix of other `rows`, each holding only part of it."""
        parts = [each for each in rows if each != row and not self._is_duplicate(row, [each])]
        return self._is_duplicate(row, [each for each in parts if self._is_duplicate(each, [row])])

    def _overlaps(self, row: int, other: int) -> bool:
        """Return whether two tracks mostly speak at once in different voices, as a dub does.

        What the two share is left out, as it may be a film's loud music.
        """
        if self._is_duplicate(row, [other]) or self._is_duplicate(other, [row]):
            return False
        mask = _bit_mask([other])
        overlap = sum(count for kind, count in self._frame_counts(row) if kind.other & mask)
        lesser, greater = sorted([self._unmatched(row, [other]), self._unmatched(other, [row])])
        return overlap > max(_OVERLAP_OF_LESSER * lesser, _OVERLAP_OF_GREATER * greater)


def _bit_mask(rows: Iterable[int]) -> int:
    return sum(1 << row for row in rows)


def _match_voices(audio: Channels, rows: list[int]) -> tuple[Flags, Flags]:
    """Flag the same voice by (track, track, frame), and mere crosstalk by (track, frame).

    GCC-PHAT finds the delay between two tracks. A dub repeats the original's music, so it is the
    harmonics that show whether a voice is shared.
    """
    frames = split_frames(audio, FRAME)
    energies = neighbourhoods(row_dots(frames, frames), _SMOOTHING_RADIUS).sum(axis=-1)
    is_same = np.zeros((len(audio), *energies.shape), np.bool_)
    is_crosstalk = np.zeros(energies.shape, np.bool_)
    if len(rows) < 2:
        return is_same, is_crosstalk
    spectra = {row: phat_spectrum(audio[row]) for row in rows}
    harmonics = {row: _harmonics(audio[row]) for row in rows}
    for first, second in combinations(rows, 2):
        if np.array_equal(audio[first], audio[second]):
            is_same[first, second] = is_same[second, first] = True
            continue
        # Reverberation hides the delay, which across a room is less than a frame.
        for delay in gcc_phat_delays(spectra[first], spectra[second]) or {0}:
            delayed = _harmonics(np.roll(audio[first], delay)) if delay else harmonics[first]
            correlation = _smoothed_correlation(delayed, harmonics[second])
            is_correlated = correlation > _SAME_VOICE_CORRELATION
            is_related = dilate(correlation > _DISTANT_VOICE_CORRELATION, _CROSSTALK_RADIUS)
            lag = round(delay / FRAME)
            is_same[second, first] |= is_correlated
            is_same[first, second] |= np.roll(is_correlated, -lag)
            for target, source, shift in ((second, first, lag), (first, second, -lag)):
                is_faint = energies[target] < _CROSSTALK_ENERGY * np.roll(energies[source], shift)
                is_crosstalk[target] |= is_faint & is_related
    return is_same, is_crosstalk


def _harmonics(samples: Mono) -> Series:
    """Return each frame's magnitude spectrum less its envelope, which all voices have alike."""
    magnitudes = np.abs(stft(samples)[:-1, _VOICE_BINS])
    envelope = neighbourhoods(magnitudes, _HARMONIC_RADIUS).mean(axis=-1)
    return np.asarray(magnitudes - envelope, np.float32)


def _smoothed_correlation(first: Series, second: Series) -> Series:
    shared, first_energy, second_energy = (
        neighbourhoods(row_dots(*pair), _SMOOTHING_RADIUS).sum(axis=-1)
        for pair in ((first, second), (first, first), (second, second))
    )
    return np.asarray(shared / (np.sqrt(first_energy) * np.sqrt(second_energy) + EPSILON))
