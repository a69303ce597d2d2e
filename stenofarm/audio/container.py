"""Opens a stranger's file with FFmpeg, which may read that file and nothing else."""

from contextlib import suppress
from itertools import islice

import av
from av.container import InputContainer

from stenofarm.audio import tags, wav
from stenofarm.audio.options import RawAudio
from stenofarm.audio.source import Cursor, Part, Source
from stenofarm.audio.unreadable import not_media, refuse_by_signature
from stenofarm.errors import PermanentError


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
        raise PermanentError(
            "empty_file", "The file is empty (0 bytes). Check the recording and send it again."
        )
    refuse_by_signature(head)
    options = SOUND_ONLY | _LARGE_PACKETS
    if raw:
        options |= {"sample_rate": str(raw.sample_rate), "ch_layout": f"{raw.channel_count}C"}
    elif wav.understates_length(file):
        options |= {"ignore_length": "1"}
    demuxer = raw.encoding.removeprefix("pcm_") if raw else None
    file = tags.without_id3(file)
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
    except (PermanentError, av.FFmpegError):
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
