"""Logits filters, as docs/guides/hotwords-and-filters.md describes them."""

from stenofarm.filters.types import LogitsFilter, NamedFilter, Vocabulary

__all__ = ["LogitsFilter", "NamedFilter", "Vocabulary"]
