"""Reads one audio track to the end of the input, across any concatenated files."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack

from av.container import InputContainer

from stenofarm.audio.decode import concat, headers
from stenofarm.audio.decode.decoder import TrackDecoder
from stenofarm.audio.decode.demux import (
    RawAudio,
    SkipReason,
    choose_track,
    open_container,
    other_tracks,
)
from stenofarm.audio.decode.io import FileCursor, FileSlice, SharedFile
from stenofarm.audio.pcm import NO_SAMPLES, Channels
from stenofarm.errors import FarmError
from stenofarm.timebase import Span


class TrackReader:
    """Iterates once over a track's samples, with a `TrackDecoder` for each concatenated file.

    Its properties describe what has been yielded so far.
    """

    def __init__(self, source: SharedFile, track: int | None, raw: RawAudio | None) -> None:
        """`track` is from 0, among the audio tracks. None is the one that a player starts with."""
        self._file, self._requested_track, self._raw = source, track, raw
        self._resources = ExitStack()
        self._earlier_damage: list[Span] = []
        self._earlier_length = self._earlier_dropped = 0
        self._earlier_discontinuity: int | None = None
        self._searched_from: int | None = None
        # The file's other audio tracks, each with any reason not to read it.
        self.other_tracks: dict[int, SkipReason | None] = {}
        # The offset at which this track first continued in another file or stream.
        self.continued_at: int | None = None
        # From 0, among the audio tracks.
        self.track = self._open_file(FileSlice(source))
        self._first_decoder = self._decoder
        self.estimated_length = self._decoder.estimated_length
        self._has_unreadable_tail = False

    def close(self) -> None:
        self._resources.close()

    @property
    def length(self) -> int:
        return self._earlier_length + self._decoder.length

    @property
    def start(self) -> int:
        """The position of the first sample, once it has been yielded."""
        return self._first_decoder.start

    @property
    def first_byte(self) -> int:
        """The offset of the first packet, once its samples have been yielded."""
        return self._first_decoder.packet_loss.first_byte

    @property
    def dropped(self) -> int:
        return self._earlier_dropped + self._decoder.dropped

    @property
    def bytes_read(self) -> int:
        return self._source.start + self._cursor.tell()

    @property
    def damaged(self) -> list[Span]:
        start = self._earlier_length
        latest = [Span(start + gap.start, start + gap.end) for gap in self._decoder.damaged]
        return self._earlier_damage + latest

    @property
    def is_cut_short(self) -> bool:
        return self._has_unreadable_tail or self._decoder.is_cut_short

    @property
    def first_discontinuity(self) -> int | None:
        """The position of the first loss of unknown length, which `damaged` cannot list."""
        latest = self._decoder.first_discontinuity
        return self._earlier_discontinuity or (latest and self._earlier_length + latest)

    def __iter__(self) -> Iterator[Channels]:
        while (start := (yield from self._read_file())) is not None:
            self.continued_at = self.continued_at or start
            self._earlier_discontinuity = self.first_discontinuity
            # A transport stream's audio may move to another stream at any byte.
            if self.format != "mpegts" and self._decoder.ends_early(self._source.until(start)):
                self._earlier_discontinuity = self._earlier_discontinuity or self.length
            before = self.damaged, self.length, self.dropped
            try:
                self._open_file(FileSlice(self._file, self._source.start + start))
            except FarmError:
                self._has_unreadable_tail = True
                return
            self._earlier_damage, self._earlier_length, self._earlier_dropped = before
            yield NO_SAMPLES
        yield from self._decoder.finish()

    def _open_file(self, rest: FileSlice) -> int:
        """Start decoding the first file in `rest`, and return the number of the chosen track."""
        source, is_end_known = (rest, True) if self._raw else concat.first_file(rest)
        container, cursor = self._open_container(source)
        with ExitStack() as resources:
            resources.enter_context(container)
            track = choose_track(container, self._requested_track)
            self._decoder = TrackDecoder(container, track, source, is_first=not source.start)
            self._resources.close()
            self._resources = resources.pop_all()
        self._source, self._cursor, self._searched_from = source, cursor, None
        self._is_end_known, self._is_only_stream = is_end_known, len(container.streams) == 1
        self.format = container.format.name
        if not source.start:
            self.other_tracks = other_tracks(container, track)
        elif self.format != "mpegts":
            later = range(len(self.other_tracks) + 1, len(container.streams.audio))
            self.other_tracks |= dict.fromkeys(later, SkipReason.LATER_FILE)
        return container.streams.audio.index(track)

    def _open_container(self, source: FileSlice) -> tuple[InputContainer, FileCursor]:
        number, raw = self._requested_track, self._raw
        if (
            number is not None
            and not raw
            and (cursor := headers.single_track_cursor(source, number))
        ):
            container = open_container(cursor)
            # If this track starts late, it is a hidden one that says where zero is.
            if (container.start_time or 0) <= 0:
                return container, cursor
            container.close()
        cursor = concat.open_cursor(source)
        return open_container(cursor, raw), cursor

    def _read_file(self) -> Generator[Channels, None, int | None]:
        """Yield the current file's samples, then return the offset of the next file, if any."""
        for samples in self._decoder:
            yield samples
            if self._decoder.is_failing and (start := self._find_next_file(self._cursor.tell())):
                yield from self._decoder.flush()
                return start
        source, last = self._source, self._decoder.packet_loss.last_packet
        if source.start + source.size < self._file.size:
            yield from self._decoder.pad_to_file_end()
            return source.size
        if last is None or self._is_end_known:
            return None
        if self.format == "mpegts" and (start := concat.find_next_ts_stream(source, last.start)):
            return start
        self._searched_from = None
        if (start := self._find_next_file(source.size)) or not self._is_only_stream:
            return start
        return concat.find_bare_stream(source, last, self.format)

    def _find_next_file(self, limit: int) -> int | None:
        """Search for a signature from the last good packet to `limit`, once a packet."""
        last = self._decoder.packet_loss.last_packet
        if self._is_end_known or last is None or last.start == self._searched_from:
            return None
        self._searched_from = last.start
        # A packet may have taken in the next file's start. WavPack's repeat their own signature.
        start = last.stop if self.format == "wv" else last.start + 1
        return concat.find_signature(self._source, start, limit)
