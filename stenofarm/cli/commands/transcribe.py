"""`stenofarm transcribe`: one recording, a resumable run of several, or a bucket's prefix."""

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
from stenofarm.cli.commands.batches import transcribe_into_bucket
from stenofarm.cli.flags import GivenOptions, settings_with_flags, with_job_options
from stenofarm.cli.formats import (
    SUFFIXES,
    CueFlags,
    FormatsFlag,
    OutputFormat,
    format_of,
    parse_formats,
    with_cue_flags,
)
from stenofarm.cli.runs import output
from stenofarm.cli.runs.runner import (
    RunItem,
    Runner,
    warn_of_stale_audio,
    warn_of_stale_siblings,
)
from stenofarm.cli.runs.sources import (
    InputSource,
    check_destination,
    destinations,
    find_sources,
    is_masked_copy,
    masked_audio_path,
)
from stenofarm.cli.runs.state import (
    Ledger,
    RunFolder,
    digest,
    file_fingerprint,
    has_run_folder,
    open_ledger,
    open_run_folder,
    state_folder,
)
from stenofarm.cli.terminal import print_stderr, printable, progress_bar
from stenofarm.client import Client
from stenofarm.client.jobs import is_url
from stenofarm.errors import FarmError
from stenofarm.options import REDACTION_LANGUAGE, JobOptions
from stenofarm.schemas.request import is_bucket_url
from stenofarm.signals import StopRequested, stop_on_signal
from stenofarm.transcript.export.subtitles.limits import CueLimits

# The default on a CPU when the ledger's format was released. Its digests have this name.
_FORMAT_1_DEFAULT_MODEL = "whisper-large-v3-turbo"


@with_job_options
@with_cue_flags
def transcribe(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE...", help="Files, folders, URLs, or an s3:// prefix."),
    ],
    options: GivenOptions,
    cues: CueFlags,
    format_flags: FormatsFlag = None,
    output_path: Annotated[
        str | None,
        typer.Option("--output", "-o", help="A file, a folder for several, or an s3:// prefix."),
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
) -> None:
    """Transcribe on the farm at STENOFARM_URL, or on a local one started for this run.

    A run of a folder or several recordings does only what earlier runs have left to do.
    With -o s3://..., the farm reads one s3:// source and writes the transcripts, as a batch.
    The exit status is 1 if a recording failed, and 3 if one only lacks its speakers.
    """
    if output_path and is_bucket_url(output_path):
        if save_audio:
            message = "--save-audio is not for a batch. Get a job's with `stenofarm jobs audio`."
            raise FarmError("invalid_option", message)
        flags = format_flags or ()
        raise typer.Exit(transcribe_into_bucket(sources, output_path, flags, cues, options, redo))
    found = find_sources(sources, is_raw="encoding" in options)
    several = len(found) > 1 or Path(sources[0]).is_dir()
    formats = parse_formats(format_flags or ()) or [output.infer_format(output_path, several)]
    limits = cues.limits(formats)
    items = _plan_outputs(found, output_path, formats, several)
    if save_audio:
        items = _plan_masked_audio(items, options)
    elif "redact" in options and options.get("keep_audio", True) and not _farm_url():
        print_stderr("The masked audio goes with this run's farm. To keep it, add --save-audio.")
    try:
        with stop_on_signal():
            if several:
                status = _transcribe_several(sources, items, options, limits, redo)
            else:
                status = _transcribe_one(items[0], options, limits)
    except StopRequested as request:
        raise typer.Exit(128 + request.signal) from None
    raise typer.Exit(status)


def _plan_outputs(
    sources: Sequence[InputSource],
    option: str | None,
    formats: Sequence[OutputFormat],
    several: bool,
) -> list[RunItem]:
    target = output.destination(option)
    if target is None:
        output.check_stdout(formats, several)
        return [RunItem(source, {formats[0]: None}) for source in sources]
    is_folder = output.is_folder(option)
    needs_folder = several or len(formats) > 1
    if needs_folder and not is_folder and format_of(target.name):
        message = f"{target} can hold only one transcript. Give -o a folder, and --format."
        raise FarmError("bad_output", message)
    suffixes = [SUFFIXES[format] for format in formats]
    planned = destinations(sources, target, suffixes) if needs_folder or is_folder else [[target]]
    items = [
        RunItem(source, dict(zip(formats, paths, strict=True)))
        for source, paths in zip(sources, planned, strict=True)
    ]
    for item in items:
        for path in item.files:
            check_destination(path, item.source.location)
    return items


def _plan_masked_audio(items: Sequence[RunItem], options: GivenOptions) -> list[RunItem]:
    """Give each item a file for its masked audio, and refuse to replace any but an earlier copy."""
    if "redact" not in options or not options.get("keep_audio", True):
        message = "--save-audio saves the masked audio. Give --redact, and not --no-keep-audio."
        raise FarmError("invalid_option", message)
    format = JobOptions.model_construct(**options).redact_audio_format
    paths = []
    for item in items:
        if item.stem is None or not all(map(output.is_file_or_absent, item.files)):
            message = "--save-audio saves beside the transcript. Give -o a file or a folder."
            raise FarmError("bad_output", message)
        paths.append(masked_audio_path(item.stem, format))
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


def _transcribe_one(item: RunItem, options: GivenOptions, limits: CueLimits) -> int:
    with ExitStack() as stack:
        run = None
        if options.erases_recording and not _farm_url():
            # A kill would leave a temporary folder behind for good, but not this one.
            state = stack.enter_context(state_folder())
            run = stack.enter_context(open_run_folder(state, os.urandom(16).hex(), fresh=False))
        client = stack.enter_context(connect(options, run))
        progress = stack.enter_context(progress_bar())
        runner = Runner(client, progress, options, limits=limits)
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


def _transcribe_several(
    arguments: Sequence[str],
    items: Sequence[RunItem],
    options: GivenOptions,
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

        def with_fingerprint(item: RunItem) -> RunItem:
            if earlier and not redo and item.files:
                before = replace(item, fingerprint=_fingerprint(item.source, earlier, run))
                if not before.unwritten(ledger, limits):
                    return before
            return replace(item, fingerprint=_fingerprint(item.source, identity, run))

        items = list(map(with_fingerprint, items))
        if redo:
            ledger.rotate_keys(item.fingerprint for item in items)
        stack.callback(warn_of_stale_siblings, items, options, ledger, limits)
        pending = _pending_items(items, ledger, limits)
        if not pending:
            run.keep = False
            return 0
        try:
            with connect(options, run) as client, progress_bar() as progress:
                run.keep = True
                runner = Runner(client, progress, options, ledger, limits=limits)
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


def _pending_items(items: Sequence[RunItem], ledger: Ledger, limits: CueLimits) -> list[RunItem]:
    pending = [item for item in items if item.unwritten(ledger, limits) or item.lacks_audio(ledger)]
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
