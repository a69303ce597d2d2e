"""Lays a file's audio tracks side by side, and mixes them with no voice doubled or drowned."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, islice, zip_longest
from typing import NamedTuple

import numpy as np

from stenofarm.audio.channels import echo
from stenofarm.audio.channels.crosstalk import STRETCH, without_crosstalk
from stenofarm.audio.channels.downmix import Mixer
from stenofarm.audio.chunking import speech_in
from stenofarm.audio.decode.decoder import NOTHING
from stenofarm.audio.decode.demux import Unread
from stenofarm.audio.dsp import TINY, Series, around, dots, narrowed, ramped, widened, windows
from stenofarm.audio.pcm import Channels, Mono, in_blocks, joined
from stenofarm.audio.vad import BLOCK, FRAME, Flags, SileroVad

# The tracks advance by half a second in turn, so their demuxers read the same part of the file.
_STEP = BLOCK // 4
_CONTEXT_FRAMES = 32
# In frames: a track stays open for 0.8 s around its speech, whose soft edges the VAD misses.
_OPEN_REACH = 25


@dataclass(frozen=True)
class Stretch:
    """A row for each track, of samples and of VAD flags, with a second of context on each side."""

    sound: Channels
    speech: Flags
    # The frames that are not context.
    own: slice


def side_by_side(
    tracks: Sequence[Iterable[Channels]], starts: Sequence[int]
) -> Iterator[list[Channels]]:
    """Give a block of each track, from the earliest start. Silence fills in before and after."""
    steps = zip_longest(
        *(
            in_blocks(chain(_silence(start - min(starts)), pieces), _STEP)
            for pieces, start in zip(tracks, starts, strict=True)
        ),
        fillvalue=NOTHING,
    )
    while group := list(islice(steps, BLOCK // _STEP)):
        blocks = [joined(parts) for parts in zip(*group, strict=True)]
        length = max(block.shape[1] for block in blocks)
        yield [np.pad(block, ((0, 0), (0, length - block.shape[1]))) for block in blocks]


def _silence(length: int) -> Iterator[Channels]:
    for start in range(0, length, _STEP):
        yield np.zeros((1, min(_STEP, length - start)), np.float32)


def downmixed(blocks: Iterable[list[Channels]], mixers: Sequence[Mixer]) -> Iterator[Channels]:
    """Give stretches of `STRETCH` samples, with one row for each track."""
    rows = (np.stack(list(map(Mixer.mix, mixers, tracks))) for tracks in blocks)
    return in_blocks(rows, STRETCH)


def stacked(blocks: Iterable[list[Channels]], widths: Sequence[int]) -> Iterator[Channels]:
    """Give stretches of `STRETCH` samples, with `widths` rows for each track's channels."""

    def filled(block: Channels, width: int) -> Channels:
        return np.pad(block, ((0, width - len(block)), (0, 0)))

    return in_blocks((np.vstack(list(map(filled, each, widths))) for each in blocks), STRETCH)


def with_speech(
    stretches: Iterable[Channels], count: int, *, whispers: bool = True
) -> Iterator[Stretch]:
    detectors = [SileroVad(whispers=whispers) for _ in range(count)]
    heard = ((sound, np.stack(list(map(speech_in, sound, detectors)))) for sound in stretches)
    before = nothing = np.zeros((count, 0), np.float32), np.zeros((count, 0), np.bool_)
    sound, speech = next(heard, nothing)
    while sound.size:
        after = next(heard, nothing)
        yield Stretch(
            np.hstack([before[0], sound, after[0][:, : _CONTEXT_FRAMES * FRAME]]),
            np.hstack([before[1], speech, after[1][:, :_CONTEXT_FRAMES]]),
            slice(before[1].shape[1], before[1].shape[1] + speech.shape[1]),
        )
        before = sound[:, -_CONTEXT_FRAMES * FRAME :], speech[:, -_CONTEXT_FRAMES:]
        sound, speech = after


def automixed(stretches: Iterable[Channels], count: int) -> Iterator[Channels]:
    """Sum the tracks as a gating automixer does, once each voice is left on only one of them.

    A track without speech is muted while another has some, as its music or noise could drown that.
    While none has, all are open, so what the VAD misses still reaches the model.
    """
    for stretch in with_speech(without_crosstalk(stretches), count):
        is_open = widened(stretch.speech, _OPEN_REACH)
        is_open |= ~is_open.any(axis=0)
        mixed = np.zeros(stretch.sound.shape[1], np.float32)
        for samples, gains in zip(stretch.sound, is_open.astype(np.float32), strict=True):
            mixed += samples * ramped(gains, FRAME, len(samples))
        yield mixed[None, stretch.own.start * FRAME : stretch.own.stop * FRAME]


