"""Finds speech that gave no words: a recogniser drops digits, and the text cannot show where.

It also leaves out fillers such as "um", which are as long and as loud as a digit. So a short sound
counts only near something that is masked, and elsewhere it takes a few words' worth.
"""

import heapq
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np

from stenofarm.audio.channels.activity import find_copies
from stenofarm.audio.dsp import Flags, Series, neighbourhoods, row_dots, split_frames
from stenofarm.audio.pcm import Channels, Mono
from stenofarm.audio.vad import FRAME, SileroVad, detect_speech, true_runs
from stenofarm.diarization.embeddings import SEGMENTATION_WINDOW, Activity, overlapped_samples
from stenofarm.timebase import Span, SpanUnion, iter_complement, to_samples

# The VAD's speech runs on into pauses and breaths. Those are 20 dB under the speech within this
# many frames, half a second.
_MIN_RELATIVE_ENERGY, _LEVEL_RADIUS = 0.01, 16
# A channel's sound is its own if removing crosstalk leaves this share of the energy nearby.
_MIN_OWN_ENERGY, _OWN_RADIUS = 0.25, 3
# How far a word's sound may reach beyond its times.
_TOLERANCE = to_samples(0.06)
_MIN_SOUND = 3 * FRAME
# Sounds this close, with no word between them, are taken together.
_MAX_PAUSE = to_samples(1.5)
_NEAR_MASK = to_samples(6)
_MIN_SPEECH_ELSEWHERE = to_samples(0.7)
_MIN_SPEECH_ALONE = to_samples(1)
# For the soft consonants around a vowel, as in "six".
_MARGIN = to_samples(0.25)
_ALWAYS = Span(0, sys.maxsize)

# The speaker segmentation network.
Segmenter = Callable[[Mono], Activity]


class ChannelSpeech:
    """Collects when one channel has speech, given whole VAD frames in order from `start`."""

    def __init__(self, start: int = 0) -> None:
        self._vad = SileroVad()
        # Of the last block.
        self._start, self._length = start, 0
        self.heard = SpanUnion(bridge=0)
        # Without what is only another channel's crosstalk or echo.
        self.own = SpanUnion(bridge=0)

    def add(self, samples: Mono) -> Flags:
        """Take the next block, and return which of its frames have speech."""
        self._start += self._length
        self._length, self._energies = len(samples), _frame_energies(samples)
        is_speech = detect_speech(samples, self._vad)
        levels = neighbourhoods(self._energies * is_speech, _LEVEL_RADIUS).max(axis=-1)
        self._is_speech = is_speech & (self._energies > _MIN_RELATIVE_ENERGY * levels)
        self._note(self.heard, self._is_speech)
        return np.asarray(self._is_speech)

    def add_own(self, without_crosstalk: Mono) -> None:
        """Take the last block again, with its crosstalk removed."""
        left, whole = (
            neighbourhoods(each, _OWN_RADIUS).sum(axis=-1)
            for each in (_frame_energies(without_crosstalk), self._energies)
        )
        self._note(self.own, self._is_speech & (left > _MIN_OWN_ENERGY * whole))

    def _note(self, spans: SpanUnion, flags: Flags) -> None:
        for run in true_runs(flags):
            spans.add(self._start + run.start * FRAME, self._start + run.end * FRAME)


def _frame_energies(samples: Mono) -> Series:
    frames = split_frames(samples - samples.mean(), FRAME)
    return row_dots(frames, frames)


