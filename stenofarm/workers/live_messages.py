"""Turns a live stream's events into the messages for its client."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from operator import attrgetter

from stenofarm.options import JobOptions
from stenofarm.schemas.request import LiveOptions
from stenofarm.services.live_protocol import EMPTY_PARTIAL, Message
from stenofarm.speech.family import DecodeRequest, Family, FamilyWrapper, Hypothesis
from stenofarm.speech.live import Event, Final, Partial, Silence, SpeechStart
from stenofarm.text.unicode import HAN, KANA
from stenofarm.timebase import Span, to_samples, to_seconds
from stenofarm.transcript.chunks import (
    ChunkResult,
    to_timeline_words,
    with_untranscribed_language,
    written_by,
)
from stenofarm.transcript.postprocess.orthography import convert_texts
from stenofarm.transcript.postprocess.passes import postprocess, postprocess_partial
from stenofarm.transcript.stitching.language_vote import (
    doubtful_language_warning,
    is_doubtful,
    untranscribed_warning,
)
from stenofarm.transcript.stitching.segments import segment_fields, word_fields
from stenofarm.transcript.stitching.sentences import restore_chinese_punctuation

# Longer audio is evidence enough to outweigh what was spoken before.
_SHORT_UTTERANCE = to_samples(5)
# A character's traditional form may depend on the next few.
_OPEN_PHRASE = re.compile(f"[{HAN}]{{1,3}}$")
_HAN, _KANA = re.compile(f"[{HAN}]"), re.compile(f"[{KANA}]")


class LanguageHistory(FamilyWrapper):
    """A `Family` that uses a stream's earlier languages as a prior for detection.

    A word or two say little about their language. If a short utterance is doubtfully in a new one,
    it is decoded again with only the earlier ones as candidates.
    """

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self._spoken: set[str] = set()
        # Each language that was detected in the open utterance, at its highest probability. Once
        # words have settled, the model is given their language and reports no doubt of it.
        self._detected: dict[str, float] = {}

    def decode(self, requests: Sequence[DecodeRequest]) -> list[Hypothesis]:
        hypotheses = self._family.decode(requests)
        for index, request in enumerate(requests):
            language = hypotheses[index].language
            if request.options.language or not language:
                continue
            probability = hypotheses[index].language_probabilities[language]
            is_unexpected = is_doubtful(probability) and language not in self._spoken
            is_short = len(request.samples) <= _SHORT_UTTERANCE
            if is_unexpected and is_short and self._spoken and self.capabilities.forces_language:
                options = replace(request.options, languages=tuple(sorted(self._spoken)))
                (hypotheses[index],) = self._family.decode([replace(request, options=options)])
            else:
                self._detected[language] = max(self._detected.get(language, 0), probability)
        return hypotheses

    def close(self, result: ChunkResult | None) -> float | None:
        """End an utterance. Return the probability of its language, if that is new and doubtful."""
        detected, self._detected = self._detected, {}
        if not result or not result.words or result.language in self._spoken:
            return None
        if is_doubtful(probability := detected.get(result.language, 1)):
            return probability
        self._spoken.add(result.language)
        return None


class MessageWriter:
    """Writes events in the protocol of /v1/live, with the text passes that a job's words get."""

    def __init__(self, options: LiveOptions, history: LanguageHistory) -> None:
        self._language, self._history = options.language, history
        self._has_speech_events = options.speech_events
        # Named in each final, if two models may write them.
        self._model = options.model if options.allow_fallback else None
        self._text_options = JobOptions.model_construct(
            chinese_locale=options.chinese_locale,
            hotwords=options.hotwords,
            verbatim=options.verbatim,
        )

    def write(self, event: Event) -> list[Message]:
        match event:
            case SpeechStart(at):
                return [{"type": "speech_started", "start": to_seconds(at)}]
            case Partial():
                return [self._partial(event)]
            case Silence(span):
                return [{"type": "silence", **_times(span)}]
            case Final(span, _, reason):
                messages = list(self._finals(event))
                if reason and self._has_speech_events:
                    messages.append(_utterance_end(span, "stop" if reason == "flush" else reason))
                return messages

    def finalized(self, closed: Final) -> list[Message]:
        """Answer a request to close the utterance."""
        return [*self._finals(closed), _utterance_end(closed.span, "finalize")]

    def _partial(self, partial: Partial) -> Message:
        spoken, options = to_timeline_words(partial.result, partial.start), self._text_options
        words, count = postprocess_partial(spoken, partial.settled, options)
        texts = [word.text for word in words]
        texts[:1] = [text.lstrip() for text in texts[:1]]
        texts = convert_texts(texts, self._language or _language_by_script("".join(texts)), options)
        text, split = "".join(texts), sum(map(len, texts[:count]))
        if options.chinese_locale and (phrase := _OPEN_PHRASE.search(text[:split])):
            split = phrase.start()
        timed = [
            word_fields(word) | {"word": written.strip(), "settled": end <= split}
            for word, written, end in zip(words, texts, accumulate(map(len, texts)), strict=True)
        ]
        return {**EMPTY_PARTIAL, "settled": text[:split], "tentative": text[split:], "words": timed}

    def _finals(self, closed: Final) -> Iterator[Message]:
        result, offset = closed.result, closed.span.start
        doubt = self._history.close(result)
        if result is None:
            return
        spoken = restore_chinese_punctuation(to_timeline_words(result, offset))
        # A final has one language and one model, and the text passes go by its first word's.
        by_language = groupby(spoken, attrgetter("source.language"))
        runs = [postprocess(list(run), self._text_options) for _, run in by_language]
        for words in filter(None, runs):
            final = segment_fields(words, "".join(word.text for word in words), True)
            if self._model:
                final["model"] = written_by(words[0].source, self._model)
            if doubt is not None and final["language"] == result.language:
                notice = doubtful_language_warning(result.language, doubt).model_dump()
                yield {"type": "warning", "start": final["start"], "end": final["end"], **notice}
            yield {"type": "final", **final}
        if not any(runs):
            # What was shown of it was not speech after all.
            yield EMPTY_PARTIAL
        known = self._history.capabilities.languages
        if languages := with_untranscribed_language(result, known).untranscribed_languages:
            notice = untranscribed_warning(languages).model_dump()
            yield {"type": "warning", **_times(closed.span), **notice}
        for span in result.unreliable:
            # The VAD's last frame may reach past the audio.
            within = Span(offset + span.start, min(offset + span.end, closed.span.end))
            yield {"type": "gap", **_times(within), "reason": "unreliable"}


def _utterance_end(span: Span, reason: str) -> Message:
    return {"type": "utterance_end", **_times(span), "reason": reason}


def _times(span: Span) -> dict[str, float]:
    return {"start": to_seconds(span.start), "end": to_seconds(span.end)}


def _language_by_script(text: str) -> str:
    """Guess a partial's language, which it does not name. Only these two are converted."""
    return "ja" if _KANA.search(text) else "zh" if _HAN.search(text) else ""
