"""Lays a file's audio tracks side by side, and mixes them with no voice doubled or drowned."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

import numpy as np

from stenofarm.audio.blocks import in_blocks, joined
from stenofarm.audio.crosstalk import STRETCH, without_crosstalk
from stenofarm.audio.decoding import NOTHING
from stenofarm.audio.envelopes import ramped, widened
from stenofarm.audio.lanes import speech_in
from stenofarm.audio.mixing import Mixer
from stenofarm.audio.pcm import Channels
from stenofarm.audio.voice import BLOCK, FRAME, Flags, SpeechDetector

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
    detectors = [SpeechDetector(whispers=whispers) for _ in range(count)]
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
