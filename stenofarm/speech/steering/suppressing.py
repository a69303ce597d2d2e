"""Forbids the token that would complete a phrase, however the phrase is cased or split.

Matching is on folded bytes: no case, and one space for each run of spaces and punctuation. A state
is the longest start of a phrase that the folded text ends with.
"""

import math
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from stenofarm.speech.steering.bias import BiasTable, Edge
from stenofarm.speech.tokenizer import Vocabulary
from stenofarm.text.unicode import is_unspaced

_GAP = b" "
# The state in which a chunk begins.
_AFTER_GAP = 1
_APOSTROPHE = re.compile(r"\b'\b")
_GAPS = re.compile(b"  +")
# Of the thousands of tokens that are only punctuation, those that speech has.
_SPOKEN_GAP = re.compile(r"\s?(|\.\.\.|--|[-,.:;!?'\"()/¿¡«»„“”‘’–—…，。、：；！？「」（）])")
# One phrase may start inside another, with punctuation but no space before it. Following that takes
# a table whose size is the square of the number of phrases.
_MAX_NESTED_PATTERNS = 200
_CACHED_VOCABULARIES = 2
_CACHED_STARTS = 4096


class _State(NamedTuple):
    """It knows what lies within its text, so that a long phrase is not scanned at each token."""

    text: bytes
    # Where each phrase that is under way starts, and where the last whole one does, or -1.
    starts: tuple[int, ...] = ()
    last_whole: int = -1


class Suppressor:
    def __init__(self, vocabulary: Vocabulary, phrases: Sequence[str]) -> None:
        self._vocabulary = vocabulary
        self._patterns = {each for phrase in phrases for each in _patterns(vocabulary, phrase)}
        # What each start of a pattern still lacks.
        self._rests: dict[bytes, list[bytes]] = {}
        for pattern in self._patterns:
            for length in range(1, len(pattern)):
                self._rests.setdefault(pattern[:length], []).append(pattern[length:])
        self._ids, self._pieces = _folded_tokens(vocabulary)
        self.table = BiasTable.of(self._edges(), _AFTER_GAP)
        # They are larger than the table, and a worker keeps many suppressors.
        del self._patterns, self._rests

    def may_go_on(self, token: int) -> bool:
        """Say whether the word that `token` ends with could be the start of a longer one."""
        last = _fold(self._vocabulary.spelling(token)).decode(errors="ignore")[-1:]
        return last != " " and not is_unspaced(last)

    def carries_on(self, token: int) -> bool:
        """Say whether `token` adds to the word before it."""
        piece = _fold(self._vocabulary.spelling(token))
        return piece[:1] not in (b"", _GAP) and not is_unspaced(piece.decode(errors="ignore")[:1])

    def _edges(self) -> Iterator[dict[int, Edge]]:
        """Give each state's edges by their tokens."""
        gap = _State(_GAP, (0,) if _GAP in self._rests else ())
        states = [_State(b""), gap]
        numbers = {state.text: number for number, state in enumerate(states)}
        continuations = lru_cache(_CACHED_STARTS)(lambda said: set(self._continuations(said)))
        for state in states:
            edges: dict[int, Edge] = {}
            pieces = set[bytes]().union(*map(continuations, self._under_way(state)))
            for piece in pieces if state.text else self._pieces:
                is_forbidden, target = self._scan(state, piece)
                if target.text not in numbers:
                    numbers[target.text] = len(states)
                    states.append(target)
                if is_forbidden or target.text:
                    edge = Edge(-math.inf if is_forbidden else 0, numbers[target.text])
                    edges.update(dict.fromkeys(self._ids[piece], edge))
            yield edges

    def _scan(self, state: _State, piece: bytes) -> tuple[bool, _State]:
        """Give whether the text holds a phrase if a word ends with `piece`, and the next state."""
        text = state.text + (piece.removeprefix(_GAP) if state.text.endswith(_GAP) else piece)
        starts, last_whole = [], state.last_whole
        for start in (*state.starts, *range(len(state.text), len(text))):
            stop = max(start + 1, len(state.text))
            while stop < len(text) and text[start:stop] in self._rests:
                stop += 1
                if text[start:stop] in self._patterns:
                    last_whole = max(last_whole, start)
            if stop == len(text) and text[start:] in self._rests:
                starts.append(start)
        is_forbidden = last_whole >= 0 or any(text[s:] + _GAP in self._patterns for s in starts)
        if not starts:
            # A Latin word may follow Chinese with no space.
            is_gap = _GAP in self._rests and is_unspaced(text.decode(errors="replace")[-1])
            return is_forbidden, _State(_GAP if is_gap else b"")
        first = starts[0]
        within = tuple(start - first for start in starts), max(last_whole - first, -1)
        return is_forbidden, _State(text[first:], *within)

    def _under_way(self, state: _State) -> Iterator[bytes]:
        """Give what has been said of each phrase that is followed in `state`."""
        text = state.text
        is_after_gap = text.endswith(_GAP)
        skips_nested = is_after_gap and text != _GAP and len(self._patterns) > _MAX_NESTED_PATTERNS
        return (text[start:] for start in state.starts if start < len(text) - skips_nested)

    def _continuations(self, said: bytes) -> Iterator[bytes]:
        """Give the pieces that carry on any phrase that begins with `said`."""
        gaps = (b"", _GAP) if said.endswith(_GAP) else (b"",)
        for rest in (gap + r for r in self._rests[said] for gap in gaps):
            for length in range(1, len(rest)):
                if (first := next(self._starting_with(rest[:length]), None)) is None:
                    break
                if len(first) == length:
                    yield first
            # Where only the gap is lacking, the token before was forbidden already.
            if rest.strip():
                yield from self._starting_with(rest)

    def _starting_with(self, start: bytes) -> Iterator[bytes]:
        index = bisect_left(self._pieces, start)
        while index < len(self._pieces) and self._pieces[index].startswith(start):
            yield self._pieces[index]
            index += 1


