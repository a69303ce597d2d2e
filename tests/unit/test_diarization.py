"""Segmentation and clustering, on synthetic embeddings.

`tests/full/test_speakers.py` has the real networks.
"""

import tracemalloc

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from stenofarm.diarization import clustering
from stenofarm.diarization.clustering import SpeakerCount, cluster_speakers, find_turns
from stenofarm.diarization.embeddings import (
    EMBEDDING_SAMPLES,
    SEGMENTATION_FRAMES,
    SEGMENTATION_WINDOW,
    SpeakerSegment,
    decode_segments,
    embed_chunks,
    encode_segments,
    unit_embeddings,
)
from stenofarm.diarization.networks import EMBEDDING, OnnxNetworks, locate
from stenofarm.errors import FarmError
from stenofarm.timebase import Span, to_samples, to_seconds

SIZE = 192


def segments_of(speakers, seed=0):
    """Return a segment for each of `speakers`. Two embeddings of a speaker have a cosine of 0.6."""
    centroids = np.random.default_rng(0).normal(size=(max(speakers) + 1, SIZE))
    embeddings = centroids[speakers] + np.random.default_rng(seed + 1).normal(
        scale=0.8, size=(len(speakers), SIZE)
    )
    starts = [(seed * len(speakers) + at) * 2 * EMBEDDING_SAMPLES for at in range(len(speakers))]
    return [
        SpeakerSegment(
            start,
            start + EMBEDDING_SAMPLES,
            start,
            0,
            EMBEDDING_SAMPLES,
            row.astype("<f2").tobytes(),
        )
        for start, row in zip(starts, embeddings, strict=True)
    ]


def is_same_grouping(true, turns):
    pairs = set(zip(true, (turn.speaker for turn in turns), strict=True))
    return len(pairs) == len(set(true)) == len({turn.speaker for turn in turns})


@pytest.mark.parametrize("count", [1, 2, 5, 20])
def test_the_speakers_are_counted_without_a_hint(count):
    speakers = np.random.default_rng(count).permutation(list(range(count)) * 10).tolist()
    assert is_same_grouping(speakers, find_turns(lambda: [segments_of(speakers)], SpeakerCount()))


@pytest.mark.parametrize(
    ("count", "found"),
    [
        (SpeakerCount(2, 2), 2),
        (SpeakerCount(6, 6), 6),
        (SpeakerCount(most=3), 3),
        (SpeakerCount(5), 5),
        (SpeakerCount(2, 8), 4),
    ],
)
def test_a_hint_bounds_the_count(count, found):
    assert len(cluster_speakers([segments_of([0, 1, 2, 3] * 10)], count)) == found


@pytest.mark.parametrize("segments", range(1, 6))
def test_a_hint_of_more_speakers_than_embeddings_gives_what_there_is(segments):
    for speakers in ([0] * segments, list(range(segments)), [0] * segments + [1]):
        assert (
            1
            <= len(cluster_speakers([segments_of(speakers)], SpeakerCount(100, 100)))
            <= len(speakers)
        )


def test_without_a_clean_embedding_there_is_one_speaker():
    murmur = SpeakerSegment(0, 4000, 0, 0, 0, segments_of([0])[0].embedding)
    assert [turn.speaker for turn in find_turns(lambda: [[murmur]], SpeakerCount(2, 2))] == [0]
    assert find_turns(lambda: [[]], SpeakerCount()) == []


def test_a_long_recording_keeps_its_labels_and_a_brief_guest_in_the_same_memory(monkeypatch):
    monkeypatch.setattr(clustering, "MAX_CLUSTERS", 50)
    hosts, guest = [0, 1, 2] * 10, [3] * 10 + [0, 1] * 10

    def batches(count):
        return (segments_of(guest if n == 5 else hosts, n) for n in range(count))

    peaks = []
    for count in (8, 30):
        tracemalloc.start()
        cluster_speakers(batches(count), SpeakerCount())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
    true = hosts * 5 + guest + hosts * 24
    assert is_same_grouping(true, find_turns(lambda: batches(30), SpeakerCount()))


@pytest.mark.parametrize(("odd_segments", "found"), [(6, 1), (60, 2)])
def test_a_similar_cluster_is_a_speaker_only_if_it_is_not_tiny(odd_segments, found):
    usual, other = segments_of([0] * 200), segments_of([1] * odd_segments, seed=9)
    mixed = 0.56 * unit_embeddings(usual[:odd_segments]) + 0.83 * unit_embeddings(other)
    odd = [
        replace(segment, embedding=row.astype("<f2").tobytes())
        for segment, row in zip(other, mixed, strict=True)
    ]
    assert len(cluster_speakers([usual, odd], SpeakerCount())) == found


class LevelNetworks:
    """Networks for which a speaker is a constant level, and is numbered anew in each window."""

    def segment(self, window):
        levels = window[
            (np.arange(SEGMENTATION_FRAMES) * 270 + 991 // 2).clip(max=SEGMENTATION_WINDOW - 1)
        ]
        present = list(dict.fromkeys(levels[levels > 0]))
        return np.stack([levels == each for each in [*present, -1, -1, -1][:3]], axis=1)

    def embed(self, samples):
        return np.bincount(samples.astype(int), minlength=4).astype(np.float32)


@pytest.mark.parametrize("offset", [0, 30 * 3600])
def test_turns_keep_their_times_and_speakers_across_windows_and_chunks(offset):
    script = [(1, 6), (2, 0.5), (0, 1), (1, 4), (3, 13), (2, 8), (0, 2), (1, 3)]
    audio = np.concatenate([np.full(to_samples(n), level, np.float32) for level, n in script])
    cuts = [Span(0, to_samples(28)), Span(to_samples(28), len(audio))]
    shift = to_samples(offset)
    chunks = [(Span(shift + s.start, shift + s.end), audio[s.start : s.end]) for s in cuts]
    segments = decode_segments(encode_segments(list(embed_chunks(LevelNetworks(), chunks))))
    turns = find_turns(lambda: [segments], SpeakerCount())
    for moment in np.arange(0.1, to_seconds(len(audio)), 0.25):
        at = to_samples(moment)
        speaking = [turn.speaker for turn in turns if turn.start <= shift + at < turn.end]
        assert len(speaking) == bool(audio[at]), moment
    assert is_same_grouping([audio[(t.start + t.end) // 2 - shift] for t in turns], turns)


def test_segments_are_stored_under_the_released_field_names():
    stored = {"start": 1, "end": 2, "window": 3, "voice": 4, "heard": 5, "voiceprint": b"67"}
    assert encode_segments([SpeakerSegment(*stored.values())]) == msgspec.msgpack.encode([stored])


def test_missing_or_damaged_weights_are_named(tmp_path):
    with pytest.raises(FarmError, match=r"STENOFARM_SPEAKER_MODELS names has no embedding"):
        locate(EMBEDDING, tmp_path)
    (page := tmp_path / "segmentation.onnx").write_text("<html>Sign in</html>")
    with pytest.raises(FarmError, match=r"segmentation\.onnx is damaged"):
        OnnxNetworks(page, page)
