"""Demuxing: opens a file with FFmpeg, lists its audio tracks, and reads one track's packets.

The file is untrusted. FFmpeg may read that file and nothing else, and may decode only audio.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from itertools import islice

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Discard, Disposition
from langcodes import Language, tag_is_valid

from stenofarm.audio.decode import headers
from stenofarm.audio.decode.io import FileCursor, FileSlice, SharedFile
from stenofarm.audio.decode.packet_loss import retime_from_avi_index
from stenofarm.errors import FarmError


def _is_audio_decoder(codec: str) -> bool:
    try:
        return av.Codec(codec, "r").type == "audio"
    except ValueError:
        return False


AUDIO_ONLY_OPTIONS = {
    # The file is handed over already open, so FFmpeg needs no protocol, and "none" names none.
    "protocol_whitelist": "none",
    # On opening, FFmpeg decodes the start of every stream whose decoder it may use, and so would
    # decode each cover picture, however large.
    "codec_whitelist": ",".join(name for name in av.codecs_available if _is_audio_decoder(name)),
}
# A WAV file's packets are cut to this many bytes. Small ones cost more to pass on than to decode.
_LARGE_PACKETS = {"max_size": "32768"}

_PROBED_BYTES = 1024

# These are detected by a sync word that recurs, which raw audio can have by chance.
_BARE_STREAMS = frozenset({"aac", "ac3", "dts", "eac3", "loas", "mp3", "mpeg", "mpegts"})
# These start with an unmistakable signature. FFmpeg finds many of its other formats in raw audio.
_SIGNATURE_FORMATS = frozenset(
    {"aiff", "amr", "ape", "asf", "au", "avi", "caf", "dsf", "dss", "flac", "flv", "matroska,webm"}
    | {"mov,mp4,m4a,3gp,3g2,mj2", "mxf", "nistsphere", "nut", "ogg", "rm", "tta", "w64", "wav"}
    | {"shn", "sox", "tak", "voc", "wtv", "wv"}
)
RELIABLE_FORMATS = _SIGNATURE_FORMATS | _BARE_STREAMS
# Each frame of GSM starts with these four bits, and so does nearly every byte of quiet A-law.
_GSM_FRAME, _GSM_SIGNATURE = 33, 0xD
_PROBED_PACKETS = 50
_FORMATS_WITHOUT_DTS = ("matroska,webm", "nut")

_MAX_READ_FAILURES_IN_A_ROW = 100
# DSD1024 decodes at 5.6 MHz. The resampler takes gigabytes for what a damaged header can claim.
_MAX_SAMPLE_RATE = 6_200_000
_MAX_LISTED_TRACKS = 32
_LANGUAGE_TAG_LENGTH = 12
# As many as a broadcaster's MXF has. Each takes a demuxer, and every pair is compared.
_MAX_COMPARED_TRACKS = 16
_ALTERNATIVE_DISPOSITIONS = (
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

_EXPORT_ADVICE = "Export it as WAV with the recorder's software, and send that."
# Only chooses the message: FFmpeg is given no protocol with which to follow a playlist.
_PLAYLIST = re.compile(
    rb"(\xef\xbb\xbf)?\s*(#EXTM3U|ffconcat |\[playlist\]|\[InternetShortcut\]|\[Reference\]"
    rb"|v=0\r?\n|\w+://|file +['\"]|<\?wpl"
    rb"|(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(MPD|asx|smil|playlist|rss|SmoothStreamingMedia)\b)",
    re.IGNORECASE | re.DOTALL,
)
# Formats that people send and FFmpeg cannot read: the signature, what it is, and what to do.
_UNSUPPORTED_FORMATS = (
    (
        # WeChat puts a byte before the signature, and some of its files have an AMR header too.
        rb".{0,10}#!SILK",
        "a SILK voice note, as WeChat, QQ and Skype save",
        "Convert it to WAV with a SILK decoder, such as silk-v3-decoder, and send that.",
    ),
    (rb"[\x01-\x0f]ds2", "a DS2 (DSS Pro) dictation", _EXPORT_ADVICE),
    (rb"[\x01-\x0f]enc", "an encrypted DS2 (DSS Pro) dictation", _EXPORT_ADVICE),
    # FFmpeg reads versions 2 and 3, which Olympus and Philips write.
    (rb"[\x04-\x0f]dss", "a dictation in Grundig's variant of DSS", _EXPORT_ADVICE),
    (rb"MS_VOICE", "a Sony voice recording (DVF or MSV)", _EXPORT_ADVICE),
    (
        rb"....ftyp(aax |aaxc)|CTENFDAM",
        "copy-protected audio (Audible AAX or NetEase NCM)",
        "Send a copy without the protection.",
    ),
    (
        rb"SQLite format 3\0.{52}AUDY",
        "an Audacity project",
        "Export it as WAV or FLAC in Audacity, and send that.",
    ),
    (rb"MThd\0\0\0\x06", "MIDI, a list of notes", "Send a recording of the sound."),
    (
        rb"PK\x03\x04|Rar!\x1a\x07|7z\xbc\xaf\x27\x1c|\x1f\x8b\x08[\0\x08]",
        "an archive (ZIP, RAR, 7z or gzip)",
        "Unpack it, and send each recording on its own.",
    ),
)


@dataclass(frozen=True)
class RawAudio:
    """The format of a headerless file. `encoding` is such as `pcm_s16le`, `mulaw` or `g722`."""

    encoding: str
    sample_rate: int
    channel_count: int


class SkipReason(Enum):
    """Why a track was not transcribed. The values go into the `unread_tracks` warning."""

    ALTERNATIVE = "marked as a dub, commentary or audio description"
    LANGUAGE = "tagged with another language"
    OVERLAPS = "speech at the same time as the transcribed speech, as in a dub"
    DUPLICATE = "a copy or mix of what was transcribed"
    NO_SPEECH = "no speech detected"
    UNDECODABLE = "empty, or not decodable"
    TOO_MANY = f"only {_MAX_COMPARED_TRACKS} tracks are compared"
    LATER_FILE = "only in a later one of several joined files"


def open_container(file: FileCursor, raw: RawAudio | None = None) -> InputContainer:
    """Open a file for demuxing, or raise `empty_file` or `not_media`."""
    file.seek(0)
    head = file.read(_PROBED_BYTES)
    if not head:
        raise FarmError(
            "empty_file", "The file is empty (0 bytes). Check the recording and send it again."
        )
    refuse_unsupported(head)
    options = AUDIO_ONLY_OPTIONS | _LARGE_PACKETS
    if raw:
        options |= {"sample_rate": str(raw.sample_rate), "ch_layout": f"{raw.channel_count}C"}
    elif headers.wav_understates_length(file):
        options |= {"ignore_length": "1"}
    demuxer = raw.encoding.removeprefix("pcm_") if raw else None
    file = headers.hide_id3_tags(file)
    file.seek(0)
    try:
        container = av.open(
            file, "r", demuxer, container_options=options, metadata_errors="replace"
        )
    except av.FFmpegError as error:
        raise _not_media_error(head) from error
    if not raw and _is_misdetected(container, head):
        container.close()
        raise _not_media_error(head)
    return container


def detect_format(file: FileCursor) -> str | None:
    """Return FFmpeg's name for the file's format, or None if it could be raw audio or junk."""
    try:
        with open_container(file) as container:
            name = container.format.name
            if name in _SIGNATURE_FORMATS:
                return name
            if name not in _BARE_STREAMS or not container.streams.audio:
                return None
            packets = islice(container.demux(container.streams.audio[0]), _PROBED_PACKETS)
            return name if sum(map(_is_decodable, packets)) > _PROBED_PACKETS // 2 else None
    except (FarmError, av.FFmpegError):
        return None


def refuse_unsupported(head: bytes) -> None:
    """Raise `not_media` if a file starts like a playlist or a known unsupported format.

    This comes before FFmpeg's probe, which may take such a file for another format.
    """
    if _PLAYLIST.match(head):
        raise FarmError(
            "not_media",
            "The file is a playlist: it points at other files or URLs, which are not followed. "
            "Send the audio or video file itself.",
        )
    for signature, kind, advice in _UNSUPPORTED_FORMATS:
        if re.match(signature, head, re.DOTALL):
            message = f"The file is {kind}, which FFmpeg cannot read. {advice}"
            raise FarmError("not_media", message)


def start_time(container: InputContainer, source: SharedFile | FileSlice) -> float:
    """Return the second at which the first stream starts, on the container's clock.

    Where no decoding timestamps are stored, FFmpeg learns the start of H.264 only by decoding it.
    So the first packets are read instead.
    """
    starts = [] if container.start_time is None else [container.start_time / av.time_base]
    if container.streams.video and container.format.name in _FORMATS_WITHOUT_DTS and starts != [0]:
        with open_container(FileCursor(source)) as again, suppress(av.FFmpegError, IndexError):
            for packet in islice(again.demux(), _PROBED_PACKETS):
                if packet.stream.type == "video" and packet.pts is not None:
                    starts.append(float(packet.pts * packet.time_base))
                    break
    return min(starts, default=0.0)


def choose_track(container: InputContainer, number: int | None = None) -> AudioStream:
    """Return that audio track, or the one that a player would start with, and discard the rest."""
    tracks = container.streams.audio
    if not tracks:
        raise FarmError("no_audio", "The file has no audio track. Send a recording that has sound.")
    if number is not None and not 0 <= number < len(tracks):
        listed = "; ".join(map(_describe_track, range(_MAX_LISTED_TRACKS), tracks))
        raise FarmError(
            "no_such_track",
            f"The file has no audio track {number}. Set audio_track to one of those that it has: "
            f"{listed}.",
        )
    candidates = tracks if number is None else [tracks[number]]
    decodable = [track for track in candidates if track.codec_context is not None]
    if not decodable:
        raise FarmError(
            "no_audio",
            "The file's audio is in a codec that FFmpeg cannot decode. Convert it to a format "
            "such as WAV, MP3 or MP4.",
        )
    # A broadcast may announce a track that it never sends, which then has no channels.
    chosen = max(decodable, key=lambda t: (t.channels > 0, Disposition.default in t.disposition))
    if chosen.sample_rate > _MAX_SAMPLE_RATE:
        raise FarmError(
            "no_audio",
            f"The file's header is damaged: it gives a sample rate of {chosen.sample_rate} Hz. "
            "Check that the file plays, and send it again.",
        )
    for stream in container.streams:
        if stream.index != chosen.index:
            stream.discard = Discard.all
    chosen.codec_context.thread_count = 1
    return chosen


def other_tracks(container: InputContainer, main: AudioStream) -> dict[int, SkipReason | None]:
    """Map every other audio track's number to the header's reason to skip it, or to None."""
    found: dict[int, SkipReason | None] = {}
    compared = 1
    for number, track in enumerate(container.streams.audio):
        if track.index == main.index:
            continue
        if len({_language(main), _language(track)} - {None}) > 1:
            found[number] = SkipReason.LANGUAGE
        elif _is_alternative(track):
            found[number] = SkipReason.ALTERNATIVE
        else:
            compared += 1
            found[number] = SkipReason.TOO_MANY if compared > _MAX_COMPARED_TRACKS else None
    return found


def read_packets(
    container: InputContainer, track: AudioStream
) -> Iterator["av.Packet[AudioStream] | None"]:
    """Yield the track's packets, and None wherever the container is damaged."""
    packets = _demux(container, track)
    return retime_from_avi_index(packets, track) if container.format.name == "avi" else packets