def _patterns(vocabulary: Vocabulary, phrase: str) -> Iterator[bytes]:
    """A phrase stands between gaps, except where its script has none."""
    phrase = unicodedata.normalize("NFC", phrase)
    text = _fold(phrase.encode()).decode().strip()
    before, after = (b"" if is_unspaced(edge) else _GAP for edge in (text[0], text[-1]))
    yield before + text.encode() + after
    # A character that is split between tokens cannot be folded, so its other forms are listed.
    for form in {phrase, text.upper(), text.title(), _APOSTROPHE.sub("’", phrase)}:
        pieces = (_fold(vocabulary.spelling(token)) for token in vocabulary.encode(form))
        yield before + _GAPS.sub(_GAP, b"".join(pieces)).strip() + after


def _fold(spelling: bytes) -> bytes:
    # A token may hold part of a character. Those bytes become surrogates, and so are kept.
    text = spelling.decode(errors="surrogateescape").casefold()
    kept = (c if unicodedata.category(c).startswith(("L", "M", "N", "Cs")) else " " for c in text)
    return _GAPS.sub(_GAP, "".join(kept).encode(errors="surrogateescape"))


@lru_cache(_CACHED_VOCABULARIES)
def _folded_tokens(vocabulary: Vocabulary) -> tuple[dict[bytes, list[int]], list[bytes]]:
    """Give the tokens of each folded piece, and the pieces in order."""
    ids: dict[bytes, list[int]] = {}
    for token in range(vocabulary.size):
        piece = _fold(spelling := vocabulary.spelling(token))
        if piece and (piece != _GAP or _SPOKEN_GAP.fullmatch(spelling.decode(errors="replace"))):
            ids.setdefault(piece, []).append(token)
    return ids, sorted(ids)
