"""Sentence segmentation of timed words, and punctuation restoration for Chinese before it."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

from stenofarm.text.unicode import CHINESE, has_clause_mark, has_sentence_mark, is_han
from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import TimelineWord
from stenofarm.transcript.grammar import (
    CHINESE_ENCLITICS,
    full_stop_binding,
    function_words,
    is_sentence_starter,
)

_BRIEF_PAUSE, _CLAUSE_PAUSE, _FULL_STOP_PAUSE = to_samples(0.25), to_samples(0.8), to_samples(1.5)
# In characters.
_SHORTEST_CLAUSE, _LONGEST_CLAUSE = 4, 26
# In words. It bounds the memory for speech that never pauses.
_MAX_RUN_WORDS = 500

_LONG_PAUSE = to_samples(2)
# Speech that the model left unpunctuated is broken up, at a clause or a pause if it has one.
_MAX_SENTENCE = to_samples(30)
_CLAUSE_MARK_BONUS = to_samples(0.5)
# Nobody pauses this long between "Dr." and a name, or an ordinal and its noun.
_PAUSE_AFTER_ABBREVIATION = to_samples(0.25)
# Where every noun has a capital, one after "57." is no sign of a sentence, so the pause must be.
_CAPITALISES_NOUNS, _PAUSE_AFTER_NUMBER = ("de", "lb"), to_samples(0.75)


def restore_chinese_punctuation(words: Iterable[TimelineWord]) -> Iterator[TimelineWord]:
    """Add commas and full stops to unpunctuated Chinese, in place, by the speaker's pauses.

    Speakers also pause inside a clause, for up to 0.6 s in read speech. So a brief pause counts
    only in a run of characters that is too long to be one clause. Other languages pass through.
    """
    run: list[TimelineWord] = []
    # A model that has just written a comma is punctuating, and chose to write no other.
    follows_comma = False
    for word in words:
        is_chinese = word.source.language in CHINESE
        if run and (not is_chinese or len(run) == _MAX_RUN_WORDS):
            yield from _punctuate_run(run, follows_comma)
            run, follows_comma = [], False
        if not is_chinese:
            yield word
            continue
        run.append(word)
        if (has_comma := has_clause_mark(word.text)) or has_sentence_mark(word.text):
            yield from _punctuate_run(run, follows_comma or has_comma)
            run, follows_comma = [], has_comma
    yield from _punctuate_run(run, follows_comma)


def split_sentences(words: Iterable[TimelineWord]) -> Iterator[list[TimelineWord]]:
    """Group words into sentences, by punctuation, long pauses and changes of language."""
    sentence: list[TimelineWord] = []
    for word in words:
        if sentence and _is_sentence_end(sentence, word):
            yield sentence
            sentence = []
        sentence.append(word)
        if word.end - sentence[0].start > _MAX_SENTENCE and len(sentence) > 1:
            split = _best_split(sentence)
            yield sentence[:split]
            sentence = sentence[split:]
    if sentence:
        yield sentence


def _punctuate_run(run: list[TimelineWord], is_punctuated: bool) -> list[TimelineWord]:
    offsets = [0, *accumulate(len(word.text) for word in run)]
    text = "".join([word.text for word in run])
    is_too_long = sum(map(is_han, text)) > _LONGEST_CLAUSE
    if is_punctuated and not is_too_long:
        return run
    min_pause = _BRIEF_PAUSE if is_too_long else _CLAUSE_PAUSE
    pauses = {at: _pause(run[at - 1], run[at]) for at in range(1, len(run))}
    if not (candidates := [at for at, pause in pauses.items() if pause >= min_pause]):
        return run
    ends, marked = _clause_ends(text), [0, len(text)]
    for at in sorted(candidates, key=lambda at: -pauses[at]):
        is_full_stop = pauses[at] >= _FULL_STOP_PAUSE
        has_room = min(abs(offsets[at] - other) for other in marked) >= _SHORTEST_CLAUSE
        if offsets[at] in ends and (has_room or pauses[at] >= _CLAUSE_PAUSE):
            run[at - 1].text += "。" if is_full_stop else "，"
            run[at].text = run[at].text.lstrip()
            marked.append(offsets[at])
    return run


def _pause(word: TimelineWord, following: TimelineWord) -> int:
    """Return the pause between two words.

    A space between two characters counts as one: Whisper ends a clause so when it writes no marks.
    """
    is_spaced = following.text[:1] == " " and is_han(word.text[-1:]) and is_han(following.text[1:2])
    return max(following.start - word.end, _CLAUSE_PAUSE * is_spaced)


def _clause_ends(text: str) -> set[int]:
    """Return the word boundaries at which a clause can end: not in a number, or after "和"."""
    import rjieba

    words: list[str] = rjieba.cut(text)
    closed_class = function_words("zh")
    return {
        offset
        for offset, word, after in zip(accumulate(map(len, words)), words, words[1:], strict=False)
        if word not in closed_class
        and after not in CHINESE_ENCLITICS
        and not (word[-1].isnumeric() and after[0].isnumeric())
        and (is_han(word[-1]) or is_han(after[0]))
    }


def _is_sentence_end(sentence: list[TimelineWord], following: TimelineWord) -> bool:
    word = sentence[-1]
    pause = following.start - word.end
    if pause >= _LONG_PAUSE:
        return True
    if following.source is not word.source and following.source.language != word.source.language:
        return True
    if not has_sentence_mark(word.text) or following.text.lstrip()[:1].islower():
        return False
    before, language = sentence[-2].text if len(sentence) > 1 else "", word.source.language
    if not (needed := full_stop_binding(before, word.text, following.text, language)):
        return True
    is_starter = is_sentence_starter(following.text, language)
    may_be_noun = not is_starter and language in _CAPITALISES_NOUNS and word.text[-2].isdigit()
    return (
        is_starter + (pause >= (_PAUSE_AFTER_NUMBER if may_be_noun else _PAUSE_AFTER_ABBREVIATION))
        >= needed
    )


def _best_split(words: list[TimelineWord]) -> int:
    """Return where to split an overlong sentence: at the best break in its later half."""
    last = len(words) - 1
    later_half = range(last, last // 2, -1)
    return max(later_half, key=lambda i: _split_score(words[i - 1], words[i]))


def _split_score(word: TimelineWord, following: TimelineWord) -> int:
    is_marked = has_clause_mark(word.text) or has_sentence_mark(word.text)
    return following.start - word.end + _CLAUSE_MARK_BONUS * is_marked
