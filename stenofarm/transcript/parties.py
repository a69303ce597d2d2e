"""Who says a segment, as the text formats name them."""

import re

from stenofarm.text.unicode import one_line
from stenofarm.transcript.types import Segment

# Our own labels. "A:" alone would read as an answer, or as an item of a list.
_LETTERS = re.compile("[A-Z]{1,2}")


def party_of(segment: Segment) -> str | None:
    if speaker := one_line(segment.speaker or ""):
        return f"Speaker {speaker}" if _LETTERS.fullmatch(speaker) else speaker
    return None if segment.channel is None else f"Channel {segment.channel}"


def label_of(party: str | None) -> str:
    """Give what comes before a party's words in a format that has no markup for it."""
    return f"{party}: " if party else ""
