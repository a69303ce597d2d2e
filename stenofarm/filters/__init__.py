"""The public interface of logits filters. See docs/guides/hotwords-and-filters.md."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

# Every command imports this through `JobOptions`, and few need NumPy.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

__all__ = ["LogitsFilter", "NamedFilter", "Vocabulary"]

# Takes the tokens decoded so far for a chunk, and changes the next token's logits in place.
LogitsFilter = Callable[[list[int], "NDArray[np.float32]"], None]


@dataclass(frozen=True)
class NamedFilter:
    """A shipped or installed filter's name, with JSON-serialisable arguments."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


class Vocabulary(Protocol):
    """The model's tokenizer, as passed to an installed filter's factory."""

    # Such as "<|endoftext|>", with their ids.
    controls: dict[str, int]

    def encode(self, text: str) -> list[int]:
        """Return the text's tokens, never a control. A leading space is part of a word."""

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text that the tokens spell, without control tokens."""
