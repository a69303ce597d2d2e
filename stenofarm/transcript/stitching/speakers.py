"""Speaker attribution: labels words by the diarization's turns, and splits sentences at changes."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from operator import itemgetter

import msgspec

from stenofarm.text.unicode import has_clause_mark, has_sentence_mark
from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import TimelineWord

# A word counts for the time that it shares with a speaker's turns, up to this much.
_MAX_WORD_WEIGHT = to_samples(0.35)
# What a change of speaker must gain. In the flow of speech that is more than two words, as times
# may be off by one. After a long pause, or a clause and a short one, one word is enough.
_CHANGE_COST = to_samples(0.75)
_MARK_DISCOUNT = to_samples(0.25)
_MIN_CHANGE_COST = to_samples(0.2)


class Turn(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A span of one speaker's speech, in samples. Turns may overlap.

    They are stored, so a new field needs a default.
    """

    start: int
    end: int
    # No two channels share a number.
    speaker: int
    # If the speaker has been found within one channel.
    channel: int | None = None
    # If the speaker is a known voice.
    name: str | None = None


encode_turns = msgspec.json.Encoder().encode
decode_turns = msgspec.json.Decoder(list[Turn]).decode


class SpeakerAttribution:
    """Assigns words to speakers. The words of a separate channel go to that channel's."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self._turns = turns
        self._by_channel: dict[int | None, _TurnIndex] = {}

    def split_by_speaker(
        self, sentence: list[TimelineWord]
    ) -> Iterator[tuple[int, list[TimelineWord]]]:
        """Yield each run of one speaker's words, with that speaker's number."""
        spoken = zip(
            self._index(sentence[0].source.channel).assign(sentence), sentence, strict=True
        )
        for speaker, run in groupby(spoken, itemgetter(0)):
            yield speaker, [word for _, word in run]

    def _index(self, channel: int | None) -> "_TurnIndex":
        if channel not in self._by_channel:
            own = [turn for turn in self._turns if channel in (None, turn.channel)]
            # If diarization found no speech there, the words are taken for one more speaker's.
            self._by_channel[channel] = _TurnIndex(own or [Turn(0, 0, -1 - (channel or 0))])
        return self._by_channel[channel]


class _TurnIndex:
    def __init__(self, turns: Sequence[Turn]) -> None:
        self._turns = sorted(turns, key=lambda turn: turn.start)
        self._starts = [turn.start for turn in self._turns]
        self._latest_ends = list(accumulate((turn.end for turn in self._turns), max))

    def assign(self, words: list[TimelineWord]) -> list[int]:
        start, end = words[0].start, words[-1].end
        near = self._turns[bisect_right(self._latest_ends, start) : bisect_left(self._starts, end)]
        overlaps = [_overlaps(word, near) for word in words]
        candidates = sorted({speaker for each in overlaps for speaker in each})
        if len(candidates) > 1:
            return _viterbi(candidates, overlaps, [_change_cost(*pair) for pair in pairwise(words)])
        return (candidates or [self._nearest_speaker(start, end)]) * len(words)

    def _nearest_speaker(self, start: int, end: int) -> int:
        after = bisect_left(self._starts, end)
        before = bisect_left(self._latest_ends, self._latest_ends[max(after - 1, 0)])
        beside = [self._turns[before], *self._turns[after : after + 1]]
        return min(beside, key=lambda turn: max(turn.start - end, start - turn.end)).speaker


def _overlaps(word: TimelineWord, turns: Sequence[Turn]) -> Counter[int]:
    """Return how long the word overlaps each speaker's turns, capped at `_MAX_WORD_WEIGHT`."""
    overlaps: Counter[int] = Counter()
    for turn in turns:
        if (shared := min(word.end, turn.end) - max(word.start, turn.start)) > 0:
            overlaps[turn.speaker] += shared
    if (most := max(overlaps.values(), default=0)) > _MAX_WORD_WEIGHT:
        return Counter({speaker: n * _MAX_WORD_WEIGHT // most for speaker, n in overlaps.items()})
    return overlaps


def _change_cost(word: TimelineWord, following: TimelineWord) -> int:
    is_marked = has_clause_mark(word.text) or has_sentence_mark(word.text)
    pause = following.start - word.end
    return max(_CHANGE_COST - _MARK_DISCOUNT * is_marked - pause, _MIN_CHANGE_COST)


def _viterbi(speakers: list[int], overlaps: list[Counter[int]], costs: list[int]) -> list[int]:
    """Return a speaker for each word: the most overlap, less the cost of each change."""
    totals = {speaker: overlaps[0][speaker] for speaker in speakers}
    backpointers = []
    for overlap, cost in zip(overlaps[1:], costs, strict=True):
        leader = max(totals, key=totals.__getitem__)
        changing = totals[leader] - cost
        backpointers.append(
            {each: each if totals[each] >= changing else leader for each in speakers}
        )
        totals = {each: max(totals[each], changing) + overlap[each] for each in speakers}
    path = [max(totals, key=totals.__getitem__)]
    for backpointer in reversed(backpointers):
        path.append(backpointer[path[-1]])
    return path[::-1]
