"""Segmentation and clustering, on synthetic embeddings.

`tests/full/test_speakers.py` has the real networks.
"""

import tracemalloc

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from stenofarm.diarization import clustering
from stenofarm.diarization.clustering import SpeakerCount, cluster_speakers
from stenofarm.diarization.clusters import Clusters
from stenofarm.diarization.embeddings import (
    EMBEDDING_SAMPLES,
    SEGMENTATION_FRAMES,
    SEGMENTATION_WINDOW,
    SpeakerSegment,
    decode_segments,
    embed_by_channel_activity,
    embed_chunks,
    encode_segments,
    l2_normalise,
    unit_embeddings,
)
from stenofarm.diarization.networks import EMBEDDING, OnnxNetworks, locate
from stenofarm.diarization.speakers import Speakers, find_speakers, fit_to_channel_activity
from stenofarm.diarization.words import WordTimes, reassign_short_sentences
from stenofarm.errors import FarmError
from stenofarm.timebase import Span, to_samples, to_seconds
from stenofarm.transcript.chunks import ChunkWord
from stenofarm.transcript.stitching.speakers import Turn
from stenofarm.transcript.stitching.stitcher import stitch
from tests.support.readings import result, span

SIZE = 192
ANY_COUNT = SpeakerCount()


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


def find_turns(batches, count):
    return find_speakers(batches, count).turns


def count_speakers(batches, count=ANY_COUNT):
    return sum(map(len, cluster_speakers(batches, count).values()))


def similar_to(segments, usual, share):
    """Give the segments so much of the voice in `usual`, but none of its noise."""
    voice = l2_normalise(unit_embeddings(usual).sum(axis=0, keepdims=True))
    rows = share * voice + (1 - share**2) ** 0.5 * unit_embeddings(segments)
    return [
        replace(s, embedding=row.astype("<f2").tobytes())
        for s, row in zip(segments, rows, strict=True)
    ]


def in_shared_windows(first, second, local_speaker):
    """Put each of `second` just after one of `first`, in its window, as this local speaker."""
    later = [
        replace(
            b,
            start=a.end + 1,
            end=a.end + b.clean_samples - 1,
            window=a.window,
            local_speaker=local_speaker,
        )
        for a, b in zip(first, second, strict=False)
    ]
    return sorted([*first, *later], key=lambda segment: segment.start)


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
    assert count_speakers([segments_of([0, 1, 2, 3] * 10)], count) == found


@pytest.mark.parametrize("segments", range(1, 6))
def test_a_hint_of_more_speakers_than_embeddings_gives_what_there_is(segments):
    for speakers in ([0] * segments, list(range(segments)), [0] * segments + [1]):
        assert count_speakers([segments_of(speakers)], SpeakerCount(100, 100)) == len(speakers)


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
    assert count_speakers([usual, odd]) == found


def two_similar_voices(local_speaker):
    """Their normalised cosine is about 0.73, which is enough for them to be merged."""
    first = segments_of([0] * 12)
    second = similar_to(segments_of([1] * 12, seed=3), first, 0.64)
    return in_shared_windows(first, second, local_speaker)


@pytest.mark.parametrize(("local_speaker", "speakers"), [(1, [0, 1]), (0, [0, 0])])
def test_similar_voices_are_two_speakers_if_segmentation_told_them_apart(local_speaker, speakers):
    turns = find_turns(lambda: [two_similar_voices(local_speaker)], ANY_COUNT)
    assert is_same_grouping(speakers * 12, turns)


def test_one_voice_is_not_split_where_segmentation_took_it_for_two():
    segments = in_shared_windows(segments_of([0] * 12), segments_of([0] * 12, seed=3), 1)
    assert count_speakers([segments]) == 1


