"""Tells from a file's header which audio tracks to decode, and reads a track's packets."""

import re
from collections.abc import Iterator
from enum import Enum

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Discard, Disposition
from langcodes import Language, tag_is_valid

from stenofarm.audio import avi
from stenofarm.errors import PermanentError

_MAX_READ_FAILURES_IN_A_ROW = 100
# DSD1024 decodes at 5.6 MHz. The resampler takes gigabytes for what a damaged header can claim.
_MAX_SAMPLE_RATE = 6_200_000
_MAX_LISTED_TRACKS = 32
_LANGUAGE_TAG_LENGTH = 12
# As many as a broadcaster's MXF has. Each takes a demuxer, and every pair is compared.
_MAX_COMPARED_TRACKS = 16
_ALTERNATIVE = (
    Disposition.dub
    | Disposition.comment
    | Disposition.karaoke
    | Disposition.hearing_impaired
    | Disposition.visual_impaired
    | Disposition.descriptions
)
# Most rips of discs say it only in the track's title.
_ALTERNATIVE_TITLE = re.compile(
    r"\b(commentary|dub|dubbed|audio[ -]?description|descriptive|described)\b", re.IGNORECASE
)


class Unread(Enum):
    """Why a track was not transcribed. The values go into the warning."""

    ALTERNATIVE = "marked as a dub, commentary or audio description"
    LANGUAGE = "tagged with another language"
    OVERLAPS = "speech at the same time as the transcribed speech, as in a dub"
    REPEATS = "a copy or mix of what was transcribed"
    NO_SPEECH = "no speech detected"
    UNDECODABLE = "empty, or not decodable"
    TOO_MANY = f"only {_MAX_COMPARED_TRACKS} tracks are compared"
    LATER_PART = "only in a later one of several joined files"


def choose_track(container: InputContainer, number: int | None = None) -> AudioStream:
    """Give that audio track, or the one that a player would start with, and ignore all else."""
    tracks = container.streams.audio
    if not tracks:
        raise PermanentError(
            "no_audio", "The file has no audio track. Send a recording that has sound."
        )
    if number is not None and not 0 <= number < len(tracks):
        listed = "; ".join(map(_described, range(_MAX_LISTED_TRACKS), tracks))
        raise PermanentError(
            "no_such_track",
            f"The file has no audio track {number}. Set audio_track to one of those that it has: "
            f"{listed}.",
        )
    candidates = tracks if number is None else [tracks[number]]
    decodable = [track for track in candidates if track.codec_context is not None]
    if not decodable:
        raise PermanentError(
            "no_audio",
            "The file's audio is in a codec that FFmpeg cannot decode. Convert it to a format "
            "such as WAV, MP3 or MP4.",
        )
    # A broadcast may announce a track that it never sends, which then has no channels.
    chosen = max(decodable, key=lambda t: (t.channels > 0, Disposition.default in t.disposition))
    if chosen.sample_rate > _MAX_SAMPLE_RATE:
        raise PermanentError(
            "no_audio",
            f"The file's header is damaged: it gives a sample rate of {chosen.sample_rate} Hz. "
            "Check that the file plays, and send it again.",
        )
    for stream in container.streams:
        if stream.index != chosen.index:
            stream.discard = Discard.all
    chosen.codec_context.thread_count = 1
    return chosen


def other_tracks(container: InputContainer, main: AudioStream) -> dict[int, Unread | None]:
    """Give the number of every other audio track, and any reason in the header not to read it."""
    found: dict[int, Unread | None] = {}
    compared = 1
    for number, track in enumerate(container.streams.audio):
        if track.index == main.index:
            continue
        if len({_language(main), _language(track)} - {None}) > 1:
            found[number] = Unread.LANGUAGE
        elif _is_alternative(track):
            found[number] = Unread.ALTERNATIVE
        else:
            compared += 1
            found[number] = Unread.TOO_MANY if compared > _MAX_COMPARED_TRACKS else None
    return found


def _is_alternative(track: AudioStream) -> bool:
    titles = " ".join(track.metadata.get(key, "") for key in ("title", "name", "handler_name"))
    return bool(track.disposition & _ALTERNATIVE or _ALTERNATIVE_TITLE.search(titles))


def _language(track: AudioStream) -> str | None:
    """Give one code for `de`, `deu` and `ger`, and None for `und`."""
    tag = (track.language or "und")[:_LANGUAGE_TAG_LENGTH]
    return Language.get(tag).language if tag_is_valid(tag) else tag


def _described(number: int, track: AudioStream) -> str:
    facts = ["unknown codec"]
    if track.codec_context is not None:
        facts = [track.codec_context.codec.canonical_name, track.layout.name]
    if track.language not in (None, "und"):
        facts.append(str(track.language)[:_LANGUAGE_TAG_LENGTH])
    return f"{number} ({', '.join(facts)})"


def read_packets(
    container: InputContainer, track: AudioStream
) -> Iterator["av.Packet[AudioStream] | None"]:
    """Give the track's packets, and None wherever the container is damaged."""
    packets = _demuxed(container, track)
    return avi.timed_by_index(packets, track) if container.format.name == "avi" else packets


def _demuxed(
    container: InputContainer, track: AudioStream
) -> Iterator["av.Packet[AudioStream] | None"]:
    failures = 0
    while failures < _MAX_READ_FAILURES_IN_A_ROW:
        try:
            for packet in container.demux(track):
                failures = 0
                yield packet
            return
        except IndexError:
            # After the last packet, PyAV may trip over a stream that began in mid-file.
            return
        except av.FFmpegError:
            # Most demuxers find their footing again when asked for the next packet.
            failures += 1
            yield None
