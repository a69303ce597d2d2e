"""Spots a transcript that copies its context, as both families may write for faint speech."""

from difflib import SequenceMatcher

from stenofarm.text.unicode import display_width, normalise_word

# Widths are in columns, so that a Han character counts as two letters. This is about three terms.
_LONG_COPY = 24
# Unrelated texts share many stretches that are narrower than this.
_MIN_SHARED = 4


def may_echo(text: str, context: str) -> bool:
    """Say whether a long stretch of `text`, or all of it, is in `context`."""
    return bool(context and _copied(normalise_word(text), normalise_word(context)))


def is_echo(text: str, context: str, unprompted: str) -> bool:
    """Say whether what `text` copies went unheard in `unprompted`, a hearing without context."""
    text, unprompted = normalise_word(text), normalise_word(unprompted)
    copied = _copied(text, normalise_word(context))
    if not copied:
        return False
    width = display_width(copied)
    if width < _LONG_COPY:
        # A name that is said alone may be spelled quite otherwise without the hint.
        return not width / 2 <= display_width(unprompted) <= 2 * width
    blocks = SequenceMatcher(None, copied, unprompted, autojunk=False).get_matching_blocks()
    shared = [display_width(copied[start : start + size]) for start, _, size in blocks]
    return sum(each for each in shared if each >= _MIN_SHARED) < width / 2


def _copied(text: str, context: str) -> str:
    start, _, size = SequenceMatcher(None, text, context, autojunk=False).find_longest_match()
    longest = text[start : start + size]
    return longest if longest == text or display_width(longest) >= _LONG_COPY else ""
