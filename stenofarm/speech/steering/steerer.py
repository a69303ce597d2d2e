"""From a job's options to a back end's requests, for any family."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from weakref import WeakValueDictionary

from stenofarm.filters import LogitsFilter, NamedFilter
from stenofarm.filters.registry import Boost, find_factory, shipped_arguments
from stenofarm.speech.backend import Backend, Clip, GenerateRequest, Generation
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.steering.bias import BiasTable
from stenofarm.speech.steering.boosting import boost_table
from stenofarm.speech.steering.filtering import InstalledFilter
from stenofarm.speech.steering.reporting import reported
from stenofarm.speech.steering.suppressing import Suppressor
from stenofarm.speech.steering.whole_words import generate_whole_words
from stenofarm.speech.tokenizer import Vocabulary

# All of a job's chunks have the same phrases.
CACHED_JOBS = 32
# The table for the longest list takes 73 MB, so few are kept of lists over a tenth of that.
LONG_LIST_CHARACTERS, CACHED_LONG_LISTS = 10_000, 4


@dataclass(frozen=True)
class _Plan:
    boosts: list[BiasTable]
    suppressor: Suppressor | None
    filters: list[LogitsFilter | InstalledFilter]


class Steerer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._boost = lru_cache(CACHED_JOBS)(partial(boost_table, vocabulary))
        self._suppressor = lru_cache(CACHED_JOBS)(partial(Suppressor, vocabulary))
        self._long_suppressor = lru_cache(CACHED_LONG_LISTS)(partial(Suppressor, vocabulary))
        # A job's tasks arrive together, and would each build its tables. Other jobs must not wait.
        self._building: WeakValueDictionary[object, threading.Lock] = WeakValueDictionary()

    def generate(
        self,
        backend: Backend[Clip],
        requests: Sequence[GenerateRequest[Clip]],
        options: Sequence[RecognitionOptions],
    ) -> list[Generation]:
        """Decode each request under its options' `logits_filters` and `top_logprobs`."""
        return self.report(self.decode(backend, requests, options), options)

    def decode(
        self,
        backend: Backend[Clip],
        requests: Sequence[GenerateRequest[Clip]],
        options: Sequence[RecognitionOptions],
    ) -> list[Generation]:
        plans = list(map(self._plan, options))
        steered = [
            replace(
                r,
                biases=[*r.biases, *p.boosts],
                filters=p.filters,
                top_logprobs=o.top_logprobs or 0,
            )
            for r, p, o in zip(requests, plans, options, strict=True)
        ]
        continued = list(map(_continued, steered, options))
        said = generate_whole_words(backend, continued, [plan.suppressor for plan in plans])
        return [
            Generation.joined([o.prefix, new]) if o.prefix else new
            for new, o in zip(said, options, strict=True)
        ]

    def report(
        self, generations: Sequence[Generation], options: Sequence[RecognitionOptions]
    ) -> list[Generation]:
        return [
            said if o.top_logprobs is None else reported(said, o.top_logprobs, self._vocabulary)
            for said, o in zip(generations, options, strict=True)
        ]

    def _plan(self, options: RecognitionOptions) -> _Plan:
        boosts: list[Boost] = []
        suppressed: tuple[str, ...] = ()
        filters: list[LogitsFilter | InstalledFilter] = []
        for each in options.logits_filters:
            if not isinstance(each, NamedFilter):
                filters.append(each)
            elif (arguments := shipped_arguments(each)) is None:
                find_factory(each)
                filters.append(InstalledFilter(each, self._vocabulary))
            elif isinstance(arguments, Boost):
                boosts.append(arguments)
            else:
                suppressed += arguments.phrases
        if not suppressed and not boosts:
            return _Plan([], None, filters)
        is_long = sum(map(len, suppressed)) > LONG_LIST_CHARACTERS
        suppressor = self._long_suppressor if is_long else self._suppressor
        with self._building.setdefault((suppressed, *boosts), threading.Lock()):
            tables = [self._boost(each.phrases, each.strength) for each in boosts]
            return _Plan(tables, suppressor(suppressed) if suppressed else None, filters)


def _continued(
    request: GenerateRequest[Clip], options: RecognitionOptions
) -> GenerateRequest[Clip]:
    if options.prefix:
        request = request.after(options.prefix.tokens)
    if options.draft_tokens is None:
        return request
    return replace(request, max_tokens=min(request.max_tokens, options.draft_tokens))
