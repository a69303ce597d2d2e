"""`stenofarm transcribe`."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from stenofarm.catalog import Pin, canonical_language, canonical_model
from stenofarm.choice import is_auto
from stenofarm.cli import output
from stenofarm.cli.options import Format, FormatOption, Hotwords, Language, Model, Pinned, Prompt
from stenofarm.cli.progress import Meter, metering, printable, say
from stenofarm.cli.sources import Source, check_destination, destinations, find_sources
from stenofarm.client import Client, Job, StenofarmError
from stenofarm.errors import PermanentError
from stenofarm.local.stopping import StopRequested, stop_on_signal

# Enough to keep a farm busy, while the first results come early.
JOBS_IN_FLIGHT = 32
# No other recording would fare better after one of these.
_FATAL = ("unreachable", "unauthorized", "unexpected_reply", "unknown_model", "unknown_language")


def transcribe(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Files, folders or URLs.")
    ],
    model: Model = None,
    language: Language = None,
    prompt: Prompt = None,
    hotwords: Hotwords = None,
    accelerator: Pinned = None,
    format: FormatOption = None,
    output_path: Annotated[
        str | None,
        typer.Option("--output", "-o", help="A file, or a folder for several recordings."),
    ] = None,
) -> None:
    """Transcribe on the farm at STENOFARM_URL, or on a local one started for this run."""
    found = find_sources(sources)
    format = format or output.format_of(output.target(output_path))
    several = len(found) > 1 or Path(sources[0]).is_dir()
    paths = _plan(found, output_path, format, several)
    try:
        with (
            stop_on_signal(),
            _connect(model, language, accelerator) as client,
            metering() as meter,
        ):
            submit = partial(
                client.submit,
                model=model,
                language=language,
                prompt=prompt,
                hotwords=hotwords,
                accelerator=accelerator,
            )
            run = _Run(client, meter, submit, format, headings=several)
            run.transcribe(list(zip(found, paths, strict=True)))
    except StopRequested as request:
        raise typer.Exit(128 + request.signal) from None
    raise typer.Exit(1 if run.failures else 0)


def _plan(
    sources: Sequence[Source], option: str | None, format: Format, several: bool
) -> Sequence[Path | None]:
    target = output.target(option)
    if target is None:
        return [None] * len(sources)
    is_folder = target.is_dir() or str(option).endswith("/")
    if several and not is_folder and target.suffix.lower() in map(output.suffix, Format):
        message = f"{target} can hold only one transcript. Give -o a folder, and --format."
        raise PermanentError("bad_output", message)
    in_folder = several or is_folder
    paths = destinations(sources, target, output.suffix(format)) if in_folder else [target]
    for source, path in zip(sources, paths, strict=True):
        check_destination(path, source)
    return paths


@contextmanager
def _connect(model: str | None, language: str | None, pin: Pin | None) -> Iterator[Client]:
    if os.environ.get("STENOFARM_URL"):
        with Client() as client:
            yield client
        return
    from stenofarm.local.throwaway import throwaway_farm

    model = None if model and is_auto(model) else model
    # A typing mistake should not cost the start of a farm.
    canonical = canonical_model(model) if model else "The model"
    if language and not is_auto(language):
        canonical_language(canonical, language)
    with throwaway_farm(model, pin) as (url, key), Client(url, key) as client:
        yield client


@dataclass
class _Run:
    client: Client
    meter: Meter
    submit: Callable[..., Job]
    format: Format
    headings: bool
    failures: int = 0

    def transcribe(self, plan: Sequence[tuple[Source, Path | None]]) -> None:
        in_flight: deque[tuple[Source, Path | None, Job]] = deque()

        def collect_until(left: int) -> None:
            while len(in_flight) > left:
                self._collect(*in_flight[0])
                in_flight.popleft()

        try:
            for source, path in plan:
                with self._surviving(source):
                    in_flight.append((source, path, self._submit(source)))
                collect_until(JOBS_IN_FLIGHT - 1)
            collect_until(0)
        except StopRequested:
            self.meter.clear()
            for source, _, job in in_flight if os.environ.get("STENOFARM_URL") else ():
                name = printable(str(source.name))
                say(f"{name} carries on. Get it with: stenofarm jobs transcript {job.id}")
            raise

    def _submit(self, source: Source) -> Job:
        def show(sent: int, size: int) -> None:
            self.meter.show(f"Uploading {source.name}", share=sent / max(size, 1))

        return self.submit(source.location, on_upload=show)

    def _collect(self, source: Source, path: Path | None, submitted: Job) -> None:
        def show(job: Job) -> None:
            self.meter.show(f"Transcribing {source.name}", job.message or "", job.progress)

        with self._surviving(source):
            transcript = self.client.result(submitted.id, on_progress=show)
            self.meter.clear()
            if not transcript.segments:
                say(f"{printable(str(source.name))}: no speech was found.")
            if path is None and self.headings:
                say(f"== {printable(str(source.name))}")
            output.write(transcript, self.format, path)

    @contextmanager
    def _surviving(self, source: Source) -> Iterator[None]:
        """One bad recording does not stop the others."""
        try:
            yield
        except (StenofarmError, OSError) as error:
            if isinstance(error, BrokenPipeError) or getattr(error, "code", None) in _FATAL:
                raise
            self.meter.clear()
            self.failures += 1
            say(printable(f"stenofarm: {source.name}: {error}"))
