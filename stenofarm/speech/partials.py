"""The partial hypotheses of an utterance that is still being spoken, and how their words settle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import inf

import numpy as np

from stenofarm.speech.backend import Floats
from stenofarm.speech.family import DecodeRequest, Family, Hypothesis, Prefix, assumed_language
from stenofarm.speech.guards.fallback import join_words
from stenofarm.speech.guards.loops import find_repetition_loop
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.tokenizer import digits_in, is_dictated
from stenofarm.text.unicode import normalise_word
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkResult, ChunkWord

# The digits that follow show the model that "take" was "six". A longer run is no card number.
_MAX_OPEN_DIGITS = 24
_SURE_PROBABILITY = 0.9
# A monotonic model's step decodes at most this much. It begins a little before the words that it
# is to write, as the first words of a window are the least reliable.
_MAX_WINDOW, _OVERLAP = to_samples(8), to_samples(2)
# Left context fills a step's audio, and a final's, up to a length. Of that, it is at most a share.
_STEP_AUDIO, _FINAL_AUDIO, _CONTEXT_SHARE = to_samples(6), to_samples(10), 0.6
_MIN_CONTEXT = to_samples(1)
_CONTEXT_MARGIN = to_samples(0.2)
# So many words that a hypothesis lacks are missed speech. One may only be timed differently.
_MIN_MISSED_WORDS = 2
# Between two hypotheses of one word.
_MAX_TIME_SHIFT = to_samples(0.5)


@dataclass(frozen=True)
class StreamConfig:
    """A stream's decoding settings, from its options. Lengths are in samples."""

    chunk: int
    unfixed_chunks: int
    unfixed_tokens: int
    max_new_tokens: int
    # If decoding takes longer than this, partials ask for a short window.
    slow_seconds: float = inf
    pause: int = to_samples(0.6)
    speech_events: bool = False
    silence: int | None = None


