"""A media file, read once from start to end as chunks of speech."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Self

import av

from stenofarm.audio import notices, turns
from stenofarm.audio.blocks import in_blocks
from stenofarm.audio.container import SURE_FORMATS, own_format
from stenofarm.audio.crosstalk import STRETCH, without_crosstalk
from stenofarm.audio.cutting import Chunk
from stenofarm.audio.lanes import cut_lanes
from stenofarm.audio.mixing import Mixer
from stenofarm.audio.options import AS_A_PLAYER, RawAudio, ReadingOptions
from stenofarm.audio.pcm import Channels
from stenofarm.audio.playback import Playback
from stenofarm.audio.source import Cursor, Source
from stenofarm.audio.survey import Pace, runs_past
from stenofarm.audio.voice import BLOCK
from stenofarm.errors import PermanentError
from stenofarm.timebase import Span, to_seconds
from stenofarm.transcript.types import Notice

__all__ = ["Chunk", "RawAudio", "ReadingOptions", "Recording"]

# Every pair is searched for crosstalk, and each channel is transcribed in full.
MAX_SEPARATE_CHANNELS = 8


class Recording:
    """Opening raises `PermanentError`: `empty_file`, `not_media`, `no_audio` or `no_such_track`.

    A `source` that is already open must be seekable. Whatever its `read` or `seek` raises comes
    out unchanged, here or from `chunks`. If it has more than `max_length` samples, `chunks` raises
    `too_long`, and if it has too many channels to separate, `too_many_channels`.
    """

    def __init__(
        self,
        source: Path | BinaryIO,
        max_length: int | None = None,
        options: ReadingOptions = AS_A_PLAYER,
    ) -> None:
        self._max_length, self._options = max_length, options
        self._notices: list[Notice] = []
        # How many channels have been cut separately so far, or None if they are mixed.
        self.channels: int | None = None
        with ExitStack() as resources:
            if isinstance(source, Path):
                source = resources.enter_context(source.open("rb"))
            self._source = Source(source)
            with self._source.checked():
                if options.raw and (name := own_format(Cursor(self._source))):
                    self._options = replace(options, raw=None)
                    self._notices.append(notices.not_raw(name))
                self._playback = Playback(self._source, self._options)
                resources.callback(self._playback.close)
                self._samples = _started(iter(self._playback))
            self._mixer = Mixer(self._playback.start)
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def track(self) -> int:
        """The one that is read: from 0, among the audio tracks."""
        return self._playback.track

    @property
    def estimated_length(self) -> int | None:
        """The samples that the container declares, which may be wrong."""
        return self._playback.estimated_length

    @property
    def length(self) -> int:
        """The samples decoded so far: all of them once `chunks` has ended."""
        return self._playback.length

    @property
    def damaged(self) -> list[Span]:
        """What could not be decoded so far, and was replaced by silence."""
        return self._playback.damaged

    @property
    def notices(self) -> list[Notice]:
        """What the user should know of the file, once `chunks` has ended."""
        found = list(self._notices)
        if not self._options.raw and self._playback.format not in SURE_FORMATS:
            found.append(notices.format_guessed(self._playback.format))
        if first := self._mixer.first_opposed:
            found.append(notices.out_of_phase(self._mixer.opposed_samples, first.start))
        if self._playback.is_cut_short:
            found.append(notices.cut_short(self.length))
        return found

    def chunks(self, on_progress: Callable[[int], None] | None = None) -> Iterator[Chunk]:
        """Give the speech in order of start. A channel's chunks overlap where it has no pause.

        `on_progress` gets the samples decoded so far, for every second or so of audio and while a
        suspect length is checked. It may raise to abort.
        """

        def report() -> None:
            if on_progress:
                on_progress(self.length)

        pieces = self._intact_pieces(report)
        if self._max_length:
            pieces = self._limited(pieces, self._max_length, report)
        if self._options.separate_channels:
            blocks = without_crosstalk(map(self._counted, in_blocks(pieces, STRETCH)))
        else:
            blocks = (self._mixer.mix(block)[None] for block in in_blocks(pieces, BLOCK))
        numbered, vad = self._options.separate_channels, self._options.vad
        return cut_lanes(blocks, start=self._playback.start, numbered=numbered, vad=vad)

    def _counted(self, block: Channels) -> Channels:
        if len(block) > MAX_SEPARATE_CHANNELS:
            raise PermanentError(
                "too_many_channels",
                f"The track has {len(block)} channels, and at most {MAX_SEPARATE_CHANNELS} can be "
                "transcribed separately. Use channels=mix, or send fewer.",
            )
        self.channels = len(block)
        return block

    def _intact_pieces(self, report: Callable[[], None]) -> Iterator[Channels]:
        while True:
            with turns.decoding():
                piece = next(self._samples, None)
            self._source.raise_if_failed()
            if piece is None:
                return
            report()
            yield piece

    def _limited(
        self, pieces: Iterator[Channels], max_length: int, report: Callable[[], None]
    ) -> Iterator[Channels]:
        """A header is only ever a reason to survey the file, which is done at most once."""
        pace = Pace(max_length, self._source.size)
        is_declared_too_long = (self.estimated_length or 0) > max_length
        is_surveyed = False
        for piece in pieces:
            if max(self.length, self._playback.dropped) > max_length:
                raise too_long(max_length)
            if not is_surveyed and (
                is_declared_too_long or pace.is_suspect(self.length, self._playback.bytes_read)
            ):
                is_surveyed = True
                if runs_past(self._source, max_length, report, self._options):
                    raise too_long(max_length)
            yield piece


def too_long(max_length: int) -> PermanentError:
    return PermanentError(
        "too_long",
        f"The recording is longer than {to_seconds(max_length) / 3600:.4g} hours. Split it, or "
        "have the operator raise STENOFARM_MAX_DURATION_SECONDS.",
    )


def _started(samples: Iterator[Channels]) -> Iterator[Channels]:
    """Decode the first samples now: a header can promise audio that the file does not hold."""
    try:
        return chain([next(piece for piece in samples if piece.size)], samples)
    except (StopIteration, av.FFmpegError) as error:
        raise PermanentError(
            "no_audio",
            "The file's audio track is empty, or none of it can be decoded. Check that the file "
            "plays, is not encrypted, and does not keep its sound in another file.",
        ) from error