def _is_misdetected(container: InputContainer, head: bytes) -> bool:
    """Return whether FFmpeg's probe has taken other data for a rare format."""
    if container.format.name == "gsm":
        matches = [byte >> 4 == _GSM_SIGNATURE for byte in head]
        return not all(matches[::_GSM_FRAME]) or sum(matches) > len(matches) // 4
    return container.format.name not in RELIABLE_FORMATS and not container.streams.audio


def _is_decodable(packet: "av.Packet[av.AudioStream]") -> bool:
    try:
        return bool(packet.decode())
    except av.FFmpegError:
        return False


def _is_alternative(track: AudioStream) -> bool:
    titles = " ".join(track.metadata.get(key, "") for key in ("title", "name", "handler_name"))
    return bool(track.disposition & _ALTERNATIVE_DISPOSITIONS or _ALTERNATIVE_TITLE.search(titles))


def _language(track: AudioStream) -> str | None:
    """Return one code for `de`, `deu` and `ger`, and None for `und`."""
    tag = (track.language or "und")[:_LANGUAGE_TAG_LENGTH]
    return Language.get(tag).language if tag_is_valid(tag) else tag


def _describe_track(number: int, track: AudioStream) -> str:
    facts = ["unknown codec"]
    if track.codec_context is not None:
        facts = [track.codec_context.codec.canonical_name, track.layout.name]
    if track.language not in (None, "und"):
        facts.append(str(track.language)[:_LANGUAGE_TAG_LENGTH])
    return f"{number} ({', '.join(facts)})"


def _demux(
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
            # Most demuxers resynchronise when asked for the next packet.
            failures += 1
            yield None


def _not_media_error(head: bytes) -> FarmError:
    """Return the error for a file that starts with `head`, and that FFmpeg could not open."""
    if head[4:8] == b"ftyp":
        return FarmError(
            "not_media",
            "The file is an MP4 or MOV whose index is damaged or missing, as when a recorder or a "
            "download stops short. Send all of it, or rebuild the index with a tool such as "
            "untrunc.",
        )
    return FarmError(
        "not_media",
        "The file is not audio or video that FFmpeg can read, or its header is damaged or cut "
        "off. Check that it plays, or send it in a format such as WAV, MP3 or MP4. For raw audio "
        "without a header, give encoding, sample_rate and channel_count. A .g722 file needs only "
        "encoding=g722.",
    )
