"""Turns the text that a user typed over a span into the fewest changes to its words.

The old and the new text are compared by difflib's longest matching blocks, so a word that was only
typed again keeps its time and its confidence. New words share out the time of those they replace.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

from msgspec.structs import replace

from stenofarm.text.replacements import Replacer
from stenofarm.text.unicode import has_sentence_mark, normalise_word, spaced_after, split_words
from stenofarm.transcript.corrections.changes import Change, between
from stenofarm.transcript.timed_words import TimedWord

# A word this far from its neighbours is a segment of its own, as in stitching.
LONG_PAUSE_MS = 2000
# For a word that is put between two others: with less room it shares a neighbour's time.
_SHORTEST_WORD_MS = 20
_USUAL_WORD_MS = 400
# A redacted word, which a rule for "name" or "card" does not mean.
_MASK = re.compile(r"\W*\[[A-Z_]+\]\W*")

# Old words, and the texts of the words that take their place.
_Pair = tuple[list[TimedWord], list[str]]


def retype(
    words: Sequence[TimedWord],
    start: int,
    end: int,
    text: str,
    channel: int | None,
    with_words: bool = True,
) -> list[Change]:
    """Return the changes that replace the words of a span with `text`.

    `words` are those of the channel, from `LONG_PAUSE_MS` before the span to as long after it.
    Without `with_words`, each is a whole segment, and so is the new text.
    """
    split = split_words if with_words else _as_one_word
    chosen = between(words, start, end)
    old = list(words[chosen])
    before = words[chosen.start - 1] if chosen.start else None
    after = words[chosen.stop] if chosen.stop < len(words) else None
    room = max(start, before.end if before else 0), min(end, after.start if after else end)
    if not old:
        added = _insert(split(text), room, before, after, channel)
        return [Change(None, channel, added=added)] if added else []
    new = split(old[0].text[: old[0].text.startswith(" ")] + text)
    runs = list(_place(_align(old, new, split), room))
    if len({word.middle for word in old}) < len(old):
        # Words that take no time cannot be told apart by their middles, so all are written again.
        runs = [(old, [word for _, placed in runs for word in placed])]
    return [
        Change(
            (gone[0].middle, gone[-1].middle) if gone else None,
            channel,
            added=[replace(word, anchor=_anchor(word)) for word in placed],
        )
        for gone, placed in runs
        if gone != placed
    ]


def respelled_spans(
    words: Sequence[TimedWord], replacer: Replacer
) -> Iterator[tuple[int, int, str]]:
    """Yield each span of one channel's words that spelling rules change, and its new text."""
    texts = [word.text for word in words]
    spans: list[tuple[int, int]] = []
    # A phrase lies within one segment, and these are where one ends without punctuation.
    breaks = [
        at
        for at, (one, other) in enumerate(pairwise(words), 1)
        if one.speaker != other.speaker or other.start - one.end >= LONG_PAUSE_MS
    ]
    found = [
        (offset + first, offset + stop, text)
        for offset, limit in pairwise([0, *breaks, len(words)])
        for first, stop, text in replacer.changes(texts[offset:limit])
    ]
    for first, stop, text in found:
        if any(map(_MASK.fullmatch, texts[first:stop])):
            continue
        texts[first:stop] = [text, *[""] * (stop - first - 1)]
        start, end = math.floor(words[first].middle), math.ceil(words[stop - 1].middle)
        # Words that take no time may share a middle, and then one span has them all.
        spans.append((spans.pop()[0] if spans and start <= spans[-1][1] else start, end))
    for start, end in spans:
        yield start, end, "".join(texts[between(words, start, end)]).strip()


def _as_one_word(text: str) -> list[str]:
    return [text] if text.strip() else []


