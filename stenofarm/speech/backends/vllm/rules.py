"""The rules of one generation, as they travel to the logits processor in vLLM's process."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stenofarm.speech.backend import GenerateRequest
from stenofarm.speech.backends.vllm import checks
from stenofarm.speech.backends.vllm.shapes import Shape

_KEY = "stenofarm_suppress"


@dataclass(frozen=True)
class Suppressed:
    """Token ids as packed int32. vLLM copies a request several times, and a list item by item."""

    always: bytes = b""
    first: bytes = b""

    @classmethod
    def of(cls, request: GenerateRequest[Any], shape: Shape) -> Self:
        always = checks.tokens("suppress", request.suppress, shape)
        first = checks.tokens("suppress_first", request.suppress_first, shape)
        suppressed = cls(always.tobytes(), first.tobytes())
        if suppressed.masks(shape.vocabulary).all(axis=1).any():
            raise ValueError("every token is suppressed")
        return suppressed

    @classmethod
    def from_extra_args(cls, extra_args: Mapping[str, Any] | None) -> Self:
        return cls(*map(bytes, (extra_args or {}).get(_KEY, ())))

    def to_extra_args(self) -> dict[str, Any]:
        return {_KEY: [self.always, self.first]}

    def masks(self, vocabulary: int) -> NDArray[np.bool_]:
        """Give [whether it is the first token, token]."""
        masks = np.zeros((2, vocabulary), np.bool_)
        always, first = self.tokens()
        masks[:, always] = masks[1, first] = True
        return masks

    def tokens(self) -> tuple[checks.Tokens, checks.Tokens]:
        return np.frombuffer(self.always, np.int32), np.frombuffer(self.first, np.int32)
