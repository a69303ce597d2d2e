"""Keeps a model from losing or inventing words unnoticed, whatever its family and back end."""

from collections.abc import Sequence

from stenofarm.speech.backend import Floats
from stenofarm.speech.family import Family
from stenofarm.speech.guards.asking import answer_all
from stenofarm.speech.guards.hearing import ALL_GUARDS, Ear, Guard, Listener
from stenofarm.speech.guards.mending import transcribe
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.transcript.chunks import ChunkResult


class GuardedRecogniser:
    def __init__(self, family: Family, guards: Guard = ALL_GUARDS) -> None:
        self.family, self._guards = family, guards
        self._ear = Ear()

    def transcribe(
        self, chunks: Sequence[Floats], options: RecognitionOptions
    ) -> list[ChunkResult]:
        listeners = [Listener(chunk, options, self._ear, self._guards) for chunk in chunks]
        return answer_all(self.family, [transcribe(each) for each in listeners])
