"""The units in which the forced aligner was trained to read text."""

import re
import unicodedata

_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002ceaf\U0002f800-\U0002fa1f"
_HAN_OR_RUN = re.compile(f"[{_HAN}]|[^{_HAN}]+")
# These are read by the word, Han characters and all.
_BY_WORD = ("ja", "ko")


def units_of(word: str, language: str) -> list[str]:
    """A word has at least one unit, and spans from its first to its last."""
    composed = unicodedata.normalize("NFC", word)
    kept = "".join(c for c in composed if c == "'" or unicodedata.category(c)[0] in "LN")
    if not kept:
        return [composed.strip()]
    return [kept] if language in _BY_WORD else _HAN_OR_RUN.findall(kept)
