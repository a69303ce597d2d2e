"""Finds speech that a model skipped, and mends the word times beside it."""

from collections.abc import Sequence

from stenofarm.speech.guards.hearing import Hearing, Listener
from stenofarm.speech.guards.inventions import denies_speech, phrases
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkWord
from stenofarm.transcript.spans import complement, union
from stenofarm.transcript.writing import has_clause_mark, has_sentence_mark

# Less speech than this between two words is a filler, or an error in their times.
_MIN_SKIPPED_SPEECH = to_samples(1)
# A translation's words come in another order, and lie only roughly over their sound.
_MIN_UNTRANSLATED_SPEECH = to_samples(3)
_HOLE_MARGIN = to_samples(0.3)
_LONG_HOLE = to_samples(4)
_MAX_STRAY_WORDS = 2
_MAX_PAUSE = to_samples(1)
_MIN_UTTERANCE = to_samples(0.8)
_MIN_ANSWER = to_samples(0.3)


def find_holes(listener: Listener, span: Span, words: Sequence[ChunkWord]) -> list[Span]:
    """Give the speech in `span` that has no words. The detector hears only the gaps."""
    is_translated = listener.options.task == "translate" and words
    least = _MIN_UNTRANSLATED_SPEECH if is_translated else _MIN_SKIPPED_SPEECH
    holes = []
    for gap in complement((Span(word.start, word.end) for word in words), span):
        speech = listener.speech_in(gap) if gap.length >= least else []
        if sum(each.length for each in speech) >= least:
            start, end = speech[0].start - _HOLE_MARGIN, speech[-1].end + _HOLE_MARGIN
            holes.append(Span(max(start, gap.start), min(end, gap.end)))
    return holes


def utterances_in(listener: Listener, hole: Span, failed: Hearing) -> list[Span]:
    """Blips are what the detector makes of music, and also of answers such as "yes"."""
    speech = listener.speech_in(hole)
    least = _MIN_UTTERANCE if denies_speech(failed) else _MIN_ANSWER
    return [
        run
        for run in union(speech, bridge=_MAX_PAUSE)
        if sum(each.length for each in speech if run.start <= each.start < run.end) >= least
    ]


def find_strays(words: Sequence[ChunkWord], holes: Sequence[Span]) -> list[ChunkWord]:
    """Give a last short phrase that runs straight into a long hole.

    It was most likely said at the hole's end, and would come twice when the hole is filled.
    """
    if not words or not holes or holes[-1].length < _LONG_HOLE or holes[-1].start != words[-1].end:
        return []
    *_, last = phrases(words)
    return last if len(last) <= _MAX_STRAY_WORDS else []


def rejoin_openers(words: Sequence[ChunkWord], holes: Sequence[Span]) -> list[ChunkWord]:
    """Move a word that opens a phrase, and stands alone before a hole, to the rest of its phrase.

    A decoder that skips a sentence still looks at that sentence while it writes the first word of
    the next. Left there, the word would be parted from its own when the hole is filled.
    """
    words = list(words)
    for hole in holes:
        index = sum(word.end <= hole.start for word in words) - 1
        if not 0 <= index < len(words) - 1 or _ends_phrase(words[index]):
            continue
        if index == 0 or _ends_phrase(words[index - 1]):
            opener, following = words[index : index + 2]
            middle = (following.start + following.end) // 2
            words[index] = opener.at(following.start, middle)
            words[index + 1] = following.at(middle, following.end)
    return words


def _ends_phrase(word: ChunkWord) -> bool:
    return has_sentence_mark(word.text) or has_clause_mark(word.text)
