"""Groups timed words into sentences."""

from collections.abc import Iterable, Iterator

from stenofarm.text.unicode import has_clause_mark, has_sentence_mark
from stenofarm.timebase import to_samples
from stenofarm.transcript.abbreviations import binding, is_sentence_starter
from stenofarm.transcript.chunks import PlacedWord

_LONG_PAUSE = to_samples(2)
# Speech that the model left unpunctuated is broken up, at a clause or a pause if it has one.
_MAX_SENTENCE = to_samples(30)
_CLAUSE_WORTH = to_samples(0.5)
# Nobody pauses this long between "Dr." and a name, or an ordinal and its noun.
_SENTENCE_PAUSE = to_samples(0.25)
# Where every noun has a capital, one after "57." is no sign of a sentence, so the pause must be.
_CAPITALISES_NOUNS, _PAUSE_AFTER_NUMBER = ("de", "lb"), to_samples(0.75)


def find_sentences(words: Iterable[PlacedWord]) -> Iterator[list[PlacedWord]]:
    held: list[PlacedWord] = []
    for word in words:
        if held and _ends(held, word):
            yield held
            held = []
        held.append(word)
        if word.end - held[0].start > _MAX_SENTENCE and len(held) > 1:
            split = _best_break(held)
            yield held[:split]
            held = held[split:]
    if held:
        yield held


def _ends(sentence: list[PlacedWord], following: PlacedWord) -> bool:
    word = sentence[-1]
    pause = following.start - word.end
    if pause >= _LONG_PAUSE:
        return True
    if following.source is not word.source and following.source.language != word.source.language:
        return True
    if not has_sentence_mark(word.text) or following.text.lstrip()[:1].islower():
        return False
    before, language = sentence[-2].text if len(sentence) > 1 else "", word.source.language
    if not (needed := binding(before, word.text, following.text, language)):
        return True
    is_starter = is_sentence_starter(following.text, language)
    may_be_noun = not is_starter and language in _CAPITALISES_NOUNS and word.text[-2].isdigit()
    return (
        is_starter + (pause >= (_PAUSE_AFTER_NUMBER if may_be_noun else _SENTENCE_PAUSE)) >= needed
    )


def _best_break(words: list[PlacedWord]) -> int:
    last = len(words) - 1
    later_half = range(last, last // 2, -1)
    return max(later_half, key=lambda i: _break_merit(words[i - 1], words[i]))


def _break_merit(word: PlacedWord, following: PlacedWord) -> int:
    is_marked = has_clause_mark(word.text) or has_sentence_mark(word.text)
    return following.start - word.end + _CLAUSE_WORTH * is_marked
