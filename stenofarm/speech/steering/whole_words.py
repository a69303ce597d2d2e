"""Lets through a word that only begins as a suppressed phrase does, as "trainee" does with "train".

No step can tell the two apart, so the back end forbids both. Wherever that overruled the model, two
tokens are decoded without the ban. If they make a longer word, decoding resumes after them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Generic

from stenofarm.speech.backend import Backend, Clip, GenerateRequest, Generation
from stenofarm.speech.steering.suppressing import Suppressor

_PROBED_TOKENS = 2


def generate_whole_words(
    backend: Backend[Clip],
    requests: Sequence[GenerateRequest[Clip]],
    suppressors: Sequence[Suppressor | None],
) -> list[Generation]:
    """`requests` lack the suppressors' tables."""
    drafts = [_Draft(*each) for each in zip(requests, suppressors, strict=True)]
    waiting = drafts
    while waiting:
        rests = backend.generate([draft.rest() for draft in waiting])
        doubts = [(d, at) for d, rest in zip(waiting, rests, strict=True) for at in d.add(rest)]
        probes = backend.generate([draft.probe(at) for draft, at in doubts]) if doubts else []
        waiting = []
        for (draft, at), probe in zip(doubts, probes, strict=True):
            if draft not in waiting and draft.take_if_longer(at, probe):
                waiting.append(draft)
    return [draft.said for draft in drafts]


class _Draft(Generic[Clip]):
    def __init__(self, request: GenerateRequest[Clip], suppressor: Suppressor | None) -> None:
        self._request, self._suppressor = request, suppressor
        self.said = Generation([], [], "length")

    def rest(self) -> GenerateRequest[Clip]:
        if not self._suppressor:
            return self._request
        request = self._from(len(self.said.tokens))
        return replace(
            request, biases=[*request.biases, self._suppressor.table.after(request.said)]
        )

    def probe(self, position: int) -> GenerateRequest[Clip]:
        request = self._from(position)
        return replace(request, max_tokens=min(request.max_tokens, _PROBED_TOKENS))

    def add(self, rest: Generation) -> list[int]:
        """Give the positions in it at which a longer word may have been lost."""
        start = len(self.said.tokens)
        self._splice(start, rest)
        return [position for position in self._overruled() if position >= start]

    def take_if_longer(self, position: int, probe: Generation) -> bool:
        assert self._suppressor
        if len(probe.tokens) < _PROBED_TOKENS:
            return False
        first, second = probe.tokens
        table = self._suppressor.table.after(self.said.tokens[:position])
        is_longer = (
            table.bias(first) == -math.inf
            and self._suppressor.may_go_on(first)
            and self._suppressor.carries_on(second)
            and table.after([first]).bias(second) > -math.inf
        )
        if is_longer:
            self._splice(position, probe)
        return is_longer

    def _overruled(self) -> Iterator[int]:
        if not self._suppressor:
            return
        table = self._suppressor.table
        for position, token in enumerate(self.said.tokens):
            wanted, _ = self.said.alternatives[position][0]
            is_overruled = wanted != token and table.bias(wanted) == -math.inf
            if is_overruled and self._suppressor.may_go_on(wanted):
                yield position
            table = table.after([token])

    def _from(self, position: int) -> GenerateRequest[Clip]:
        request = self._request.after(self.said.tokens[:position])
        return replace(request, top_logprobs=max(request.top_logprobs, 1))

    def _splice(self, position: int, rest: Generation) -> None:
        self.said = Generation.joined([self.said.part(0, position), rest])
