"""Cuts a transcript into the passages of the search index, and finds a phrase in them.

Passage N has the words whose middles lie in the Nth half-minute, so a time leads straight to its
row. Its *terms* are hashes of its tokens and of each adjacent pair: a biword index (Manning,
Raghavan and Schütze, Introduction to Information Retrieval, 2.4.1). Pairs of short words are still
common, so three of those in a row are a term too. A rare phrase of common words then has rare
terms. Terms only propose passages, and `find_phrase` decides.
"""

import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import msgspec

from stenofarm.text.folding import search_tokens
from stenofarm.timebase import to_ms
from stenofarm.transcript.stitching.segments import Fields
from stenofarm.transcript.timed_words import TimedWord, segment_words

PASSAGE_MS = 30_000
# A phrase is looked up by so many of its first tokens. A passage's terms reach that far into the
# next one.
LOOKUP_TOKENS = 8
# A language's commonest words are its shortest.
SHORT_TOKEN_LENGTH = 4
# On either side of a match.
CONTEXT_CHARACTERS = 60

_DECODER = msgspec.msgpack.Decoder(list[TimedWord])


class Passage(NamedTuple):
    number: int
    # In order of their middles.
    words: list[TimedWord]
    # Those of the next passage.
    following: list[TimedWord]


class Match(NamedTuple):
    words: list[TimedWord]
    # The match and its context, and the offsets of the matching words in that.
    text: str
    highlight: tuple[int, int]


def passage_number(ms: float) -> int:
    return int(ms // PASSAGE_MS)


def make_passages(segments: Iterable[Fields]) -> Iterator[Passage]:
    """Yield the passages that have words, in order. The segments come in order of start."""
    pending: defaultdict[int, list[TimedWord]] = defaultdict(list)

    def take(number: int) -> Passage:
        words, following = pending.pop(number), pending.get(number + 1, [])
        return Passage(number, *(sorted(w, key=attrgetter("middle")) for w in (words, following)))

    unused = 0
    for segment in segments:
        while pending and min(pending) + 1 < passage_number(to_ms(segment["start"])):
            unused = min(pending) + 1
            yield take(unused - 1)
        for word in segment_words(segment):
            pending[max(passage_number(word.middle), unused)].append(word)
    yield from map(take, sorted(pending))


def encode_words(words: Sequence[TimedWord]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(words), 1)


def decode_words(data: bytes) -> list[TimedWord]:
    return _DECODER.decode(zlib.decompress(data))


def passage_terms(
    tenant: str, words: Sequence[TimedWord], following: Sequence[TimedWord]
) -> list[int]:
    """Return a passage's terms. Each channel is a text of its own."""
    hashes: set[int] = set()
    for channel in {word.channel for word in words}:
        own = list(_tokens(words, channel))
        ahead = islice(_tokens(following, channel), LOOKUP_TOKENS)
        singles, pairs, triples = _hash(tenant, [*own, *ahead])
        hashes.update(singles[: len(own)], pairs, triples.values())
    return _as_int4(hashes)


def query_terms(tenant: str, phrase: Sequence[str]) -> list[int]:
    """Return terms that every passage has in which the phrase begins."""
    singles, pairs, triples = _hash(tenant, phrase[:LOOKUP_TOKENS])
    # A pair within a triple would rule out nothing more, and is the longer list to read.
    others = [pair for at, pair in enumerate(pairs) if triples.keys().isdisjoint((at - 1, at))]
    return _as_int4({*triples.values(), *others} or singles)


def find_phrase(phrase: Sequence[str], words: Sequence[TimedWord], number: int) -> list[Match]:
    """Return the matches that begin in one passage, in order. `words` has its neighbours' too."""
    matches = []
    for channel in sorted({word.channel for word in words}, key=str):
        spoken = [word for word in words if word.channel == channel]
        owners = [at for at, word in enumerate(spoken) for _ in search_tokens(word.text)]
        tokens = tuple(_tokens(spoken, channel))
        # A word may hold the phrase twice, and is still one hit.
        found = {
            owners[at]: owners[at + len(phrase) - 1] + 1
            for at, token in enumerate(tokens)
            if token == phrase[0] and tokens[at : at + len(phrase)] == tuple(phrase)
        }
        matches += [
            _with_context(spoken, first, stop)
            for first, stop in found.items()
            if passage_number(spoken[first].middle) == number
        ]
    return sorted(matches, key=lambda match: match.words[0].start)


def _tokens(words: Iterable[TimedWord], channel: int | None) -> Iterator[str]:
    return (token for w in words if w.channel == channel for token in search_tokens(w.text))


def _hash(tenant: str, tokens: Sequence[str]) -> tuple[list[int], list[int], dict[int, int]]:
    """Hash each token, each pair and, by its place, each triple of short tokens.

    The tenant is hashed in, so that another's common words cost nothing.
    """
    seed = zlib.crc32(tenant.encode())
    encoded = [f" {token}".encode() for token in tokens]
    singles = [zlib.crc32(token, seed) for token in encoded]
    pairs = list(map(zlib.crc32, encoded[1:], singles))
    is_short = [len(token) <= SHORT_TOKEN_LENGTH for token in tokens]
    triples = {
        at: zlib.crc32(encoded[at + 2], pairs[at])
        for at in range(len(tokens) - 2)
        if is_short[at] and is_short[at + 1] and is_short[at + 2]
    }
    return singles, pairs, triples


def _as_int4(hashes: Iterable[int]) -> list[int]:
    return array("i", array("I", hashes).tobytes()).tolist()


def _with_context(words: Sequence[TimedWord], first: int, stop: int) -> Match:
    before = "".join(reversed(_context(reversed(words[:first]))))
    matched = "".join([word.text for word in words[first:stop]])
    head = (before + matched).lstrip()
    highlight = len(head) - len(matched.lstrip()), len(head)
    return Match(list(words[first:stop]), head + "".join(_context(words[stop:])), highlight)


def _context(words: Iterable[TimedWord]) -> list[str]:
    texts, size = [], 0
    for word in words:
        if (size := size + len(word.text)) > CONTEXT_CHARACTERS:
            break
        texts.append(word.text)
    return texts
