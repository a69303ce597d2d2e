"""Divides a stream into utterances, and keeps nothing of those that it has closed."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from stenofarm.speech.backend import Floats
from stenofarm.speech.family import Family, Hypothesis, text_tokens
from stenofarm.speech.guards import GuardedRecogniser
from stenofarm.speech.guards.hearing import Ear
from stenofarm.speech.guards.inventions import DOUBTFUL_NO_SPEECH_PROB
from stenofarm.speech.guards.loops import find_loop
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.scheduling import urgently
from stenofarm.speech.tokenizer import digits_in, is_dictated
from stenofarm.text.unicode import normalise_word
from stenofarm.timebase import Span, complement, to_samples
from stenofarm.transcript.chunks import ChunkResult, ChunkWord, mean_logprob

# MERGED FROM drafting:
# The text of an utterance that is still being spoken.
# Each step decodes all of its audio again. What earlier steps have settled is forced as a prefix.

# The digits that follow show the model that "take" was "six". A longer run is no card number.
_MAX_OPEN_DIGITS = 24
# The model gives such a word less than an even chance.
_DOUBTFUL_WORD_LOGPROB = -0.7


@dataclass(frozen=True)
class Pace:
    chunk: int
    unfixed_chunks: int
    unfixed_tokens: int
    max_new_tokens: int
    # If hearing an utterance takes longer than this, its drafts are hurried.
    patience_seconds: float = inf


@dataclass(frozen=True)
class Partial:
    """`tentative` has any space that comes between the two."""

    settled: str = ""
    tentative: str = ""


class Draft:
    def __init__(self, family: Family, options: RecognitionOptions, pace: Pace) -> None:
        self._family, self._pace = family, pace
        # With the prefix and its language, once there is one.
        self.options = options
        self.settled_words = 0
        # The samples that the last step heard, and the step that last settled a word.
        self.heard = self.settled_by = 0
        # No word settles before there are so many samples.
        self.settles_from = 0
        self._steps = 0
        self._settled_text = ""
        self._last_words: list[str] = []
        # Those that would have settled, but for an open number or a doubtful word.
        self._open_tokens = 0

    def step(self, samples: Floats, is_hurried: bool = False) -> Partial:
        pace = self._pace
        # A late step has more to say.
        chunks = max(round((len(samples) - self.heard) / pace.chunk), 1)
        budget = chunks * pace.max_new_tokens + self._open_tokens
        asked = replace(self.options, draft_tokens=budget, is_hurried=is_hurried)
        (attempt,) = self._family.decode([(samples, asked)])
        self.heard, self._steps = len(samples), self._steps + 1
        words = attempt.result.words[: self._sound_words(attempt)]
        if self._steps >= pace.unfixed_chunks:
            self._settle(attempt, len(words))
        self._last_words = [normalise_word(word.text) for word in words]
        return self.partial(words)

    def partial(self, words: Sequence[ChunkWord]) -> Partial:
        """Take a hypothesis that goes on from the settled words."""
        settled = self._settled_text
        tentative = "".join(word.text for word in words[self.settled_words :])
        return Partial(settled, tentative if settled else tentative.lstrip())

    def _sound_words(self, attempt: Hypothesis) -> int:
        result = attempt.result
        if result.no_speech_prob > DOUBTFUL_NO_SPEECH_PROB:
            return self.settled_words
        loop = find_loop(result.words)
        return len(result.words) if loop is None else max(loop, self.settled_words)

    def _settle(self, attempt: Hypothesis, sound_words: int) -> None:
        """Only whole words settle, and so only whole characters. The last may be cut short."""
        starts = attempt.word_starts[:sound_words]
        last_fixed = len(text_tokens(attempt.generation)) - self._pace.unfixed_tokens
        # A token may hold the end of one word and the start of the next.
        ends = [i for i in range(1, len(starts)) if starts[i - 1] < starts[i] <= last_fixed]
        words = attempt.result.words[:sound_words]
        most = min(_start_of_open_number(words), self._first_doubtful(words))
        if self.heard < self.settles_from:
            most = 0
        count = max((i for i in ends if i <= most), default=0)
        open_from = max(count, self.settled_words)
        self._open_tokens = (
            starts[ends[-1]] - starts[open_from] if ends and ends[-1] > open_from else 0
        )
        if count > self.settled_words:
            prefix = attempt.generation.part(0, starts[count])
            self.options = replace(self.options, prefix=prefix, language=attempt.result.language)
            self.settled_words, self.settled_by = count, self.heard
            self._settled_text = "".join(word.text for word in words[:count]).lstrip()

    def _first_doubtful(self, words: Sequence[ChunkWord]) -> int:
        """Give the index of the first new word that is doubtful and that the last step lacked.

        It may settle once two steps agree on it, as in LocalAgreement (arxiv.org/abs/2005.11185).
        """
        last = self._last_words[self.settled_words :]
        for index, word in enumerate(words[self.settled_words :], self.settled_words):
            if word.logprob < _DOUBTFUL_WORD_LOGPROB and normalise_word(word.text) not in last:
                return index
        return len(words)


def ends_in_number(words: Sequence[ChunkWord]) -> bool:
    """Say whether the last words are digits or letters that more may follow.

    The very last may be one that was misheard.
    """
    texts = [word.text for word in words[-4:]]
    is_spelled = len(texts) > 1 and all(
        len(normalise_word(text)) == 1 and text.isascii() for text in texts[-2:]
    )
    return is_spelled or any(map(is_dictated, texts[-1:])) or sum(map(is_dictated, texts)) > 1


def _start_of_open_number(words: Sequence[ChunkWord]) -> int:
    """Give the index of the first word of a number that is being read, or else of the end.

    A word among the digits, or just before them, may be one that was misheard.
    """
    if not ends_in_number(words):
        return len(words)
    start = len(words)
    while any(digits_in(word.text) for word in words[max(start - 3, 0) : start]):
        start -= 1
    digits = sum(len(digits_in(word.text)) for word in words[start:])
    return max(start - 2, 0) if digits <= _MAX_OPEN_DIGITS else len(words)


# MERGED FROM stream:

_LOOK_EVERY = to_samples(0.1)
_PAUSE = to_samples(0.6)
# A number is read in groups. The model often takes a group that it hears alone for doubtful words.
_PAUSE_AFTER_DIGITS = to_samples(1.5)
_SHORT_UTTERANCE, _DOUBTFUL_LOGPROB = to_samples(4), -0.8
# From this length on, a breath will do for a pause.
_LONG_UTTERANCE, _BREATH = to_samples(15), to_samples(0.25)
_MAX_UTTERANCE = to_samples(28)
# The detector is late for soft beginnings, and early for soft ends.
_LEAD, _TAIL = to_samples(1), to_samples(0.3)


@dataclass(frozen=True)
class Closed:
    """All before the end of `span` is done with. There is no `result` if nothing was said."""

    span: Span
    result: ChunkResult | None = None


class Stream:
    """`start` is the first sample's place in the whole stream."""

    def __init__(
        self, family: Family, options: RecognitionOptions, pace: Pace, start: int = 0
    ) -> None:
        self._family, self._options, self._pace = family, options, pace
        self._recogniser, self._ear = GuardedRecogniser(family), Ear()
        self._start, self._samples = start, np.zeros(0, np.float32)
        self._unheard = 0
        # In seconds, of the hearings that were not hurried. One slow hearing may be chance.
        self._quickest = inf
        self._draft = Draft(family, options, pace)
        # The utterance up to a pause that has been too short to close it.
        self._open = Closed(Span(0, 0))

    def hear(self, samples: Floats, is_last: bool = False) -> Iterator[Partial | Closed]:
        """Take all that has arrived. The more that is, the bigger the steps."""
        self._samples = np.concatenate([self._samples, samples])
        self._unheard += len(samples)
        if self._unheard < _LOOK_EVERY and not is_last:
            return
        self._unheard = 0
        while len(self._samples):
            with urgently():
                event = self._advance(is_last)
            if event is None:
                return
            yield event

    def _advance(self, is_last: bool) -> Partial | Closed | None:
        window, draft = self._samples[:_MAX_UTTERANCE], self._draft
        is_all = is_last and len(window) == len(self._samples)
        speech = self._ear.speech(window)
        if not speech and not draft.heard:
            skipped = len(window) if is_all else len(window) - _LEAD
            return self._close(skipped) if skipped >= (1 if is_all else _LEAD) else None
        if is_all or not speech:
            return self._close(len(window), self._transcribe(window))
        if pause := self._last_pause(speech, len(window)):
            return self._at_pause(window, pause)
        if len(window) == _MAX_UTTERANCE:
            return self._break_off(window)
        if len(window) - (draft.heard or speech[0].start) >= self._pace.chunk:
            return self._step(window)
        return None

    def _last_pause(self, speech: list[Span], length: int) -> Span | None:
        """The last, so that a worker that is behind catches up in few steps."""
        least = _BREATH if length > _LONG_UTTERANCE else _PAUSE
        pauses = [
            pause
            for pause in complement(speech, Span(speech[0].start, length))
            if pause.length >= (_PAUSE_AFTER_DIGITS if pause.start < self._open.span.end else least)
            # Settled words may lie after an earlier one.
            and pause.end >= self._draft.settled_by
        ]
        return pauses[-1] if pauses else None

    def _at_pause(self, window: Floats, pause: Span) -> Partial | Closed:
        known = self._open.span.end
        if pause.start < known <= pause.end and self._draft.settled_by <= known:
            return self._close(known, self._open.result)
        end = pause.start + min(pause.length // 2, _TAIL)
        result = self._transcribe(window[:end])
        may_go_on = pause.length < _PAUSE_AFTER_DIGITS and len(window) <= _LONG_UTTERANCE
        is_doubtful = bool(result.words) and mean_logprob(result.words) < _DOUBTFUL_LOGPROB
        needs_context = ends_in_number(result.words) or (is_doubtful and end <= _SHORT_UTTERANCE)
        if not (may_go_on and needs_context):
            return self._close(end, result)
        self._open = Closed(Span(0, end), result)
        if is_doubtful:
            self._draft.settles_from = end + _SHORT_UTTERANCE
        self._draft.heard = max(self._draft.heard, end)
        return self._draft.partial(result.words)

    def _break_off(self, window: Floats) -> Closed:
        """Speech without a pause is cut between two words, and its end is heard again."""
        result, limit = self._transcribe(window), len(window) - _LEAD
        count = max(sum(word.end <= limit for word in result.words), self._draft.settled_words)
        kept, rest = result.words[:count], result.words[count:]
        reached = kept[-1].end if kept else 0
        end = max(limit if not rest else min(limit, rest[0].start), reached, _LEAD)
        unreliable = [Span(s.start, min(s.end, end)) for s in result.unreliable if s.start < end]
        return self._close(end, result.model_copy(update={"words": kept, "unreliable": unreliable}))

    def _step(self, window: Floats) -> Partial:
        if self._pace.patience_seconds < self._quickest < inf:
            return self._draft.step(window, is_hurried=True)
        with self._timed():
            return self._draft.step(window)

    def _transcribe(self, samples: Floats) -> ChunkResult:
        options = self._draft.options
        with self._timed():
            (result,) = self._recogniser.transcribe([samples], options)
        if options.prefix and result.unreliable:
            # Words that settled wrongly can lead the decoder away from the rest.
            (fresh,) = self._recogniser.transcribe([samples], replace(options, prefix=None))
            return result if fresh.unreliable else fresh
        return result

    @contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._quickest = min(self._quickest, time.monotonic() - start)

    def _close(self, length: int, result: ChunkResult | None = None) -> Closed:
        span = Span(self._start, self._start + length)
        self._start, self._samples = span.end, self._samples[length:]
        self._draft = Draft(self._family, self._options, self._pace)
        self._open = Closed(Span(0, 0))
        return Closed(span, result)


# MERGED FROM live:
# Transcribes audio as it arrives, for any family and back end.
