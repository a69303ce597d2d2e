"""What a filter is, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

# Every command imports this through `JobOptions`, and few need NumPy.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# Gets the tokens that have been decoded for a chunk so far, and changes the next one's logits.
LogitsFilter = Callable[[list[int], "NDArray[np.float32]"], None]


@dataclass(frozen=True)
class NamedFilter:
    """A filter that is shipped or installed, with arguments that JSON can hold."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


class Vocabulary(Protocol):
    """The model's tokens, as an installed filter's factory gets them."""

    # Such as "<|endoftext|>", with their ids.
    controls: dict[str, int]

    def encode(self, text: str) -> list[int]:
        """Give text's tokens, never a control. A word's leading space is part of its first."""

    def decode(self, tokens: Sequence[int]) -> str:
        """Give the text that tokens spell, less any controls."""
