"""Writes a live stream's messages, and keeps its short utterances in the stream's languages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from stenofarm.schemas import LiveOptions
from stenofarm.speech.backend import Floats
from stenofarm.speech.family import Attempt, Family
from stenofarm.speech.live.drafting import Partial
from stenofarm.speech.live.stream import Closed
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import to_samples, to_seconds
from stenofarm.transcript.chunks import ChunkResult
from stenofarm.transcript.clauses import with_clause_marks
from stenofarm.transcript.placed import place
from stenofarm.transcript.segments import segment_fields
from stenofarm.transcript.vote import doubtful_language, is_doubtful
from stenofarm.transcript.wording import Wording, reworded
from stenofarm.transcript.writing import HAN, KANA

Message = dict[str, Any]

# Longer audio is evidence enough to outweigh what was spoken before.
_SHORT_UTTERANCE = to_samples(5)
# A character's traditional form may depend on the next few.
_OPEN_PHRASE = re.compile(f"[{HAN}]{{1,3}}$")
_HAN, _KANA = re.compile(f"[{HAN}]"), re.compile(f"[{KANA}]")


class LanguageHistory:
    """A `Family` that uses a stream's earlier languages as a prior for detection.

    A word or two say little about their language. If a short utterance is doubtfully in a new one,
    it is decoded again with only the earlier ones as candidates.
    """

    def __init__(self, family: Family) -> None:
        self._family = family
        self._spoken: set[str] = set()
        # Each language that was detected in the open utterance, at its highest probability. Once
        # words have settled, the model is given their language and reports no doubt of it.
        self._detected: dict[str, float] = {}

    def attempt(self, requests: Sequence[tuple[Floats, RecognitionOptions]]) -> list[Attempt]:
        attempts = self._family.attempt(requests)
        for index, (samples, options) in enumerate(requests):
            if options.language:
                continue
            result = attempts[index].result
            probability = result.language_probabilities.get(result.language, 0)
            is_stray = is_doubtful(probability) and result.language not in self._spoken
            if is_stray and self._spoken and len(samples) <= _SHORT_UTTERANCE:
                among_spoken = replace(options, languages=tuple(sorted(self._spoken)))
                (attempts[index],) = self._family.attempt([(samples, among_spoken)])
            else:
                best = self._detected.get(result.language, 0)
                self._detected[result.language] = max(best, probability)
        return attempts

    def close(self, result: ChunkResult | None) -> float | None:
        """End an utterance. Give the probability of its language, if that is new and doubtful."""
        detected, self._detected = self._detected, {}
        if not result or not result.words or result.language in self._spoken:
            return None
        if is_doubtful(probability := detected.get(result.language, 1)):
            return probability
        self._spoken.add(result.language)
        return None


class Messages:
    def __init__(self, asked: LiveOptions, history: LanguageHistory) -> None:
        self._language, self._history = asked.language, history
        self._wording = Wording(chinese_locale=asked.chinese_locale, hotwords=tuple(asked.hotwords))

    def partial(self, partial: Partial) -> Message:
        texts = [partial.settled, partial.tentative]
        language = self._language or _language_by_script("".join(texts))
        settled, tentative = self._wording.respelled(texts, language)
        if self._wording.chinese_locale and (phrase := _OPEN_PHRASE.search(settled)):
            settled, tentative = settled[: phrase.start()], phrase[0] + tentative
        return {"type": "partial", "settled": settled, "tentative": tentative}

    def closing(self, closed: Closed) -> Iterator[Message]:
        result, offset = closed.result, closed.span.start
        doubt = self._history.close(result)
        if result is None:
            return
        if words := list(with_clause_marks(place(result, offset))):
            words = reworded(words, self._wording)
            final = segment_fields(words, "".join(word.text for word in words), True)
            if doubt is not None:
                notice = doubtful_language(result.language, doubt).model_dump()
                yield {"type": "warning", "start": final["start"], "end": final["end"], **notice}
            yield {"type": "final", **final}
        else:
            # What was shown of it was not speech after all.
            yield self.partial(Partial())
        for span in result.unreliable:
            times = {"start": to_seconds(offset + span.start), "end": to_seconds(offset + span.end)}
            yield {"type": "gap", **times, "reason": "unreliable"}


def _language_by_script(text: str) -> str:
    """A partial does not name its language, and only these two are respelled."""
    return "ja" if _KANA.search(text) else "zh" if _HAN.search(text) else ""
