"""Turns a stream's messages into the server events of a realtime session."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from stenofarm.models.tables import new_id
from stenofarm.services.live_protocol import Message
from stenofarm.text.unicode import join_texts, spaced_after, split_words
from stenofarm.timebase import to_ms

Event = dict[str, Any]
# `commit_speech` is a commit that makes no turn of a buffer without speech.
BufferAction = Literal["commit", "commit_speech", "clear"]

_TRANSCRIPTION = "conversation.item.input_audio_transcription"
_GAP = {"code": "unreliable", "message": "Some speech gave no reliable words."}


@dataclass
class _Item:
    """A turn: any number of utterances, up to a commit by the client or the VAD."""

    start: float
    id: str = field(default_factory=lambda: new_id("item"))
    # Whether the client has had `speech_started` for it.
    is_announced: bool = False
    finals: list[Message] = field(default_factory=list)
    warnings: list[dict[str, str]] = field(default_factory=list)
    last_delta: str = ""

    @property
    def has_speech(self) -> bool:
        return bool(self.is_announced or self.finals or self.warnings or self.last_delta)


class Turns:
    """Groups utterances into turns. Events come in the order of the audio, however late that is."""

    def __init__(self, has_vad: bool) -> None:
        self._has_vad = has_vad
        # Changes of that which the worker has not reached, each with its time in the audio.
        self._vad_changes: deque[tuple[float, bool]] = deque()
        # What each `Finalize` that is still unanswered stands for.
        self._actions: deque[BufferAction] = deque()
        self._item = _Item(start=0)
        self._previous_id: str | None = None
        # The open utterance's text that deltas have covered.
        self._sent = ""

    def set_vad(self, seconds: float, has_vad: bool) -> None:
        """Switch turn detection for the audio from that time on."""
        if self._vad_changes and self._vad_changes[-1][0] == seconds:
            self._vad_changes.pop()
        self._vad_changes.append((seconds, has_vad))

    def expect(self, action: BufferAction) -> None:
        """Note what the client meant by the `Finalize` that the stream is about to get."""
        self._actions.append(action)

    def events(self, message: Message) -> Iterator[Event]:
        """Yield the events for a message. They still lack their `event_id`."""
        match message:
            case {"type": "speech_started", "start": start}:
                self._reach(start)
                yield from self._announce(start)
            case {"type": "partial", "settled": settled} if not self._is_clearing:
                yield from self._delta(settled)
            case {"type": "gap"} if _GAP not in self._item.warnings:
                self._item.warnings.append(_GAP)
            case {"type": "warning", "code": code} if code != "waiting_for_slot":
                warning = {"code": code, "message": message["message"]}
                if warning not in self._item.warnings:
                    self._item.warnings.append(warning)
            case {"type": "utterance_end", "end": end, "reason": reason}:
                self._reach(end)
                yield from self._end_utterance(message["finals"], end, reason)

    @property
    def _is_clearing(self) -> bool:
        return bool(self._actions) and self._actions[0] == "clear"

    def _reach(self, seconds: float) -> None:
        while self._vad_changes and self._vad_changes[0][0] <= seconds:
            _, self._has_vad = self._vad_changes.popleft()

    def _announce(self, start: float) -> Iterator[Event]:
        if self._has_vad and not (item := self._item).is_announced:
            item.is_announced = True
            item.start = item.start if item.finals else start
            yield self._buffer_event("speech_started", audio_start_ms=to_ms(start))

    def _announce_stop(self, end: float) -> Iterator[Event]:
        if self._item.is_announced:
            yield self._buffer_event("speech_stopped", audio_end_ms=to_ms(end))

    def _end_utterance(self, finals: list[Message], end: float, reason: str) -> Iterator[Event]:
        text = join_texts(final["text"].strip() for final in finals)
        self._item.finals += finals
        action = self._actions.popleft() if reason == "finalize" else None
        if action == "clear":
            yield from self._announce_stop(end)
            self._item = _Item(start=end)
            yield {"type": "input_audio_buffer.cleared"}
        elif action == "commit_speech" and not self._item.has_speech:
            self._item = _Item(start=end)
        elif action or (self._has_vad and reason != "length"):
            yield from self._commit(end, text)
        elif not self._is_clearing:
            yield from self._delta(text)
        self._sent = ""

    def _commit(self, end: float, last_text: str) -> Iterator[Event]:
        item = self._item
        yield from self._announce_stop(end)
        yield self._buffer_event("committed", previous_item_id=self._previous_id)
        yield from self._delta(last_text)
        languages = dict.fromkeys(final["language"] for final in item.finals)
        yield self._item_event(
            "completed",
            transcript=join_texts(final["text"].strip() for final in item.finals),
            languages=[{"code": code} for code in languages if code],
            usage={"type": "duration", "seconds": round(end - item.start, 3)},
            **({"warnings": item.warnings} if item.warnings else {}),
        )
        self._previous_id, self._item = item.id, _Item(start=end)

    def _delta(self, text: str) -> Iterator[Event]:
        """Yield what the open utterance's text adds. Only `completed` can correct a word."""
        if text.startswith(self._sent):
            added = text[len(self._sent) :]
        else:
            added = "".join(split_words(text)[len(split_words(self._sent)) :])
        if not added:
            return
        item, is_first = self._item, not self._sent
        self._sent = text
        if is_first and item.last_delta:
            added = spaced_after(item.last_delta, added)
        item.last_delta = added
        yield self._item_event("delta", delta=added)

    def _buffer_event(self, name: str, **fields: object) -> Event:
        return {"type": f"input_audio_buffer.{name}", "item_id": self._item.id, **fields}

    def _item_event(self, name: str, **fields: object) -> Event:
        head = {"type": f"{_TRANSCRIPTION}.{name}", "item_id": self._item.id, "content_index": 0}
        return {**head, **fields}
