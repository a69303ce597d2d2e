"""Finds speech that a model skipped, and mends the word times beside it."""

import re
from collections.abc import Sequence
from itertools import pairwise

from stenofarm.speech.guards.hearing import Guard, Hearing, Listener
from stenofarm.speech.guards.inventions import DOUBTFUL_NO_SPEECH_PROB, has_wild_logprob, phrases
from stenofarm.speech.tokenizer import is_dictated
from stenofarm.speech.word_timing import count_syllables
from stenofarm.text.unicode import has_clause_mark, has_sentence_mark, normalise_word
from stenofarm.timebase import Span, complement, to_samples, union
from stenofarm.transcript.chunks import ChunkWord

# Less speech than this between two words is a filler, or an error in their times.
_MIN_SKIPPED_SPEECH = to_samples(1)
# But beside a number it may be a group of digits, above all one that is repeated.
_MIN_SKIPPED_GROUP = to_samples(0.6)
# A translation's words come in another order, and lie only roughly over their sound.
_MIN_UNTRANSLATED_SPEECH = to_samples(3)
# The VAD is late for a soft beginning.
_HOLE_MARGIN = to_samples(1)
_LONG_HOLE = to_samples(4)
_MAX_STRAY_WORDS = 2
_MAX_CRAMMED_STRAY_WORDS = 8
# Two words in this time have no sound of their own.
_CRAMMED_PAIR = to_samples(0.12)
_OPENER_PAUSE = to_samples(0.3)
# A drawn-out "And... um" takes as long as a short sentence, and has fewer than these.
_MIN_SENTENCE_SYLLABLES = 5
_MAX_PAUSE = to_samples(1)
_MIN_UTTERANCE = to_samples(0.8)
_MIN_ANSWER = to_samples(0.3)
_LONG_HESITATION = to_samples(3)
_FILLER = re.compile(
    r"u+h*m+|u+h+|m+h*m+|h+u?m+|e+r+m*|e+m+|[aeäöøэ]+h+m*|eu+h+|э+м*|[嗯呃啊え]ー*"
)


def find_holes(listener: Listener, span: Span, words: Sequence[ChunkWord]) -> list[Span]:
    """Give the speech in `span` that has no words. The detector hears only the gaps."""
    if Guard.HOLES not in listener.guards:
        return []
    is_translated = listener.options.task == "translate" and words
    usual = _MIN_UNTRANSLATED_SPEECH if is_translated else _MIN_SKIPPED_SPEECH
    dictated = [] if is_translated else [word for word in words if is_dictated(word.text)]
    edges = {edge for word in dictated for edge in (word.start, word.end)}
    holes = []
    for gap in complement((Span(word.start, word.end) for word in words), span):
        least = _MIN_SKIPPED_GROUP if edges & {gap.start, gap.end} else usual
        speech = listener.speech_in(gap) if gap.length >= least else []
        if sum(each.length for each in speech) >= least:
            start, end = speech[0].start - _HOLE_MARGIN, speech[-1].end + _HOLE_MARGIN
            holes.append(Span(max(start, gap.start), min(end, gap.end)))
    return holes


def utterances_in(
    listener: Listener, hole: Span, failed: Hearing, unheard: Sequence[ChunkWord]
) -> list[Span]:
    """Give the speech in `hole` that is worth a warning. `unheard` are the new words of `failed`.

    The VAD also fires on "um" and on some music. So it takes more speech to raise a warning where
    the model found only fillers, or would rather have written "[Music]".
    """
    speech = listener.speech_in(hole)
    if failed.words and (has_wild_logprob(failed.words) or all(map(is_filler, unheard))):
        least = _LONG_HESITATION
    elif failed.result.no_speech_prob > DOUBTFUL_NO_SPEECH_PROB:
        least = _MIN_UTTERANCE
    else:
        least = _MIN_ANSWER
    return [
        run
        for run in union(speech, bridge=_MAX_PAUSE)
        if sum(each.length for each in speech if run.start <= each.start < run.end) >= least
    ]


def brief_utterance(listener: Listener, chunk: Span) -> list[Span]:
    """Give the speech of a chunk that is too short to have a hole, if it is mostly speech."""
    if Guard.HOLES not in listener.guards or chunk.length > 2 * _MIN_SKIPPED_SPEECH:
        return []
    speech = listener.speech_in(chunk)
    is_speech = sum(each.length for each in speech) >= max(_MIN_ANSWER, chunk.length // 2)
    return union(speech, bridge=_MAX_PAUSE) if is_speech else []


def find_strays(words: Sequence[ChunkWord], holes: Sequence[Span]) -> list[ChunkWord]:
    """Give a last phrase that runs straight into a long hole, if it is short or crammed.

    It was most likely said at the hole's end, and would come twice when the hole is filled.
    """
    if not words or not holes or holes[-1].length < _LONG_HOLE or holes[-1].start != words[-1].end:
        return []
    first = max(
        (i for i, word in enumerate(words[:-1], 1) if has_sentence_mark(word.text)), default=0
    )
    sentence = list(words[first:])
    is_crammed = any(b.end - a.start <= _CRAMMED_PAIR for a, b in pairwise(sentence))
    if is_crammed and len(sentence) <= _MAX_CRAMMED_STRAY_WORDS:
        return sentence
    *_, last = phrases(words)
    return last if len(last) <= _MAX_STRAY_WORDS else []


def rejoin_openers(listener: Listener, words: Sequence[ChunkWord]) -> list[ChunkWord]:
    """Move a word that opens a phrase to the rest of it, if that leaves a hole where it was.

    A decoder that skips a sentence still looks at that sentence while it writes the first word of
    the next. Left there, the word would hide the hole, or be parted from its own when it is filled.
    """
    words = list(words)
    for index in range(len(words) - 1):
        opener, following = words[index : index + 2]
        if _ends_phrase(opener) or (index and not _ends_phrase(words[index - 1])):
            continue
        if following.start - opener.end >= _OPENER_PAUSE and _covers_hole(
            listener, opener, following
        ):
            share = len(opener.text) / len(opener.text + following.text)
            middle = following.start + round(share * (following.end - following.start))
            words[index] = opener.at(following.start, middle)
            words[index + 1] = following.at(middle, following.end)
    return words


def _covers_hole(listener: Listener, opener: ChunkWord, following: ChunkWord) -> bool:
    """Say whether there is a hole after `opener`, or a short sentence that it lies over."""
    if find_holes(listener, Span(opener.end, following.start), []):
        return True
    between = Span(opener.start, following.start)
    if is_dictated(opener.text) or not find_holes(listener, between, []):
        return False
    speech = (listener.samples[span.start : span.end] for span in listener.speech_in(between))
    return sum(map(count_syllables, speech)) >= _MIN_SENTENCE_SYLLABLES


def said_first(retry: Sequence[ChunkWord], opener: ChunkWord) -> int:
    """Give how many words of a retry are `opener` and fillers before it, or 0 if it has others."""
    for count, word in enumerate(retry, 1):
        if normalise_word(word.text) == normalise_word(opener.text):
            return count
        if not is_filler(word):
            break
    return 0


def is_filler(word: ChunkWord) -> bool:
    return bool(_FILLER.fullmatch(normalise_word(word.text)))


def _ends_phrase(word: ChunkWord) -> bool:
    return has_sentence_mark(word.text) or has_clause_mark(word.text)
