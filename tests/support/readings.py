"""Made-up recognition results and scripts, and shortcuts that stitch and check them."""

import random
from itertools import accumulate, pairwise

from stenofarm.options import JobOptions
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkResult, ChunkWord
from stenofarm.transcript.export.formats import write_format
from stenofarm.transcript.stitching.stitcher import stitch

# Each recognised word takes this many seconds, and follows the one before without a pause.
STEP = 0.4
_CHUNK_WORDS = 70
_SYLLABLES = [consonant + vowel for consonant in "bdfghklmnprstvw" for vowel in "aeiou"]


def _vocabulary():
    chance = random.Random(0)
    sizes = (1 if rank < 30 else chance.randint(2, 4) for rank in range(8000))
    return list(dict.fromkeys("".join(chance.choices(_SYLLABLES, k=size)) for size in sizes))


_VOCABULARY = _vocabulary()
# A few short words make up much of any text, so unrelated ones share phrases.
_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(_VOCABULARY) + 1)))


def span(start, end):
    return Span(to_samples(start), to_samples(end))


def word(text, start, end, logprob=-0.1, token_count=1):
    times = {"start": to_samples(start), "end": to_samples(end)}
    return ChunkWord(text=text, logprob=logprob, token_count=token_count, **times)


def said(text, start=0.0):
    """Words of half a second each. A bar separates words that no space does."""
    texts = text.split("|") if "|" in text else [f" {each}" for each in text.split()]
    return [word(each, start + i / 2, start + i / 2 + 0.5) for i, each in enumerate(texts)]


def result(words, language="en", probability=1.0, **fields):
    return ChunkResult(
        words=words,
        language=language,
        language_probabilities={language: probability},
        **{"no_speech_prob": 0.01, **fields},
    )


def stitched(*chunks, length=None, damaged=(), **options):
    length = chunks[-1][0].end if length is None else to_samples(length)
    return stitch(
        iter(chunks),
        length=length,
        damaged=damaged,
        model="m",
        options=JobOptions(**options),
    )


def render(transcript, format):
    if format == "json":
        return transcript.model_dump_json()
    return b"".join(write_format(transcript.segments, transcript.duration, format)).decode()


def prose(count, seed):
    """Return `count` words, in sentences of ten."""
    words = random.Random(seed).choices(_VOCABULARY, cum_weights=_WEIGHTS, k=count)
    return [
        word.title() if index % 10 == 0 else word + "." * (index % 10 == 9)
        for index, word in enumerate(words)
    ]


def with_errors(words, rate, seed):
    """Replace, drop or add to a share of the words. Return them, and where each one given was."""
    chance, hypothesis, places = random.Random(seed), [], []
    for word, other in zip(words, prose(len(words), seed + 1000), strict=True):
        fault = chance.choices(["other", "none", "both"], [6, 1, 1])[0]
        places.append(len(hypothesis))
        wrong = {"other": [other], "none": [], "both": [word, other]}[fault]
        hypothesis += wrong if chance.random() < rate else [word]
    return hypothesis, places


def recognised(hypothesis, space=" ", language="en"):
    """Return chunks and their length. `hypothesis` has words, and numbers for silent seconds."""
    chunks, words, start, now = [], [], 0, 0
    for index, item in enumerate(hypothesis, 1):
        length = to_samples(STEP if isinstance(item, str) else item)
        if isinstance(item, str):
            times = {"start": now - start, "end": now - start + length}
            words.append(ChunkWord(text=space + item, logprob=-0.1, **times))
        now += length
        if len(words) == _CHUNK_WORDS or index == len(hypothesis):
            chunk_result = ChunkResult(
                words=words,
                language=language,
                language_probabilities={language: 1},
                no_speech_prob=0,
            )
            chunks.append((Span(start, now), chunk_result))
            words, start = [], now
    return chunks, now


def aligned(script, hypothesis, *, space=" ", language="en", damaged=(), unreliable=()):
    """Stitch, and check what must hold for any script and any recording."""
    script = script if isinstance(script, str) else " ".join(script)
    hypothesis = hypothesis.split() if isinstance(hypothesis, str) else hypothesis
    chunks, length = recognised(hypothesis, space, language)
    if unreliable:
        chunks[0] = chunks[0][0], chunks[0][1].model_copy(update={"unreliable": _spans(unreliable)})
    transcript = stitch(
        chunks,
        length=length,
        damaged=_spans(damaged),
        model="test",
        script=script,
    )
    check(transcript, script)
    return transcript


def transcribed(hypothesis, language, space=" ", script=None, **options):
    """Stitch words, among which "<0.5>" is a pause and "_" a space within a word."""
    items = [float(w[1:-1]) if w[0] + w[-1] == "<>" else w for w in hypothesis.split()]
    items = [each.replace("_", " ") if isinstance(each, str) else each for each in items]
    chunks, length = recognised(items, space, language)
    return stitch(
        chunks,
        length=length,
        damaged=(),
        model="test",
        script=script,
        options=JobOptions(**options),
    )


def texts_of(transcript):
    return [segment.text for segment in transcript.segments]


def check(transcript, script):
    words = words_of(transcript)
    assert all(0 <= word.start < word.end <= transcript.duration for word in words)
    assert all(first.end <= second.start for first, second in pairwise(words))
    assert all(0 <= word.confidence <= 1 for word in words)
    pieces = [(passage.at, passage.text) for passage in transcript.unspoken]
    pieces += [(word.start, word.word) for word in words]
    make_times_monotonic = "".join(text for _, text in sorted(pieces, key=lambda piece: piece[0]))
    assert "".join(make_times_monotonic.split()) == "".join(script.split())
    covered = sorted((each.start, each.end) for each in [*transcript.segments, *transcript.gaps])
    reached = 0
    for start, end in [*covered, (transcript.duration, 0)]:
        assert start - reached < 1.001
        reached = max(reached, end)
    for speech in transcript.unscripted:
        for gap in transcript.gaps:
            assert gap.reason != "no_speech" or gap.end <= speech.start or speech.end <= gap.start


def words_of(transcript):
    return [word for segment in transcript.segments for word in segment.words]


def _spans(seconds):
    return [Span(to_samples(start), to_samples(end)) for start, end in seconds]
