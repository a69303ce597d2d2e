"""Puts the words of a recording's chunks on one timeline, holding one chunk's words at a time.

The chunks are split by channel, their overlaps are merged, and word times are made monotonic.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from stenofarm.text.unicode import normalise_word, spaced_after
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import SpanResult, TimelineWord, to_timeline_words

_MIN_WORD = to_samples(0.01)
# Words this near the end are held back, as later ones may need their time. It has room for 6,000.
_END_MARGIN = to_samples(60)

_MAX_TIME_DIFFERENCE = to_samples(0.5)
# A repeated word is told from its repeat by time alone, so that outweighs being near the middle.
_TIME_DIFFERENCE_COST = 10


def merge_chunks(chunks: Iterable[SpanResult]) -> Iterator[TimelineWord]:
    """Yield the words of one channel's chunks, each once even where chunks overlap."""
    held: list[TimelineWord] = []
    last: TimelineWord | None = None
    previous_end = 0
    for span, result in chunks:
        words = to_timeline_words(result, span.start)
        first = 0
        if span.start < previous_end:
            kept, first = find_splice_point(held, words, Span(span.start, previous_end))
            held, words = held[:kept], words[first:]
        last = held[-1] if held else last
        if last and words and not first:
            words[0].text = spaced_after(last.text, words[0].text)
        yield from held
        held, previous_end = words, span.end
    yield from held


def make_times_monotonic(words: Iterable[TimelineWord], room: Span) -> Iterator[TimelineWord]:
    """Adjust times as little as it takes for words to be ordered, disjoint and within `room`."""
    words = iter(words)
    earliest, ending = room.start, room.end - _END_MARGIN
    for word in words:
        # This runs for every word, and `max` is slower than a comparison.
        start = word.start if word.start > earliest else earliest
        end = word.end if word.end > start + _MIN_WORD else start + _MIN_WORD
        if end > ending:
            yield from _fit_into([word, *words], Span(earliest, room.end))
            return
        word.start, word.end, earliest = start, end, end
        yield word


def split_by_channel(chunks: Iterable[SpanResult], count: int | None) -> list[Iterator[SpanResult]]:
    """Return each channel's chunks, or one series if the channels were downmixed.

    While one channel is silent, the results of the others are buffered.
    """
    source = iter(chunks)
    if count is None:
        first = next(source, None)
        if first is None or first[1].channel is None:
            return [chain([first] if first else [], source)]
        # The recording is still being chunked, so its channel count is not stored yet.
        buffered = [first, *source]
        source, count = iter(buffered), 1 + max(result.channel or 0 for _, result in buffered)
    waiting: list[deque[SpanResult]] = [deque() for _ in range(count)]

    def channel_chunks(own: deque[SpanResult]) -> Iterator[SpanResult]:
        while True:
            while not own and (chunk := next(source, None)):
                waiting[chunk[1].channel or 0].append(chunk)
            if not own:
                return
            yield own.popleft()

    return [channel_chunks(own) for own in waiting]


def find_splice_point(
    earlier: Sequence[TimelineWord], later: Sequence[TimelineWord], overlap: Span
) -> tuple[int, int]:
    """Return `(i, j)` such that `earlier[:i]` followed by `later[j:]` has every word once.

    This merges two hypotheses of the same overlap. Each is least reliable at its own chunk's edge,
    so the splice is at a word that both have near the middle, or else at the middle itself.
    """
    if not earlier or not later:
        return len(earlier), 0
    centre = (overlap.start + overlap.end) // 2
    tail = [(i, word) for i, word in enumerate(earlier) if word.end > overlap.start]
    head = [(j, word) for j, word in enumerate(later) if word.start < overlap.end]
    shared = [
        (_TIME_DIFFERENCE_COST * difference + abs(_middle(first) - centre), i, j)
        for i, first in tail
        for j, second in head
        if (difference := abs(_middle(first) - _middle(second))) <= _MAX_TIME_DIFFERENCE
        and normalise_word(first.text) == normalise_word(second.text)
    ]
    if shared:
        _, i, j = min(shared)
        # The later chunk has the context after the word, so its punctuation is the better one,
        # unless it began with the word and took it for the start of a sentence.
        return (i, j) if j else (i + 1, j + 1)

    kept = sum(_middle(word) < max(centre, later[0].start) for word in earlier)
    kept_until = earlier[kept - 1].end if kept else overlap.start
    return kept, sum(_middle(word) < kept_until for word in later)


def _fit_into(words: list[TimelineWord], room: Span) -> Iterator[TimelineWord]:
    shortest = min(_MIN_WORD, room.length // len(words))
    earliest = room.start
    for index, word in enumerate(words):
        latest = room.end - shortest * (len(words) - index - 1)
        word.start = min(max(word.start, earliest), latest - shortest)
        word.end = earliest = min(max(word.end, word.start + shortest), latest)
        yield word


def _middle(word: TimelineWord) -> int:
    return (word.start + word.end) // 2
