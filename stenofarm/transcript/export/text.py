"""How the formats write a speaker's name, a time, a file's name and XML text."""

import html
import re
from pathlib import PurePosixPath

from stenofarm.text.unicode import BIDI_CONTROLS, one_line
from stenofarm.transcript.types import Segment

XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'

# What XML 1.0 forbids even as a reference, but for control characters.
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def speaker_name(segment: Segment) -> str | None:
    """Return the segment's speaker, or else its channel, as a reader is shown them."""
    if speaker := plain_line(segment.speaker or ""):
        # "A:" alone would read as an answer, or as an item of a list.
        return speaker if segment.speaker_named else f"Speaker {speaker}"
    return None if segment.channel is None else f"Channel {segment.channel}"


def speaker_prefix(speaker: str | None) -> str:
    """Return what comes before a speaker's words in a format that has no markup for it."""
    return f"{speaker}: " if speaker else ""


def plain_line(text: str) -> str:
    """Return text on one line, without marks that would change the direction of what follows."""
    return one_line(BIDI_CONTROLS.sub("", text))


def clock_time(seconds: int, hour_digits: int = 2) -> str:
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:0{hour_digits}}:{minutes:02}:{seconds:02}"


def file_stem(name: str | None) -> str:
    """Return a recording's name without its folders and its suffix."""
    return PurePosixPath(plain_line(name or "").replace("\\", "/")).stem.strip() or "transcript"


def escape_xml(line: str) -> str:
    """Escape text that has no control characters, for an element or an attribute."""
    return html.escape(_NOT_XML.sub("\N{REPLACEMENT CHARACTER}", line))
