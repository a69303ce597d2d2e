"""Turns a stream's messages into AssemblyAI's: SpeechStarted, Turn and Warning."""

from collections.abc import Iterator
from typing import Any

from stenofarm.api.dialects.assemblyai.stream_options import StreamParameters
from stenofarm.services.live_protocol import Message
from stenofarm.text.unicode import join_texts
from stenofarm.timebase import to_ms
from stenofarm.transcript.postprocess.punctuation import bare_text

Event = dict[str, Any]

# Each Turn repeats all of its turn's words, so one that is this long ends with its utterance.
MAX_TURN_SECONDS = 120
# Their SDK requires a number, and defines none.
_WARNING_CODE = 0


class Turns:
    """Groups utterances into turns. An utterance that is cut for its length does not end one."""

    def __init__(self, parameters: StreamParameters) -> None:
        self.parameters = parameters
        self._order = 0
        self._start: float | None = None
        self._finals: list[Message] = []
        # The last Turn that the client has had of the open turn.
        self._shown: Event | None = None

    def events(self, message: Message) -> Iterator[Event]:
        match message:
            case {"type": "speech_started", "start": start} if self._start is None:
                self._start = start
            case {"type": "partial"}:
                yield from self._show_partial(message)
            case {"type": "utterance_end", "finals": finals, "reason": reason, "end": end}:
                self._finals += finals
                goes_on = reason == "length" and end - (self._start or 0) < MAX_TURN_SECONDS
                yield from self._show_partial(None) if goes_on else self._end_turn()
            # Pipecat takes a Warning for an error, so only speech that is lost gives one.
            case {"type": "gap", "start": start, "end": end}:
                yield _warning(f"The speech from {start:g} to {end:g} s gave no reliable words.")
            case {"type": "warning", "code": "unsupported_language"}:
                yield _warning(message["message"])

    def _end_turn(self) -> Iterator[Event]:
        """Yield the open turn's finals, unless it has never had a word."""
        if self._finals or self._shown:
            theirs = self.parameters
            first = self._turn(None, is_formatted=theirs.always_formats, is_end=True)
            yield from self._show(first | {"utterance": first["transcript"]})
            if theirs.format_turns and not theirs.always_formats:
                yield self._turn(None, is_formatted=True, is_end=True)
            self._order += 1
        self._start, self._finals, self._shown = None, [], None

    def _show_partial(self, partial: Message | None) -> Iterator[Event]:
        if self.parameters.include_partial_turns:
            turn = self._turn(partial, is_formatted=self.parameters.always_formats, is_end=False)
            if turn["words"] and turn != self._shown:
                yield from self._show(turn)

    def _show(self, turn: Event) -> Iterator[Event]:
        """Announce speech only along with its first words, as clients interrupt an agent for it."""
        if self._shown is None:
            yield {"type": "SpeechStarted", "timestamp": to_ms(self._start or 0)}
        self._shown = turn
        yield turn

    def _turn(self, partial: Message | None, is_formatted: bool, is_end: bool) -> Event:
        parts = [*self._finals, partial] if partial else self._finals
        texts = [final["text"] for final in self._finals]
        if partial:
            # The models that write bare words keep to those that have settled.
            texts.append(partial["settled"] + partial["tentative"] * is_formatted)
        language = self._finals[-1]["language"] if self._finals else None

        def written(text: str) -> str:
            return text if is_formatted else bare_text(text, language or "")

        words = [
            {
                "text": text,
                "start": to_ms(word["start"]),
                "end": to_ms(word["end"]),
                "confidence": word["confidence"],
                "word_is_final": word.get("settled", True),
            }
            for part in parts
            for word in part["words"]
            if (text := written(word["word"].strip()))
        ]
        turn = {
            "type": "Turn",
            "turn_order": self._order,
            # Clients take a formatted turn for a final one.
            "turn_is_formatted": is_formatted and is_end,
            "end_of_turn": is_end,
            "end_of_turn_confidence": float(is_end),
            "transcript": written(join_texts(filter(None, map(str.strip, texts)))),
            "utterance": "",
            "words": words,
        }
        if self.parameters.language_detection and language:
            turn["language_code"] = language
        return turn


def _warning(text: str) -> Event:
    return {"type": "Warning", "warning_code": _WARNING_CODE, "warning": text}
