"""The first step of diarization: local speaker segmentation, and speaker embeddings.

As in pyannote's pipeline (Bredin, "pyannote.audio 2.1 speaker diarization pipeline: principle,
benchmark, and recipe", 2023), a network labels up to three local speakers in each sliding window.
`clustering` then matches them across windows by their embeddings.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import Protocol

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from stenofarm.audio.pcm import Mono
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.stitching.speakers import Turn

Floats = NDArray[np.float64]

# The segmentation network takes this many samples at once, and outputs so many frames for them.
SEGMENTATION_WINDOW, SEGMENTATION_FRAMES = to_samples(10), 589
EMBEDDING_SAMPLES = to_samples(2)
_FRAME_STEP = 270
# A frame's receptive field is 991 samples, and the frame stands for its middle.
_FRAME_OFFSET = (991 - _FRAME_STEP) // 2
# The network is least sure at a window's edges, so neighbouring windows overlap.
_MAX_HOP = to_samples(7.5)
_BRIDGED_FRAMES = to_samples(0.15) // _FRAME_STEP
_MIN_FRAMES = to_samples(0.15) // _FRAME_STEP
# Embeddings take most of the time, so a segment may be longer than what is embedded of it.
_MAX_SEGMENT = to_samples(3)
# Clean speech is that which no other speaker overlaps. A segment with less gets no embedding.
_MIN_CLEAN_IN_SEGMENT = to_samples(0.6)
# With less than this in a whole window, a local speaker's overlapped speech is embedded too.
_MIN_CLEAN_IN_WINDOW = to_samples(0.3)

# (frame, local speaker): who speaks. The speakers' order means nothing beyond one window.
Activity = NDArray[np.bool_]
_Indices = NDArray[np.int64]


class SpeakerSegment(msgspec.Struct, frozen=True, omit_defaults=True):
    """A few seconds at most of one speaker, with its embedding. Times and amounts are samples.

    These are stored, and other releases read them: keep the stored names, and give a new field a
    default.
    """

    start: int
    end: int
    # The window's start, and a label within it. Segmentation takes the segments that share both for
    # one speaker's.
    window: int
    local_speaker: int = msgspec.field(name="voice")
    # The samples that were embedded. 0 if there is no embedding, or if it is of overlapped speech.
    clean_samples: int = msgspec.field(name="heard")
    # 16-bit floats. Empty for a segment so short that it goes by the others of its local speaker.
    embedding: bytes = msgspec.field(name="voiceprint")
    # If only this channel was segmented.
    channel: int | None = None

    @property
    def embedding_size(self) -> int:
        return len(self.embedding) // 2


encode_segments = msgspec.msgpack.Encoder().encode
decode_segments = msgspec.msgpack.Decoder(list[SpeakerSegment]).decode


class SpeakerNetworks(Protocol):
    """The segmentation network and the speaker embedding network."""

    @property
    def identity(self) -> str:
        """Names the embedding network. Embeddings of two networks cannot be compared."""

    def segment(self, window: Mono) -> Activity:
        """Segment `SEGMENTATION_WINDOW` samples into `SEGMENTATION_FRAMES` frames."""

    def embed(self, samples: Mono) -> NDArray[np.float32]:
        """Return the speaker embedding of at most `EMBEDDING_SAMPLES`."""


def overlapped_samples(activity: Activity) -> NDArray[np.bool_]:
    """Flag the samples of a window in which two speakers are active."""
    flags = np.repeat(activity.sum(axis=1) > 1, _FRAME_STEP)
    return np.pad(flags, (_FRAME_OFFSET, SEGMENTATION_WINDOW), "edge")[:SEGMENTATION_WINDOW]


def embed_chunks(
    networks: SpeakerNetworks, chunks: Iterable[tuple[Span, Mono]], channel: int | None = None
) -> Iterator[SpeakerSegment]:
    """Segment one channel's chunks by speaker, and yield the segments with their embeddings."""
    for span, samples in chunks:
        for window in _sliding_windows(span, samples):
            if not window.samples.any():
                continue
            activity = networks.segment(window.samples)
            is_single_speaker = ~overlapped_samples(activity)
            for local_speaker, is_active in enumerate(activity.T):
                runs = list(_active_spans(is_active, min(span.length, SEGMENTATION_WINDOW)))
                segments = _embed_speaker(networks, window, local_speaker, runs, is_single_speaker)
                yield from (replace(segment, channel=channel) for segment in segments)


def embed_by_channel_activity(
    networks: SpeakerNetworks, span: Span, downmix: Mono, activity: Sequence[Turn]
) -> Iterator[SpeakerSegment]:
    """Embed a downmixed chunk once for each channel, muted except where only that one is active."""
    is_active: dict[int, NDArray[np.bool_]] = defaultdict(lambda: np.zeros(span.length, np.bool_))
    for turn in activity:
        if turn.start < span.end and turn.end > span.start:
            is_active[turn.speaker][max(turn.start - span.start, 0) : turn.end - span.start] = True
    is_alone = sum(is_active.values(), np.zeros(span.length, np.int8)) == 1
    for channel, flags in is_active.items():
        yield from embed_chunks(networks, [(span, downmix * (flags & is_alone))], channel)