class PartialDecoder:
    """Decodes an utterance that is still being spoken, and settles its words from the start.

    Where the family `forces_prefix`, all but the last few tokens settle, and are forced from then
    on. A doubtful word waits until two successive hypotheses have it. Without a forced prefix every
    word does. That is LocalAgreement (Liu et al. 2020, arxiv.org/abs/2005.11185).

    A monotonic model's times can be trusted, so it decodes only a window at the end of the audio.
    `left_context` is from `next_left_context` of the utterance before.
    """

    def __init__(
        self,
        family: Family,
        options: RecognitionOptions,
        config: StreamConfig,
        left_context: Floats | None = None,
    ) -> None:
        self._family, self.options, self.config = family, options, config
        self._left_context = left_context
        self._forces_prefix = family.capabilities.forces_prefix
        self._prefix: Prefix | None = None
        self.settled: list[ChunkWord] = []
        # The samples in the last step, and in the last that settled a word.
        self.decoded = self.settled_at = 0
        # No word settles before there are so many samples.
        self.settles_from = 0
        self._steps = 0
        self._previous: list[ChunkWord] = []
        self._is_windowed = family.thresholds.is_monotonic and not self._forces_prefix
        # Those that would have settled, but for an open number or a doubtful word.
        self._held_tokens = 0

    def request(self, samples: Floats, length: int = _FINAL_AUDIO) -> DecodeRequest:
        room, context = min(length - len(samples), int(_CONTEXT_SHARE * length)), self._left_context
        context = context[-room:] if context is not None and room >= _MIN_CONTEXT else None
        return DecodeRequest(samples, self.options, prefix=self._prefix, left_context=context)

    def next_left_context(self, samples: Floats, result: ChunkResult | None) -> Floats | None:
        """Return the next utterance's left context, when this one has closed with `result`."""
        if not result or not result.words:
            return self._left_context
        if result.fallback_models or not self._family.thresholds.is_monotonic:
            return None
        start, end = result.words[0].start - _CONTEXT_MARGIN, result.words[-1].end + _CONTEXT_MARGIN
        earlier = samples[:0] if self._left_context is None else self._left_context
        return np.concatenate([earlier, samples[max(start, 0) : end]])[-_FINAL_AUDIO:]

    def _window(self, length: int) -> tuple[int, list[ChunkWord]]:
        """Return where a step's audio starts, and the words that it takes from earlier steps."""
        if not self._is_windowed:
            return 0, self.settled
        earliest = min(length, self.decoded + self.config.chunk) - _MAX_WINDOW
        old = sum(word.end <= earliest + _OVERLAP for word in self._previous)
        kept = self._previous[: max(old, len(self.settled))]
        start = max((kept[-1].end if kept else 0) - _OVERLAP, earliest, 0)
        return start, kept

    def step(self, samples: Floats, short_window: bool = False) -> ChunkResult:
        """Return the hypothesis of the utterance so far, which begins with the settled words."""
        config = self.config
        # A late step has more to decode.
        chunks = max(round((len(samples) - self.decoded) / config.chunk), 1)
        budget = chunks * config.max_new_tokens + self._held_tokens if self._forces_prefix else None
        start, kept = self._window(len(samples))
        request = self.request(samples, _STEP_AUDIO).within(Span(start, len(samples)))
        request = replace(request, max_new_tokens=budget, short_window=short_window)
        hypothesis = self._family.decode([request])[0].shifted(start)
        # The fallback model's cost is the same for any length, and it needs whole sentences.
        if hypothesis.model or any(part.model for _, part in hypothesis.parts):
            self._is_windowed = False
        self.decoded, self._steps = len(samples), self._steps + 1
        words = self._splice(kept, hypothesis.words)
        thresholds = hypothesis.thresholds or self._family.thresholds
        if thresholds.is_no_speech(hypothesis):
            words = words[: len(kept)]
        elif not thresholds.is_monotonic and (loop := find_repetition_loop(words)) is not None:
            words = words[: max(loop, len(self.settled))]
        if self._steps >= config.unfixed_chunks:
            self._settle(hypothesis, words)
        if self._is_windowed:
            words = _with_missed_end(words, self._previous)
        self._previous = words
        can = self._family.capabilities
        language = hypothesis.language or assumed_language(can, self.options)
        return ChunkResult(
            words=words,
            language=language,
            language_probabilities=hypothesis.language_probabilities,
            no_speech_prob=hypothesis.no_speech_prob or 0,
            fallback_models={language: hypothesis.model} if hypothesis.model else {},
            spoken_form=can.spoken_form,
        )

    def after_settled(self, words: list[ChunkWord]) -> list[ChunkWord]:
        """Make the whole utterance's `words` begin with the settled ones.

        Those that were not forced are spliced in, up to any speech that they had missed.
        """
        if not self._forces_prefix:
            self.settled = _before_missed_speech(self.settled, words)
        return self._splice(self.settled, words)

    def resume_from(self, result: ChunkResult, length: int) -> None:
        """Go on from a decoding of the first `length` samples that did not close the utterance."""
        self.decoded = max(self.decoded, length)
        if self._is_windowed:
            self._previous = result.words

    def _splice(self, kept: list[ChunkWord], words: list[ChunkWord]) -> list[ChunkWord]:
        if self._forces_prefix or not kept:
            return words
        end = kept[-1].end
        later = [w.at(max(w.start, end), max(w.end, end + 1)) for w in _after(kept[-1], words)]
        # Its capital has to suit the punctuation that was kept, which this hypothesis may not have.
        for word, earlier in zip(later, self._previous[len(kept) :][:1], strict=False):
            later[0] = _with_capital_of(earlier, word)
        return join_words(kept, later)

    def _settle(self, hypothesis: Hypothesis, words: list[ChunkWord]) -> None:
        """Settle whole words only, and so whole characters. The last word may be cut short."""
        offsets = hypothesis.token_offsets
        if not self._forces_prefix:
            offsets = list(accumulate((word.token_count for word in words), initial=0))
        last_fixed = offsets[-1] - self.config.unfixed_tokens
        # A token may hold the end of one word and the start of the next.
        ends = [i for i in range(1, len(words)) if offsets[i - 1] < offsets[i] <= last_fixed]
        most = min(_start_of_open_number(words), self._first_unstable(words))
        count = max((i for i in ends if i <= most and self.decoded >= self.settles_from), default=0)
        held = max(count, len(self.settled))
        self._held_tokens = offsets[ends[-1]] - offsets[held] if ends and ends[-1] > held else 0
        if count > len(self.settled):
            self.settled, self.settled_at = words[:count], self.decoded
            if self._forces_prefix:
                self._prefix = Prefix(hypothesis.state, offsets[count])
            if self._family.capabilities.forces_language and _settles_language(hypothesis):
                self.options = replace(self.options, language=hypothesis.language)

    def _first_unstable(self, words: Sequence[ChunkWord]) -> int:
        """Return the index of the first unsettled word that the next step must confirm."""
        first, threshold = len(self.settled), self._family.thresholds.unstable_word_logprob
        previous = [normalise_word(word.text) for word in self._previous]
        for index, word in enumerate(words[first:], first):
            if self._forces_prefix:
                agreeing, is_sure = previous[first:], word.logprob >= threshold
            else:
                agreeing, is_sure = previous[index : index + 1], False
            if not is_sure and normalise_word(word.text) not in agreeing:
                return index
        return len(words)


