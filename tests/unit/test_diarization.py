"""Listening and clustering on made-up voices. `tests/full/test_speakers.py` has real networks."""

import tracemalloc

import numpy as np
import pytest
from msgspec.structs import replace

from stenofarm.diarization import clustering
from stenofarm.diarization.clustering import Count, find_turns, find_voices
from stenofarm.diarization.embeddings import (
    FRAMES,
    PRINT_SAMPLES,
    WINDOW,
    Piece,
    decode_pieces,
    encode_pieces,
    listen,
    voiceprints,
)
from stenofarm.diarization.networks import EMBEDDING, OnnxNetworks, locate
from stenofarm.errors import FarmError
from stenofarm.timebase import Span, to_samples, to_seconds

SIZE = 192


def talk(speakers, seed=0):
    """A batch of pieces, one for each of `speakers`. Two prints of a voice have a cosine of 0.6."""
    centres = np.random.default_rng(0).normal(size=(max(speakers) + 1, SIZE))
    prints = centres[speakers] + np.random.default_rng(seed + 1).normal(
        scale=0.8, size=(len(speakers), SIZE)
    )
    starts = [(seed * len(speakers) + at) * 2 * PRINT_SAMPLES for at in range(len(speakers))]
    return [
        Piece(start, start + PRINT_SAMPLES, start, 0, PRINT_SAMPLES, row.astype("<f2").tobytes())
        for start, row in zip(starts, prints, strict=True)
    ]


def is_same_grouping(true, turns):
    pairs = set(zip(true, (turn.speaker for turn in turns), strict=True))
    return len(pairs) == len(set(true)) == len({turn.speaker for turn in turns})


@pytest.mark.parametrize("voices", [1, 2, 5, 20])
def test_the_voices_are_counted_without_a_hint(voices):
    speakers = np.random.default_rng(voices).permutation(list(range(voices)) * 10).tolist()
    assert is_same_grouping(speakers, find_turns(lambda: [talk(speakers)], Count()))


@pytest.mark.parametrize(
    ("count", "found"),
    [(Count(2, 2), 2), (Count(6, 6), 6), (Count(most=3), 3), (Count(5), 5), (Count(2, 8), 4)],
)
def test_a_hint_bounds_the_count(count, found):
    assert len(find_voices([talk([0, 1, 2, 3] * 10)], count)) == found


@pytest.mark.parametrize("pieces", range(1, 6))
def test_a_hint_of_more_speakers_than_prints_gives_what_there_is(pieces):
    for speakers in ([0] * pieces, list(range(pieces)), [0] * pieces + [1]):
        assert 1 <= len(find_voices([talk(speakers)], Count(100, 100))) <= len(speakers)


def test_without_a_clear_print_there_is_one_speaker():
    murmur = Piece(0, 4000, 0, 0, 0, talk([0])[0].voiceprint)
    assert [turn.speaker for turn in find_turns(lambda: [[murmur]], Count(2, 2))] == [0]
    assert find_turns(lambda: [[]], Count()) == []


def test_a_long_recording_keeps_its_labels_and_a_brief_guest_in_the_same_memory(monkeypatch):
    monkeypatch.setattr(clustering, "MAX_GROUPS", 50)
    hosts, guest = [0, 1, 2] * 10, [3] * 10 + [0, 1] * 10

    def batches(count):
        return (talk(guest if n == 5 else hosts, n) for n in range(count))

    peaks = []
    for count in (8, 30):
        tracemalloc.start()
        find_voices(batches(count), Count())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
    true = hosts * 5 + guest + hosts * 24
    assert is_same_grouping(true, find_turns(lambda: batches(30), Count()))


@pytest.mark.parametrize(("odd_pieces", "found"), [(6, 1), (60, 2)])
def test_a_rare_turn_of_a_voice_is_no_speaker_but_a_frequent_likeness_is(odd_pieces, found):
    usual, other = talk([0] * 200), talk([1] * odd_pieces, seed=9)
    mixed = 0.56 * voiceprints(usual[:odd_pieces]) + 0.83 * voiceprints(other)
    odd = [
        replace(piece, voiceprint=row.astype("<f2").tobytes())
        for piece, row in zip(other, mixed, strict=True)
    ]
    assert len(find_voices([usual, odd], Count())) == found


class Levels:
    """Networks for which a voice is a constant level, and which number them anew in each window."""

    def activity(self, window):
        levels = window[(np.arange(FRAMES) * 270 + 991 // 2).clip(max=WINDOW - 1)]
        present = list(dict.fromkeys(levels[levels > 0]))
        return np.stack([levels == each for each in [*present, -1, -1, -1][:3]], axis=1)

    def voiceprint(self, samples):
        return np.bincount(samples.astype(int), minlength=4).astype(np.float32)


@pytest.mark.parametrize("offset", [0, 30 * 3600])
def test_turns_keep_their_times_and_speakers_across_windows_and_chunks(offset):
    script = [(1, 6), (2, 0.5), (0, 1), (1, 4), (3, 13), (2, 8), (0, 2), (1, 3)]
    audio = np.concatenate([np.full(to_samples(n), level, np.float32) for level, n in script])
    cuts = [Span(0, to_samples(28)), Span(to_samples(28), len(audio))]
    shift = to_samples(offset)
    chunks = [(Span(shift + s.start, shift + s.end), audio[s.start : s.end]) for s in cuts]
    pieces = decode_pieces(encode_pieces(list(listen(Levels(), chunks))))
    turns = find_turns(lambda: [pieces], Count())
    for moment in np.arange(0.1, to_seconds(len(audio)), 0.25):
        at = to_samples(moment)
        speaking = [turn.speaker for turn in turns if turn.start <= shift + at < turn.end]
        assert len(speaking) == bool(audio[at]), moment
    assert is_same_grouping([audio[(t.start + t.end) // 2 - shift] for t in turns], turns)


def test_missing_or_damaged_weights_are_named(tmp_path):
    with pytest.raises(FarmError, match=r"STENOFARM_SPEAKER_MODELS names has no embedding"):
        locate(EMBEDDING, tmp_path)
    (page := tmp_path / "segmentation.onnx").write_text("<html>Sign in</html>")
    with pytest.raises(FarmError, match=r"segmentation\.onnx is damaged"):
        OnnxNetworks(page, page)
