"""Turns a live stream's messages into Deepgram's."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from uuid import uuid4

from stenofarm.api.dialects.deepgram.fields import (
    TRANSACTION_KEY,
    mean_confidence,
    model_info,
    model_uuid,
    word_fields,
)
from stenofarm.api.dialects.deepgram.stream_options import StreamOptions
from stenofarm.services.live_protocol import Message
from stenofarm.text.unicode import join_texts
from stenofarm.transcript.postprocess.punctuation import bare_text
from stenofarm.transcript.stitching.segments import DECIMALS, Fields
from stenofarm.transcript.types import Word

# The index of the channel, and their number. A stream's channels are mixed into one.
_CHANNEL = [0, 1]


def error_message(variant: str, description: str) -> Fields:
    return {"type": "Error", "variant": variant, "description": description}


class ResultWriter:
    """Writes one stream's messages.

    An utterance is one final `Results`, which starts where the last one ended. A turn is the
    utterances up to one that has `speech_final`.
    """

    def __init__(self, options: StreamOptions, model: str, language: str | None) -> None:
        self.options, self.request_id = options, str(uuid4())
        self._model, self._language = model, language
        self._extra = {"extra": pairs} if (pairs := options.extra_pairs) else {}
        self._created = datetime.now(UTC)
        self._start = 0.0
        self._is_waiting_for_slot = False
        # Of the words since the last `UtteranceEnd`.
        self._last_word_end: float | None = None

    def translate(self, message: Message) -> Iterator[Fields]:
        if message["type"] != "partial":
            self._is_waiting_for_slot = message.get("code") == "waiting_for_slot"
        match message:
            case {"type": "speech_started"} if self.options.vad_events:
                yield {"type": "SpeechStarted", "channel": _CHANNEL, "timestamp": message["start"]}
            case {"type": "partial"}:
                yield from self._interim(message)
            case {"type": "utterance_end"}:
                yield self.final(message["finals"], message["end"], message["reason"])
            case {"type": "silence"} if self._last_word_end is not None:
                end, self._last_word_end = self._last_word_end, None
                yield {"type": "UtteranceEnd", "channel": _CHANNEL, "last_word_end": end}
            # Their protocol has no warnings, and speech must not be left out without a word.
            case {"type": "warning", "code": "unsupported_language"}:
                yield error_message(message["code"], message["message"])

    def final(self, finals: Sequence[Message], end: float, reason: str) -> Fields:
        """Return the result that closes the audio up to `end`, with or without words."""
        results = self._results(finals, end) | {
            "is_final": True,
            "speech_final": reason != "length" and self.options.endpointing is not None,
            "from_finalize": reason == "finalize",
        }
        self._start = max(self._start, end)
        if finals:
            self._last_word_end = finals[-1]["end"]
        return results

    def metadata(self, duration: float, sha256: str) -> Fields:
        model = model_uuid(self._model)
        return {
            "type": "Metadata",
            "transaction_key": TRANSACTION_KEY,
            "request_id": self.request_id,
            "sha256": sha256,
            "created": self._created.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "duration": duration,
            "channels": 1,
            "models": [model],
            "model_info": {model: model_info(self._model)},
            **({"tags": self.options.tag} if self.options.tag else {}),
            **self._extra,
        }

    def _interim(self, partial: Message) -> Iterator[Fields]:
        text, words = partial["settled"] + partial["tentative"], partial["words"]
        if self.options.interim_results:
            segment = {"text": text, "words": words, "language": self._language}
            yield self._results([segment], words[-1]["end"] if words else self._start)
        elif self._is_waiting_for_slot:
            # This is the relay's probe. With the buffer full, the socket is not read, and only a
            # write finds out that the client has gone.
            yield self._results([], self._start) | {"is_final": True}

    def _results(self, segments: Sequence[Message], end: float) -> Fields:
        return {
            "type": "Results",
            "channel_index": _CHANNEL,
            "start": self._start,
            "duration": round(max(end - self._start, 0.0), DECIMALS),
            "is_final": False,
            "speech_final": False,
            "from_finalize": False,
            "channel": {"alternatives": [self._alternative(segments)]},
            "metadata": {
                "request_id": self.request_id,
                "model_uuid": model_uuid(self._model),
                "model_info": model_info(self._model),
                **self._extra,
            },
        }

    def _alternative(self, segments: Sequence[Message]) -> Fields:
        is_punctuated = self.options.is_punctuated
        texts: list[str] = []
        words: list[Fields] = []
        for segment in segments:
            language = segment["language"] or ""
            texts.append(segment["text"] if is_punctuated else bare_text(segment["text"], language))
            detected = {"language": language} if language and not self._language else {}
            words += [
                word_fields(Word.model_validate(word), language, is_punctuated) | detected
                for word in segment["words"]
            ]
        alternative = {
            "transcript": join_texts(filter(None, texts)),
            "confidence": mean_confidence([word["confidence"] for word in words]),
            "words": words,
        }
        languages = Counter(word["language"] for word in words if "language" in word)
        if languages:
            alternative["languages"] = [language for language, _ in languages.most_common()]
        return alternative