def _after(last: ChunkWord, words: list[ChunkWord]) -> list[ChunkWord]:
    """Return the words that follow `last`, which is from another hypothesis.

    Times alone would repeat or drop a word that the two have timed differently.
    """
    distances = [
        (abs(word.end - last.end), index)
        for index, word in enumerate(words)
        if normalise_word(word.text) == normalise_word(last.text)
    ]
    if distances and (nearest := min(distances))[0] <= _MAX_TIME_SHIFT:
        return words[nearest[1] + 1 :]
    return [word for word in words if (word.start + word.end) // 2 >= last.end]


def _before_missed_speech(settled: list[ChunkWord], words: list[ChunkWord]) -> list[ChunkWord]:
    """Return the settled words up to the first pause among them in which `words` has several."""
    for index, following in enumerate(settled):
        start = settled[index - 1].end if index else 0
        if sum(start <= w.start and w.end <= following.start for w in words) >= _MIN_MISSED_WORDS:
            return settled[:index]
    return settled


def _with_missed_end(words: list[ChunkWord], previous: list[ChunkWord]) -> list[ChunkWord]:
    """Add the previous step's last words, if this one has stopped short of several of them."""
    later = [word for word in previous if not words or word.start >= words[-1].end]
    return join_words(words, later) if len(later) >= _MIN_MISSED_WORDS else words


def _with_capital_of(earlier: ChunkWord, word: ChunkWord) -> ChunkWord:
    """Give a word the first letter of `earlier`, if that is the same word."""
    old, new = earlier.text.lstrip(), word.text.lstrip()
    if normalise_word(old) != normalise_word(new) or old[:1].lower() != new[:1].lower():
        return word
    return word.model_copy(update={"text": word.text.replace(new[:1], old[:1], 1)})


def _settles_language(hypothesis: Hypothesis) -> bool:
    """Return whether the rest of the utterance can be given this language, to save detecting it.

    A family that routes between models need not stick to one, and still finds a foreign passage.
    But a wrong language would stay, and the fallback's would keep the primary model out.
    """
    if not hypothesis.language or not hypothesis.is_routed:
        return bool(hypothesis.language)
    is_sure = hypothesis.language_probabilities[hypothesis.language] >= _SURE_PROBABILITY
    return is_sure and not (hypothesis.model or hypothesis.parts or hypothesis.is_untranscribed)


def ends_in_number(words: Sequence[ChunkWord]) -> bool:
    """Return whether the last words are digits or letters. The very last may be misrecognised."""
    texts = [word.text for word in words[-4:]]
    is_spelled = len(texts) > 1 and all(
        len(normalise_word(text)) == 1 and text.isascii() for text in texts[-2:]
    )
    return is_spelled or any(map(is_dictated, texts[-1:])) or sum(map(is_dictated, texts)) > 1


def _start_of_open_number(words: Sequence[ChunkWord]) -> int:
    """Return the index of the first word of a number that is being read, or else of the end.

    A word among the digits, or just before them, may be a misrecognised digit.
    """
    if not ends_in_number(words):
        return len(words)
    start = len(words)
    while any(digits_in(word.text) for word in words[max(start - 3, 0) : start]):
        start -= 1
    digits = sum(len(digits_in(word.text)) for word in words[start:])
    return max(start - 2, 0) if digits <= _MAX_OPEN_DIGITS else len(words)
