"""`stenofarm transcribe`: one recording, or a resumable run of several."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from stenofarm.catalog.auto import AUTO, is_auto
from stenofarm.catalog.models import (
    CPU_DEFAULT_MODEL,
    FALLBACK_MODEL,
    canonical_language,
    canonical_model,
    expected_fallback,
)
from stenofarm.cli.batch import output
from stenofarm.cli.batch.runner import (
    BatchItem,
    BatchRunner,
    warn_of_stale_audio,
    warn_of_stale_siblings,
)
from stenofarm.cli.batch.sources import (
    InputSource,
    check_destination,
    destinations,
    find_sources,
    is_masked_copy,
    masked_audio_path,
)
from stenofarm.cli.batch.state import (
    Ledger,
    RunFolder,
    digest,
    file_fingerprint,
    has_run_folder,
    open_ledger,
    open_run_folder,
    state_folder,
)
from stenofarm.cli.flags import (
    CharsPerSecondFlag,
    CueSecondsFlag,
    FormatFlag,
    GivenOptions,
    LinesFlag,
    LineWidthFlag,
    OutputFormat,
    cue_limits,
    settings_with_flags,
    with_job_options,
)
from stenofarm.cli.terminal import print_stderr, printable, progress_bar
from stenofarm.client import Client
from stenofarm.client.client import is_url
from stenofarm.errors import FarmError
from stenofarm.options import REDACTION_LANGUAGE, JobOptions
from stenofarm.signals import StopRequested, stop_on_signal
from stenofarm.transcript.export.subtitles.limits import CueLimits

# The default on a CPU when the ledger's format was released. Its digests have this name.
_FORMAT_1_DEFAULT_MODEL = "whisper-large-v3-turbo"


@with_job_options
def transcribe(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Files, folders or URLs.")
    ],
    options: GivenOptions,
    format: FormatFlag = None,
    output_path: Annotated[
        str | None,
        typer.Option("--output", "-o", help="A file, or a folder for several recordings."),
    ] = None,
    redo: Annotated[
        bool, typer.Option("--redo", help="Also transcribe what an earlier run has done.")
    ] = False,
    save_audio: Annotated[
        bool,
        typer.Option(
            "--save-audio",
            help="With --redact, save the masked audio beside each transcript, as "
            "NAME.redacted.flac.",
            rich_help_panel="Privacy",
        ),
    ] = False,
    max_line_width: LineWidthFlag = None,
    max_lines: LinesFlag = None,
    max_cue_seconds: CueSecondsFlag = None,
    max_chars_per_second: CharsPerSecondFlag = None,
) -> None:
    """Transcribe on the farm at STENOFARM_URL, or on a local one started for this run.

    A run of a folder or several recordings does only what earlier runs have left to do.
    The exit status is 1 if a recording failed, and 3 if one only lacks its speakers.
    """
    found = find_sources(sources, is_raw="encoding" in options)
    several = len(found) > 1 or Path(sources[0]).is_dir()
    format = format or output.infer_format(output_path, several)
    limits = cue_limits(format, max_line_width, max_lines, max_cue_seconds, max_chars_per_second)
    items = list(map(BatchItem, found, _plan_destinations(found, output_path, format, several)))
    if save_audio:
        items = _plan_masked_audio(items, options)
    elif "redact" in options and options.get("keep_audio", True) and not _farm_url():
        print_stderr("The masked audio goes with this run's farm. To keep it, add --save-audio.")
    try:
        with stop_on_signal():
            if several:
                status = _transcribe_batch(sources, items, options, format, limits, redo)
            else:
                status = _transcribe_one(items[0], options, format, limits)
    except StopRequested as request:
        raise typer.Exit(128 + request.signal) from None
    raise typer.Exit(status)


def _plan_destinations(
    sources: Sequence[InputSource], option: str | None, format: OutputFormat, several: bool
) -> Sequence[Path | None]:
    target = output.destination(option)
    if target is None:
        return [None] * len(sources)
    is_folder = output.is_folder(option)
    if several and not is_folder and target.suffix.lower() in map(output.suffix, OutputFormat):
        message = f"{target} can hold only one transcript. Give -o a folder, and --format."
        raise FarmError("bad_output", message)
    in_folder = several or is_folder
    paths = destinations(sources, target, output.suffix(format)) if in_folder else [target]
    for source, path in zip(sources, paths, strict=True):
        check_destination(path, source.location)
    return paths


def _plan_masked_audio(items: Sequence[BatchItem], options: GivenOptions) -> list[BatchItem]:
    """Give each item a file for its masked audio, and refuse to replace any but an earlier copy."""
    if "redact" not in options or not options.get("keep_audio", True):
        message = "--save-audio saves the masked audio. Give --redact, and not --no-keep-audio."
        raise FarmError("invalid_option", message)
    format = JobOptions.model_construct(**options).redact_audio_format
    paths = []
    for item in items:
        if item.destination is None or not output.is_file_or_absent(item.destination):
            message = "--save-audio saves beside the transcript. Give -o a file or a folder."
            raise FarmError("bad_output", message)
        paths.append(masked_audio_path(item.destination, format))
        check_destination(paths[-1])
        if not output.is_file_or_absent(paths[-1]):
            raise FarmError("bad_output", f"{paths[-1]} is not a regular file. Give another -o.")
    overwritten = {_inode(path) for path in paths if path.exists()}
    planned = []
    for item, path in zip(items, paths, strict=True):
        recording = item.source.location
        if not (isinstance(recording, Path) and _inode(recording) in overwritten):
            planned.append(replace(item, audio_destination=path))
        # A shell's pattern also matches what the last run saved.
        elif len(items) == 1 or not is_masked_copy(recording):
            message = f"--save-audio would overwrite the recording {recording}. Give another -o."
            raise FarmError("bad_output", message)
    for path in paths:
        if path.exists() and not is_masked_copy(path):
            message = (
                f"--save-audio would overwrite {path}, which no run is known to have saved. "
                "Move it, or give another -o."
            )
            raise FarmError("bad_output", message)
    return planned


def _inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _transcribe_one(
    item: BatchItem, options: GivenOptions, format: OutputFormat, limits: CueLimits
) -> int:
    with ExitStack() as stack:
        run = None
        if options.erases_recording and not _farm_url():
            # A kill would leave a temporary folder behind for good, but not this one.
            state = stack.enter_context(state_folder())
            run = stack.enter_context(open_run_folder(state, os.urandom(16).hex(), fresh=False))
        client = stack.enter_context(connect(options, run))
        progress = stack.enter_context(progress_bar())
        runner = BatchRunner(client, progress, options, format, limits=limits)
        try:
            runner.transcribe([item])
        except StopRequested:
            progress.clear()
            for _, job in runner.in_flight if _farm_url() else ():
                name = printable(str(item.source.name))
                print_stderr(f"{name} carries on. Get it with: stenofarm jobs transcript {job.id}")
            raise
        finally:
            progress.clear()
            warn_of_stale_audio(item, runner.written.__contains__)
    return runner.exit_status


def _transcribe_batch(
    arguments: Sequence[str],
    items: Sequence[BatchItem],
    options: GivenOptions,
    format: OutputFormat,
    limits: CueLimits,
    redo: bool,
) -> int:
    named = sorted({each if is_url(each) else os.path.realpath(each) for each in arguments})

    def run_name(identity: GivenOptions) -> str:
        return digest(_farm_url(), named, identity.affecting_transcript())

    options, identity, earlier = _resolve_model(options)
    with ExitStack() as stack:
        state = stack.enter_context(state_folder())
        if earlier and has_run_folder(state, run_name(earlier)):
            if redo:
                with open_run_folder(state, run_name(earlier), fresh=True):
                    pass
            else:
                # An unfinished run carries on with the model that it began with.
                options = identity = earlier
        ledger = stack.enter_context(open_ledger(state))
        run = stack.enter_context(open_run_folder(state, run_name(identity), redo))

        def with_fingerprint(item: BatchItem) -> BatchItem:
            if earlier and not redo and item.destination:
                before = _fingerprint(item.source, earlier, run)
                if ledger.is_written(item.destination, before, format, limits):
                    return replace(item, fingerprint=before)
            return replace(item, fingerprint=_fingerprint(item.source, identity, run))

        items = list(map(with_fingerprint, items))
        if redo:
            ledger.rotate_keys(item.fingerprint for item in items)
        stack.callback(warn_of_stale_siblings, items, options, ledger, limits)
        pending = _pending_items(items, ledger, format, limits)
        if not pending:
            run.keep = False
            return 0
        try:
            with connect(options, run) as client, progress_bar() as progress:
                run.keep = True
                runner = BatchRunner(client, progress, options, format, ledger, limits=limits)
                runner.transcribe(pending)
                run.keep = runner.unwritten > 0
        finally:
            if run.keep:
                _print_resume_hint(run, redo)
    return runner.exit_status


def _resolve_model(options: GivenOptions) -> tuple[GivenOptions, GivenOptions, GivenOptions | None]:
    """Return the options to send, those that identify the run, and any that once identified it.

    No model is sent unless one was named, so that the farm may use its fallback model. The identity
    has the default's name, so that an operator's change of it invalidates earlier transcripts.
    A release's change of it does not.
    """
    model = _effective_model(options)
    identity = GivenOptions(options, model=model)
    if options.get("model") if _farm_url() else _local_model(options):
        return identity, identity, None
    if expected_fallback(model, FALLBACK_MODEL):
        identity["allow_fallback"] = True
    unnamed = GivenOptions((name, value) for name, value in options.items() if name != "model")
    earlier = GivenOptions(options, model=_FORMAT_1_DEFAULT_MODEL)
    return unnamed, identity, earlier if model == CPU_DEFAULT_MODEL else None


def _effective_model(options: GivenOptions) -> str:
    named: str | None = options.get("model")
    if _farm_url() and named:
        # The farm may be newer, and know more names.
        with suppress(FarmError):
            return canonical_model(named)
        return named
    if _farm_url():
        with Client() as client:
            return client.fleet().default_model
    from stenofarm.local.temporary_farm import default_model

    model = _local_model(options) or settings_with_flags(None).model
    return canonical_model(model or default_model(options.get("accelerator")))


def _fingerprint(source: InputSource, options: GivenOptions, run: RunFolder) -> str:
    if isinstance(source.location, Path):
        # An unreadable file fails later, when it is submitted.
        with suppress(OSError):
            return digest(file_fingerprint(source.location), options.affecting_transcript())
    # A URL's content may change, so its fingerprint holds only for this run.
    return digest(str(source.location), run.token())


def _pending_items(
    items: Sequence[BatchItem], ledger: Ledger, format: OutputFormat, limits: CueLimits
) -> list[BatchItem]:
    pending = [
        item
        for item in items
        if not item.has_transcript(ledger, format, limits) or item.lacks_audio(ledger)
    ]
    if done := len(items) - len(pending):
        print_stderr(
            f"Already written: {done} of {len(items)}. To transcribe them again, add --redo."
        )
    return pending


def _print_resume_hint(run: RunFolder, redo: bool) -> None:
    if _farm_url():
        print_stderr("The jobs that were submitted stay on the farm.")
    elif run.farm.exists():
        print_stderr(printable(f"The work so far is kept in {run.path}."))
    print_stderr(f"To carry on, run the same command again{', without --redo' if redo else ''}.")


@contextmanager
def connect(options: GivenOptions, run: RunFolder | None = None) -> Iterator[Client]:
    """Yield a client of the farm at STENOFARM_URL, or else of a local one started for the block."""
    if _farm_url():
        with Client() as client:
            yield client
        return
    from stenofarm.local.temporary_farm import farm_in_folder, temporary_farm

    model, pin = _local_model(options), options.get("accelerator")
    # Validate first, so that a typo does not cost the start of a farm.
    canonical = canonical_model(model) if model else "The model"
    if not is_auto(language := options.get("language", AUTO)):
        code = canonical_language(canonical, language)
        if "redact" in options and code not in (None, REDACTION_LANGUAGE):
            message = "Redaction covers only English. Leave out one of --redact and --language."
            raise FarmError("unsupported_option", message)
    if run is None:
        farm = temporary_farm(model, pin)
    else:
        data = run.ephemeral_farm if options.erases_recording else run.farm
        farm = farm_in_folder(data, model, pin, [run.lock])
    with farm as (url, key), Client(url, key) as client:
        yield client


def _local_model(options: GivenOptions) -> str | None:
    model: str = options.get("model", AUTO)
    return None if is_auto(model) else model


def _farm_url() -> str:
    return os.environ.get("STENOFARM_URL", "")
