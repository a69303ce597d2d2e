"""`stenofarm transcribe`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from stenofarm.catalog.auto import AUTO, is_auto
from stenofarm.catalog.models import canonical_language, canonical_model
from stenofarm.cli import output
from stenofarm.cli.batch import Batch, Item
from stenofarm.cli.cue_options import CharsPerSecond, CueSeconds, Lines, LineWidth, cue_limits
from stenofarm.cli.job_options import GivenOptions, with_job_options
from stenofarm.cli.ledger import Ledger, digest, identify, open_ledger
from stenofarm.cli.options import Format, FormatOption, settings_with
from stenofarm.cli.progress import metering, printable, say
from stenofarm.cli.sources import Source, check_destination, destinations, find_sources
from stenofarm.cli.unfinished import Unfinished, state_folder, unfinished
from stenofarm.client import Client, is_url
from stenofarm.errors import FarmError
from stenofarm.signals import StopRequested, stop_on_signal
from stenofarm.transcript.subtitles.limits import CueLimits


@with_job_options
def transcribe(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Files, folders or URLs.")
    ],
    options: GivenOptions,
    format: FormatOption = None,
    output_path: Annotated[
        str | None,
        typer.Option("--output", "-o", help="A file, or a folder for several recordings."),
    ] = None,
    redo: Annotated[
        bool, typer.Option("--redo", help="Also transcribe what an earlier run has done.")
    ] = False,
    max_line_width: LineWidth = None,
    max_lines: Lines = None,
    max_cue_seconds: CueSeconds = None,
    max_chars_per_second: CharsPerSecond = None,
) -> None:
    """Transcribe on the farm at STENOFARM_URL, or on a local one started for this run.

    A run of a folder or several recordings does only what earlier runs have left to do.
    The exit status is 1 if a recording failed, and 3 if one only lacks its speakers.
    """
    found = find_sources(sources, is_raw="encoding" in options)
    several = len(found) > 1 or Path(sources[0]).is_dir()
    format = format or output.format_of(output_path, several)
    limits = cue_limits(format, max_line_width, max_lines, max_cue_seconds, max_chars_per_second)
    paths = _plan(found, output_path, format, several)
    items = list(map(Item, found, paths))
    try:
        with stop_on_signal():
            if several:
                status = _several(sources, items, options, format, limits, redo)
            else:
                status = _one(items[0], options, format, limits)
    except StopRequested as request:
        raise typer.Exit(128 + request.signal) from None
    raise typer.Exit(status)


def _plan(
    sources: Sequence[Source], option: str | None, format: Format, several: bool
) -> Sequence[Path | None]:
    target = output.target(option)
    if target is None:
        return [None] * len(sources)
    is_folder = output.is_folder(option)
    if several and not is_folder and target.suffix.lower() in map(output.suffix, Format):
        message = f"{target} can hold only one transcript. Give -o a folder, and --format."
        raise FarmError("bad_output", message)
    in_folder = several or is_folder
    paths = destinations(sources, target, output.suffix(format)) if in_folder else [target]
    for source, path in zip(sources, paths, strict=True):
        check_destination(path, source.location)
    return paths


def _one(item: Item, options: GivenOptions, format: Format, limits: CueLimits) -> int:
    with connect(options) as client, metering() as meter:
        batch = Batch(client, meter, options, format, limits=limits)
        try:
            batch.transcribe([item])
        except StopRequested:
            meter.clear()
            for _, job in batch.in_flight if _farm_url() else ():
                name = printable(str(item.source.name))
                say(f"{name} carries on. Get it with: stenofarm jobs transcript {job.id}")
            raise
    return batch.exit_status


def _several(
    arguments: Sequence[str],
    items: Sequence[Item],
    options: GivenOptions,
    format: Format,
    limits: CueLimits,
    redo: bool,
) -> int:
    options = GivenOptions(options, model=_model_to_be_used(options))
    named = sorted({each if is_url(each) else os.path.realpath(each) for each in arguments})
    name = digest(_farm_url(), named, options.of_the_transcript())
    with (
        state_folder() as state,
        open_ledger(state) as ledger,
        unfinished(state, name, redo) as run,
    ):
        items = [replace(item, work=_work(item.source, options, run)) for item in items]
        if redo:
            ledger.renew(item.work for item in items)
        left = _left_to_do(items, ledger, format, limits)
        if not left:
            run.keep = False
            return 0
        try:
            with connect(options, run) as client, metering() as meter:
                run.keep = True
                batch = Batch(client, meter, options, format, ledger, limits=limits)
                batch.transcribe(left)
                run.keep = batch.unwritten > 0
        finally:
            if run.keep:
                _say_how_to_carry_on(run, redo)
    return batch.exit_status


def _model_to_be_used(options: GivenOptions) -> str:
    """By name, so that a transcript is not taken for done once the default has changed."""
    named: str | None = options.get("model")
    if _farm_url() and named:
        # The farm may know more names than we do.
        with suppress(FarmError):
            return canonical_model(named)
        return named
    if _farm_url():
        with Client() as client:
            return client.fleet().default_model
    from stenofarm.local.throwaway import default_model

    model = _local_model(options) or settings_with(None).model
    return canonical_model(model or default_model(options.get("accelerator")))


def _work(source: Source, options: GivenOptions, run: Unfinished) -> str:
    if isinstance(source.location, Path):
        # A file that cannot be read fails in its turn.
        with suppress(OSError):
            return digest(identify(source.location), options.of_the_transcript())
    # What a URL holds may have changed by the next run.
    return digest(str(source.location), run.token())


def _left_to_do(
    items: Sequence[Item], ledger: Ledger, format: Format, limits: CueLimits
) -> list[Item]:
    left = [
        item
        for item in items
        if not (item.destination and ledger.is_written(item.destination, item.work, format, limits))
    ]
    if done := len(items) - len(left):
        say(f"Already written: {done} of {len(items)}. To transcribe them again, add --redo.")
    return left


def _say_how_to_carry_on(run: Unfinished, redo: bool) -> None:
    if _farm_url():
        say("The jobs that were submitted stay on the farm.")
    elif run.farm.exists():
        say(printable(f"The work so far is kept in {run.path}."))
    say(f"To carry on, run the same command again{', without --redo' if redo else ''}.")


@contextmanager
def connect(options: GivenOptions, run: Unfinished | None = None) -> Iterator[Client]:
    if _farm_url():
        with Client() as client:
            yield client
        return
    from stenofarm.local.throwaway import farm_in, throwaway_farm

    model, pin = _local_model(options), options.get("accelerator")
    # A typing mistake should not cost the start of a farm.
    canonical = canonical_model(model) if model else "The model"
    if not is_auto(language := options.get("language", AUTO)):
        canonical_language(canonical, language)
    farm = farm_in(run.farm, model, pin, [run.lock]) if run else throwaway_farm(model, pin)
    with farm as (url, key), Client(url, key) as client:
        yield client


def _local_model(options: GivenOptions) -> str | None:
    model: str = options.get("model", AUTO)
    return None if is_auto(model) else model


def _farm_url() -> str:
    return os.environ.get("STENOFARM_URL", "")
