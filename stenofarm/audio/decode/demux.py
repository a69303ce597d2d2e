"""Opens a stranger's file with FFmpeg, which may read that file and nothing else."""

import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from itertools import islice

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Discard, Disposition
from langcodes import Language, tag_is_valid

from stenofarm.audio.decode import headers
from stenofarm.audio.decode.io import Cursor, Part, Source
from stenofarm.audio.options import RawAudio
from stenofarm.errors import FarmError

# MERGED FROM unreadable:
# Names the files that people send and FFmpeg cannot read, and says what to do with each.

_EXPORT = "Export it as WAV with the recorder's software, and send that."
# Only chooses the message: FFmpeg is given no protocol with which to follow a playlist.
_PLAYLIST = re.compile(
    rb"(\xef\xbb\xbf)?\s*(#EXTM3U|ffconcat |\[playlist\]|\[InternetShortcut\]|\[Reference\]"
    rb"|v=0\r?\n|\w+://|file +['\"]|<\?wpl"
    rb"|(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(MPD|asx|smil|playlist|rss|SmoothStreamingMedia)\b)",
    re.IGNORECASE | re.DOTALL,
)
# How a file starts, what it is, and the way out.
_SIGNATURES = (
    (
        # WeChat puts a byte before the mark, and some of its files have an AMR header too.
        rb".{0,10}#!SILK",
        "a SILK voice note, as WeChat, QQ and Skype save",
        "Convert it to WAV with a SILK decoder, such as silk-v3-decoder, and send that.",
    ),
    (rb"[\x01-\x0f]ds2", "a DS2 (DSS Pro) dictation", _EXPORT),
    (rb"[\x01-\x0f]enc", "an encrypted DS2 (DSS Pro) dictation", _EXPORT),
    # FFmpeg reads versions 2 and 3, which Olympus and Philips write.
    (rb"[\x04-\x0f]dss", "a dictation in Grundig's variant of DSS", _EXPORT),
    (rb"MS_VOICE", "a Sony voice recording (DVF or MSV)", _EXPORT),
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


def refuse_by_signature(head: bytes) -> None:
    """Check a file's first bytes before FFmpeg does, which may take it for another format."""
    if _PLAYLIST.match(head):
        raise FarmError(
            "not_media",
            "The file is a playlist: it points at other files or URLs, which are not followed. "
            "Send the audio or video file itself.",
        )
    for signature, kind, way_out in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            message = f"The file is {kind}, which FFmpeg cannot read. {way_out}"
            raise FarmError("not_media", message)


def not_media(head: bytes) -> FarmError:
    """Give the error for a file that starts with `head`, and that FFmpeg could not open."""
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


# MERGED FROM container:


def _decodes_sound(codec: str) -> bool:
    try:
        return av.Codec(codec, "r").type == "audio"
    except ValueError:
        return False


SOUND_ONLY = {
    # The file is handed over already open, so FFmpeg needs no protocol, and "none" names none.
    "protocol_whitelist": "none",
    # On opening, FFmpeg decodes the start of every stream whose decoder it may use, and so would
    # decode each cover picture, however large.
    "codec_whitelist": ",".join(name for name in av.codecs_available if _decodes_sound(name)),
}
# A WAV file's packets are cut to this many bytes. Small ones cost more to pass on than to decode.
_LARGE_PACKETS = {"max_size": "32768"}

_SNIFFED_BYTES = 1024

# These are told by a few bytes that recur, which raw audio can have by chance.
_BARE_STREAMS = frozenset({"aac", "ac3", "dts", "eac3", "loas", "mp3", "mpeg", "mpegts"})
# These start with an unmistakable mark. FFmpeg finds many of its other formats in raw audio too.
_MARKED_FORMATS = frozenset(
    {"aiff", "amr", "ape", "asf", "au", "avi", "caf", "dsf", "dss", "flac", "flv", "matroska,webm"}
    | {"mov,mp4,m4a,3gp,3g2,mj2", "mxf", "nistsphere", "nut", "ogg", "rm", "tta", "w64", "wav"}
    | {"shn", "sox", "tak", "voc", "wtv", "wv"}
)
SURE_FORMATS = _MARKED_FORMATS | _BARE_STREAMS
# Each frame of GSM starts with these four bits, and so does nearly every byte of quiet A-law.
_GSM_FRAME, _GSM_MARK = 33, 0xD
_TRIED_PACKETS = 50
_NO_DECODING_TIMES = ("matroska,webm", "nut")


def open_container(file: Cursor, raw: RawAudio | None = None) -> InputContainer:
    file.seek(0)
    head = file.read(_SNIFFED_BYTES)
    if not head:
        raise FarmError(
            "empty_file", "The file is empty (0 bytes). Check the recording and send it again."
        )
    refuse_by_signature(head)
    options = SOUND_ONLY | _LARGE_PACKETS
    if raw:
        options |= {"sample_rate": str(raw.sample_rate), "ch_layout": f"{raw.channel_count}C"}
    elif headers.understates_length(file):
        options |= {"ignore_length": "1"}
    demuxer = raw.encoding.removeprefix("pcm_") if raw else None
    file = headers.without_id3(file)
    file.seek(0)
    try:
        container = av.open(
            file, "r", demuxer, container_options=options, metadata_errors="replace"
        )
    except av.FFmpegError as error:
        raise not_media(head) from error
    if not raw and _is_mistaken(container, head):
        container.close()
        raise not_media(head)
    return container


def start_time(container: InputContainer, source: Source | Part) -> float:
    """Give the second at which the first stream starts, on the container's clock.

    Where no decoding times are stored, FFmpeg learns the start of H.264 only by decoding it. So
    the first packets are read instead.
    """
    starts = [] if container.start_time is None else [container.start_time / av.time_base]
    if container.streams.video and container.format.name in _NO_DECODING_TIMES and starts != [0]:
        with open_container(Cursor(source)) as again, suppress(av.FFmpegError, IndexError):
            for packet in islice(again.demux(), _TRIED_PACKETS):
                if packet.stream.type == "video" and packet.pts is not None:
                    starts.append(float(packet.pts * packet.time_base))
                    break
    return min(starts, default=0.0)


def own_format(file: Cursor) -> str | None:
    """Name the format of a file that is said to be raw, if it has one after all."""
    try:
        with open_container(file) as container:
            name = container.format.name
            if name in _MARKED_FORMATS:
                return name
            if name not in _BARE_STREAMS or not container.streams.audio:
                return None
            packets = islice(container.demux(container.streams.audio[0]), _TRIED_PACKETS)
            return name if sum(map(_decodes, packets)) > _TRIED_PACKETS // 2 else None
    except (FarmError, av.FFmpegError):
        return None


def _is_mistaken(container: InputContainer, head: bytes) -> bool:
    if container.format.name == "gsm":
        marks = [byte >> 4 == _GSM_MARK for byte in head]
        return not all(marks[::_GSM_FRAME]) or sum(marks) > len(marks) // 4
    return container.format.name not in SURE_FORMATS and not container.streams.audio


def _decodes(packet: "av.Packet[av.AudioStream]") -> bool:
    try:
        return bool(packet.decode())
    except av.FFmpegError:
        return False


# MERGED FROM tracks:
# Tells from a file's header which audio tracks to decode, and reads a track's packets.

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
        raise FarmError("no_audio", "The file has no audio track. Send a recording that has sound.")
    if number is not None and not 0 <= number < len(tracks):
        listed = "; ".join(map(_described, range(_MAX_LISTED_TRACKS), tracks))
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
    return headers.timed_by_index(packets, track) if container.format.name == "avi" else packets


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


# MERGED FROM broadcast:
# A transport stream's sound may move to another stream, as it can between two programmes.

# About a second of a broadcast, in which every stream of sound has a turn.
_PROGRAMME_SEARCH_BYTES = 2**21
# The header of a packet in which a stream's next unit starts.
_UNIT_START = re.compile(rb"\x47(?=([\x40-\x5f].)(.)(.))", re.DOTALL)
_HEADER, _HAS_ADAPTATION = 4, 0x20
_AUDIO_UNIT = re.compile(rb"\0\0\x01[\xc0-\xdf]")


def next_sound(source: Part, last_packet: int) -> int | None:
    """Give the byte at which a stream of sound begins that was not there before `last_packet`."""
    start = max(last_packet - _PROGRAMME_SEARCH_BYTES, 0)
    data = source.read(start, last_packet - start + _PROGRAMME_SEARCH_BYTES)
    known = set()
    for offset, stream in _audio_units(data):
        # Some recorders put a header of their own before each packet.
        if start + offset <= last_packet + _HEADER:
            known.add(stream)
        elif stream not in known:
            return start + offset
    return None


def _audio_units(data: bytes) -> Iterator[tuple[int, bytes]]:
    for found in _UNIT_START.finditer(data):
        stream, flags, length = found.groups()
        skipped = 1 + length[0] if flags[0] & _HAS_ADAPTATION else 0
        if _AUDIO_UNIT.match(data, found.start() + _HEADER + skipped):
            yield found.start(), stream
