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

from stenofarm.speech.steering.tables import BiasTable, Edge
from stenofarm.speech.vocabulary import Vocabulary
from stenofarm.transcript.writing import is_unspaced

_GAP = b" "
_APOSTROPHE = re.compile(r"\b'\b")
_GAPS = re.compile(b"  +")
# Of the thousands of tokens that are only punctuation, those that speech has.
_SPOKEN_GAP = re.compile(r"\s?(|\.\.\.|--|[-,.:;!?'\"()/¿¡«»„“”‘’–—…，。、：；！？「」（）])")
# One phrase may start inside another, with punctuation but no space before it. Following that takes
# a table whose size is the square of the number of phrases.
_MAX_NESTED_PATTERNS = 200
_CACHED_VOCABULARIES = 2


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
        self.table = self._compile()

    def may_go_on(self, token: int) -> bool:
        """Say whether the word that `token` ends with could be the start of a longer one."""
        last = _fold(self._vocabulary.spelling(token)).decode(errors="ignore")[-1:]
        return last != " " and not is_unspaced(last)

    def carries_on(self, token: int) -> bool:
        """Say whether `token` adds to the word before it."""
        piece = _fold(self._vocabulary.spelling(token))
        return piece[:1] not in (b"", _GAP) and not is_unspaced(piece.decode(errors="ignore")[:1])

    def _compile(self) -> BiasTable:
        states = [b"", _GAP]
        numbers = {state: number for number, state in enumerate(states)}
        edges: list[dict[int, Edge]] = []
        for state in states:
            edges.append({})
            for piece in set(self._continuations(state)) if state else self._pieces:
                is_forbidden, target = self._scan(_GAPS.sub(_GAP, state + piece))
                if target not in numbers:
                    numbers[target] = len(states)
                    states.append(target)
                if is_forbidden or target:
                    edge = Edge(-math.inf if is_forbidden else 0, numbers[target])
                    edges[-1].update(dict.fromkeys(self._ids[piece], edge))
        return BiasTable.of(edges, numbers[_GAP])

    def _scan(self, text: bytes) -> tuple[bool, bytes]:
        """Give whether `text` holds a phrase if a word ends with it, and the state after it."""
        is_forbidden, state = False, b""
        for start in range(len(text)):
            stop = start + 1
            while stop < len(text) and text[start:stop] in self._rests:
                stop += 1
                is_forbidden |= text[start:stop] in self._patterns
            if stop == len(text) and text[start:] in self._rests:
                is_forbidden |= text[start:] + _GAP in self._patterns
                state = state or text[start:]
        # A Latin word may follow Chinese with no space.
        if not state and _GAP in self._rests and is_unspaced(text.decode(errors="replace")[-1]):
            state = _GAP
        return is_forbidden, state

    def _continuations(self, state: bytes) -> Iterator[bytes]:
        """Give the pieces that carry on any phrase that is under way in `state`."""
        is_after_gap = state.endswith(_GAP)
        gaps = (b"", _GAP) if is_after_gap else (b"",)
        skips_nested = is_after_gap and state != _GAP and len(self._patterns) > _MAX_NESTED_PATTERNS
        for start in range(len(state) - skips_nested):
            for rest in (gap + r for r in self._rests.get(state[start:], ()) for gap in gaps):
                parts = (rest[:length] for length in range(1, len(rest)))
                yield from filter(self._ids.__contains__, parts)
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