# MERGED FROM track_choice:
# Compares a file's audio tracks from start to end, to choose those that are transcribed.
# A track is wanted for speech that no other has. That rules out a copy and a mix of others. A dub
# differs from a second speaker in its timing: it speaks when the original does, not in its pauses.

# In frames of 32 ms. The VAD places the edges of one sound differently on two tracks.
_NEAR_REACH = 6
# Crosstalk resembles its source only now and then.
_CROSSTALK_REACH = 15
# Less speech than this is no word.
_MIN_WORD_FRAMES = 5
_SMOOTHING_REACH = 6
# The bins of a spectrum up to 4 kHz, and the reach over which harmonics are smoothed away.
_VOICE_BINS, _HARMONIC_REACH = slice(4, 256), 6
# The correlation of two tracks' harmonics from which they hold the same voice, and the
# least that is left of it across a room.
_SAME_VOICE, _DISTANT_VOICE = 0.5, 0.3
# With this share of the energy that a voice has on another track, it is crosstalk.
_CROSSTALK_ENERGY = 0.06
# Two tracks compete if they overlap for these shares of the lesser's and the greater's speech. A
# listener who says "yes" now and then reaches only the first.
_OVERLAP_OF_LESSER, _OVERLAP_OF_GREATER = 2 / 5, 1 / 6
# A copy or a mix may differ from its sources in this share of its speech.
_MOST_UNMATCHED = 0.25


class _Frames(NamedTuple):
    """A kind of frame in which `track` has speech. The others are sets of tracks, as bit masks."""

    track: int
    # They have the same voice, as more than crosstalk.
    same: int
    # They have another voice.
    other: int
    # They have the same voice, or any speech now or a moment away.
    near: int


class Comparison:
    """Counts frames by kind, so its size does not follow the recording's length.

    Tracks are rows, from 0. Row 0 is the one that a player would start with.
    """

    def __init__(self, stretches: Iterable[Stretch], count: int) -> None:
        self._counts = Counter[_Frames]()
        self._has_sound = np.zeros(count, np.bool_)
        self._has_speech = np.zeros(count, np.bool_)
        for stretch in stretches:
            self._add(stretch)

    def choose(
        self, rows: Sequence[int], *, separate: bool, vad: bool
    ) -> tuple[list[int], dict[int, Unread]]:
        """Give those of `rows` to read, and why each other one that has any sound is not."""
        sounding = [row for row in rows if self._has_sound[row]]
        unread = {row: Unread.REPEATS for row in sounding if self._has_speech[row]}
        read: list[int] = []
        for row in filter(self._speech, sounding):
            # Separate channels cannot garble each other.
            if not separate and any(self._competes(row, earlier) for earlier in read):
                unread[row] = Unread.OVERLAPS
            else:
                read.append(row)
        if separate:
            # The tracks that a mix was made from tell its speakers apart.
            read = [row for row in read if not self._is_mix(row, read)] or read
        for row in read[:0:-1]:
            others = [each for each in read if each != row]
            if self._is_repeated(row, others):
                read = others
            elif not separate and not self._has_own_speech(row, others):
                read, unread[row] = others, Unread.OVERLAPS
        speechless = [row for row in sounding if not self._has_speech[row]]
        if vad:
            unread |= dict.fromkeys(speechless, Unread.NO_SPEECH)
        else:
            read = sorted(read + speechless)
        read = read or [rows[0]]
        return read, {row: reason for row, reason in unread.items() if row not in read}

    def _add(self, stretch: Stretch) -> None:
        sound = stretch.sound
        has_sound = np.ptp(sound, axis=1) > 0
        self._has_sound |= has_sound
        # Clicks are no speech.
        speech = widened(narrowed(stretch.speech, 1), 1)
        if not speech.any():
            return
        self._has_speech |= speech.any(axis=1)
        is_same, is_crosstalk = _shared_voices(sound, np.flatnonzero(has_sound).tolist())
        speech &= ~is_crosstalk
        bits = 1 << np.arange(len(sound))
        near = widened(speech, _NEAR_REACH)
        for row, same in enumerate(is_same & ~is_crosstalk):
            masks = np.stack([bits @ each for each in (same, speech & ~same, near | same)], axis=1)
            kinds = masks[stretch.own][speech[row, stretch.own]].tolist()
            self._counts.update(_Frames(row, *kind) for kind in kinds)

    def _frames(self, row: int) -> Iterable[tuple[_Frames, int]]:
        return ((kind, count) for kind, count in self._counts.items() if kind.track == row)

    def _speech(self, row: int) -> int:
        return sum(count for _, count in self._frames(row))

    def _unmatched(self, row: int, others: Iterable[int]) -> int:
        mask = _mask(others)
        return sum(count for kind, count in self._frames(row) if not kind.same & mask)

    def _has_own_speech(self, row: int, others: Iterable[int]) -> bool:
        mask = _mask(others)
        own = sum(count for kind, count in self._frames(row) if not kind.near & mask)
        return own >= min(_MIN_WORD_FRAMES, self._speech(row))

    def _is_repeated(self, row: int, others: Sequence[int]) -> bool:
        """Say if the `others` between them have all of this track's speech."""
        is_matched = self._unmatched(row, others) <= _MOST_UNMATCHED * self._speech(row)
        return is_matched and not self._has_own_speech(row, others)

    def _is_mix(self, row: int, rows: Sequence[int]) -> bool:
        parts = [each for each in rows if each != row and not self._is_repeated(row, [each])]
        return self._is_repeated(row, [each for each in parts if self._is_repeated(each, [row])])

    def _competes(self, row: int, other: int) -> bool:
        """What the two share is left out, as it may be a film's loud music."""
        if self._is_repeated(row, [other]) or self._is_repeated(other, [row]):
            return False
        overlap = sum(count for kind, count in self._frames(row) if kind.other & _mask([other]))
        lesser, greater = sorted([self._unmatched(row, [other]), self._unmatched(other, [row])])
        return overlap > max(_OVERLAP_OF_LESSER * lesser, _OVERLAP_OF_GREATER * greater)


