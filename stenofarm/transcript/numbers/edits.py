"""What a language's grammar gives."""

from typing import NamedTuple


class Edit(NamedTuple):
    """`text` takes the place of the characters from `start` up to `end`."""

    start: int
    end: int
    text: str
