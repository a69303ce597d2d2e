"""Runs logits filters that are written in Python, in the same way for every back end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stenofarm.filters import LogitsFilter, NamedFilter
from stenofarm.filters.registry import as_filter_failure, make_filter
from stenofarm.speech.tokenizer import Vocabulary


@dataclass(frozen=True)
class InstalledFilter:
    """A named filter. A back end builds it wherever its logits are, afresh for each sequence."""

    named: NamedFilter
    vocabulary: Vocabulary


class FilteredTokenSelector:
    """Filters one sequence's logits, and picks its tokens. Raises `FarmError` if a filter fails."""

    def __init__(
        self,
        filters: Sequence[LogitsFilter | InstalledFilter],
        prefix: Sequence[int],
        suppress: Sequence[int] | NDArray[np.int32],
        suppress_first: Sequence[int] | NDArray[np.int32],
    ) -> None:
        self._filters = list(map(_build, filters))
        self._prefix = prefix
        self._suppress = np.asarray(suppress, np.intp)
        self._suppress_first = np.asarray(suppress_first, np.intp)

    def __call__(self, tokens: Sequence[int], logits: NDArray[np.float32]) -> int:
        for name, each in self._filters:
            with as_filter_failure(name):
                given = each([*self._prefix, *tokens], logits)
                if isinstance(given, np.ndarray) and given is not logits:
                    raise TypeError("it returned new logits, and must change them in place")
                logits[self._suppress] = -np.inf
                if not tokens:
                    logits[self._suppress_first] = -np.inf
                # The first NaN counts as the greatest.
                token = int(logits.argmax())
                if np.isnan(logits[token]):
                    raise ValueError(f"it left NaN as the logit of token {token}")
                if logits[token] == -np.inf:
                    raise ValueError("it left no token that is allowed")
        return token


def _build(each: LogitsFilter | InstalledFilter) -> tuple[str, LogitsFilter]:
    if isinstance(each, InstalledFilter):
        return each.named.name, make_filter(each.named, each.vocabulary)
    return getattr(each, "__name__", type(each).__name__), each
