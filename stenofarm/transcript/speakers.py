"""Gives each word a speaker, and parts a sentence where the speaker changes."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from operator import itemgetter
from string import ascii_uppercase

import msgspec

from stenofarm.text.unicode import has_clause_mark, has_sentence_mark
from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import PlacedWord

# A word counts for the time that it shares with a speaker's turns, up to this much.
_WORD_WORTH = to_samples(0.35)
# What a change of speaker must gain. In the flow of speech that is more than two words, as times
# may be off by one. Where a clause ends and a pause follows, one word is enough.
_CHANGE_COST = to_samples(0.75)
_MARK_DISCOUNT = to_samples(0.25)
_MAX_PAUSE_DISCOUNT = to_samples(0.3)


class Turn(msgspec.Struct, frozen=True, gc=False):
    """Times are samples. Turns may overlap. They are stored, so a new field needs a default."""

    start: int
    end: int
    speaker: int


encode_turns = msgspec.json.Encoder().encode
decode_turns = msgspec.json.Decoder(list[Turn]).decode


def speaker_label(number: int) -> str:
    """From 0: A to Z, then AA."""
    rounds, letter = divmod(number, len(ascii_uppercase))
    return (speaker_label(rounds - 1) if rounds else "") + ascii_uppercase[letter]


class Attribution:
    """Labels speakers in the order in which their first words are given to it."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        # If words were recognised where no voice was found, they are taken for one speaker's.
        self._turns = sorted(turns, key=lambda turn: turn.start) or [Turn(0, 0, 0)]
        self._starts = [turn.start for turn in self._turns]
        self._reaches = list(accumulate((turn.end for turn in self._turns), max))
        self._labels: dict[int, str] = {}

    def parts(self, sentence: list[PlacedWord]) -> Iterator[tuple[str, list[PlacedWord]]]:
        spoken = zip(self._speakers(sentence), sentence, strict=True)
        for speaker, run in groupby(spoken, itemgetter(0)):
            name = self._labels.setdefault(speaker, speaker_label(len(self._labels)))
            yield name, [word for _, word in run]

    def _speakers(self, words: list[PlacedWord]) -> list[int]:
        start, end = words[0].start, words[-1].end
        near = self._turns[bisect_right(self._reaches, start) : bisect_left(self._starts, end)]
        shares = [_shares(word, near) for word in words]
        candidates = sorted({speaker for each in shares for speaker in each})
        if len(candidates) > 1:
            return _best_path(candidates, shares, [_change_cost(*pair) for pair in pairwise(words)])
        return (candidates or [self._nearest(start, end)]) * len(words)

    def _nearest(self, start: int, end: int) -> int:
        after = bisect_left(self._starts, end)
        before = bisect_left(self._reaches, self._reaches[max(after - 1, 0)])
        beside = [self._turns[before], *self._turns[after : after + 1]]
        return min(beside, key=lambda turn: max(turn.start - end, start - turn.end)).speaker


def _shares(word: PlacedWord, turns: Sequence[Turn]) -> Counter[int]:
    shares: Counter[int] = Counter()
    for turn in turns:
        if (shared := min(word.end, turn.end) - max(word.start, turn.start)) > 0:
            shares[turn.speaker] += shared
    if (most := max(shares.values(), default=0)) > _WORD_WORTH:
        return Counter({speaker: n * _WORD_WORTH // most for speaker, n in shares.items()})
    return shares


def _change_cost(word: PlacedWord, following: PlacedWord) -> int:
    is_marked = has_clause_mark(word.text) or has_sentence_mark(word.text)
    pause = min(following.start - word.end, _MAX_PAUSE_DISCOUNT)
    return _CHANGE_COST - _MARK_DISCOUNT * is_marked - pause


def _best_path(speakers: list[int], shares: list[Counter[int]], costs: list[int]) -> list[int]:
    """Viterbi's algorithm: the most shared time, less the cost of each change."""
    totals = {speaker: shares[0][speaker] for speaker in speakers}
    origins = []
    for share, cost in zip(shares[1:], costs, strict=True):
        leader = max(totals, key=totals.__getitem__)
        changing = totals[leader] - cost
        origins.append({each: each if totals[each] >= changing else leader for each in speakers})
        totals = {each: max(totals[each], changing) + share[each] for each in speakers}
    path = [max(totals, key=totals.__getitem__)]
    for origin in reversed(origins):
        path.append(origin[path[-1]])
    return path[::-1]