class OverlapDetector:
    """Collects when two voices speak at once on the loudest channel, given blocks in order.

    A recogniser writes down one of them, so the other's digits would stay audible under its words.
    The network costs a tenth of what recognition does. So its windows do not overlap, and it stops
    once the parties prove to have a channel each, which `double_talk` compares.
    """

    def __init__(self, segment: Segmenter) -> None:
        self._segment = segment
        self._start, self._pending = 0, np.zeros(0, np.float32)
        # By channel, how long it alone has had speech.
        self._alone = Counter[int]()
        self._found = SpanUnion(bridge=0)

    def add(self, block: Channels, speech: Sequence[Flags]) -> None:
        is_alone = np.sum(speech, axis=0) == 1
        for channel, flags in enumerate(speech):
            self._alone[channel] += int(np.count_nonzero(flags & is_alone)) * FRAME
        if sum(length >= _MIN_SPEECH_ALONE for length in self._alone.values()) > 1:
            self._pending = self._pending[:0]
            return
        self._pending = np.concatenate([self._pending, block[row_dots(block, block).argmax()]])
        while len(self._pending) >= SEGMENTATION_WINDOW:
            self._detect()

    def finish(self) -> SpanUnion:
        self._pending = np.pad(self._pending, (0, SEGMENTATION_WINDOW - len(self._pending)))
        self._detect()
        return self._found

    def _detect(self) -> None:
        window, self._pending = np.split(self._pending, [SEGMENTATION_WINDOW])
        if window.any():
            for run in true_runs(overlapped_samples(self._segment(window))):
                self._found.add(self._start + run.start, self._start + run.end)
        self._start += SEGMENTATION_WINDOW


def with_tolerance(words: Iterable[Span]) -> SpanUnion:
    """Return the time that the sorted words account for."""
    covered = SpanUnion(bridge=0)
    for word in words:
        covered.add(word.start - _TOLERANCE, word.end + _TOLERANCE)
    return covered


def may_have_double_talk(block: Channels, speech: Sequence[Flags]) -> bool:
    """Return whether two channels have speech at once that is not just one panned voice."""
    if len(block) == 1:
        return False
    frames = split_frames(block, FRAME)
    voices = np.array(speech) & ~find_copies(frames, row_dots(frames, frames))
    return bool(np.count_nonzero(voices.sum(axis=0) > 1) * FRAME >= _MIN_SOUND)


def double_talk(one: Iterable[Span], other: Iterable[Span]) -> Iterator[Span]:
    """Yield where two channels have speech at once. Both are sorted."""
    silences = heapq.merge(iter_complement(one, _ALWAYS), iter_complement(other, _ALWAYS))
    return iter_complement(silences, _ALWAYS)


def missed_speech(
    speech: Iterable[Span], covered: Iterable[Span], masks: Sequence[Span]
) -> Iterator[Span]:
    """Yield what to mask of the `speech` that words have not `covered`. All three are sorted."""
    for _, sounds in groupby(_uncovered(speech, covered), key=lambda each: each[0]):
        for span, length in _join(sound for _, sound in sounds):
            following = bisect_left(masks, span.start - _NEAR_MASK, key=lambda mask: mask.end)
            is_near = following < len(masks) and masks[following].start < span.end + _NEAR_MASK
            if is_near or length >= _MIN_SPEECH_ELSEWHERE:
                yield Span(span.start - _MARGIN, span.end + _MARGIN)


def _uncovered(speech: Iterable[Span], covered: Iterable[Span]) -> Iterator[tuple[Span, Span]]:
    """Yield each gap between words with each sound in it."""
    gaps = iter_complement(covered, _ALWAYS)
    gap = next(gaps)
    for span in speech:
        while True:
            sound = Span(max(span.start, gap.start), min(span.end, gap.end))
            if sound.length >= _MIN_SOUND:
                yield gap, sound
            if gap.end > span.end:
                break
            gap = next(gaps)


def _join(sounds: Iterator[Span]) -> Iterator[tuple[Span, int]]:
    """Yield each group of close sounds, with their length less the pauses."""
    group = next(sounds)
    length = group.length
    for sound in sounds:
        if sound.start - group.end > _MAX_PAUSE:
            yield group, length
            group, length = sound, 0
        group, length = Span(group.start, sound.end), length + sound.length
    yield group, length
