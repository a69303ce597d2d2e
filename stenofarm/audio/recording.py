"""A media file, read once from start to end as chunks of speech."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Self

import av
import numpy as np

from stenofarm.audio import turns
from stenofarm.audio.container import choose_track, open_container
from stenofarm.audio.cutting import Chunk, cut
from stenofarm.audio.decoding import TrackDecoder
from stenofarm.audio.pcm import Pcm, to_floats
from stenofarm.audio.source import Cursor, Source
from stenofarm.audio.survey import Pace, runs_past
from stenofarm.audio.voice import BLOCK, SpeechDetector
from stenofarm.errors import PermanentError
from stenofarm.timebase import Span, to_seconds

__all__ = ["Chunk", "Recording"]


class Recording:
    """Opening raises `PermanentError` with the code `empty_file`, `not_media` or `no_audio`.

    A `source` that is already open must be seekable. Whatever its `read` or `seek` raises comes
    out unchanged, here or from `chunks`. If it has more than `max_length` samples, `chunks` raises
    `too_long`.
    """

    def __init__(self, source: Path | BinaryIO, max_length: int | None = None) -> None:
        self._max_length = max_length
        with ExitStack() as resources:
            if isinstance(source, Path):
                source = resources.enter_context(source.open("rb"))
            self._source = Source(source)
            self._cursor = Cursor(self._source)
            with self._source.checked():
                container = resources.enter_context(open_container(self._cursor))
                self._decoder = TrackDecoder(container, choose_track(container))
                self._samples = _started(iter(self._decoder))
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def estimated_length(self) -> int | None:
        """The samples that the container declares, which may be wrong."""
        return self._decoder.estimated_length

    @property
    def length(self) -> int:
        """The samples decoded so far: all of them once `chunks` has ended."""
        return self._decoder.length

    @property
    def damaged(self) -> list[Span]:
        """What could not be decoded so far, and was replaced by silence."""
        return self._decoder.damaged

    def chunks(self, on_progress: Callable[[int], None] | None = None) -> Iterator[Chunk]:
        """Give the speech in order. Neighbours overlap where no pause could be found.

        `on_progress` gets the samples decoded so far, for every second or so of audio and while a
        suspect length is checked. It may raise to abort.
        """

        def report() -> None:
            if on_progress:
                on_progress(self.length)

        pieces = self._intact_pieces(report)
        if self._max_length:
            pieces = self._limited(pieces, self._max_length, report)
        detector = SpeechDetector()
        return cut((block, detector.listen(to_floats(block))) for block in _in_blocks(pieces))

    def _intact_pieces(self, report: Callable[[], None]) -> Iterator[Pcm]:
        while True:
            with turns.decoding():
                piece = next(self._samples, None)
            self._source.raise_if_failed()
            if piece is None:
                return
            report()
            yield piece

    def _limited(
        self, pieces: Iterator[Pcm], max_length: int, report: Callable[[], None]
    ) -> Iterator[Pcm]:
        """A header is only ever a reason to survey the file, which is done at most once."""
        pace = Pace(max_length, self._source.size)
        is_declared_too_long = (self.estimated_length or 0) > max_length
        is_surveyed = False
        for piece in pieces:
            if max(self.length, self._decoder.dropped) > max_length:
                raise too_long(max_length)
            if not is_surveyed and (
                is_declared_too_long or pace.is_suspect(self.length, self._cursor)
            ):
                is_surveyed = True
                if runs_past(self._source, max_length, report):
                    raise too_long(max_length)
            yield piece


def too_long(max_length: int) -> PermanentError:
    return PermanentError(
        "too_long",
        f"The recording is longer than {to_seconds(max_length) / 3600:.4g} hours. Split it, or "
        "have the operator raise STENOFARM_MAX_DURATION_SECONDS.",
    )


def _started(samples: Iterator[Pcm]) -> Iterator[Pcm]:
    """Decode the first samples now: a header can promise audio that the file does not hold."""
    try:
        return chain([next(samples)], samples)
    except (StopIteration, av.FFmpegError) as error:
        raise PermanentError(
            "no_audio",
            "The file's audio track is empty, or none of it can be decoded. Check that the file "
            "plays and is not encrypted, and send it again.",
        ) from error


def _in_blocks(pieces: Iterator[Pcm]) -> Iterator[Pcm]:
    pending: Pcm = np.zeros(0, np.int16)
    for piece in pieces:
        pending = np.concatenate([pending, piece])
        while len(pending) >= BLOCK:
            yield pending[:BLOCK]
            pending = pending[BLOCK:]
    if len(pending):
        yield pending