def unit_embeddings(segments: Sequence[SpeakerSegment]) -> Floats:
    """Return the segments' embeddings as rows of length 1."""
    rows = [np.frombuffer(each.embedding, "<f2") for each in segments]
    return l2_normalise(np.array(rows, np.float64))


def l2_normalise(rows: Floats) -> Floats:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9))


def pairwise_dots(first: Floats, second: Floats) -> Floats:
    """Return the dot product of each row with each.

    `@` would wake BLAS's threads, which then spin on other cores.
    """
    return np.asarray(np.einsum("ad,bd->ab", first, second))


@dataclass(frozen=True)
class _SegmentationWindow:
    # `start` is in the recording. `core` is in the window, and has the nearer half of each overlap.
    start: int
    core: Span
    samples: Mono


def _sliding_windows(span: Span, samples: Mono) -> Iterator[_SegmentationWindow]:
    """Cover a chunk with evenly spaced, overlapping windows. A short chunk is zero-padded."""
    last = max(span.length - SEGMENTATION_WINDOW, 0)
    starts = np.linspace(0, last, ceil(last / _MAX_HOP) + 1).astype(int).tolist()
    borders = [0, *((a + b + SEGMENTATION_WINDOW) // 2 for a, b in pairwise(starts)), span.length]
    for start, (low, high) in zip(starts, pairwise(borders), strict=True):
        unpadded = samples[start : start + SEGMENTATION_WINDOW]
        padded = np.pad(unpadded, (0, SEGMENTATION_WINDOW - len(unpadded)))
        yield _SegmentationWindow(span.start + start, Span(low - start, high - start), padded)


def _active_spans(is_active: NDArray[np.bool_], length: int) -> Iterator[Span]:
    """Yield the spans of samples in which a local speaker talks without a pause."""
    frames = np.flatnonzero(is_active)
    for run in np.split(frames, np.flatnonzero(np.diff(frames) > _BRIDGED_FRAMES) + 1):
        if len(run) >= _MIN_FRAMES:
            start, end = (_FRAME_OFFSET + int(at) * _FRAME_STEP for at in (run[0], run[-1] + 1))
            if start < length:
                yield Span(start, min(end, length))


def _embed_speaker(
    networks: SpeakerNetworks,
    window: _SegmentationWindow,
    local_speaker: int,
    runs: list[Span],
    is_single_speaker: NDArray[np.bool_],
) -> Iterator[SpeakerSegment]:
    """Yield one local speaker's segments in one window. At least one has an embedding."""

    def make_segment(part: Span, chosen: _Indices | None, is_clean: bool = True) -> SpeakerSegment:
        embedding, clean_samples = b"", 0
        if chosen is not None:
            chosen = _centred_crop(chosen, part)
            embedding = networks.embed(window.samples[chosen]).astype("<f2").tobytes()
            clean_samples = len(chosen) if is_clean else 0
        start, end = window.start + part.start, window.start + part.end
        return SpeakerSegment(start, end, window.start, local_speaker, clean_samples, embedding)

    spoken = [np.arange(run.start, run.end) for run in runs]
    clean_runs = [each[is_single_speaker[each]] for each in spoken]
    parts = [
        (part, clean if min(len(clean), part.length) >= _MIN_CLEAN_IN_SEGMENT else None)
        for run, clean in zip(runs, clean_runs, strict=True)
        for part in _split_run(run, window.core)
    ]
    if parts and all(clean is None for _, clean in parts):
        # One embedding, of all that the window has of this speaker, then serves for the rest.
        is_clean = sum(map(len, clean_runs)) >= _MIN_CLEAN_IN_WINDOW
        chosen = np.concatenate(clean_runs if is_clean else spoken)
        yield make_segment(parts.pop()[0], chosen, is_clean)
    yield from (make_segment(part, clean) for part, clean in parts)


def _split_run(run: Span, core: Span) -> list[Span]:
    """Split the part of `run` that is in `core` into equal spans of at most `_MAX_SEGMENT`."""
    start, end = max(run.start, core.start), min(run.end, core.end)
    count = max(ceil((end - start) / _MAX_SEGMENT), 0)
    return [
        Span(*ends) for ends in pairwise(np.linspace(start, end, count + 1, dtype=int).tolist())
    ]


def _centred_crop(indices: _Indices, part: Span) -> _Indices:
    """Return at most `EMBEDDING_SAMPLES` of `indices`, from around the middle of `part`."""
    middle = int(np.searchsorted(indices, (part.start + part.end) // 2))
    first = max(min(middle - EMBEDDING_SAMPLES // 2, len(indices) - EMBEDDING_SAMPLES), 0)
    return indices[first : first + EMBEDDING_SAMPLES]
