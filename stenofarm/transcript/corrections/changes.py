"""What a revision stores: changes to timed words, and the speakers' labels.

A change names words by time and holds its new words whole. So it reads the same in every release,
applies to any part of a transcript alone, and survives the transcript being built again.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from stenofarm.transcript.timed_words import TimedWord

_MIDDLE = attrgetter("middle")
_LETTER = re.compile("[A-Z]")


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """Removes words or gives them a speaker, and adds words. A new field needs a default."""

    # The first and the last middle of the words that it acts on, in milliseconds.
    span: tuple[float, float] | None
    # None is every channel.
    channel: int | None = None
    # If it is given, the words stay, and become this speaker's.
    speaker: str | None = None
    added: Sequence[TimedWord] = ()

    @property
    def extent(self) -> tuple[float, float]:
        """The first and the last middle of any word that it acts on or adds."""
        middles = [*(self.span or ()), *map(_MIDDLE, self.added)]
        return min(middles), max(middles)


@dataclass(frozen=True)
class Corrections:
    """All that one revision differs by from the machine's transcript."""

    revision: int = 0
    # In the order in which they were made.
    changes: Sequence[Change] = ()
    # By speaker id, where the label is another. Merged speakers share one.
    labels: Mapping[str, str] = field(default_factory=dict)

    def label(self, speaker: str | None) -> str | None:
        return speaker and self.labels.get(speaker, speaker)


def is_name(label: str) -> bool:
    """Return whether a label that a user gave is a name, and not a letter like the machine's."""
    return not _LETTER.fullmatch(label)


def apply_changes(words: Iterable[TimedWord], changes: Iterable[Change]) -> list[TimedWord]:
    """Return the corrected words, in order of their middles."""
    corrected = sorted(words, key=_MIDDLE)
    for change in changes:
        apply_change(corrected, change)
    return corrected


def apply_change(words: list[TimedWord], change: Change) -> None:
    """Correct a list of words that is in order of their middles, in place."""
    if change.span:
        chosen = between(words, *change.span)
        words[chosen] = [
            word if is_other else replace(word, speaker=change.speaker)
            for word in words[chosen]
            if (is_other := change.channel not in (None, word.channel)) or change.speaker
        ]
    for word in change.added:
        words.insert(bisect_right(words, word.middle, key=_MIDDLE), word)


def between(words: Sequence[TimedWord], first: float, last: float) -> slice:
    """Return where the words lie whose middles are from `first` to `last`, both included."""
    return slice(bisect_left(words, first, key=_MIDDLE), bisect_right(words, last, key=_MIDDLE))
