"""Decodes one track to 16 kHz, with every sample where a player would put it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import av
import numpy as np
from av.audio.frame import AudioFrame
from av.audio.stream import AudioStream
from av.container import InputContainer

from stenofarm.audio.decode import concat, damage, headers
from stenofarm.audio.decode.damage import ByteTrail
from stenofarm.audio.decode.demux import read_packets, start_time
from stenofarm.audio.decode.headers import unmarked_priming
from stenofarm.audio.decode.io import Part
from stenofarm.audio.decode.timeline import JITTER_SECONDS, MAX_HOLE_SECONDS, Drift, Timeline
from stenofarm.audio.pcm import Channels
from stenofarm.audio.resampling import Resampler
from stenofarm.timebase import SAMPLE_RATE, Span, to_samples

# Less than this cannot have held a word.
_MIN_DAMAGE_SECONDS = 0.1
# Writers disagree on whether a track's length counts the codec's delay and its last frame.
_MIN_UNREACHED_SECONDS = 0.5
# An Opus packet of up to this many bytes stands for silence that was not sent.
_EMPTY_OPUS = 2
_CLOCK_TIME = re.compile(r"(\d{1,4}):(\d\d):(\d\d(?:\.\d+)?)")
NOTHING: Channels = np.zeros((1, 0), np.float32)


class TrackDecoder:
    """Iterates once over a track's samples. What is missing becomes silence, and is `damaged`.

    Sound for which the timestamps have no room is counted in `dropped`, and gives an empty piece,
    as does a failure to read. `finish` then gives the silence for a missing end.
    """

    def __init__(
        self, container: InputContainer, track: AudioStream, source: Part, *, is_first: bool
    ) -> None:
        self._container, self._track, self._source = container, track, source
        self._timeline = Timeline(container, track, start_time(container, source))
        self._drift = Drift()
        self._resampler = Resampler()
        self._holes: list[Span] = []
        self._has_audio = False
        # Seconds that failed to decode since the last good frame, or None if nothing failed.
        self._lost: float | None = None
        self._priming = self._joint = 0
        self._codec = track.codec_context.codec.canonical_name
        self.trail = ByteTrail(source, container.format.name, self._codec)
        self._is_first = is_first
        # A recording's sound may start after its picture. No silence is given for that.
        self.start = self.length = self.dropped = 0
        # The end is missing, and nothing says how long it was.
        self.is_cut_short = False
        # Where sound first seems to be missing that nothing gives the length of.
        self.first_break: int | None = None

    @property
    def estimated_length(self) -> int | None:
        declared_end = self._timeline.declared_end
        return to_samples(declared_end) if declared_end else None

    @property
    def damaged(self) -> list[Span]:
        return [hole for hole in self._holes if hole.length >= to_samples(_MIN_DAMAGE_SECONDS)]

    @property
    def is_failing(self) -> bool:
        return self._lost is not None

    def __iter__(self) -> Iterator[Channels]:
        """The usual frame is on time, and passes through as few calls as it can."""
        timeline, resampler, track = self._timeline, self._resampler, self._track
        for index, packet in enumerate(read_packets(self._container, track)):
            for place, frame in enumerate(self._decoded(packet, is_first=not index)):
                if not (seconds := frame.samples / frame.sample_rate):
                    continue
                if not place and packet is not None:
                    self._lost = self.trail.follow(packet, seconds, self._lost)
                lead = timeline.lead(frame.pts, self._lost or 0.0)
                if timeline.was_set:
                    self._check_joint()
                correction = self._drift.correction(lead, seconds)
                if correction < 0:
                    self.dropped += to_samples(seconds)
                    yield NOTHING
                    continue
                if correction or self._lost is not None or not self._has_audio:
                    yield from self._waited(lead, correction)
                timeline.position += seconds
                if not resampler.add(frame):
                    yield from self.flush()
                    resampler.add(frame)
                if resampler.has_batch():
                    yield from self._counted(resampler.take_batches())
            if self._lost is not None:
                yield NOTHING
        yield from self.flush()

    def flush(self) -> Iterator[Channels]:
        return self._counted(self._resampler.flush())

    def keep_in_step(self) -> Iterator[Channels]:
        """Give silence until a whole file of several tracks ends, so that they go on together."""
        container = self._container
        seconds = (container.duration or 0) / av.time_base - self._timeline.position
        if (
            len(container.streams.audio) > 1
            and JITTER_SECONDS < seconds <= MAX_HOLE_SECONDS
            and not damage.is_truncated(self._source, container.format.name)
        ):
            yield from self._silence(seconds, is_damage=False)

    def ends_early(self, part: Part) -> bool:
        """Say if the file that fills `part`, and has been decoded, lacks its end."""
        name = self._container.format.name
        return (
            damage.is_truncated(part, name)
            or damage.ends_inside_a_packet(part, name)
            or (headers.is_mp4(part) and not headers.size(part))
            or self._unreached() > 0
            or self._lacks_samples()
        )

    def finish(self) -> Iterator[Channels]:
        if not self._has_audio:
            return
        timeline, name = self._timeline, self._container.format.name
        remaining = timeline.declared_end - timeline.position if timeline.declared_end else None
        is_truncated = damage.is_truncated(self._source, name)
        if is_truncated and name in damage.LENGTH_LOST_WITH_THE_END:
            self.is_cut_short = True
            return
        is_reached = remaining is not None and abs(remaining) < _MIN_DAMAGE_SECONDS
        if is_reached and not is_truncated and name in damage.LENGTH_IN_THE_HEADER:
            # Whatever follows is padding. But without Xing, an MP3's length comes from its size.
            self.is_cut_short = self.trail.ends_inside_a_frame()
            return
        is_short = is_truncated or damage.is_blank(self._source, name)
        missing = self.trail.lost_end()
        has_ended_badly = is_short or (self.is_failing and timeline.is_timed)
        if remaining is not None and has_ended_badly:
            missing = remaining
        elif timeline.is_timed:
            missing = max(self._lost or 0.0, self._unreached())
        if _MIN_DAMAGE_SECONDS <= missing <= MAX_HOLE_SECONDS:
            yield from self._silence(missing, is_damage=True)
        else:
            # FFmpeg takes a damaged block of VOC for the end of the file.
            self.is_cut_short = (
                is_short
                or missing > MAX_HOLE_SECONDS
                or self.trail.ends_inside_a_frame()
                or damage.ends_inside_a_packet(self._source, name)
                or (name == "voc" and self.trail.has_bytes_left())
                or self._lacks_samples()
            )

    def _check_joint(self) -> None:
        """FFmpeg reads on from one Ogg or WebM file into the next, even from one that is cut."""
        name, starts = self._container.format.name, self.trail.latest_starts
        if name not in ("matroska,webm", "ogg") or not starts:
            return
        if joint := concat.marked_start(self._source, max(starts[0], self._joint) + 1, starts[-1]):
            part = self._source.until(joint).after(self._joint)
            self._joint = joint
            if damage.is_truncated(part, name) or damage.ends_inside_a_packet(part, name):
                self._lost = self._lost or 0.0

    def _lacks_samples(self) -> bool:
        """Say if a header counts more than was decoded, where the loss may be anywhere."""
        timeline, track, name = self._timeline, self._track, self._container.format.name
        ticks = 0
        if name == "flac":
            # The count includes any start that has been trimmed off.
            ticks = (track.duration or 0) - (track.start_time or 0)
        elif name == "avi" and damage.promised_size(self._source):
            # The track's duration may be that of the picture. A pipe's count is a placeholder.
            ticks = track.frames
        end = min(ticks * timeline.tick, timeline.declared_end or 0.0)
        return end - timeline.position >= _MIN_UNREACHED_SECONDS

    def _unreached(self) -> float:
        """Give the seconds by which the track falls short of an end that is stated for it alone.

        A demuxer that finds nothing to resume at after damage reports an ordinary end.
        """
        container, end = self._container, 0.0
        seconds = (container.duration or 0) / av.time_base
        if container.format.name in damage.LENGTH_IS_EXACT:
            end = seconds
        elif container.format.name == "matroska,webm" and damage.promised_size(self._source):
            if stated := _CLOCK_TIME.fullmatch(self._track.metadata.get("DURATION", "")):
                end = min(int(stated[1]) * 3600 + int(stated[2]) * 60 + float(stated[3]), seconds)
            elif len(container.streams) == 1 and self.trail.has_bytes_left():
                # A browser's recording may have been given a length by the wall clock.
                end = seconds
        missing = self._timeline.seconds_until(end) if end else 0.0
        return missing if missing >= _MIN_UNREACHED_SECONDS else 0.0

    def _decoded(self, packet: "av.Packet[AudioStream] | None", is_first: bool) -> list[AudioFrame]:
        if packet is None:
            self._lost = self._lost or 0.0
            return []
        if is_first:
            priming = unmarked_priming(self._track, packet)
            self._priming = to_samples(self._timeline.skip_start(priming, packet.pts))
        # Opus has no checksum, and takes a packet that was overwritten with zeros for sound.
        is_blank = self._codec == "opus" and bytes(packet).count(0) == packet.size > _EMPTY_OPUS
        if not is_blank:
            with suppress(av.FFmpegError):
                return self._track.decode(packet)
        self._lost = (self._lost or 0.0) + (packet.duration or 0) * self._timeline.tick
        return []

    def _waited(self, lead: float, correction: float) -> Iterator[Channels]:
        """Fill the time before a frame. After a failure or at the start, every sample counts."""
        seconds = correction if self._has_audio and not self.is_failing else max(lead, 0.0)
        if self._is_first and not (self._has_audio or self.is_failing):
            self._timeline.position += seconds
            self.start = self.length = max(to_samples(self._timeline.position), 0)
            # What lies after zero is sound: the decoder has dropped the priming by itself.
            self._priming = min(self._priming, max(to_samples(-self._timeline.position), 0))
        elif seconds:
            is_damage = self.is_failing or (self._has_audio and seconds > JITTER_SECONDS)
            yield from self._silence(seconds, is_damage=is_damage)
        if self._has_audio and self.is_failing and self.first_break is None:
            is_placed = self._timeline.is_timed and not self._timeline.was_set
            if not is_placed and seconds < _MIN_DAMAGE_SECONDS:
                self.first_break = to_samples(self._timeline.position)
        self._has_audio, self._lost = True, None

    def _silence(self, seconds: float, *, is_damage: bool) -> Iterator[Channels]:
        yield from self.flush()
        self._timeline.position += seconds
        start, end = self.length, to_samples(self._timeline.position)
        if is_damage and end > start:
            if self._holes and start - self._holes[-1].end < to_samples(JITTER_SECONDS):
                start = self._holes.pop().start
            self._holes.append(Span(start, end))
        while self.length < end:
            shape = 1, min(end - self.length, SAMPLE_RATE)
            yield from self._counted([np.zeros(shape, np.float32)])

    def _counted(self, blocks: Iterable[Channels]) -> Iterator[Channels]:
        for block in blocks:
            kept = block[:, self._priming :]
            self._priming -= block.shape[1] - kept.shape[1]
            self.length += kept.shape[1]
            yield kept