def _align(
    old: Sequence[TimedWord], new: Sequence[str], split: Callable[[str], list[str]]
) -> list[_Pair]:
    """Pair each old word that recurs with its new spelling, and what lies between with the rest."""
    pieces = [split(word.text) or [""] for word in old]
    keys = [normalise_word(piece) for each in pieces for piece in each]
    matcher = SequenceMatcher(None, keys, list(map(normalise_word, new)), autojunk=False)
    matched = {a + n: b + n for a, b, size in matcher.get_matching_blocks() for n in range(size)}
    pairs: list[_Pair] = []
    unmatched: list[TimedWord] = []
    used = 0
    for word, (a, z) in zip(old, pairwise(accumulate(map(len, pieces), initial=0)), strict=True):
        if a in matched and all(matched.get(at) == matched[a] + at - a for at in range(a, z)):
            pairs.append((unmatched, list(new[used : matched[a]])))
            unmatched, used = [], matched[z - 1] + 1
            pairs.append(([word], ["".join(new[matched[a] : used])]))
        else:
            unmatched.append(word)
    pairs.append((unmatched, list(new[used:])))
    return [pair for pair in pairs if any(pair)]


def _place(
    pairs: list[_Pair], room: tuple[int, int]
) -> Iterator[tuple[list[TimedWord], list[TimedWord]]]:
    """Time the new words of each pair. An insertion lies between two words that recur."""
    placed: dict[int, list[TimedWord]] = {}
    for at, (old, texts) in enumerate(pairs):
        if old or not texts:
            continue
        before = pairs[at - 1][0][-1] if at else None
        after = pairs[at + 1][0][0] if at + 1 < len(pairs) else None
        follows = not after or (before and not has_sentence_mark(pairs[at - 1][1][-1]))
        host = at - 1 if follows else at + 1
        start, end = before.end if before else room[0], after.start if after else room[1]
        if end - start >= _SHORTEST_WORD_MS * len(texts):
            length = min(end - start, _USUAL_WORD_MS * len(texts))
            start = start if follows else end - length
            like = pairs[host][0][0]
            slot = replace(like, start=start, end=start + length, anchor=_anchor(like))
            placed[at] = _spread([slot], texts)
        else:
            hosted = pairs[host][1]
            hosted[:] = [*hosted, *texts] if follows else [*texts, *hosted]
            placed[at] = []
    for at, (old, texts) in enumerate(pairs):
        yield old, placed[at] if at in placed else _replace(old, texts)


def _replace(old: Sequence[TimedWord], texts: Sequence[str]) -> list[TimedWord]:
    if len(old) == len(texts):
        return [replace(word, text=text) for word, text in zip(old, texts, strict=True)]
    placed = _spread(old, texts)
    if len(texts) == 1:
        # It lasts as long as the words that it joins, so nothing is inferred.
        placed[0].estimated = any(word.estimated for word in old)
    return placed


def _spread(old: Sequence[TimedWord], texts: Sequence[str]) -> list[TimedWord]:
    """Share the time of the old words between new ones by their lengths, skipping the pauses."""
    spoken = list(accumulate((word.end - word.start for word in old), initial=0))
    sizes = list(accumulate((len(text.strip()) for text in texts), initial=0))
    words = []
    for text, bounds in zip(texts, pairwise(sizes), strict=True):
        begin, stop = (spoken[-1] * size // sizes[-1] for size in bounds)
        first = min(bisect_right(spoken, begin), len(old)) - 1
        last = max(bisect_left(spoken, stop) - 1, first)
        start, end = old[first].start + begin - spoken[first], old[last].start + stop - spoken[last]
        like = old[first]
        words.append(TimedWord(text, start, end, like.speaker, like.channel, _anchor(like), True))
    return words


def _insert(
    texts: list[str],
    room: tuple[int, int],
    before: TimedWord | None,
    after: TimedWord | None,
    channel: int | None,
) -> list[TimedWord]:
    """Time words that replace none, and join them to the sentence that they go on or begin."""
    if not texts:
        return []
    start = min(room[0], after.start) if after else room[0]
    slot = TimedWord("", start, max(start, room[1]), channel=channel)
    if before and start - before.end < LONG_PAUSE_MS and not has_sentence_mark(before.text):
        slot.speaker, slot.anchor = before.speaker, _anchor(before)
    elif after and after.start - slot.end < LONG_PAUSE_MS and not has_sentence_mark(texts[-1]):
        slot.speaker, slot.anchor = after.speaker, _anchor(after)
    elif neighbour := before or after:
        slot.speaker = neighbour.speaker
    return _spread([slot], [spaced_after(before.text if before else "", texts[0]), *texts[1:]])


def _anchor(word: TimedWord) -> float:
    return word.middle if word.anchor is None else word.anchor