def _mask(rows: Iterable[int]) -> int:
    return sum(1 << row for row in rows)


def _shared_voices(sound: Channels, rows: list[int]) -> tuple[Flags, Flags]:
    """Say in which frames each pair of tracks has one voice, and each track only crosstalk.

    GCC-PHAT (https://doi.org/10.1109/TASSP.1976.1162830) finds how late one repeats the other. A
    dub repeats the original's music, so it is the harmonics that show whether a voice is shared.
    """
    parts = windows(sound, FRAME)
    energies = around(dots(parts, parts), _SMOOTHING_REACH).sum(axis=-1)
    is_same = np.zeros((len(sound), *energies.shape), np.bool_)
    is_crosstalk = np.zeros(energies.shape, np.bool_)
    if len(rows) < 2:
        return is_same, is_crosstalk
    spectra = {row: echo.whitened(sound[row]) for row in rows}
    harmonics = {row: _harmonics(sound[row]) for row in rows}
    for first, second in combinations(rows, 2):
        if np.array_equal(sound[first], sound[second]):
            is_same[first, second] = is_same[second, first] = True
            continue
        # Reverberation hides the delay, which across a room is less than a frame.
        for delay in echo.delays(spectra[first], spectra[second]) or {0}:
            delayed = _harmonics(np.roll(sound[first], delay)) if delay else harmonics[first]
            likeness = _correlation(delayed, harmonics[second])
            is_alike = likeness > _SAME_VOICE
            is_related = widened(likeness > _DISTANT_VOICE, _CROSSTALK_REACH)
            lag = round(delay / FRAME)
            is_same[second, first] |= is_alike
            is_same[first, second] |= np.roll(is_alike, -lag)
            for target, source, shift in ((second, first, lag), (first, second, -lag)):
                is_faint = energies[target] < _CROSSTALK_ENERGY * np.roll(energies[source], shift)
                is_crosstalk[target] |= is_faint & is_related
    return is_same, is_crosstalk


def _harmonics(samples: Mono) -> Series:
    """Give each frame's magnitude spectrum less its envelope, which all voices have alike."""
    sizes = np.abs(echo.to_spectra(samples)[:-1, _VOICE_BINS])
    return np.asarray(sizes - around(sizes, _HARMONIC_REACH).mean(axis=-1), np.float32)


def _correlation(first: Series, second: Series) -> Series:
    shared, of_first, of_second = (
        around(dots(*pair), _SMOOTHING_REACH).sum(axis=-1)
        for pair in ((first, second), (first, first), (second, second))
    )
    return np.asarray(shared / (np.sqrt(of_first) * np.sqrt(of_second) + TINY))
