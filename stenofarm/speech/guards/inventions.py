"""Spots words that nobody said, such as "Thanks for watching" over silence or music."""

from collections.abc import Iterator, Sequence

from stenofarm.speech.guards.hearing import Guard, Hearing, Listener
from stenofarm.text.unicode import has_sentence_mark
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkWord, mean_logprob

# OpenAI's thresholds for calling a window silent, and a decoding a failure.
DOUBTFUL_NO_SPEECH_PROB = 0.6
DOUBTFUL_LOGPROB = -1.0
# The model would rather have written something that is suppressed, such as "[Music]".
_WILD_LOGPROB = -2.5
_MIN_MUMBLE = to_samples(0.3)
# Some checkpoints never call a window silent, and are sure of a short stock phrase instead.
_MAX_STOCK_PHRASE_WORDS = 8
_PHRASE_PAUSE = to_samples(1)
# A word's time may be so far from its sound.
_REACH = to_samples(0.4)


def believable(listener: Listener, hearing: Hearing, is_retry: bool) -> list[ChunkWord]:
    """A retry is of audio that has already gone wrong, so its words get less benefit of doubt."""
    if Guard.HALLUCINATIONS not in listener.guards:
        return hearing.words
    is_suspect = is_retry or hearing.result.no_speech_prob > DOUBTFUL_NO_SPEECH_PROB
    if not hearing.words or (is_suspect and _is_baseless(listener, hearing)):
        return []
    return [
        word
        for phrase in phrases(hearing.words)
        if not _is_invented(listener, phrase)
        for word in phrase
    ]


def has_wild_logprob(words: list[ChunkWord]) -> bool:
    """Say whether the words are a wild guess, which the model makes at noise and music."""
    return len(words) <= _MAX_STOCK_PHRASE_WORDS and mean_logprob(words) < _WILD_LOGPROB


def phrases(words: Sequence[ChunkWord]) -> Iterator[list[ChunkWord]]:
    first = 0
    for after, word in enumerate(words, 1):
        if (
            after == len(words)
            or has_sentence_mark(word.text)
            or words[after].start - word.end >= _PHRASE_PAUSE
        ):
            yield list(words[first:after])
            first = after


def _is_baseless(listener: Listener, hearing: Hearing) -> bool:
    return mean_logprob(hearing.words) < DOUBTFUL_LOGPROB or _is_mute(listener, hearing.span)


def _is_invented(listener: Listener, phrase: list[ChunkWord]) -> bool:
    logprob, is_short = mean_logprob(phrase), len(phrase) <= _MAX_STOCK_PHRASE_WORDS
    start, end = phrase[0].start, phrase[-1].end
    around = Span(start - _REACH, end + _REACH)
    if has_wild_logprob(phrase):
        # Over speech it is a mumble, and the best guess at it stays.
        speech = sum(span.length for span in listener.speech_in(around))
        return speech < max((end - start) / 2, _MIN_MUMBLE)
    return (is_short or logprob < DOUBTFUL_LOGPROB) and _is_mute(listener, around)


def _is_mute(listener: Listener, span: Span) -> bool:
    return listener.options.vad and not listener.speech_in(span)
