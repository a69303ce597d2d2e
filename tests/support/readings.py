"""Made-up texts, and what a recogniser might make of someone reading them."""

import random
from itertools import accumulate, pairwise

from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkResult, ChunkWord
from stenofarm.transcript.stitch import stitch
from stenofarm.transcript.wording import Wording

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


def prose(count, seed):
    """Give `count` words, in sentences of ten."""
    words = random.Random(seed).choices(_VOCABULARY, cum_weights=_WEIGHTS, k=count)
    return [
        word.title() if index % 10 == 0 else word + "." * (index % 10 == 9)
        for index, word in enumerate(words)
    ]


def misheard(words, rate, seed):
    """Replace, drop or add to a share of the words. Give them, and where each one given was."""
    chance, heard, places = random.Random(seed), [], []
    for word, other in zip(words, prose(len(words), seed + 1000), strict=True):
        fault = chance.choices(["other", "none", "both"], [6, 1, 1])[0]
        places.append(len(heard))
        wrong = {"other": [other], "none": [], "both": [word, other]}[fault]
        heard += wrong if chance.random() < rate else [word]
    return heard, places


def recognised(heard, space=" ", language="en"):
    """`heard` holds words, and numbers for seconds without any. Give chunks and their length."""
    chunks, words, start, now = [], [], 0, 0
    for index, item in enumerate(heard, 1):
        length = to_samples(STEP if isinstance(item, str) else item)
        if isinstance(item, str):
            times = {"start": now - start, "end": now - start + length}
            words.append(ChunkWord(text=space + item, logprob=-0.1, **times))
        now += length
        if len(words) == _CHUNK_WORDS or index == len(heard):
            result = ChunkResult(
                words=words,
                language=language,
                language_probabilities={language: 1},
                no_speech_prob=0,
            )
            chunks.append((Span(start, now), result))
            words, start = [], now
    return chunks, now


def aligned(script, heard, *, space=" ", language="en", damaged=(), unreliable=()):
    """Stitch, and check what must hold for any script and any recording."""
    script = script if isinstance(script, str) else " ".join(script)
    heard = heard.split() if isinstance(heard, str) else heard
    chunks, length = recognised(heard, space, language)
    if unreliable:
        chunks[0] = chunks[0][0], chunks[0][1].model_copy(update={"unreliable": _spans(unreliable)})
    transcript = stitch(
        chunks,
        length=length,
        damaged=_spans(damaged),
        model="test",
        word_timestamps=True,
        wording=Wording(script=script),
    )
    check(transcript, script)
    return transcript


def transcribed(heard, language, space=" ", **wording):
    """Stitch the words of `heard`, in which "<0.5>" is a pause and "_" a space within a word."""
    items = [float(w[1:-1]) if w[0] + w[-1] == "<>" else w for w in heard.split()]
    items = [each.replace("_", " ") if isinstance(each, str) else each for each in items]
    chunks, length = recognised(items, space, language)
    options = {"model": "test", "word_timestamps": True, "wording": Wording(**wording)}
    return stitch(chunks, length=length, damaged=(), **options)


def texts_of(transcript):
    return [segment.text for segment in transcript.segments]


def check(transcript, script):
    words = words_of(transcript)
    assert all(0 <= word.start < word.end <= transcript.duration for word in words)
    assert all(first.end <= second.start for first, second in pairwise(words))
    assert all(0 <= word.confidence <= 1 for word in words)
    pieces = [(passage.at, passage.text) for passage in transcript.unspoken]
    pieces += [(word.start, word.word) for word in words]
    in_order = "".join(text for _, text in sorted(pieces, key=lambda piece: piece[0]))
    assert "".join(in_order.split()) == "".join(script.split())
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
