"""Seeded recordings with everything that stitching has to put right."""

import random

from stenofarm.options import JobOptions
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkResult, ChunkWord

TEXTS = (
    *(" the", " so", " and", " no", " no", " The", " So", " end.", " why?", " well,", " Dr."),
    *(" J.", "我", "们", "好。", ' "quote"', " a\\b", " <i>", " 😀", " ", "\n", "\x00", " é\u2028"),
)
# The longest word and the longest pause, in seconds.
PACES = ((0.6, 0), (0.6, 0.7), (1, 3), (0.02, 0), (40, 1))


def messy_recording(seed, most_chunks=12):
    """Return the chunks, and the other arguments of `stitch`."""
    chance = random.Random(seed)

    def samples(low, high):
        return to_samples(chance.uniform(low, high))

    def spans(within):
        starts = [chance.randrange(within + 1) for _ in range(chance.choice([0, 0, 1, 3]))]
        return [Span(start, start + samples(0, chance.choice([0, 0.001, 9]))) for start in starts]

    chunks, start, end = [], 0, 0
    for _ in range(chance.randrange(most_chunks)):
        start = max(start, end + chance.choice([0, 0, -to_samples(4), samples(0, 90)]))
        end = max(end, start + chance.choice([to_samples(30), samples(0.001, 30), 50]))
        words, now, (longest, pause) = [], samples(-0.5, 1), chance.choice(PACES)
        for _ in range(chance.choice([0, 2, 120, 120])):
            until = now + samples(-0.01, longest)
            scores = {"logprob": chance.uniform(-3, 0.1), "token_count": chance.randint(1, 3)}
            words.append(ChunkWord(text=chance.choice(TEXTS), start=now, end=until, **scores))
            now = until + samples(0, pause) * (chance.random() < 0.3)
            if now > end - start + to_samples(1):
                break
        language = chance.choice(["en", "en", "en", "zh"])
        result = ChunkResult(
            words=words,
            language=language,
            language_probabilities={language: chance.random(), "de": chance.random() / 2},
            no_speech_prob=chance.random(),
            unreliable=spans(end - start),
        )
        chunks.append((Span(start, end), result))
    length = end + chance.choice([0, samples(0, 100)])
    timed = chance.random() < 0.8
    return chunks, {
        "length": length,
        "damaged": spans(length),
        "model": 'a "model"',
        "options": JobOptions(word_timestamps=timed),
    }
