"""The audio pipeline from a media file to chunks, and the warnings that it gives.

Each track is demuxed, decoded and resampled (`decode`). Its channels are downmixed, or kept apart
with crosstalk removed (`channels`). `chunking` then runs the VAD, cuts at pauses and applies gain.
Every step streams, so memory does not grow with the recording's length.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Self

import av

from stenofarm.audio.channels import multitrack
from stenofarm.audio.channels.activity import ChannelActivity
from stenofarm.audio.channels.crosstalk import CROSSTALK_BLOCK, remove_crosstalk
from stenofarm.audio.channels.downmix import Downmixer
from stenofarm.audio.channels.multitrack import TrackComparison
from stenofarm.audio.chunking import Chunk, chunk_channels
from stenofarm.audio.decode import io
from stenofarm.audio.decode.demux import RELIABLE_FORMATS, RawAudio, SkipReason, detect_format
from stenofarm.audio.decode.duration import BitrateMonitor, exceeds_duration, measure_length
from stenofarm.audio.decode.io import FileCursor, SharedFile
from stenofarm.audio.decode.track_reader import TrackReader
from stenofarm.audio.pcm import Channels, reblock
from stenofarm.audio.vad import BLOCK
from stenofarm.errors import FarmError
from stenofarm.options import MAX_CHANNELS
from stenofarm.timebase import Span, to_seconds
from stenofarm.transcript.types import Notice

_MAX_LISTED_TRACKS = 32


@dataclass(frozen=True)
class ReadingOptions:
    """Which of a file's audio to read, and how."""

    # From 0, among the audio tracks. None is every one that has speech of its own.
    track: int | None = None
    separate_channels: bool = False
    # Without it, only digital silence is skipped.
    vad: bool = True
    raw: RawAudio | None = None
    # Whether to find out, while downmixing, who speaks on which channel.
    channel_activity: bool = False
    # The only samples to yield. Decoding stops at their end. It does not seek to their start, as
    # few formats can do that exactly.
    time_range: Span | None = None


_DEFAULT_OPTIONS = ReadingOptions()


class _TrackPass:
    """One pass over one audio track, with progress, the length limit and the time range.

    Opening decodes the first samples, to find out whether the track is empty.
    """

    def __init__(self, source: SharedFile, options: ReadingOptions) -> None:
        self._source, self._options = source, options
        with source.checked(), ExitStack() as resources:
            self.reader = TrackReader(source, options.track, options.raw)
            resources.callback(self.reader.close)
            self._samples = iter(self.reader)
            self._first = _first_samples(self._samples)
            resources.pop_all()
        self.is_empty = self._first is None
        # The time range has ended before the track.
        self._has_stopped = False

    @property
    def start(self) -> int:
        """The position of the first sample that is yielded."""
        start, wanted = self.reader.start, self._options.time_range
        return min(max(start, wanted.start), wanted.end) if wanted else start

    def samples(self, max_length: int | None, report: Callable[[], None]) -> Iterator[Channels]:
        arrays, wanted = self._read(report), self._options.time_range
        if max_length:
            arrays = self._enforce_limit(arrays, max_length, report)
        return self._crop(arrays, wanted) if wanted else arrays

    def whole_length(self, report: Callable[[], None]) -> int:
        """Return the track's samples once the pass has ended, with any that it did not decode."""
        if not self._has_stopped:
            return self.reader.length
        measured = measure_length(self._source, report, self._options.track, self._options.raw)
        return max(measured, self.reader.length)

    def _crop(self, arrays: Iterator[Channels], wanted: Span) -> Iterator[Channels]:
        position = self.reader.start
        for array in arrays:
            kept = array[:, max(wanted.start - position, 0) : max(wanted.end - position, 0)]
            if kept.size:
                yield kept
            position += array.shape[1]
            if position > wanted.end:
                self._has_stopped = True
                return

    def _read(self, report: Callable[[], None]) -> Iterator[Channels]:
        """Yield the samples, but none that were decoded after a read of the file failed."""
        array, self._first = self._first, None
        while array is not None:
            report()
            yield array
            with io.decode_lock():
                array = next(self._samples, None)
            self._source.raise_if_failed()

    def _enforce_limit(
        self, arrays: Iterator[Channels], max_length: int, report: Callable[[], None]
    ) -> Iterator[Channels]:
        """Pass samples on, and raise `too_long` as early as that is certain.

        A header or a low bit rate may mislead, so it only prompts a scan of the file, at most once.
        """
        reader, bitrate = self.reader, BitrateMonitor(max_length, self._source.size)
        is_declared_too_long = (reader.estimated_length or 0) > max_length
        track, raw, is_checked = self._options.track, self._options.raw, False
        wanted = self._options.time_range
        stops_in_time = wanted is not None and wanted.end <= max_length
        for array in arrays:
            if max(0 if stops_in_time else reader.length, reader.dropped) > max_length:
                raise _too_long_error(max_length)
            if not (is_checked or stops_in_time) and (
                is_declared_too_long or bitrate.may_exceed_limit(reader.length, reader.bytes_read)
            ):
                is_checked = True
                if exceeds_duration(self._source, max_length, report, track, raw):
                    raise _too_long_error(max_length)
            yield array


