"""`stenofarm live`: streams a file or a pipe to a farm, and prints the words as they come."""

import io
import json
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from queue import SimpleQueue
from typing import Annotated, Any, Literal

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from stenofarm.cli.commands.transcribe import connect
from stenofarm.cli.flags import GivenOptions, ModelFlag
from stenofarm.cli.terminal import escape_controls, print_stderr, printable
from stenofarm.errors import FarmError
from stenofarm.options import LIVE_SAMPLE_BYTES, LiveEncoding
from stenofarm.timebase import SAMPLE_RATE

_READ_BYTES = 4096


def live(
    source: Annotated[str, typer.Argument(help="A recording, or - for standard input.")] = "-",
    model: ModelFlag = None,
    language: Annotated[str | None, typer.Option(help="Detected, if left out.")] = None,
    context: Annotated[str | None, typer.Option(help="Text on the subject of the audio.")] = None,
    verbatim: Annotated[
        bool, typer.Option("--verbatim", help="Keep fillers and false starts.")
    ] = False,
    sample_rate: Annotated[
        int | None, typer.Option(min=1, help="Only for mono audio without a header.")
    ] = None,
    encoding: Annotated[LiveEncoding, typer.Option(help="With --sample-rate.")] = "pcm_s16le",
    chunk_seconds: Annotated[float | None, typer.Option(help="Between steps: 1.2.")] = None,
    pause_seconds: Annotated[float | None, typer.Option(help="Closes an utterance: 0.6.")] = None,
    format: Annotated[
        Literal["txt", "json"], typer.Option(help="A line for each utterance, or each message.")
    ] = "txt",
    fast: Annotated[bool, typer.Option(help="Do not hold a file to its own pace.")] = False,
) -> None:
    """Transcribe a file or standard input as it is spoken. Ctrl-C ends it with its last words.

    Nothing is redacted. For that, use `stenofarm transcribe --redact`.
    """
    file = _open_source(source)
    if sample_rate:
        frames: Iterator[bytes] = iter(lambda: file.read1(_READ_BYTES), b"")
    else:
        frames = decoded_frames(file, "Standard input" if source == "-" else printable(source))
        sample_rate, encoding = SAMPLE_RATE, "pcm_s16le"
    # A pipe paces itself. If we paced it too, audio buffered during start-up would stay late for
    # ever.
    if file.seekable() and not fast:
        frames = paced(frames, sample_rate * LIVE_SAMPLE_BYTES[encoding])
    named = {name: value for name, value in {"model": model, "language": language}.items() if value}
    with connect(GivenOptions(named)) as client:
        messages = client.live(
            _until_interrupted(frames),
            sample_rate=sample_rate,
            encoding=encoding,
            context=context,
            verbatim=verbatim or None,
            chunk_seconds=chunk_seconds,
            pause_seconds=pause_seconds,
            **named,
        )
        (_print_messages if format == "json" else _print_text)(messages)


def _open_source(source: str) -> io.BufferedReader:
    if source == "-" and sys.stdin.isatty():
        raise FarmError("no_recording", "Name a recording, or pipe audio into the command.")
    # Never closed: a thread may still be reading it, and closing would block on that.
    return io.BufferedReader(io.FileIO(sys.stdin.fileno() if source == "-" else source))


def _until_interrupted(frames: Iterable[bytes]) -> Iterator[bytes]:
    """Yield frames until Ctrl-C. A second Ctrl-C exits without waiting for the last words.

    A thread reads the frames, since a pipe may stall.
    """
    queue: SimpleQueue[bytes | Exception | None] = SimpleQueue()
    consumed = threading.Semaphore(0)

    def produce() -> None:
        try:
            for frame in frames:
                queue.put(frame)
                consumed.acquire()
        except Exception as error:
            queue.put(error)
        queue.put(None)

    def consume() -> Iterator[bytes]:
        threading.Thread(target=produce, daemon=True).start()
        while (frame := queue.get()) is not None:
            if isinstance(frame, Exception):
                raise frame
            consumed.release()
            yield frame

    def interrupt(*_: object) -> None:
        queue.put(None)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, interrupt)
    return consume()


def _print_messages(messages: Iterable[dict[str, Any]]) -> None:
    for message in messages:
        print(escape_controls(json.dumps(message, ensure_ascii=False)), flush=True)


def _print_text(messages: Iterable[dict[str, Any]]) -> None:
    """Print each final utterance. On a terminal, the partial one shows below them."""
    console = Console(stderr=True)
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as line:
        for message in messages:
            partial = Text(printable(message.get("settled", "")))
            line.update(
                partial.append(printable(message.get("tentative", "")), "dim"), refresh=True
            )
            if message["type"] == "final":
                print(printable(message["text"]), flush=True)
            elif message["type"] == "gap":
                print_stderr(
                    f"warning: no reliable words from {message['start']} to {message['end']} s"
                )
            elif message["type"] == "warning":
                print_stderr(f"warning: {message['message']}")


def decoded_frames(file: io.BufferedReader, name: str) -> Iterator[bytes]:
    """Decode to 16-bit mono at 16 kHz. A file that is not media is refused at once."""
    frames = _decode(file, name)
    return chain([next(frames, b"")], frames)


def _decode(file: io.BufferedReader, name: str) -> Iterator[bytes]:
    import av

    from stenofarm.audio.decode.demux import AUDIO_ONLY_OPTIONS

    # FFmpeg would otherwise buffer the first seconds of a pipe, to probe them.
    options = AUDIO_ONLY_OPTIONS | {"analyzeduration": "100000"}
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
