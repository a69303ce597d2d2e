"""Makes the masked copy of a recording.

The recording is decoded twice. The first pass finds keypad tones and speech that gave no words,
and the length and channels that the file's header must state. The second masks and encodes.
"""

import heapq
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, repeat

import numpy as np

from stenofarm.audio.channels.crosstalk import remove_crosstalk
from stenofarm.audio.encoding import encode
from stenofarm.audio.gain import limit_level
from stenofarm.audio.pcm import Channels
from stenofarm.audio.recording import Recording
from stenofarm.options import MAX_CHANNELS, MaskedFormat, MaskSound
from stenofarm.redaction.keypad import KeypadDetector
from stenofarm.redaction.missed_speech import (
    ChannelSpeech,
    OverlapDetector,
    Segmenter,
    double_talk,
    may_have_double_talk,
    missed_speech,
    with_tolerance,
)
from stenofarm.timebase import SAMPLE_RATE, Span, to_samples, union

_BEEP_HERTZ = 1000
# -26 dBFS, a little under the level of speech on a call.
_BEEP_PEAK = 0.05
_BEEP_CYCLE = _BEEP_PEAK * np.sin(np.linspace(0, 2 * np.pi, SAMPLE_RATE // _BEEP_HERTZ, False))
_FADE = to_samples(0.008)
# Less sound than this between two masks is no word, but may be part of a digit.
_MIN_GAP = to_samples(0.2)


def mask_recording(
    recording: Recording,
    masks: Sequence[Span],
    words: Mapping[int | None, Iterable[Span]],
    sound: MaskSound,
    format: MaskedFormat,
    segment: Segmenter,
    on_progress: Callable[[], None],
) -> Iterator[bytes]:
    """Yield a file of the recording's sound, with `sound` in place of what must not be heard.

    That is `masks`, keypad tones, overlapped speech and speech without words, on every channel.
    `words` has the times of the transcript's words, by channel or under None for a downmix.
    """
    survey = _Survey(recording.all_channels(on_progress), segment, is_separate=None not in words)
    spans = survey.complete(masks, words)
    blocks = apply_masks(map(limit_level, recording.all_channels(on_progress)), spans, sound)
    yield from encode(blocks, format, survey.channels, survey.length)


class _Survey:
    """The first pass: each channel's keypad tones and speech."""

    def __init__(self, blocks: Iterable[Channels], segment: Segmenter, is_separate: bool) -> None:
        self._keypads: list[KeypadDetector] = []
        self._speech: list[ChannelSpeech] = []
        self._overlap = OverlapDetector(segment)
        self.length = 0
        pairs = _with_crosstalk_removed(blocks) if is_separate else zip(blocks, repeat(None))
        for block, cleaned in pairs:
            while self.channels < len(block):
                self._keypads.append(KeypadDetector(self.length))
                self._speech.append(ChannelSpeech(self.length))
            self._add(block, cleaned)

    def _add(self, block: Channels, cleaned: Channels | None) -> None:
        for keypad, samples in zip(self._keypads, block, strict=False):
            keypad.add(samples)
        flags = [each.add(samples) for each, samples in zip(self._speech, block, strict=False)]
        # Separate channels are all transcribed, so another voice on one is mere crosstalk.
        if cleaned is None or len(block) == 1:
            self._overlap.add(block, flags)
        # Removing crosstalk is costly, and a downmix needs it only to tell double talk from echo.
        if cleaned is None and len(block) <= MAX_CHANNELS and may_have_double_talk(block, flags):
            [cleaned] = remove_crosstalk([block])
        if cleaned is not None:
            for speech, samples in zip(self._speech, cleaned, strict=False):
                speech.add_own(samples)
        self.length += block.shape[1]

    @property
    def channels(self) -> int:
        return len(self._speech)

    def complete(
        self, masks: Sequence[Span], words: Mapping[int | None, Iterable[Span]]
    ) -> list[Span]:
        """Return `masks` with the keypad tones and the speech that gave no words."""
        masks = union(chain(masks, *(keypad.finish() for keypad in self._keypads)))
        covered = {channel: with_tolerance(own) for channel, own in words.items()}
        found = [*masks, *missed_speech(self._overlap.finish(), (), masks)]
        for channel, speech in enumerate(self._speech):
            # Crosstalk is another channel's words, but an echo that outlasts them is not.
            found += missed_speech(speech.heard, heapq.merge(*covered.values()), masks)
            if None not in words:
                found += missed_speech(speech.own, covered.get(channel, ()), masks)
        if None in words:
            # A downmix's words are one voice's, and the copy would give away the other's.
            for one, other in combinations(self._speech, 2):
                found += missed_speech(double_talk(one.own, other.own), (), masks)
        return union(found, bridge=_MIN_GAP)


def _with_crosstalk_removed(
    blocks: Iterable[Channels],
) -> Iterator[tuple[Channels, Channels | None]]:
    """Pair each block with what the recogniser got of it, as its channels were kept apart."""
    blocks = iter(blocks)
    first = next(blocks)
    blocks = chain([first], blocks)
    # Prepare numbers the tracks, and not their channels, if it has too many.
    if len(first) > MAX_CHANNELS:
        yield from ((block, None) for block in blocks)
        return
    pending = deque[Channels]()

    def remember(block: Channels) -> Channels:
        pending.append(block)
        return block

    for cleaned in remove_crosstalk(map(remember, blocks)):
        yield pending.popleft(), cleaned


def apply_masks(
    blocks: Iterable[Channels], masks: Sequence[Span], sound: MaskSound
) -> Iterator[Channels]:
    """Replace the sorted, disjoint `masks` in blocks that start at time zero, in place.

    The recording fades outside a mask and the beep inside it, so that neither clicks.
    """
    start = 0
    for block in blocks:
        end = start + block.shape[1]
        first = bisect_right(masks, start - _FADE, key=lambda mask: mask.end)
        last = bisect_right(masks, end + _FADE, key=lambda mask: mask.start)
        if first < last:
            gains, beep = np.ones(end - start, np.float32), np.zeros(end - start, np.float32)
            for mask in masks[first:last]:
                times = np.arange(max(mask.start - _FADE, start), min(mask.end + _FADE, end))
                depth = np.minimum(times - mask.start, mask.end - 1 - times) / _FADE
                gains[times - start] *= np.clip(-depth, 0, 1)
                if sound == "beep":
                    beep[times - start] += (
                        np.clip(depth, 0, 1) * _BEEP_CYCLE[times % len(_BEEP_CYCLE)]
                    )
            block *= gains
            block += beep
        yield block
        start = end
