"""Opens a stranger's file with FFmpeg, which may read that file and nothing else."""

import re
from collections.abc import Iterator

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Discard, Disposition

from stenofarm.audio.source import Cursor
from stenofarm.errors import PermanentError

# The file is handed over already open, so FFmpeg needs no protocol, and "none" names none.
_NO_PROTOCOLS = {"protocol_whitelist": "none"}
# A WAV file's packets are cut to this many bytes. Small ones cost more to pass on than to decode.
_LARGE_PACKETS = {"max_size": "32768"}

# Only chooses the message: the rule above is what keeps a playlist from being followed.
_PLAYLIST = re.compile(
    rb"(\xef\xbb\xbf)?\s*(#EXTM3U|ffconcat |\[playlist\]|\[InternetShortcut\]|v=0\r?\n|\w+://"
    rb"|(<\?xml[^>]*>\s*)?<(MPD|asx|smil|playlist|rss)\b)",
    re.IGNORECASE,
)
_SNIFFED_BYTES = 1024
_MAX_READ_FAILURES_IN_A_ROW = 100


def open_container(file: Cursor) -> InputContainer:
    head = file.read(_SNIFFED_BYTES)
    file.seek(0)
    if not head:
        raise PermanentError(
            "empty_file", "The file is empty (0 bytes). Check the recording and send it again."
        )
    if _PLAYLIST.match(head):
        raise PermanentError(
            "not_media",
            "The file is a playlist: it points at other files or URLs, which are not followed. "
            "Send the audio or video file itself.",
        )
    options = _NO_PROTOCOLS | _LARGE_PACKETS
    try:
        return av.open(file, "r", container_options=options, metadata_errors="replace")
    except av.FFmpegError as error:
        raise PermanentError(
            "not_media",
            "The file is not audio or video that FFmpeg can read, or its header is damaged or cut "
            "off. Check that it plays, or send it in a format such as WAV, MP3 or MP4.",
        ) from error


def choose_track(container: InputContainer) -> AudioStream:
    """Give the sound track that a player would start with, and stop reading all the others."""
    if not container.streams.audio:
        raise PermanentError(
            "no_audio", "The file has no audio track. Send a recording that has sound."
        )
    decodable = [track for track in container.streams.audio if track.codec_context is not None]
    if not decodable:
        raise PermanentError(
            "no_audio",
            "The file's audio is in a codec that FFmpeg cannot decode. Convert it to a format "
            "such as WAV, MP3 or MP4.",
        )
    chosen = max(decodable, key=lambda track: Disposition.default in track.disposition)
    for stream in container.streams:
        if stream.index != chosen.index:
            stream.discard = Discard.all
    chosen.codec_context.thread_count = 1
    return chosen


def read_packets(
    container: InputContainer, track: AudioStream
) -> Iterator["av.Packet[AudioStream] | None"]:
    """Give the track's packets, and None wherever the container is damaged."""
    failures = 0
    while failures < _MAX_READ_FAILURES_IN_A_ROW:
        try:
            for packet in container.demux(track):
                failures = 0
                yield packet
            return
        except av.FFmpegError:
            # Most demuxers find their footing again when asked for the next packet.
            failures += 1
            yield None
