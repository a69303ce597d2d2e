"""Plays a file to its end, also where it is several files joined and FFmpeg stops at the first."""

import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack

from stenofarm.audio import broadcast
from stenofarm.audio.container import open_container
from stenofarm.audio.decoding import NOTHING, TrackDecoder
from stenofarm.audio.options import ReadingOptions
from stenofarm.audio.pcm import Channels
from stenofarm.audio.source import Cursor, Part, Source
from stenofarm.audio.tracks import choose_track
from stenofarm.errors import PermanentError
from stenofarm.timebase import Span

_STARTS = {
    "ogg": re.compile(rb"OggS\0\x02"),
    "flac": re.compile(rb"fLaC[\0\x80]\0\0\x22"),
    "wav": re.compile(rb"RIFF....WAVE", re.DOTALL),
    "aiff": re.compile(rb"FORM....AIF[FC]", re.DOTALL),
    "asf": re.compile(rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11"),
    "flv": re.compile(rb"FLV\x01.\0\0\0\x09", re.DOTALL),
}
# Room for a page or a frame, and a tag with a picture.
_SEARCHED_BYTES = 2**20
_FLAC_MARK_BYTES = 8


class _FirstFlacOnly(Cursor):
    """FFmpeg would read on into the next FLAC file, and repeat or lose its frames."""

    def read(self, size: int = -1) -> bytes:
        position = self.tell()
        data = super().read(size + _FLAC_MARK_BYTES)
        found = _STARTS["flac"].search(data, 0 if position else 1)
        data = data[: min(found.start(), size) if found else size]
        self.seek(position + len(data))
        return data


class Playback:
    """Iterates once over the samples. Its figures speak of what it has given so far."""

    def __init__(self, source: Source, options: ReadingOptions) -> None:
        self._file, self._options = source, options
        self._resources = ExitStack()
        self._earlier_damage: list[Span] = []
        self._earlier_length = self._earlier_dropped = 0
        self._searched_from: int | None = None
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

    def __iter__(self) -> Iterator[Channels]:
        while (start := (yield from self._part())) is not None:
            before = self.damaged, self.length, self.dropped
            try:
                self._open(Part(self._file, self._source.start + start))
            except PermanentError:
                self._is_unfinished = True
                return
            self._earlier_damage, self._earlier_length, self._earlier_dropped = before
            yield NOTHING
        yield from self._decoder.finish()

    def _open(self, source: Part) -> int:
        is_flac = _STARTS["flac"].match(source.read(0, _FLAC_MARK_BYTES))
        cursor = _FirstFlacOnly(source) if is_flac else Cursor(source)
        with ExitStack() as resources:
            container = resources.enter_context(open_container(cursor, self._options.raw))
            track = choose_track(container, self._options.track)
            self._decoder = TrackDecoder(container, track, source, is_first=not source.start)
            self._resources.close()
            self._resources = resources.pop_all()
        self._source, self._cursor, self._searched_from = source, cursor, None
        self.format = container.format.name
        return container.streams.audio.index(track)

    def _part(self) -> Generator[Channels, None, int | None]:
        """Give the samples up to the next file, and then the byte at which that starts."""
        for piece in self._decoder:
            yield piece
            if self._decoder.is_failing and (start := self._next_start(self._cursor.tell())):
                yield from self._decoder.flush()
                return start
        if self.format == "mpegts":
            return broadcast.next_sound(self._source, self._decoder.trail.position)
        self._searched_from = None
        return self._next_start(self._source.size)

    def _next_start(self, limit: int) -> int | None:
        position = self._decoder.trail.position
        if self.format not in _STARTS or position in (0, self._searched_from):
            return None
        self._searched_from = position
        data = self._source.read(position + 1, min(limit - position, _SEARCHED_BYTES))
        found = _STARTS[self.format].search(data)
        return position + 1 + found.start() if found else None
