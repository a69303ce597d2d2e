"""Marks the clauses of Chinese that a model has left unpunctuated, by the speaker's pauses.

Speakers also pause inside a clause, for up to 0.6 s in read speech. So a brief pause counts only in
a run of characters that is too long to be one clause.
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate

from stenofarm.text.unicode import CHINESE, has_clause_mark, has_sentence_mark, is_han
from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import PlacedWord
from stenofarm.transcript.subtitles.grammar import CHINESE_TRAILING, little_words

_BRIEF_PAUSE, _CLAUSE_PAUSE, _SENTENCE_PAUSE = to_samples(0.25), to_samples(0.8), to_samples(1.5)
# In characters.
_SHORTEST_CLAUSE, _LONGEST_CLAUSE = 4, 26
# In words. It bounds the memory for speech that never pauses.
_MOST_HELD = 500


def with_clause_marks(words: Iterable[PlacedWord]) -> Iterator[PlacedWord]:
    """Add commas and full stops to the words, in place. Other languages pass through."""
    run: list[PlacedWord] = []
    # A model that has just written a comma is punctuating, and chose to write no other.
    follows_comma = False
    for word in words:
        is_chinese = word.source.language in CHINESE
        if run and (not is_chinese or len(run) == _MOST_HELD):
            yield from _marked(run, follows_comma)
            run, follows_comma = [], False
        if not is_chinese:
            yield word
            continue
        run.append(word)
        if (has_comma := has_clause_mark(word.text)) or has_sentence_mark(word.text):
            yield from _marked(run, follows_comma or has_comma)
            run, follows_comma = [], has_comma
    yield from _marked(run, follows_comma)


def _marked(run: list[PlacedWord], is_punctuated: bool) -> list[PlacedWord]:
    offsets = [0, *accumulate(len(word.text) for word in run)]
    text = "".join([word.text for word in run])
    is_too_long = sum(map(is_han, text)) > _LONGEST_CLAUSE
    if is_punctuated and not is_too_long:
        return run
    least = _BRIEF_PAUSE if is_too_long else _CLAUSE_PAUSE
    pauses = {at: _pause(run[at - 1], run[at]) for at in range(1, len(run))}
    if not (places := [at for at, pause in pauses.items() if pause >= least]):
        return run
    ends, marked = _clause_ends(text), [0, len(text)]
    for at in sorted(places, key=lambda at: -pauses[at]):
        is_full_stop = pauses[at] >= _SENTENCE_PAUSE
        has_room = min(abs(offsets[at] - other) for other in marked) >= _SHORTEST_CLAUSE
        if offsets[at] in ends and (has_room or pauses[at] >= _CLAUSE_PAUSE):
            run[at - 1].text += "。" if is_full_stop else "，"
            run[at].text = run[at].text.lstrip()
            marked.append(offsets[at])
    return run


def _pause(word: PlacedWord, following: PlacedWord) -> int:
    """A space between two characters is how Whisper ends a clause when it writes no marks."""
    is_spaced = following.text[:1] == " " and is_han(word.text[-1:]) and is_han(following.text[1:2])
    return max(following.start - word.end, _CLAUSE_PAUSE * is_spaced)


def _clause_ends(text: str) -> set[int]:
    """Give the offsets between words at which a clause can end: not in a number, or after "和"."""
    import rjieba

    words: list[str] = rjieba.cut(text)
    little = little_words("zh")
    return {
        offset
        for offset, word, after in zip(accumulate(map(len, words)), words, words[1:], strict=False)
        if word not in little
        and after not in CHINESE_TRAILING
        and not (word[-1].isnumeric() and after[0].isnumeric())
        and (is_han(word[-1]) or is_han(after[0]))
    }