class Recording:
    """A media file, read once, to its end or the time range's, as chunks of speech.

    Opening raises `FarmError`: `empty_file`, `not_media`, `no_audio` or `no_such_track`. If the
    file has more than `max_length` samples before the time range ends, `chunks` raises `too_long`,
    and if it has too many channels to separate, `too_many_channels`.

    A `source` that is already open must be seekable. Whatever its `read` or `seek` raises comes out
    unchanged, here or from `chunks`.
    """

    def __init__(
        self,
        source: Path | BinaryIO,
        max_length: int | None = None,
        options: ReadingOptions = _DEFAULT_OPTIONS,
    ) -> None:
        self._max_length, self._options = max_length, options
        self._notices: list[Notice] = []
        self._tracks: list[_TrackPass] = []
        self._downmixers: list[Downmixer] = []
        self._skipped: dict[int, SkipReason] = {}
        self._activity: ChannelActivity | None = None
        # Of each chosen track if there are several, once `all_channels` has chosen them.
        self._channel_counts: list[int] | None = None
        # How many channels have been chunked separately so far, or None if they are downmixed.
        self.channels: int | None = None
        with ExitStack() as resources:
            if isinstance(source, Path):
                source = resources.enter_context(source.open("rb"))
            self._source = SharedFile(source)
            with self._source.checked():
                if options.raw and (name := detect_format(FileCursor(self._source))):
                    self._options = replace(options, raw=None)
                    self._notices.append(_not_raw_warning(name))
            resources.callback(self._close_tracks)
            self._open_candidates()
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def tracks(self) -> list[int]:
        """The audio tracks that are read, numbered from 0. `chunks` may narrow them down."""
        return [reader.track for reader in self._readers]

    @property
    def track(self) -> int:
        """The first of `tracks`: the one that a player would start with, if that is read."""
        return self.tracks[0]

    @property
    def estimated_length(self) -> int | None:
        """The samples that the container declares, which may be wrong."""
        return max(reader.estimated_length or 0 for reader in self._readers) or None

    @property
    def length(self) -> int:
        """The samples decoded so far."""
        return max(reader.length for reader in self._readers)

    def whole_length(self, on_progress: Callable[[], None]) -> int:
        """Return all the recording's samples, once `chunks` has ended. This may read the file."""
        return max(track.whole_length(on_progress) for track in self._tracks)

    @property
    def damaged(self) -> list[Span]:
        """What could not be decoded so far, on any track, and was replaced by silence."""
        gaps = [gap for reader in self._readers for gap in reader.damaged]
        merged: list[Span] = []
        for gap in sorted(gaps, key=lambda gap: gap.start):
            first = merged.pop() if merged and gap.start < merged[-1].end else gap
            merged.append(Span(first.start, max(first.end, gap.end)))
        return merged

    @property
    def notices(self) -> list[Notice]:
        """The warnings about the file, complete once `chunks` has ended."""
        found, format_name = list(self._notices), self._readers[0].format
        if not self._options.raw and format_name not in RELIABLE_FORMATS:
            found.append(_format_guessed_warning(format_name))
        for downmixer in self._downmixers:
            if first := downmixer.first_out_of_phase:
                found.append(_out_of_phase_warning(downmixer.out_of_phase_samples, first.start))
                break
        if ends := [reader.length for reader in self._readers if reader.is_cut_short]:
            found.append(_truncation_warning(min(ends)))
        if breaks := [at for reader in self._readers if (at := reader.first_discontinuity)]:
            found.append(_discontinuity_warning(min(breaks)))
        if self._options.track is None:
            ruled_out = {number: reason for number, reason in self._other_tracks.items() if reason}
            if skipped := ruled_out | self._skipped:
                found.append(_skipped_tracks_warning(self.tracks, skipped))
        return found

    def speech_by_channel(self) -> dict[int, list[Span]] | None:
        """Return when each channel speaks, or None unless each party has its own.

        It needs the option `channel_activity`, and `chunks` to have ended. If several tracks are
        read, each is one channel.
        """
        return self._activity.speech_by_channel() if self._activity else None

    def chunks(self, on_progress: Callable[[int], None] | None = None) -> Iterator[Chunk]:
        """Yield the speech in order of start. A channel's chunks overlap where it has no pause.

        Several tracks are first compared, in a pass of their own. `on_progress` gets the samples
        decoded so far in each pass, for every second or so of audio and while a suspect length is
        checked. It may raise to abort.
        """

        def report() -> None:
            if on_progress:
                on_progress(self.length)

        channel_counts = self._choose_tracks(report) if len(self._tracks) > 1 else []
        is_separate, vad = self._options.separate_channels, self._options.vad
        self._downmixers = [Downmixer(self._start) for _ in self._tracks]
        if len(self._tracks) > 1:
            blocks = self._multitrack_blocks(channel_counts, report)
        else:
            blocks = self._single_track_blocks(report)
        if is_separate:
            blocks = remove_crosstalk(map(self._check_channel_count, blocks))
        yield from chunk_channels(blocks, start=self._start, numbered=is_separate, vad=vad)

    def all_channels(self, on_progress: Callable[[], None]) -> Iterator[Channels]:
        """Yield every channel of the tracks that `chunks` would read, unprocessed, from time zero.

        Use it instead of `chunks`. Each call reads the file from its start. Blocks have
        `CROSSTALK_BLOCK` samples. A channel that first appears midway is in later blocks only.
        They are silent before the time range, and end with it.
        """
        if self._channel_counts is None:
            self._channel_counts = self._choose_tracks(on_progress) if len(self._tracks) > 1 else []
        else:
            self._reopen(self.tracks)
        if len(self._tracks) > 1:
            arrays = multitrack.stack_channels(
                self._aligned_blocks(on_progress), self._channel_counts
            )
        else:
            arrays = self._tracks[0].samples(self._max_length, on_progress)
        for block in reblock(chain(multitrack.silence(self._start), arrays), CROSSTALK_BLOCK):
            on_progress()
            yield block

    @property
    def _readers(self) -> list[TrackReader]:
        return [track.reader for track in self._tracks]

    @property
    def _start(self) -> int:
        return min(track.start for track in self._tracks)

    def _close_tracks(self) -> None:
        for reader in self._readers:
            reader.close()

    def _open(self, number: int | None) -> _TrackPass:
        self._tracks.append(track := _TrackPass(self._source, replace(self._options, track=number)))
        return track

    def _open_candidates(self) -> None:
        """Open the track that was asked for, or else all that the header does not rule out."""
        main = self._open(self._options.track).reader
        self._main, self._other_tracks = main.track, main.other_tracks
        if self._options.track is None:
            for number in [number for number, reason in main.other_tracks.items() if not reason]:
                try:
                    self._open(number)
                except FarmError:
                    self._source.raise_if_failed()
                    self._skipped[number] = SkipReason.UNDECODABLE
        for track in [track for track in self._tracks if track.is_empty]:
            self._skipped[track.reader.track] = SkipReason.UNDECODABLE
            self._tracks.remove(track)
            track.reader.close()
        if not self._tracks:
            raise FarmError(
                "no_audio",
                "The file's audio track is empty, or none of it can be decoded. Check that the "
                "file plays, is not encrypted, and does not keep its sound in another file.",
            )

    def _choose_tracks(self, report: Callable[[], None]) -> list[int]:
        """Compare all tracks, reopen the chosen ones, and return their channel counts."""
        readers, numbers = self._readers, self.tracks
        channel_counts = [1] * len(readers)

        def count_channels(blocks: list[Channels]) -> list[Channels]:
            channel_counts[:] = map(max, channel_counts, map(len, blocks))
            return blocks

        downmixers = [Downmixer(self._start) for _ in readers]
        blocks = map(count_channels, self._aligned_blocks(report))
        downmixes = multitrack.downmix_tracks(blocks, downmixers)
        # Music can pass for a whisper, and a voice over it would then be taken for a dub.
        vad_blocks = multitrack.run_vad(downmixes, len(numbers), whispers=False)
        comparison = TrackComparison(vad_blocks, len(numbers))
        # A transport stream's next audio stream is listed as a track, but the first track's reader
        # has already continued into it.
        limit = readers[0].continued_at or self._source.size
        rows = [row for row, each in enumerate(readers) if not row or each.first_byte < limit]
        read, skipped = comparison.choose(
            rows, separate=self._options.separate_channels, vad=self._options.vad
        )
        if self._options.time_range and self._options.separate_channels:
            # A party who is silent in the range keeps its channel, or the others' would shift.
            parties = [row for row in rows if skipped.get(row) in (None, SkipReason.NO_SPEECH)]
            if sum(channel_counts[row] for row in parties) <= MAX_CHANNELS:
                read, skipped = parties, {r: why for r, why in skipped.items() if r not in parties}
        self._skipped |= {numbers[row]: reason for row, reason in skipped.items()}
        self._reopen([numbers[row] for row in read])
        return [channel_counts[row] for row in read]

    def _reopen(self, numbers: Sequence[int]) -> None:
        self._close_tracks()
        self._tracks = []
        for number in numbers:
            self._open(self._options.track if number == self._main else number)

    def _aligned_blocks(self, report: Callable[[], None]) -> Iterator[list[Channels]]:
        arrays = [track.samples(self._max_length, report) for track in self._tracks]
        return multitrack.align_tracks(arrays, [track.start for track in self._tracks])

    def _single_track_blocks(self, report: Callable[[], None]) -> Iterator[Channels]:
        arrays = self._tracks[0].samples(self._max_length, report)
        if self._options.separate_channels:
            return reblock(arrays, CROSSTALK_BLOCK)
        blocks = self._track_activity(reblock(arrays, BLOCK))
        return (self._downmixers[0].mix(block)[None] for block in blocks)

    def _multitrack_blocks(
        self, channel_counts: list[int], report: Callable[[], None]
    ) -> Iterator[Channels]:
        blocks = self._aligned_blocks(report)
        if not self._options.separate_channels:
            downmixes = multitrack.downmix_tracks(blocks, self._downmixers)
            return multitrack.automix(self._track_activity(downmixes), len(channel_counts))
        if sum(channel_counts) > MAX_CHANNELS:
            return multitrack.downmix_tracks(blocks, self._downmixers)
        return multitrack.stack_channels(blocks, channel_counts)

    def _track_activity(self, blocks: Iterator[Channels]) -> Iterator[Channels]:
        if not self._options.channel_activity:
            return blocks
        self._activity = ChannelActivity(self._start)
        return self._activity.track(blocks)

    def _check_channel_count(self, block: Channels) -> Channels:
        if len(block) > MAX_CHANNELS:
            raise FarmError(
                "too_many_channels",
                f"The recording has {len(block)} channels, and at most {MAX_CHANNELS} can "
                "be transcribed separately. Use channels=mix, or send fewer.",
            )
        self.channels = len(block)
        return block


