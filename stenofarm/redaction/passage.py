"""What the finders of personal data read, and what they report."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

from stenofarm.transcript.types import Entity

_EDGE_MARKS = re.compile(r"^[\W_]+|[\W_]+$")


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


@dataclass(frozen=True, slots=True)
class Word:
    # As it is written, with its punctuation and without spaces.
    text: str
    # In seconds.
    start: float
    end: float
    # The number of its sentence in the transcript.
    sentence: int
    # None if the channels were downmixed, and if the speakers were not told apart.
    channel: int | None = None
    speaker: str | None = None
    confidence: float = 1

    @property
    def party(self) -> tuple[int | None, str | None]:
        """Who says it, as far as that is known. In a plain job, everyone is one party."""
        return self.channel, self.speaker


@dataclass(frozen=True)
class Finding:
    entity: Entity
    # Indices into the passage's words. Other words may lie between them.
    words: Sequence[int]


class Passage:
    """Some minutes of a transcript: whole sentences of every channel, in order of their start."""

    def __init__(self, words: Sequence[Word]) -> None:
        self.words = words
        # Each word in lower case, without the punctuation around it.
        self.bare = [_EDGE_MARKS.sub("", w.text).casefold().replace("’", "'") for w in words]
        self._text = " ".join(self.bare)
        self._offsets = list(accumulate((len(word) + 1 for word in self.bare), initial=0))

    def search(self, pattern: re.Pattern[str]) -> Iterator[range]:
        """Yield the words of each match in the bare words, which are joined by single spaces."""
        for match in pattern.finditer(self._text):
            first, last = (
                bisect_right(self._offsets, at) for at in (match.start(), match.end() - 1)
            )
            yield range(first - 1, last)

    def after(self, cue: range, words: int, seconds: float) -> range:
        """Return the words that follow a cue, such as a question, within both limits."""
        deadline = self.words[cue.stop - 1].end + seconds
        following = range(cue.stop, min(cue.stop + words, len(self.words)))
        late = (index for index in following if self.words[index].start > deadline)
        return range(cue.stop, next(late, following.stop))


class Finder(Protocol):
    """Finds some kinds of personal data in one transcript, which it reads twice.

    Passages overlap, so it sees a word more than once, and always once with context on both sides.
    """

    def find(self, passage: Passage) -> Iterable[Finding]:
        """Find what the passage itself gives away, and remember the values."""

    def find_repeats(self, passage: Passage) -> Iterable[Finding]:
        """Find the remembered values again, before or after where they were first found."""
