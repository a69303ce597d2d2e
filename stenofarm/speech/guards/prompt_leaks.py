"""Detects a hypothesis that copies its prompt or hotwords in place of the speech."""

from difflib import SequenceMatcher

from stenofarm.text.unicode import display_width, normalise_word

# Widths are in columns, so that a Han character counts as two letters. This is about three terms.
_LONG_COPY_WIDTH = 24
# Unrelated texts share many substrings that are narrower than this.
_MIN_SHARED_WIDTH = 4


def copied_context(text: str, context: str) -> str:
    """Return the text, or a long substring, if the context has it. Faint speech provokes this."""
    if not context:
        return ""
    text, context = normalise_word(text), normalise_word(context)
    start, _, size = SequenceMatcher(None, text, context, autojunk=False).find_longest_match()
    longest = text[start : start + size]
    return longest if longest == text or display_width(longest) >= _LONG_COPY_WIDTH else ""


def is_prompt_leak(copied: str, unprompted: str) -> bool:
    """Return whether the text that was decoded without context fails to confirm `copied`."""
    width, unprompted = display_width(copied), normalise_word(unprompted)
    if width < _LONG_COPY_WIDTH:
        # A name that is spoken alone may be spelled quite differently without the hint.
        return not width / 2 <= display_width(unprompted) <= 2 * width
    blocks = SequenceMatcher(None, copied, unprompted, autojunk=False).get_matching_blocks()
    shared = [display_width(copied[start : start + size]) for start, _, size in blocks]
    return sum(each for each in shared if each >= _MIN_SHARED_WIDTH) < width / 2
