"""Lays the words of a recording's chunks on one timeline, holding one chunk's words at a time."""

from collections.abc import Iterable, Iterator

from stenofarm.text.unicode import spaced_after
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import Chunk, PlacedWord, place
from stenofarm.transcript.overlap import find_seam

_MIN_WORD = to_samples(0.01)
# Words this near the end are held back, as later ones may need their time. It has room for 6,000.
_ENDING = to_samples(60)


def join_chunks(chunks: Iterable[Chunk]) -> Iterator[PlacedWord]:
    """Give each word once, also where chunks overlap."""
    held: list[PlacedWord] = []
    last: PlacedWord | None = None
    previous_end = 0
    for span, result in chunks:
        heard = place(result, span.start)
        first = 0
        if span.start < previous_end:
            kept, first = find_seam(held, heard, Span(span.start, previous_end))
            held, heard = held[:kept], heard[first:]
        last = held[-1] if held else last
        if last and heard and not first:
            heard[0].text = spaced_after(last.text, heard[0].text)
        yield from held
        held, previous_end = heard, span.end
    yield from held


def in_order(words: Iterable[PlacedWord], length: int) -> Iterator[PlacedWord]:
    """Move words as little as it takes to give each some time of its own in the recording."""
    words = iter(words)
    earliest, ending = 0, length - _ENDING
    for word in words:
        # This runs for every word, and `max` is slower than a comparison.
        start = word.start if word.start > earliest else earliest
        end = word.end if word.end > start + _MIN_WORD else start + _MIN_WORD
        if end > ending:
            yield from _fit([word, *words], Span(earliest, length))
            return
        word.start, word.end, earliest = start, end, end
        yield word


def _fit(words: list[PlacedWord], room: Span) -> Iterator[PlacedWord]:
    shortest = min(_MIN_WORD, room.length // len(words))
    earliest = room.start
    for index, word in enumerate(words):
        latest = room.end - shortest * (len(words) - index - 1)
        word.start = min(max(word.start, earliest), latest - shortest)
        word.end = earliest = min(max(word.end, word.start + shortest), latest)
        yield word