def _first_samples(samples: Iterator[Channels]) -> Channels | None:
    """Return None if nothing decodes: a header can declare audio that the file does not hold."""
    with suppress(av.FFmpegError):
        return next((array for array in samples if array.size), None)
    return None


def _too_long_error(max_length: int) -> FarmError:
    return FarmError(
        "too_long",
        f"The recording is longer than {to_seconds(max_length) / 3600:.4g} hours. Split it, or "
        "have the operator raise STENOFARM_MAX_DURATION_SECONDS.",
    )


def _not_raw_warning(format_name: str) -> Notice:
    return Notice(
        code="not_raw",
        message=f"The file is not raw audio, but has a format of its own ({format_name}), by "
        "which it was read. encoding, sample_rate and channel_count were ignored.",
    )


def _out_of_phase_warning(length: int, start: int) -> Notice:
    return Notice(
        code="out_of_phase",
        message=f"The channels are in opposite phase for about {to_seconds(length):.0f} s, first "
        f"near {to_seconds(start):.0f} s. They were brought into phase, so as not to cancel.",
    )


def _truncation_warning(length: int) -> Notice:
    return Notice(
        code="cut_short",
        message=f"The file seems to be cut off: its sound ends at {to_seconds(length):.1f} s, "
        "before the file should. If it is an earlier part that is missing, the words after that "
        "come too early. If the recording was longer, send all of it again.",
    )


