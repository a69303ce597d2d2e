"""What a model family does: one plain attempt at each chunk. The guards judge the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from stenofarm.speech.backend import FinishReason, Floats
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.transcript.chunks import ChunkResult


@dataclass(frozen=True)
class Attempt:
    result: ChunkResult
    finish_reason: FinishReason


class Family(Protocol):
    def attempt(self, requests: Sequence[tuple[Floats, RecognitionOptions]]) -> list[Attempt]:
        """Recognise each chunk and time its words."""
