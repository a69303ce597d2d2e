"""Logits filters: how to write one, and how a job names one. See docs/steering.md."""

from stenofarm.filters.types import LogitsFilter, NamedFilter, Vocabulary

__all__ = ["LogitsFilter", "NamedFilter", "Vocabulary"]