def _discontinuity_warning(position: int) -> Notice:
    return Notice(
        code="discontinuity",
        message=f"The sound breaks off near {to_seconds(position):.1f} s and goes straight on. The "
        "file does not show how much is missing there, so words may be lost, and later ones may "
        "come too early. If you have a whole copy, send that.",
    )


def _skipped_tracks_warning(read: Sequence[int], skipped: Mapping[int, SkipReason]) -> Notice:
    by_reason: dict[SkipReason, list[int]] = {}
    for number in sorted(skipped):
        by_reason.setdefault(skipped[number], []).append(number)
    listed = "; ".join(f"{_list_tracks(each)} ({why.value})" for why, each in by_reason.items())
    advice = "Set audio_track to transcribe one of them"
    if SkipReason.OVERLAPS in by_reason:
        advice += ", or channels=separate if people talk at once"
    return Notice(
        code="unread_tracks",
        message=f"The transcript is of audio {_list_tracks(read)}. Not transcribed: {listed}. "
        f"{advice}.",
    )


def _list_tracks(numbers: Sequence[int]) -> str:
    listed = ", ".join(map(str, numbers[:_MAX_LISTED_TRACKS]))
    more = " and more" * (len(numbers) > _MAX_LISTED_TRACKS)
    return f"{'track' if len(numbers) == 1 else 'tracks'} {listed}{more}"


def _format_guessed_warning(format_name: str) -> Notice:
    return Notice(
        code="format_guessed",
        message=f"The file was read as {format_name}, a rare format that other data can resemble. "
        "If it is raw audio, give encoding, sample_rate and channel_count.",
    )
