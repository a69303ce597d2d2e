"""Lets the guards treat one chunk at a time, while the model still gets batches."""

from collections.abc import Generator, Sequence
from typing import TypeVar

from stenofarm.speech.backend import Floats
from stenofarm.speech.family import Family, Hypothesis
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.scheduling import raise_if_cancelled

_BATCH = 8

Outcome = TypeVar("Outcome")
Question = tuple[Floats, RecognitionOptions]
# Yields each question that it has for the model, and is sent the answer.
Asking = Generator[Question, Hypothesis, Outcome]


def answer_all(family: Family, askers: Sequence[Asking[Outcome]]) -> list[Outcome]:
    outcomes: dict[int, Outcome] = {}
    waiting = [(index, next(asker)) for index, asker in enumerate(askers)]
    while waiting:
        raise_if_cancelled()
        batch, waiting = waiting[:_BATCH], waiting[_BATCH:]
        attempts = family.decode([question for _, question in batch])
        for (index, _), attempt in zip(batch, attempts, strict=True):
            try:
                waiting.append((index, askers[index].send(attempt)))
            except StopIteration as end:
                outcomes[index] = end.value
    return [outcomes[index] for index in range(len(askers))]
