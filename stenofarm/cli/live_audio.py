"""Frames for `stenofarm live`, from a file or a pipe."""

import io
import time
from collections.abc import Iterable, Iterator
from itertools import chain

from stenofarm.errors import FarmError
from stenofarm.timebase import SAMPLE_RATE

_READ_BYTES = 4096


def raw_frames(file: io.BufferedReader, sample_bytes: int) -> Iterator[bytes]:
    """Yield blocks of whole samples, although a pipe may split one between reads."""
    rest = b""
    while block := file.read1(_READ_BYTES):
        block = rest + block
        whole = len(block) - len(block) % sample_bytes
        rest = block[whole:]
        yield block[:whole]


def decoded_frames(file: io.BufferedReader, name: str) -> Iterator[bytes]:
    """Decode to 16-bit mono at 16 kHz. A file that is not media is refused at once."""
    frames = _decode(file, name)
    return chain([next(frames, b"")], frames)


def _decode(file: io.BufferedReader, name: str) -> Iterator[bytes]:
    import av

    from stenofarm.audio.decode.demux import SOUND_ONLY

    # FFmpeg would otherwise buffer the first seconds of a pipe, to probe them.
    options = SOUND_ONLY | {"analyzeduration": "100000"}
    resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
    try:
        # Unbuffered, or each read of a pipe would wait until it is full.
        with av.open(file.raw, "r", container_options=options, metadata_errors="replace") as media:
            if not media.streams.audio:
                raise FarmError("no_audio", f"{name} has no sound track.")
            for frame in chain(media.decode(audio=0), [None]):
                yield from (each.to_ndarray().tobytes() for each in resampler.resample(frame))
    except (av.FFmpegError, ValueError) as error:
        raise FarmError(
            "not_media",
            f"{name} cannot be decoded as it comes. For audio without a header, give "
            "--sample-rate. For a damaged file, use `stenofarm transcribe`.",
        ) from error


def paced(frames: Iterable[bytes], bytes_per_second: int) -> Iterator[bytes]:
    """Yield frames in real time, as a microphone would."""
    start, sent = time.monotonic(), 0
    for frame in frames:
        sent += len(frame)
        time.sleep(max(start + sent / bytes_per_second - time.monotonic(), 0))
        yield frame
