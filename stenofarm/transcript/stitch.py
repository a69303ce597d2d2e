"""Puts the results of a recording's chunks together as one transcript."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from stenofarm.timebase import Span, to_samples, to_seconds
from stenofarm.transcript.chunks import ChunkResult, ChunkWord, mean_logprob
from stenofarm.transcript.gaps import find_gaps, warn_of
from stenofarm.transcript.overlap import find_seam
from stenofarm.transcript.sentences import find_sentences
from stenofarm.transcript.types import Segment, Transcript, Word
from stenofarm.transcript.writing import spaced_after

_MIN_WORD = to_samples(0.01)
_DECIMALS = 4


def stitch(
    chunks: Iterable[tuple[Span, ChunkResult]],
    *,
    length: int,
    damaged: Sequence[Span],
    model: str,
    word_timestamps: bool,
) -> Transcript:
    """Take the chunks in order: all of them, or a prefix with the end of the last as `length`."""
    chunks = list(chunks)
    words, sources = _join(chunks)
    words = _in_order(words, length)
    sentences = list(find_sentences(words, [source.language for source in sources]))
    language, language_probability = _vote(words, sources)
    gaps = find_gaps(
        length=length,
        words=[Span(word.start, word.end) for word in words],
        sentences=[Span(words[s.start].start, words[s.stop - 1].end) for s in sentences],
        damaged=damaged,
        unreliable=[
            Span(span.start + failed.start, span.start + failed.end)
            for span, result in chunks
            for failed in result.unreliable
        ],
    )
    return Transcript(
        text=_text(words),
        language=language,
        language_probability=language_probability,
        duration=to_seconds(length),
        model=model,
        segments=[_segment(words[s], sources[s], word_timestamps) for s in sentences],
        gaps=gaps,
        warnings=warn_of(gaps),
    )


def _join(chunks: list[tuple[Span, ChunkResult]]) -> tuple[list[ChunkWord], list[ChunkResult]]:
    """Give the words on the recording's timeline, and for each the result that it came from."""
    words: list[ChunkWord] = []
    sources: list[ChunkResult] = []
    previous_end = previous_first = 0
    for span, result in chunks:
        heard = [word.shifted(span.start) for word in result.words]
        if span.start < previous_end:
            kept, first = find_seam(words[previous_first:], heard, Span(span.start, previous_end))
            del words[previous_first + kept :], sources[previous_first + kept :]
            heard, is_continued = heard[first:], first > 0
        else:
            is_continued = False
        if words and heard and not is_continued:
            text = spaced_after(words[-1].text, heard[0].text)
            heard[0] = heard[0].model_copy(update={"text": text})
        previous_end, previous_first = span.end, len(words)
        words += heard
        sources += [result] * len(heard)
    return words, sources


def _in_order(words: list[ChunkWord], length: int) -> list[ChunkWord]:
    """Move words as little as it takes to give each some time of its own in the recording."""
    shortest = min(_MIN_WORD, length // max(len(words), 1))
    ordered = []
    earliest = 0
    for index, word in enumerate(words):
        latest = length - shortest * (len(words) - index - 1)
        start = min(max(word.start, earliest), latest - shortest)
        earliest = end = min(max(word.end, start + shortest), latest)
        ordered.append(word if (start, end) == (word.start, word.end) else word.at(start, end))
    return ordered


def _vote(words: list[ChunkWord], sources: list[ChunkResult]) -> tuple[str | None, float | None]:
    """Weigh each chunk's opinion by how long its words take, so that music has no say."""
    votes: defaultdict[str, float] = defaultdict(float)
    total = 0
    for word, source in zip(words, sources, strict=True):
        total += word.end - word.start
        for language, probability in source.language_probabilities.items():
            votes[language] += probability * (word.end - word.start)
    if not votes or not total:
        return None, None
    winner = max(votes, key=votes.__getitem__)
    return winner, round(votes[winner] / total, _DECIMALS)


def _segment(words: list[ChunkWord], sources: list[ChunkResult], with_words: bool) -> Segment:
    return Segment(
        start=to_seconds(words[0].start),
        end=to_seconds(words[-1].end),
        text=_text(words),
        language=sources[0].language,
        avg_logprob=round(mean_logprob(words), _DECIMALS),
        no_speech_prob=round(fmean(source.no_speech_prob for source in sources), _DECIMALS),
        words=[_word(word) for word in words] if with_words else [],
    )


def _word(word: ChunkWord) -> Word:
    return Word(
        word=word.text.strip(),
        start=to_seconds(word.start),
        end=to_seconds(word.end),
        confidence=round(min(math.exp(word.logprob / word.token_count), 1.0), _DECIMALS),
    )


def _text(words: list[ChunkWord]) -> str:
    return "".join(word.text for word in words).strip()
