"""Plays a file to its end, also where it is several files joined and FFmpeg stops at the first."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack

from av.container import InputContainer

from stenofarm.audio.decode import concat, demux, headers
from stenofarm.audio.decode.decoder import NOTHING, TrackDecoder
from stenofarm.audio.decode.demux import Unread, choose_track, open_container, other_tracks
from stenofarm.audio.decode.io import Cursor, Part, Source
from stenofarm.audio.options import ReadingOptions
from stenofarm.audio.pcm import Channels
from stenofarm.errors import FarmError
from stenofarm.timebase import Span


class Playback:
    """Iterates once over the samples. Its figures speak of what it has given so far."""

    def __init__(self, source: Source, options: ReadingOptions) -> None:
        self._file, self._options = source, options
        self._resources = ExitStack()
        self._earlier_damage: list[Span] = []
        self._earlier_length = self._earlier_dropped = 0
        self._earlier_break: int | None = None
        self._searched_from: int | None = None
        # The file's other audio tracks, each with any reason not to read it.
        self.other_tracks: dict[int, Unread | None] = {}
        # The byte from which this track's sound went on in another file or stream.
        self.moved_at: int | None = None
        # From 0, among the audio tracks.
        self.track = self._open(Part(source))
        self._first = self._decoder
        self.estimated_length = self._decoder.estimated_length
        self._is_unfinished = False

    def close(self) -> None:
        self._resources.close()

    @property
    def length(self) -> int:
        return self._earlier_length + self._decoder.length

    @property
    def start(self) -> int:
        """Where the first sample belongs, once it has been given."""
        return self._first.start

    @property
    def first_byte(self) -> int:
        """Where the first packet lies, once its samples have been given."""
        return self._first.trail.first_byte

    @property
    def dropped(self) -> int:
        return self._earlier_dropped + self._decoder.dropped

    @property
    def bytes_read(self) -> int:
        return self._source.start + self._cursor.tell()

    @property
    def damaged(self) -> list[Span]:
        start = self._earlier_length
        latest = [Span(start + hole.start, start + hole.end) for hole in self._decoder.damaged]
        return self._earlier_damage + latest

    @property
    def is_cut_short(self) -> bool:
        return self._is_unfinished or self._decoder.is_cut_short

    @property
    def first_break(self) -> int | None:
        """Where sound first seems to be missing that is in no gap, as its length is unknown."""
        latest = self._decoder.first_break
        return self._earlier_break or (latest and self._earlier_length + latest)

    def __iter__(self) -> Iterator[Channels]:
        while (start := (yield from self._part())) is not None:
            self.moved_at = self.moved_at or start
            self._earlier_break = self.first_break
            # A broadcast's sound may move to another stream at any byte.
            if self.format != "mpegts" and self._decoder.ends_early(self._source.until(start)):
                self._earlier_break = self._earlier_break or self.length
            before = self.damaged, self.length, self.dropped
            try:
                self._open(Part(self._file, self._source.start + start))
            except FarmError:
                self._is_unfinished = True
                return
            self._earlier_damage, self._earlier_length, self._earlier_dropped = before
            yield NOTHING
        yield from self._decoder.finish()

    def _open(self, rest: Part) -> int:
        source, is_end_known = (rest, True) if self._options.raw else concat.first_file(rest)
        container, cursor = self._opened(source)
        with ExitStack() as resources:
            resources.enter_context(container)
            track = choose_track(container, self._options.track)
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
            self.other_tracks |= dict.fromkeys(later, Unread.LATER_PART)
        return container.streams.audio.index(track)

    def _opened(self, source: Part) -> tuple[InputContainer, Cursor]:
        number, raw = self._options.track, self._options.raw
        if number is not None and not raw and (cursor := headers.indexing_only(source, number)):
            container = open_container(cursor)
            # If this track starts late, it is a hidden one that says where zero is.
            if (container.start_time or 0) <= 0:
                return container, cursor
            container.close()
        cursor = concat.cursor_for(source)
        return open_container(cursor, raw), cursor

    def _part(self) -> Generator[Channels, None, int | None]:
        """Give the samples up to the next file, and then the byte at which that starts."""
        for piece in self._decoder:
            yield piece
            if self._decoder.is_failing and (start := self._next_start(self._cursor.tell())):
                yield from self._decoder.flush()
                return start
        source, last = self._source, self._decoder.trail.last_packet
        if source.start + source.size < self._file.size:
            yield from self._decoder.keep_in_step()
            return source.size
        if last is None or self._is_end_known:
            return None
        if self.format == "mpegts" and (start := demux.next_sound(source, last.start)):
            return start
        self._searched_from = None
        if (start := self._next_start(source.size)) or not self._is_only_stream:
            return start
        return concat.unmarked_start(source, last, self.format)

    def _next_start(self, limit: int) -> int | None:
        last = self._decoder.trail.last_packet
        if self._is_end_known or last is None or last.start == self._searched_from:
            return None
        self._searched_from = last.start
        # A packet may have taken in the next file's start. WavPack's repeat their own signature.
        start = last.stop if self.format == "wv" else last.start + 1
        return concat.marked_start(self._source, start, limit)
