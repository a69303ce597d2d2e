"""A media file, read from start to end as chunks of speech."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Self

import av

from stenofarm.audio import warnings
from stenofarm.audio.channels import multitrack
from stenofarm.audio.channels.crosstalk import STRETCH, without_crosstalk
from stenofarm.audio.channels.downmix import Mixer
from stenofarm.audio.channels.multitrack import Comparison
from stenofarm.audio.chunking import Chunk, cut_lanes
from stenofarm.audio.decode import io
from stenofarm.audio.decode.demux import SURE_FORMATS, Unread, own_format
from stenofarm.audio.decode.duration import Pace, runs_past
from stenofarm.audio.decode.io import Cursor, Source
from stenofarm.audio.decode.track_reader import Playback
from stenofarm.audio.options import AS_A_PLAYER, RawAudio, ReadingOptions
from stenofarm.audio.pcm import Channels, in_blocks
from stenofarm.audio.vad import BLOCK
from stenofarm.errors import FarmError
from stenofarm.timebase import Span, to_seconds
from stenofarm.transcript.types import Notice

__all__ = ["Chunk", "RawAudio", "ReadingOptions", "Recording"]

# Every pair is searched for crosstalk, and each channel is transcribed in full.
MAX_SEPARATE_CHANNELS = 8


class _Track:
    """One pass over one audio track. Opening decodes its first samples."""

    def __init__(self, source: Source, options: ReadingOptions) -> None:
        self._source, self._options = source, options
        with source.checked(), ExitStack() as resources:
            self.playback = Playback(source, options)
            resources.callback(self.playback.close)
            self._samples = iter(self.playback)
            self._first = _first_samples(self._samples)
            resources.pop_all()
        self.is_empty = self._first is None

    def pieces(self, max_length: int | None, report: Callable[[], None]) -> Iterator[Channels]:
        pieces = self._intact_pieces(report)
        return self._limited(pieces, max_length, report) if max_length else pieces

    def _intact_pieces(self, report: Callable[[], None]) -> Iterator[Channels]:
        piece, self._first = self._first, None
        while piece is not None:
            report()
            yield piece
            with io.decoding():
                piece = next(self._samples, None)
            self._source.raise_if_failed()

    def _limited(
        self, pieces: Iterator[Channels], max_length: int, report: Callable[[], None]
    ) -> Iterator[Channels]:
        """A header is only ever a reason to survey the file, which is done at most once."""
        playback, pace = self.playback, Pace(max_length, self._source.size)
        is_declared_too_long = (playback.estimated_length or 0) > max_length
        is_surveyed = False
        for piece in pieces:
            if max(playback.length, playback.dropped) > max_length:
                raise too_long(max_length)
            if not is_surveyed and (
                is_declared_too_long or pace.is_suspect(playback.length, playback.bytes_read)
            ):
                is_surveyed = True
                if runs_past(self._source, max_length, report, self._options):
                    raise too_long(max_length)
            yield piece


class Recording:
    """Opening raises `FarmError`: `empty_file`, `not_media`, `no_audio` or `no_such_track`.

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
        self._tracks: list[_Track] = []
        self._mixers: list[Mixer] = []
        self._unread: dict[int, Unread] = {}
        # How many channels have been cut separately so far, or None if they are mixed.
        self.channels: int | None = None
        with ExitStack() as resources:
            if isinstance(source, Path):
                source = resources.enter_context(source.open("rb"))
            self._source = Source(source)
            with self._source.checked():
                if options.raw and (name := own_format(Cursor(self._source))):
                    self._options = replace(options, raw=None)
                    self._notices.append(warnings.not_raw(name))
            resources.callback(self._close_tracks)
            self._open_candidates()
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def tracks(self) -> list[int]:
        """Those that are read: from 0, among the audio tracks. `chunks` may narrow them down."""
        return [playback.track for playback in self._playbacks]

    @property
    def track(self) -> int:
        """The first of `tracks`: the one that a player would start with, if that is read."""
        return self.tracks[0]

    @property
    def estimated_length(self) -> int | None:
        """The samples that the container declares, which may be wrong."""
        return max(playback.estimated_length or 0 for playback in self._playbacks) or None

    @property
    def length(self) -> int:
        """The samples decoded so far: all of them once `chunks` has ended."""
        return max(playback.length for playback in self._playbacks)

    @property
    def damaged(self) -> list[Span]:
        """What could not be decoded so far, on any track, and was replaced by silence."""
        holes = [hole for playback in self._playbacks for hole in playback.damaged]
        merged: list[Span] = []
        for hole in sorted(holes, key=lambda hole: hole.start):
            first = merged.pop() if merged and hole.start < merged[-1].end else hole
            merged.append(Span(first.start, max(first.end, hole.end)))
        return merged

    @property
    def notices(self) -> list[Notice]:
        """What the user should know of the file, once `chunks` has ended."""
        found, format_name = list(self._notices), self._playbacks[0].format
        if not self._options.raw and format_name not in SURE_FORMATS:
            found.append(warnings.format_guessed(format_name))
        for mixer in self._mixers:
            if first := mixer.first_opposed:
                found.append(warnings.out_of_phase(mixer.opposed_samples, first.start))
                break
        if ends := [playback.length for playback in self._playbacks if playback.is_cut_short]:
            found.append(warnings.cut_short(min(ends)))
        if breaks := [at for playback in self._playbacks if (at := playback.first_break)]:
            found.append(warnings.discontinuity(min(breaks)))
        if self._options.track is None:
            marked = {number: why for number, why in self._other_tracks.items() if why}
            if unread := marked | self._unread:
                found.append(warnings.unread_tracks(self.tracks, unread))
        return found

    def chunks(self, on_progress: Callable[[int], None] | None = None) -> Iterator[Chunk]:
        """Give the speech in order of start. A channel's chunks overlap where it has no pause.

        Several tracks are first compared, in a pass of their own. `on_progress` gets the samples
        decoded so far in each pass, for every second or so of audio and while a suspect length is
        checked. It may raise to abort.
        """

        def report() -> None:
            if on_progress:
                on_progress(self.length)

        widths = self._choose_tracks(report) if len(self._tracks) > 1 else []
        is_separate, vad = self._options.separate_channels, self._options.vad
        self._mixers = [Mixer(self._start) for _ in self._tracks]
        if len(self._tracks) > 1:
            blocks = self._of_several_tracks(widths, report)
        else:
            blocks = self._of_one_track(report)
        if is_separate:
            blocks = without_crosstalk(map(self._counted, blocks))
        yield from cut_lanes(blocks, start=self._start, numbered=is_separate, vad=vad)

    @property
    def _playbacks(self) -> list[Playback]:
        return [track.playback for track in self._tracks]

    @property
    def _start(self) -> int:
        return min(playback.start for playback in self._playbacks)

    def _close_tracks(self) -> None:
        for playback in self._playbacks:
            playback.close()

    def _open(self, number: int | None) -> _Track:
        self._tracks.append(track := _Track(self._source, replace(self._options, track=number)))
        return track

    def _open_candidates(self) -> None:
        """Open the track that was asked for, or else all that the header does not rule out."""
        main = self._open(self._options.track).playback
        self._main, self._other_tracks = main.track, main.other_tracks
        if self._options.track is None:
            for number in [number for number, why in main.other_tracks.items() if not why]:
                try:
                    self._open(number)
                except FarmError:
                    self._source.raise_if_failed()
                    self._unread[number] = Unread.UNDECODABLE
        for track in [track for track in self._tracks if track.is_empty]:
            self._unread[track.playback.track] = Unread.UNDECODABLE
            self._tracks.remove(track)
            track.playback.close()
        if not self._tracks:
            raise FarmError(
                "no_audio",
                "The file's audio track is empty, or none of it can be decoded. Check that the "
                "file plays, is not encrypted, and does not keep its sound in another file.",
            )

    def _choose_tracks(self, report: Callable[[], None]) -> list[int]:
        """Play all the tracks, open the chosen ones afresh, and give their numbers of channels."""
        playbacks, numbers = self._playbacks, self.tracks
        widths = [1] * len(playbacks)

        def measured(blocks: list[Channels]) -> list[Channels]:
            widths[:] = map(max, widths, map(len, blocks))
            return blocks

        mixers = [Mixer(self._start) for _ in playbacks]
        stretches = multitrack.downmixed(map(measured, self._side_by_side(report)), mixers)
        # Music can pass for a whisper, and a voice over it would then be taken for a dub.
        heard = multitrack.with_speech(stretches, len(numbers), whispers=False)
        comparison = Comparison(heard, len(numbers))
        # A broadcast's next stream is listed as a track, and the first has played on into it.
        moved_at = playbacks[0].moved_at or self._source.size
        rows = [row for row, each in enumerate(playbacks) if not row or each.first_byte < moved_at]
        read, unread = comparison.choose(
            rows, separate=self._options.separate_channels, vad=self._options.vad
        )
        self._unread |= {numbers[row]: why for row, why in unread.items()}
        self._close_tracks()
        self._tracks = []
        for row in read:
            self._open(None if numbers[row] == self._main else numbers[row])
        return [widths[row] for row in read]

    def _side_by_side(self, report: Callable[[], None]) -> Iterator[list[Channels]]:
        pieces = [track.pieces(self._max_length, report) for track in self._tracks]
        return multitrack.side_by_side(pieces, [playback.start for playback in self._playbacks])

    def _of_one_track(self, report: Callable[[], None]) -> Iterator[Channels]:
        pieces = self._tracks[0].pieces(self._max_length, report)
        if self._options.separate_channels:
            return in_blocks(pieces, STRETCH)
        return (self._mixers[0].mix(block)[None] for block in in_blocks(pieces, BLOCK))

    def _of_several_tracks(
        self, widths: list[int], report: Callable[[], None]
    ) -> Iterator[Channels]:
        blocks = self._side_by_side(report)
        if not self._options.separate_channels:
            return multitrack.automixed(multitrack.downmixed(blocks, self._mixers), len(widths))
        if sum(widths) > MAX_SEPARATE_CHANNELS:
            return multitrack.downmixed(blocks, self._mixers)
        return multitrack.stacked(blocks, widths)

    def _counted(self, block: Channels) -> Channels:
        if len(block) > MAX_SEPARATE_CHANNELS:
            raise FarmError(
                "too_many_channels",
                f"The recording has {len(block)} channels, and at most {MAX_SEPARATE_CHANNELS} can "
                "be transcribed separately. Use channels=mix, or send fewer.",
            )
        self.channels = len(block)
        return block


def too_long(max_length: int) -> FarmError:
    return FarmError(
        "too_long",
        f"The recording is longer than {to_seconds(max_length) / 3600:.4g} hours. Split it, or "
        "have the operator raise STENOFARM_MAX_DURATION_SECONDS.",
    )


def _first_samples(samples: Iterator[Channels]) -> Channels | None:
    """A header can promise audio that the file does not hold."""
    with suppress(av.FFmpegError):
        return next((piece for piece in samples if piece.size), None)
    return None
