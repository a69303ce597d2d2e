import json
import random
import tracemalloc
from collections import deque
from itertools import islice, pairwise

import ijson
import msgspec
import pytest
from pydantic import TypeAdapter

from stenofarm.options import JobOptions
from stenofarm.services.objects import Results
from stenofarm.timebase import Span, to_samples, to_seconds
from stenofarm.transcript.chunks import (
    ChunkResult,
    ChunkWord,
    StoredResult,
    StoredWord,
    parse_results,
)
from stenofarm.transcript.export.document import in_blocks, read_segment_fields, write_json
from stenofarm.transcript.export.formats import write_text
from stenofarm.transcript.stitching.stitcher import Stitcher, stitch
from stenofarm.transcript.types import Segment
from tests.support.messy_results import messy_recording
from tests.support.readings import render, result, said, span, stitched, word, words_of

SEEDS = range(40)
PLAIN = {"damaged": [], "model": "m"}
# The first release wrote its fields in this order.
FIRST_RELEASE = (
    b'{"text":"Hi.","language":"en","language_probability":1.0,"duration":0.75,"model":"m",'
    b'"segments":[{"start":0.0,"end":0.5,"text":"Hi.","language":"en","avg_logprob":-0.1,'
    b'"no_speech_prob":0.01,"channel":null,"speaker":null,"words":[{"word":"Hi.","start":0.0,'
    b'"end":0.5,"confidence":0.9048}]}],"gaps":[],"warnings":[]}'
)


def read_segments(blocks):
    return map(Segment.model_validate, read_segment_fields(blocks))


def talk(chunks):
    """Sixty words in every 30 s."""
    hypothesis = result(said("We went down to the river and then home again. " * 6))
    return ((span(30 * i, 30 * i + 30), hypothesis) for i in range(chunks))


def talk_as_json(chunks):
    stitching = Stitcher(talk(chunks), length=to_samples(30 * chunks), **PLAIN)
    return in_blocks(write_json(stitching))


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_stored_and_streamed_is_the_whole_transcript(seed):
    chunks, options = messy_recording(seed)
    whole = stitch(chunks, **options)
    stored = parse_results(TypeAdapter(Results).dump_json(chunks))
    document = b"".join(in_blocks(write_json(Stitcher(stored, **options))))
    assert json.loads(document) == whole.model_dump()
    size = random.Random(seed).randint(1, 300)
    for each in (document, whole.model_dump_json().encode()):
        blocks = (each[at : at + size] for at in range(0, len(each), size))
        assert list(read_segments(blocks)) == whole.segments


@pytest.mark.parametrize("seed", SEEDS)
def test_words_are_ordered_and_the_time_is_accounted_for(seed):
    chunks, options = messy_recording(seed)
    transcript = stitch(chunks, **options | {"options": JobOptions()})
    words, gaps = words_of(transcript), transcript.gaps
    times = [0, *(time for each in words for time in (each.start, each.end)), transcript.duration]
    assert times == sorted(times)
    assert transcript.text == transcript.text.strip()
    assert "".join(transcript.text.split()) == "".join("".join(w.word for w in words).split())
    assert all(a.start < a.end <= b.start for a, b in pairwise(gaps))
    for gap in (gap for gap in gaps if gap.reason != "undecodable"):
        assert not any(gap.start < each.start < each.end < gap.end for each in words)
    reached = 0
    for part in sorted([*transcript.segments, *gaps], key=lambda part: part.start):
        assert part.start - reached <= 1.002
        reached = max(reached, part.end)
    assert transcript.duration - reached <= 1.002
    of_gaps = {warning.code for warning in transcript.warnings} - {"doubtful_language"}
    assert of_gaps == {gap.reason for gap in gaps} - {"no_speech"}


def test_times_round_as_everywhere_else():
    # Every remainder of a millisecond, late in a long recording.
    starts = [to_samples(100_000) + 1601 * i for i in range(200)]
    hypothesis = [ChunkWord(text=" a", start=at, end=at + 800, logprob=0) for at in starts]
    words = words_of(stitched((Span(0, starts[-1] + 800), result(hypothesis))))
    assert [each.start for each in words] == [to_seconds(at) for at in starts]


def test_words_piled_up_at_the_end_of_a_long_recording_move_back():
    piled = [word(" a", 30, 30)] * 400
    words = words_of(stitched(*talk(9), (span(270, 300), result(piled))))
    assert [each.start for each in words[-400:]] == [(29600 + i) / 100 for i in range(400)]


@pytest.mark.parametrize(("fast", "model"), [(StoredWord, ChunkWord), (StoredResult, ChunkResult)])
def test_results_are_read_with_the_fields_that_they_are_written_with(fast, model):
    fields = {field.name: field for field in msgspec.structs.fields(fast)}
    assert fields.keys() == model.model_fields.keys()
    for name, declared in model.model_fields.items():
        field = fields[name]
        assert field.required == declared.is_required()
        if not field.required:
            is_mutable = field.default is msgspec.NODEFAULT
            assert (field.default_factory() if is_mutable else field.default) == declared.default


def test_results_of_an_earlier_or_later_release_are_read():
    stored = b"""[[{"start": 0, "end": 12000}, {"words": [{"text": " Hi.", "start": 0, "end": 8000,
        "logprob": -0.1}], "language": "en", "language_probabilities": {"en": 1},
        "no_speech_prob": 0.01, "later": 1}]]"""
    assert (
        json.loads(FIRST_RELEASE).items() <= stitched(*parse_results(stored)).model_dump().items()
    )


def test_a_transcript_of_the_first_release_opens():
    cues = write_text(read_segments([FIRST_RELEASE]), 0.75, "srt")
    assert "".join(cues) == "1\n00:00:00,000 --> 00:00:00,750\nHi.\n\n"


def test_a_document_that_is_cut_short_raises():
    for length in range(len(FIRST_RELEASE)):
        with pytest.raises(ijson.JSONError):
            list(read_segments([FIRST_RELEASE[:length]]))


@pytest.mark.parametrize("format", ["txt", "srt", "vtt"])
def test_text_comes_before_the_chunks_are_all_read(format):
    chunks = talk(100)
    stitching = Stitcher(chunks, length=to_samples(3000), **PLAIN)
    pieces = write_text(map(Segment.model_validate, stitching.segments), 3000, format)
    assert render(stitched(*talk(1)), format).startswith("".join(islice(pieces, 3)))
    assert len(list(chunks)) == 98


def test_memory_grows_by_little_more_than_the_text():
    def peak(chunks):
        tracemalloc.start()
        try:
            deque(read_segments(talk_as_json(chunks)), maxlen=0)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    bytes_per_word = (peak(100) - peak(40)) / (60 * 60)
    assert bytes_per_word < 30