def test_a_count_is_met_by_a_similar_voice_and_not_by_a_stray():
    stray = replace(segments_of([7], seed=99)[0], clean_samples=EMBEDDING_SAMPLES // 5)
    turns = find_turns(lambda: [two_similar_voices(0), [stray]], SpeakerCount(2, 2))
    assert is_same_grouping([0, 1] * 12, turns[:-1])


@pytest.mark.parametrize(("local_speaker", "found"), [(0, 1), (1, 2)])
def test_short_words_are_a_terse_speakers_only_if_segmentation_says_so(local_speaker, found):
    short = [replace(s, clean_samples=to_samples(0.7)) for s in segments_of([1] * 12, seed=3)]
    assert count_speakers([in_shared_windows(segments_of([0] * 40), short, local_speaker)]) == found


@pytest.mark.parametrize(("windows", "found"), [(5, 3), (40, 2)])
def test_three_voices_in_a_window_are_three_speakers_unless_that_is_rare(windows, found):
    first, second = segments_of([0] * windows), segments_of([1] * windows, seed=3)
    (third,) = similar_to(segments_of([2], seed=9), first, 0.6)
    third = replace(third, start=0, end=EMBEDDING_SAMPLES, window=0, local_speaker=2)
    assert count_speakers([[third, *in_shared_windows(first, second, 1)]]) == found


def words_at(*words):
    """Return a chunk of (text, start, end), in seconds."""
    timed = [
        ChunkWord(text=f" {text}", start=to_samples(start), end=to_samples(end), logprob=0)
        for text, start, end in words
    ]
    return span(0, 30), result(timed)


def test_noise_without_words_is_no_speaker():
    segments = segments_of([0, 1] * 4)
    assert count_speakers([segments]) == 2
    words = words_at(*(("word", to_seconds(s.start), to_seconds(s.end)) for s in segments[::2]))
    assert count_speakers([WordTimes([words]).discount_wordless(segments)]) == 1


@pytest.mark.parametrize(
    ("count", "channels"),
    [
        (ANY_COUNT, [0, 0, 1, 2]),
        (SpeakerCount(3, 3), [0, 1, 2]),
        (SpeakerCount(most=1), [0, 1, 2]),
    ],
)
def test_channels_share_a_count_but_no_speaker(count, channels):
    voices = [[0, 1] * 5, [0] * 10]
    batches = [[replace(s, channel=n) for s in segments_of(own)] for n, own in enumerate(voices)]
    batches.append([replace(batches[0][0], channel=2, clean_samples=0)])
    speakers = find_speakers(lambda: batches, count)
    assert speakers.channels == channels
    assert {(turn.speaker, turn.channel) for turn in speakers.turns} == set(enumerate(channels))


@pytest.mark.parametrize(("has_words", "channels"), [(True, [0, 1]), (False, [0, 0])])
def test_a_count_includes_a_channel_by_its_words_and_not_by_its_segments(has_words, channels):
    """The second channel has either words that segmentation missed, or segments without words."""
    segments = [replace(s, channel=0) for s in segments_of([0, 1] * 4)]
    chunk, words = words_at(*(("word", to_seconds(s.start), to_seconds(s.end)) for s in segments))
    second = result(words.words if has_words else [], channel=1)
    times = WordTimes([(chunk, result(words.words, channel=0)), (chunk, second)])
    noise = [] if has_words else [replace(segments[0], channel=1)]
    batch = times.discount_wordless(segments + noise)
    assert find_speakers(lambda: [batch], SpeakerCount(2, 2), times.channels).channels == channels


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
    audio = levels(*script)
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


def levels(*script):
    return np.concatenate([np.full(to_samples(n), level, np.float32) for level, n in script])


def lines(words, turns):
    transcript = stitch([words], length=to_samples(30), damaged=(), model="m", turns=turns)
    return [f"{segment.speaker}: {segment.text}" for segment in transcript.segments]


def test_a_short_reply_that_segmentation_missed_goes_to_its_own_speaker():
    audio, networks = levels((1, 4), (2, 4), (1, 2), (2, 0.4), (1, 3)), LevelNetworks()
    missed = levels((1, 4), (2, 4), (1, 5.4))
    segments = list(embed_chunks(networks, [(Span(0, len(missed)), missed)]))
    speakers = find_speakers(lambda: [segments], ANY_COUNT)
    words = words_at(
        ("Hello.", 0, 4),
        ("Hi.", 4, 8),
        ("Allergies?", 9, 10),
        ("No.", 10, 10.4),
        ("Pain?", 10.4, 11),
    )
    assert lines(words, speakers.turns)[2:] == ["A: Allergies?", "A: No.", "A: Pain?"]
    turns = reassign_short_sentences(networks, speakers, [(words, audio)])
    assert lines(words, turns) == ["A: Hello.", "B: Hi.", "A: Allergies?", "B: No.", "A: Pain?"]


def test_channel_activity_parts_equal_voices_and_keeps_a_channels_own_speakers():
    """The first channel's speaker changes without a pause. The third has too little to embed."""
    audio = levels((1, 5), (1, 5), (1, 4), (2, 6), (1, 0.1))
    spans = [(0, 5, 0), (5, 10, 1), (10, 20, 0), (20, 20.1, 2)]
    activity = [Turn(to_samples(start), to_samples(end), n, n) for start, end, n in spans]
    segments = list(
        embed_by_channel_activity(LevelNetworks(), Span(0, len(audio)), audio, activity)
    )
    speakers = find_speakers(lambda: [segments], ANY_COUNT, [0, 1, 2])
    turns = fit_to_channel_activity(speakers, activity).turns
    assert is_same_grouping("ABACD", turns)
    assert [turn.channel for turn in turns] == [0, 1, 0, 0, 2]
    assert [round(to_seconds(turn.end), 1) for turn in turns] == [5, 10, 14, 20, 20.1]


def test_a_word_over_another_speaker_of_the_channel_does_not_take_the_rest_of_their_turn():
    turns = [Turn(0, 100, 0, 0), Turn(10, 20, 1, 0), Turn(120, 200, 0, 0)]
    speakers = Speakers(turns, Clusters(np.zeros((2, 2))), [0, 0])
    fitted = fit_to_channel_activity(speakers, [Turn(0, 210, 0, 0)]).turns
    assert fitted == [Turn(0, 210, 0, 0), Turn(10, 20, 1, 0)]


def test_segments_are_stored_under_the_released_field_names():
    stored = {"start": 1, "end": 2, "window": 3, "voice": 4, "heard": 5, "voiceprint": b"67"}
    assert encode_segments([SpeakerSegment(*stored.values())]) == msgspec.msgpack.encode([stored])


def test_missing_or_damaged_weights_are_named(tmp_path):
    with pytest.raises(FarmError, match=r"STENOFARM_SPEAKER_MODELS names has no embedding"):
        locate(EMBEDDING, tmp_path)
    (page := tmp_path / "segmentation.onnx").write_text("<html>Sign in</html>")
    with pytest.raises(FarmError, match=r"segmentation\.onnx is damaged"):
        OnnxNetworks(page, page)
