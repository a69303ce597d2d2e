"""The warnings that reading a file can give."""

from collections.abc import Mapping, Sequence

from stenofarm.audio.decode.demux import Unread
from stenofarm.timebase import to_seconds
from stenofarm.transcript.types import Notice

_MAX_LISTED_TRACKS = 32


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
        "before the file should. If it is an earlier part that is missing, the words after that "
        "come too early. If the recording was longer, send all of it again.",
    )


def discontinuity(position: int) -> Notice:
    return Notice(
        code="discontinuity",
        message=f"The sound breaks off near {to_seconds(position):.1f} s and goes straight on. The "
        "file does not show how much is missing there, so words may be lost, and later ones may "
        "come too early. If you have a whole copy, send that.",
    )


def unread_tracks(read: Sequence[int], unread: Mapping[int, Unread]) -> Notice:
    by_reason: dict[Unread, list[int]] = {}
    for number in sorted(unread):
        by_reason.setdefault(unread[number], []).append(number)
    listed = "; ".join(f"{_tracks(each)} ({reason.value})" for reason, each in by_reason.items())
    way_out = "Set audio_track to transcribe one of them"
    if Unread.OVERLAPS in by_reason:
        way_out += ", or channels=separate if people talk at once"
    return Notice(
        code="unread_tracks",
        message=f"The transcript is of audio {_tracks(read)}. Not transcribed: {listed}. "
        f"{way_out}.",
    )


def _tracks(numbers: Sequence[int]) -> str:
    listed = ", ".join(map(str, numbers[:_MAX_LISTED_TRACKS]))
    more = " and more" * (len(numbers) > _MAX_LISTED_TRACKS)
    return f"{'track' if len(numbers) == 1 else 'tracks'} {listed}{more}"


def format_guessed(format_name: str) -> Notice:
    return Notice(
        code="format_guessed",
        message=f"The file was read as {format_name}, a rare format that other data can resemble. "
        "If it is raw audio, give encoding, sample_rate and channel_count.",
    )
