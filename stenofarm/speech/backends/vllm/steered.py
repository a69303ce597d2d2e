"""A request's bias tables and installed filters, as they travel to vLLM's process."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from stenofarm.errors import FarmError
from stenofarm.filters import NamedFilter
from stenofarm.speech.backend import GenerateRequest
from stenofarm.speech.backends.vllm import checks
from stenofarm.speech.backends.vllm.shapes import Shape
from stenofarm.speech.steering.bias import BiasTable
from stenofarm.speech.steering.filtering import InstalledFilter

_KEY = "stenofarm_steer"


@dataclass(frozen=True)
class PackedTable:
    starts: bytes
    tokens: bytes
    biases: bytes
    targets: bytes

    @classmethod
    def of(cls, table: BiasTable, shape: Shape) -> Self:
        checks.bias_table(table, shape)
        columns = (table.starts, table.tokens, table.biases, table.targets)
        return cls(*(column.tobytes() for column in columns))

    def unpacked(self) -> BiasTable:
        starts, tokens, targets = (
            np.frombuffer(each, np.uint32) for each in (self.starts, self.tokens, self.targets)
        )
        return BiasTable(starts, tokens, np.frombuffer(self.biases, np.float32), targets)


@dataclass(frozen=True)
class FilterOrder:
    # As JSON, which holds whatever a job can give.
    named: str
    said: list[int]
    # Of the vocabulary.
    folder: str
    split_pattern: str | None
    # A file that stays there unless a filter fails.
    outcome: str

    @classmethod
    def of(cls, request: GenerateRequest[Any], outcome: Path) -> Self:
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
        return cls(named, list(map(int, request.said)), *source, str(outcome))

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
class Steered:
    # Each with the state in which it starts.
    tables: tuple[tuple[PackedTable, int], ...] = ()
    filters: FilterOrder | None = None

    @classmethod
    def from_extra_args(cls, extra_args: Mapping[str, Any] | None) -> "Steered":
        packed = (extra_args or {}).get(_KEY)
        return msgspec.msgpack.decode(packed, type=cls) if packed else cls()

    def to_extra_args(self) -> dict[str, Any]:
        return {_KEY: msgspec.msgpack.encode(self)} if self.tables or self.filters else {}
