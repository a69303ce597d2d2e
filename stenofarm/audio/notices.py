"""The warnings that reading a file can give."""

from stenofarm.timebase import to_seconds
from stenofarm.transcript.types import Notice


def not_raw(format_name: str) -> Notice:
    return Notice(
        code="not_raw",
        message=f"The file is not raw audio, but has a format of its own ({format_name}), by "
        "which it was read. encoding, sample_rate and channel_count were ignored.",
    )


def out_of_phase(length: int, start: int) -> Notice:
    return Notice(
        code="out_of_phase",
        message=f"The channels are in opposite phase for about {to_seconds(length):.0f} s, first "
        f"near {to_seconds(start):.0f} s. They were brought into phase, so as not to cancel.",
    )


def cut_short(length: int) -> Notice:
    return Notice(
        code="cut_short",
        message=f"The file seems to be cut off: its sound ends at {to_seconds(length):.1f} s, "
        "before the file should. If the recording was longer, send all of it again.",
    )


def format_guessed(format_name: str) -> Notice:
    return Notice(
        code="format_guessed",
        message=f"The file was read as {format_name}, a rare format that other data can resemble. "
        "If it is raw audio, give encoding, sample_rate and channel_count.",
    )
