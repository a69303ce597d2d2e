"""Gathers each utterance's finals, for protocols that answer once for an utterance or a turn."""

from stenofarm.services.live_protocol import Message


class FinalCollector:
    """Moves finals into their `utterance_end`, as only that says whether a turn ends with them."""

    def __init__(self) -> None:
        self._finals: list[Message] = []

    def collect(self, message: Message) -> Message | None:
        """Return None for a final, an `utterance_end` with its `finals`, and others as they are."""
        if message["type"] == "final":
            self._finals.append(message)
            return None
        if message["type"] == "utterance_end":
            finals, self._finals = self._finals, []
            return {**message, "finals": finals}
        return message
