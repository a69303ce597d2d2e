"""A transcript as a flat list of words, which is how it is searched and corrected."""

from typing import Any

import msgspec

from stenofarm.text.unicode import is_unspaced
from stenofarm.timebase import to_ms
from stenofarm.transcript.stitching.segments import Fields


class TimedWord(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A word, with times in milliseconds. It is stored, so add only a last field with a default."""

    # With the space before it, if it has one.
    text: str
    start: int
    end: int
    # The machine's label, or the id of a speaker that a revision added. A rename leaves it alone.
    speaker: str | None = None
    channel: int | None = None
    # Only for a word that was typed: a time within the machine's segment that it belongs to.
    anchor: float | None = None
    estimated: bool = False
    # Its fields in the transcript. These are never stored.
    fields: dict[str, Any] | None = None

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2


def segment_words(segment: Fields, *, with_fields: bool = False) -> list[TimedWord]:
    """Return a segment's words, spaced as in its text. Without word times, it is one word."""
    text, speaker, channel = segment["text"], segment.get("speaker"), segment.get("channel")
    words: list[TimedWord] = []
    at = 0
    for each in segment["words"] or [{**segment, "word": text}]:
        word = each["word"]
        found = text.find(word, at)
        is_spaced = found != at if words else not is_unspaced(word[:1])
        at = at if found < 0 else found + len(word)
        start, end = to_ms(each["start"]), to_ms(each["end"])
        words.append(TimedWord(f" {word}" if is_spaced else word, start, end, speaker, channel))
        if with_fields:
            words[-1].fields = each
    return words
