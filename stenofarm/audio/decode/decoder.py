"""Decodes one track of one file to 16 kHz, with every sample where a player would put it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import av
import numpy as np
from av.audio.frame import AudioFrame
from av.audio.stream import AudioStream
from av.container import InputContainer

from stenofarm.audio.decode import concat, headers, truncation
from stenofarm.audio.decode.demux import read_packets, start_time
from stenofarm.audio.decode.io import FileSlice
from stenofarm.audio.decode.packet_loss import PacketLossEstimator
from stenofarm.audio.decode.timeline import (
    JITTER_SECONDS,
    MAX_GAP_SECONDS,
    DriftCorrector,
    TrackTimeline,
    unsignalled_encoder_delay,
)
from stenofarm.audio.pcm import NO_SAMPLES, Channels
from stenofarm.audio.resampling import Resampler
from stenofarm.timebase import SAMPLE_RATE, Span, to_samples

# Less than this cannot have held a word.
_MIN_DAMAGE_SECONDS = 0.1
# Writers disagree on whether a track's length counts the encoder delay and its last frame.
_MIN_MISSING_TAIL_SECONDS = 0.5
# An Opus packet of up to this many bytes stands for silence that was not transmitted (DTX).
_DTX_BYTES = 2
_CLOCK_TIME = re.compile(r"(\d{1,4}):(\d\d):(\d\d(?:\.\d+)?)")


class TrackDecoder:
    """Iterates once over a track's samples. What is missing becomes silence, and is `damaged`.

    Audio for which the timestamps have no room is counted in `dropped`, and yields an empty array,
    as does a failure to read. After the iteration, `finish` yields the silence for a missing end.
    """

    def __init__(
        self, container: InputContainer, track: AudioStream, source: FileSlice, *, is_first: bool
    ) -> None:
        self._container, self._track, self._source = container, track, source
        self._timeline = TrackTimeline(container, track, start_time(container, source))
        self._drift = DriftCorrector()
        self._resampler = Resampler()
        self._gaps: list[Span] = []
        self._has_audio = False
        # Seconds that failed to decode since the last good frame, or None if nothing failed.
        self._lost: float | None = None
        self._encoder_delay = self._boundary = 0
        self._codec = track.codec_context.codec.canonical_name
        self.packet_loss = PacketLossEstimator(source, container.format.name, self._codec)
        self._is_first = is_first
        # A recording's audio may start after its video. No silence is yielded for that.
        self.start = self.length = self.dropped = 0
        # The end is missing, and nothing says how long it was.
        self.is_cut_short = False
        # Where audio first seems to be missing, and nothing says how much.
        self.first_discontinuity: int | None = None

    @property
    def estimated_length(self) -> int | None:
        declared_end = self._timeline.declared_end
        return to_samples(declared_end) if declared_end else None

    @property
    def damaged(self) -> list[Span]:
        return [gap for gap in self._gaps if gap.length >= to_samples(_MIN_DAMAGE_SECONDS)]

    @property
    def is_failing(self) -> bool:
        """Whether anything has failed to decode since the last good frame."""
        return self._lost is not None

    def __iter__(self) -> Iterator[Channels]:
        """Yield the samples. This is the hot loop: a frame that is on time makes few calls."""
        timeline, resampler, track = self._timeline, self._resampler, self._track
        for index, packet in enumerate(read_packets(self._container, track)):
            for frame_index, frame in enumerate(self._decode(packet, is_first=not index)):
                if not (seconds := frame.samples / frame.sample_rate):
                    continue
                if not frame_index and packet is not None:
                    self._lost = self.packet_loss.update(packet, seconds, self._lost)
                lead = timeline.lead_seconds(frame.pts, self._lost or 0.0)
                if timeline.was_reset:
                    self._check_chained_file()
                correction = self._drift.correction(lead, seconds)
                if correction < 0:
                    self.dropped += to_samples(seconds)
                    yield NO_SAMPLES
                    continue
                if correction or self._lost is not None or not self._has_audio:
                    yield from self._fill_gap(lead, correction)
                timeline.position += seconds
                if not resampler.add(frame):
                    yield from self.flush()
                    resampler.add(frame)
                if resampler.has_batch():
                    yield from self._trim_and_count(resampler.take_batches())
            if self._lost is not None:
                yield NO_SAMPLES
        yield from self.flush()

    def flush(self) -> Iterator[Channels]:
        return self._trim_and_count(self._resampler.flush())

    def pad_to_file_end(self) -> Iterator[Channels]:
        """Yield silence to the end of a whole multitrack file, to keep its tracks in sync."""
        container = self._container
        seconds = (container.duration or 0) / av.time_base - self._timeline.position
        if (
            len(container.streams.audio) > 1
            and JITTER_SECONDS < seconds <= MAX_GAP_SECONDS
            and not truncation.is_truncated(self._source, container.format.name)
        ):
            yield from self._insert_silence(seconds, is_damage=False)

    def ends_early(self, part: FileSlice) -> bool:
        """Return whether the file that fills `part`, and has been decoded, is truncated."""
        name = self._container.format.name
        return (
            truncation.is_truncated(part, name)
            or truncation.ends_mid_packet(part, name)
            or (headers.is_mp4(part) and not headers.mp4_size(part))
            or self._missing_tail_seconds() > 0
            or self._lacks_samples()
        )

    def finish(self) -> Iterator[Channels]:
        """Yield silence for a missing end, or set `is_cut_short` if its length is unknown."""
        if not self._has_audio:
            return
        timeline, name = self._timeline, self._container.format.name
        remaining = timeline.declared_end - timeline.position if timeline.declared_end else None
        is_truncated = truncation.is_truncated(self._source, name)
        if is_truncated and name in truncation.DURATION_LOST_IF_TRUNCATED:
            self.is_cut_short = True
            return
        is_reached = remaining is not None and abs(remaining) < _MIN_DAMAGE_SECONDS
        if is_reached and not is_truncated and name in truncation.DURATION_IN_HEADER:
            # Whatever follows is padding. But without Xing, an MP3's length comes from its size.
            self.is_cut_short = self.packet_loss.ends_mid_frame()
            return
        is_short = is_truncated or truncation.ends_in_zeros(self._source, name)
        missing = self.packet_loss.lost_tail_seconds()
        has_ended_badly = is_short or (self.is_failing and timeline.has_timestamps)
        if remaining is not None and has_ended_badly:
            missing = remaining
        elif timeline.has_timestamps:
            missing = max(self._lost or 0.0, self._missing_tail_seconds())
        if _MIN_DAMAGE_SECONDS <= missing <= MAX_GAP_SECONDS:
            yield from self._insert_silence(missing, is_damage=True)
        else:
            # FFmpeg takes a damaged block of VOC for the end of the file.
            self.is_cut_short = (
                is_short
                or missing > MAX_GAP_SECONDS
                or self.packet_loss.ends_mid_frame()
                or truncation.ends_mid_packet(self._source, name)
                or (name == "voc" and self.packet_loss.has_trailing_bytes())
                or self._lacks_samples()
            )

    def _check_chained_file(self) -> None:
        """After a clock reset, record a loss if the file before it was truncated.

        FFmpeg reads on from one Ogg or WebM file into the next, even from a truncated one.
        """
        name, starts = self._container.format.name, self.packet_loss.latest_starts
        if name not in ("matroska,webm", "ogg") or not starts:
            return
        search_from = max(starts[0], self._boundary) + 1
        if boundary := concat.find_signature(self._source, search_from, starts[-1]):
            part = self._source.until(boundary).after(self._boundary)
            self._boundary = boundary
            if truncation.is_truncated(part, name) or truncation.ends_mid_packet(part, name):
                self._lost = self._lost or 0.0

    def _lacks_samples(self) -> bool:
        """Return whether a header counts more than was decoded. The loss may be anywhere."""
        timeline, track, name = self._timeline, self._track, self._container.format.name
        ticks = 0
        if name == "flac":
            # The count includes any start that has been trimmed off.
            ticks = (track.duration or 0) - (track.start_time or 0)
        elif name == "avi" and truncation.declared_size(self._source):
            # The track's duration may be that of the picture. A pipe's count is a placeholder.
            ticks = track.frames
        end = min(ticks * timeline.tick, timeline.declared_end or 0.0)
        return end - timeline.position >= _MIN_MISSING_TAIL_SECONDS

    def _missing_tail_seconds(self) -> float:
        """Return by how much the track falls short of an end that is declared for it alone.

        A demuxer that cannot resynchronise after damage reports an ordinary end.
        """
        container, end = self._container, 0.0
        seconds = (container.duration or 0) / av.time_base
        if container.format.name in truncation.DURATION_IS_EXACT:
            end = seconds
        elif container.format.name == "matroska,webm" and truncation.declared_size(self._source):
            if stated := _CLOCK_TIME.fullmatch(self._track.metadata.get("DURATION", "")):
                end = min(int(stated[1]) * 3600 + int(stated[2]) * 60 + float(stated[3]), seconds)
            elif len(container.streams) == 1 and self.packet_loss.has_trailing_bytes():
                # A browser's recording may have been given a length by the wall clock.
                end = seconds
        missing = self._timeline.seconds_until(end) if end else 0.0
        return missing if missing >= _MIN_MISSING_TAIL_SECONDS else 0.0

    def _decode(self, packet: "av.Packet[AudioStream] | None", is_first: bool) -> list[AudioFrame]:
        """Return a packet's frames, or none after adding its duration to the loss."""
        if packet is None:
            self._lost = self._lost or 0.0
            return []
        if is_first:
            delay = unsignalled_encoder_delay(self._track, packet)
            self._encoder_delay = to_samples(self._timeline.skip_encoder_delay(delay, packet.pts))
        # Opus has no checksum, and takes a packet that was overwritten with zeros for sound.
        is_zeroed = self._codec == "opus" and bytes(packet).count(0) == packet.size > _DTX_BYTES
        if not is_zeroed:
            with suppress(av.FFmpegError):
                return self._track.decode(packet)
        self._lost = (self._lost or 0.0) + (packet.duration or 0) * self._timeline.tick
        return []

    def _fill_gap(self, lead: float, correction: float) -> Iterator[Channels]:
        """Yield the silence before a frame. After a loss or at the start, every sample counts."""
        seconds = correction if self._has_audio and not self.is_failing else max(lead, 0.0)
        if self._is_first and not (self._has_audio or self.is_failing):
            self._timeline.position += seconds
            self.start = self.length = max(to_samples(self._timeline.position), 0)
            # What lies after zero is audio: the decoder has dropped the encoder delay by itself.
            before_zero = max(to_samples(-self._timeline.position), 0)
            self._encoder_delay = min(self._encoder_delay, before_zero)
        elif seconds:
            is_damage = self.is_failing or (self._has_audio and seconds > JITTER_SECONDS)
            yield from self._insert_silence(seconds, is_damage=is_damage)
        if self._has_audio and self.is_failing and self.first_discontinuity is None:
            is_timestamped = self._timeline.has_timestamps and not self._timeline.was_reset
            if not is_timestamped and seconds < _MIN_DAMAGE_SECONDS:
                self.first_discontinuity = to_samples(self._timeline.position)
        self._has_audio, self._lost = True, None

    def _insert_silence(self, seconds: float, *, is_damage: bool) -> Iterator[Channels]:
        yield from self.flush()
        self._timeline.position += seconds
        start, end = self.length, to_samples(self._timeline.position)
        if is_damage and end > start:
            if self._gaps and start - self._gaps[-1].end < to_samples(JITTER_SECONDS):
                start = self._gaps.pop().start
            self._gaps.append(Span(start, end))
        while self.length < end:
            shape = 1, min(end - self.length, SAMPLE_RATE)
            yield from self._trim_and_count([np.zeros(shape, np.float32)])

    def _trim_and_count(self, blocks: Iterable[Channels]) -> Iterator[Channels]:
        """Drop what is left of the encoder delay, and add the rest to `length`."""
        for block in blocks:
            kept = block[:, self._encoder_delay :]
            self._encoder_delay -= block.shape[1] - kept.shape[1]
            self.length += kept.shape[1]
            yield kept
