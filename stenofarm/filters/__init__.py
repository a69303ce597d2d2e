"""Logits filters, which steer the decoder."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class NamedFilter:
    """An installed filter, and the JSON arguments that a job gives it."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
