"""A request's suppressed tokens, bias tables and filters, as they travel to vLLM's process.

They go in its `SamplingParams.extra_args`, and `logits_processors` applies them there.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from stenofarm.errors import FarmError
from stenofarm.filters import NamedFilter
from stenofarm.speech.backend import GenerateRequest
from stenofarm.speech.generation.biasing import BiasTable
from stenofarm.speech.generation.filters import InstalledFilter

_SUPPRESS_KEY = "stenofarm_suppress"
_STEER_KEY = "stenofarm_steer"


@dataclass(frozen=True)
class SuppressedTokens:
    """Token ids as packed int32. vLLM copies a request several times, and a list item by item."""

    always: bytes = b""
    first: bytes = b""

    @classmethod
    def from_extra_args(cls, extra_args: Mapping[str, Any] | None) -> Self:
        return cls(*map(bytes, (extra_args or {}).get(_SUPPRESS_KEY, ())))

    def to_extra_args(self) -> dict[str, Any]:
        return {_SUPPRESS_KEY: [self.always, self.first]}

    def masks(self, vocabulary: int) -> NDArray[np.bool_]:
        """Return [whether it is the first token, token]."""
        masks = np.zeros((2, vocabulary), np.bool_)
        always, first = self.tokens()
        masks[:, always] = masks[1, first] = True
        return masks

    def tokens(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        return np.frombuffer(self.always, np.int32), np.frombuffer(self.first, np.int32)


@dataclass(frozen=True)
class PackedTable:
    starts: bytes
    tokens: bytes
    biases: bytes
    targets: bytes

    @classmethod
    def pack(cls, table: BiasTable) -> Self:
        columns = (table.starts, table.tokens, table.biases, table.targets)
        return cls(*(column.tobytes() for column in columns))

    def unpack(self) -> BiasTable:
        starts, tokens, targets = (
            np.frombuffer(each, np.uint32) for each in (self.starts, self.tokens, self.targets)
        )
        return BiasTable(starts, tokens, np.frombuffer(self.biases, np.float32), targets)


@dataclass(frozen=True)
class FilterRequest:
    """The installed filters to run on one sequence, and how their failure gets back."""

    # As JSON, which holds whatever a job can give.
    named: str
    prefix: list[int]
    # Of the vocabulary.
    folder: str
    split_pattern: str | None
    # A file that stays there unless a filter fails.
    outcome: str

    @classmethod
    def create(cls, request: GenerateRequest[Any], outcome: Path) -> Self:
        installed = [each for each in request.filters if isinstance(each, InstalledFilter)]
        if len(installed) < len(request.filters):
            raise ValueError(
                "vLLM decodes in another process, so it runs only filters that are installed by "
                "entry point and named"
            )
        named = json.dumps([[each.named.name, dict(each.named.arguments)] for each in installed])
        vocabulary = installed[0].vocabulary
        outcome.touch()
        source = (str(vocabulary.folder), vocabulary.split_pattern)
        return cls(named, list(map(int, request.prefix)), *source, str(outcome))

    @property
    def filters(self) -> list[NamedFilter]:
        return [NamedFilter(*each) for each in json.loads(self.named)]

    def report(self, error: FarmError) -> None:
        outcome = Path(self.outcome)
        # Removed first, which works on a full disk. The folder is gone if the caller has left.
        with suppress(OSError):
            outcome.unlink(missing_ok=True)
            outcome.with_suffix(".error").write_text(json.dumps([error.code, error.message]))

    def raise_if_failed(self) -> None:
        outcome = Path(self.outcome)
        if not outcome.exists():
            try:
                code, message = json.loads(outcome.with_suffix(".error").read_text())
            except (OSError, ValueError):
                code, message = (
                    "filter_failed",
                    "A logits filter failed. The worker's log says why.",
                )
            raise FarmError(code, message)


@dataclass(frozen=True)
class Steering:
    # Each with the state in which it starts.
    tables: tuple[tuple[PackedTable, int], ...] = ()
    filters: FilterRequest | None = None

    @classmethod
    def from_extra_args(cls, extra_args: Mapping[str, Any] | None) -> "Steering":
        packed = (extra_args or {}).get(_STEER_KEY)
        return msgspec.msgpack.decode(packed, type=cls) if packed else cls()

    def to_extra_args(self) -> dict[str, Any]:
        return {_STEER_KEY: msgspec.msgpack.encode(self)} if self.tables or self.filters else {}
