"""Finds a recording's length without decoding it: to enforce the limit, or after a time range."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

from stenofarm.audio.decode.demux import (
    RawAudio,
    choose_track,
    open_container,
    read_packets,
    start_time,
)
from stenofarm.audio.decode.io import FileCursor, FileSlice, SharedFile
from stenofarm.audio.decode.timeline import (
    JITTER_SECONDS,
    MAX_GAP_SECONDS,
    MAX_SURPLUS_SECONDS,
    TrackTimeline,
)
from stenofarm.audio.decode.truncation import has_declared_size
from stenofarm.timebase import SAMPLE_RATE, to_samples

# The bit rate is measured over this much audio.
_BITRATE_WINDOW = to_samples(300)
# Few codecs carry speech in less. Silence, tones and gaps take next to nothing.
_MIN_BYTES_PER_SECOND = 500

# These store their timestamps, so a seek cannot invent one.
_TIMESTAMPED_FORMATS = frozenset({"matroska,webm", "mov,mp4,m4a,3gp,3g2,mj2", "ogg"})
# The length that others declare may be a placeholder, or a guess from the bit rate.
_COUNTED_FORMATS = _TIMESTAMPED_FORMATS | {"flac"}
# What lies between two packets this far apart is on the timeline, as audio or as a gap.
_SEEK_STEP_SECONDS = MAX_GAP_SECONDS / 2

# A packet that claims a length outside this range is decoded to see, unless the last bore it out.
_MIN_PACKET_SECONDS, _MAX_PACKET_SECONDS = 0.002, 1.0
_PACKETS_PER_SPOT_CHECK = 256
# The packets' times are not exact, so a close call is left to the decoder.
_TOLERANCE = 1.01


def exceeds_duration(
    source: SharedFile,
    max_length: int,
    on_progress: Callable[[], None],
    track_number: int | None = None,
    raw: RawAudio | None = None,
) -> bool:
    """Return whether the packets, timed as the decoder would, run past `max_length` samples."""
    limit = max_length / SAMPLE_RATE * _TOLERANCE
    for positions in (_positions_by_seeking, _positions_by_demuxing):
        with source.checked(), open_container(FileCursor(source), raw) as container:
            track = choose_track(container, track_number)
            timeline = TrackTimeline(container, track, start_time(container, source))
            for position in positions(container, track, timeline):
                if position > limit:
                    return True
                on_progress()
    return False


def measure_length(
    source: SharedFile,
    on_progress: Callable[[], None],
    track_number: int | None = None,
    raw: RawAudio | None = None,
) -> int:
    """Return a track's samples: as its header counts them, or else as its packets add up."""
    with source.checked(), open_container(FileCursor(source), raw) as container:
        track = choose_track(container, track_number)
        timeline = TrackTimeline(container, track, start_time(container, source))
        declared, name = timeline.declared_end, container.format.name
        if declared and (name in _COUNTED_FORMATS or has_declared_size(FileSlice(source), name)):
            return to_samples(declared)
        for _ in _positions_by_demuxing(container, track, timeline):
            on_progress()
    return to_samples(timeline.position)


class BitrateMonitor:
    """Watches the bit rate during decoding, for a reason to call `exceeds_duration`."""

    def __init__(self, max_length: int, size: int) -> None:
        self._max_length = max_length
        self._size = size
        self._length = self._offset = 0

    def may_exceed_limit(self, length: int, offset: int) -> bool:
        """Return whether the latest audio took hardly any bytes, or extrapolates past the limit."""
        if length < self._length + _BITRATE_WINDOW:
            return False
        bytes_per_sample = (offset - self._offset) / (length - self._length)
        self._length, self._offset = length, offset
        if bytes_per_sample * SAMPLE_RATE < _MIN_BYTES_PER_SECOND:
            return True
        return length + (self._size - offset) / bytes_per_sample > self._max_length


def _positions_by_seeking(
    container: InputContainer, track: AudioStream, timeline: TrackTimeline
) -> Iterator[float]:
    """Yield positions half an hour apart while seeks succeed: days can be millions of packets."""
    if container.format.name not in _TIMESTAMPED_FORMATS or not timeline.has_timestamps:
        return
    with suppress(av.FFmpegError, OverflowError):
        for seeks in count():
            packet = next(container.demux(track))
            if packet.pts is None:
                return
            lead = timeline.lead_seconds(packet.pts)
            if seeks and lead < _SEEK_STEP_SECONDS / 2:
                return
            timeline.position += lead
            yield timeline.position
            container.seek(packet.pts + int(_SEEK_STEP_SECONDS / timeline.tick), stream=track)


def _positions_by_demuxing(
    container: InputContainer, track: AudioStream, timeline: TrackTimeline
) -> Iterator[float]:
    """Yield the running total of the packets' durations, decoding only those in doubt."""
    tick = timeline.tick
    decoded = None
    for index, packet in enumerate(read_packets(container, track)):
        if packet is None:
            continue
        ticks = packet.duration or 0
        is_spot_check = not index % _PACKETS_PER_SPOT_CHECK
        # A bare stream's packets keep the first one's time after a change of rate. The first
        # itself shows nothing, as it may decode short of the encoder's delay.
        if is_spot_check and index and ticks and not timeline.has_timestamps:
            tick = _decoded_seconds(track, packet) / ticks or tick
        seconds = ticks * tick
        is_usual = _MIN_PACKET_SECONDS <= seconds <= _MAX_PACKET_SECONDS
        if not (is_usual or (decoded and math.isclose(seconds, decoded))):
            seconds = decoded = _decoded_seconds(track, packet)
        lead = timeline.lead_seconds(packet.pts)
        if lead >= -MAX_SURPLUS_SECONDS:
            timeline.position += seconds + lead if lead > JITTER_SECONDS else seconds
        if is_spot_check:
            yield timeline.position
    yield timeline.position


def _decoded_seconds(track: AudioStream, packet: "av.Packet[AudioStream]") -> float:
    try:
        return sum(frame.samples / frame.sample_rate for frame in track.decode(packet))
    except av.FFmpegError:
        return 0.0
