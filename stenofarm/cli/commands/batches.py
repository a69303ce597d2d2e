"""`stenofarm batches`: transcribe a bucket's prefix into another, on the farm."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import PurePosixPath
from typing import Annotated, Any

import typer

from stenofarm.cli.commands import webhooks
from stenofarm.cli.flags import GivenOptions, with_job_options
from stenofarm.cli.formats import (
    SUFFIXES,
    CueFlags,
    FormatsFlag,
    format_of,
    parse_formats,
    with_cue_flags,
)
from stenofarm.cli.listing import JsonFlag, LimitFlag, local_minute, print_listing
from stenofarm.cli.parameters import flag_name
from stenofarm.cli.runs.output import EXIT_LACKS_SPEAKERS
from stenofarm.cli.terminal import (
    escape_controls,
    print_stderr,
    printable,
    progress_bar,
    routes_to_commands,
)
from stenofarm.client import Batch, BatchItem, Client
from stenofarm.errors import FarmError
from stenofarm.schemas.batches import STALE_OUTPUTS, ItemStatus
from stenofarm.schemas.request import is_bucket_url
from stenofarm.schemas.responses import JobStatus
from stenofarm.signals import StopRequested, stop_on_signal
from stenofarm.transcript.types import LACKS_SPEAKERS, TranscriptFormat

app = typer.Typer(
    no_args_is_help=True, help="Work with batches, from one bucket prefix to another."
)
app.add_typer(webhooks.app)

# In the summary. `batches items` has the rest.
_SHOWN_FAILURES = 20


@app.command()
@with_job_options
@with_cue_flags
def submit(
    source: Annotated[str, typer.Argument(help="s3://bucket/prefix")],
    output: Annotated[str, typer.Option("--output", "-o", help="s3://bucket/prefix")],
    options: GivenOptions,
    cues: CueFlags,
    format_flags: FormatsFlag = None,
    redo: Annotated[
        bool, typer.Option("--redo", help="Transcribe everything, and replace any output.")
    ] = False,
    webhook_url: Annotated[str | None, typer.Option(help="Called when the batch ends.")] = None,
) -> None:
    """Start a batch without waiting, and print its id. `transcribe` also waits for it."""
    request = _batch_request([source], output, format_flags or (), cues, options, redo)
    with Client() as client:
        print(client.submit_batch(**request, webhook_url=webhook_url).id)


@app.command("list")
def list_batches(
    status: Annotated[JobStatus | None, typer.Option()] = None,
    limit: LimitFlag = 50,
    as_json: JsonFlag = False,
) -> None:
    """List batches, newest first."""
    with Client() as client:
        batches = client.batches(status=status)
        print_listing(
            batches, _format_batch, as_json=as_json, if_empty="No batch was found.", limit=limit
        )


@app.command()
def show(batch_id: str) -> None:
    """Print a batch as JSON."""
    with Client() as client:
        print(escape_controls(client.batch(batch_id).model_dump_json(indent=2)))


@app.command()
def wait(batch_id: str) -> None:
    """Follow a batch to its end, and print a summary. The exit status is as for `transcribe`."""
    with Client() as client:
        raise typer.Exit(_follow(client, batch_id))


@app.command()
def items(
    batch_id: str,
    status: Annotated[ItemStatus | None, typer.Option()] = None,
    as_json: JsonFlag = False,
) -> None:
    """List all of a batch's objects, each with its status, job, warnings and any error."""
    with Client() as client:
        found = client.batch_items(batch_id, status=status)
        print_listing(found, _format_item, as_json=as_json, if_empty="No item was found.")


@app.command()
def cancel(batch_id: str) -> None:
    """Stop a batch. The outputs that it has written stay."""
    with Client() as client:
        client.cancel_batch(batch_id)


@app.command()
def retry(batch_id: str) -> None:
    """Take up the items that failed, were cancelled or lack their speakers."""
    with Client() as client:
        client.retry_batch(batch_id)


@app.command()
def delete(batch_id: str) -> None:
    """Erase the record of a batch. Its jobs and its outputs stay."""
    with Client() as client:
        client.delete_batch(batch_id)


def transcribe_into_bucket(
    sources: Sequence[str],
    output: str,
    format_flags: Sequence[str],
    cues: CueFlags,
    options: GivenOptions,
    redo: bool,
) -> int:
    """Start a batch and follow it, for `transcribe -o s3://...`. Return the exit status."""
    request = _batch_request(sources, output, format_flags, cues, options, redo)
    if not os.environ.get("STENOFARM_URL"):
        message = (
            "A batch runs on a farm that lasts, and STENOFARM_URL is not set. Start one with "
            "`stenofarm up`, with STENOFARM_SOURCE_S3_* set for your store, and load its settings."
        )
        raise FarmError("bad_setting", message)
    with Client() as client:
        batch = client.submit_batch(**request)
        print_stderr(f"Started {batch.id}.")
        return _follow(client, batch.id)


def _batch_request(
    sources: Sequence[str],
    output: str,
    format_flags: Sequence[str],
    cues: CueFlags,
    options: GivenOptions,
    redo: bool,
) -> dict[str, Any]:
    """Return the arguments of `Client.submit_batch`, or refuse what a batch cannot do."""
    if not all(map(is_bucket_url, sources)):
        message = (
            "Only recordings in a bucket can be transcribed into one. Copy them there and give "
            "their s3:// prefix, or give -o a path on this machine."
        )
        raise FarmError("bad_output", message)
    if len(sources) > 1:
        message = "A batch has one source. Give their common prefix, or run the command for each."
        raise FarmError("bad_output", message)
    for name, flag in (("script", "script"), ("audio_headers", "audio_header")):
        if name in options:
            message = f"{flag_name(flag)} is not for a batch. Leave it out, or give a local -o."
            raise FarmError("invalid_option", message)
    folder, formats = _output_folder(sources[0], output, format_flags)
    return {
        "source": sources[0],
        "output": folder,
        "formats": formats,
        "cues": cues.limits(formats).given() or None,
        "options": {name: value for name, value in options.items() if name != "metadata"},
        "metadata": options.get("metadata"),
        "redo": redo,
    }


def _output_folder(
    source: str, output: str, format_flags: Sequence[str]
) -> tuple[str, list[TranscriptFormat]]:
    """Return the prefix and the formats that `-o` and `--format` ask for.

    A batch names each output after its recording, so `-o` may be a file only of that name.
    """
    formats = parse_formats(format_flags)
    folder, _, name = output.rpartition("/")
    is_bucket = folder.endswith("/")
    if not is_bucket and (format := format_of(name)):
        own_name = PurePosixPath(source).stem + SUFFIXES[format]
        if source.endswith("/") or name != own_name or formats not in ([], [format]):
            message = (
                f"-o: in a bucket, each transcript is named after its recording and format. "
                f"Give a prefix, such as {folder}/, and --format."
            )
            raise FarmError("bad_output", message)
        output, formats = f"{folder}/", [format]
    if "words" in formats:
        raise FarmError("bad_output", "--format: a batch does not write words. Use words_csv.")
    return output, [format for format in formats if format != "words"] or ["txt"]


def _follow(client: Client, batch_id: str) -> int:
    """Show a batch's progress until it ends, then its summary. Return the exit status."""

    def show_progress(batch: Batch) -> None:
        counts = batch.counts
        done = counts.total - counts.queued - counts.processing
        failed = f", {counts.failed} failed" if counts.failed else ""
        waiting = f". {batch.message}" if batch.message else ""
        progress.show("Transcribing", f"{done} of {counts.total}{failed}{waiting}", batch.progress)

    try:
        with stop_on_signal(), progress_bar() as progress:
            batch = client.wait_for_batch(batch_id, on_progress=show_progress)
    except StopRequested as request:
        print_stderr(
            "The batch carries on.\n"
            f"To follow it: stenofarm batches wait {batch_id}\n"
            f"To stop it:   stenofarm batches cancel {batch_id}"
        )
        return 128 + request.signal
    return _summarise(client, batch)


def _summarise(client: Client, batch: Batch) -> int:
    """Print how a batch ended, and return the exit status."""
    counts = batch.counts
    if counts.failed:
        for item in islice(client.batch_items(batch.id, status="failed"), _SHOWN_FAILURES):
            print_stderr(printable(f"stenofarm: {item.key}: {_reason(item)}"))
    if counts.failed > _SHOWN_FAILURES:
        print_stderr(f"For all that failed: stenofarm batches items {batch.id} --status failed")
    if batch.error:
        print_stderr(printable(f"stenofarm: {routes_to_commands(batch.error.message)}"))
    tally = counts.model_dump(exclude={"total"}, exclude_defaults=True)
    outcomes = ", ".join(f"{number} {status}" for status, number in tally.items())
    print(f"{batch.id} {batch.status}: {outcomes or 'no recordings'}.")
    if counts.total == 1:
        # Its name keeps its suffix if an earlier batch met another recording of that stem.
        for url in next(client.batch_items(batch.id)).outputs.values():
            print(printable(f"Output: {url}"))
    if batch.manifest:
        print(printable(f"Manifest: {batch.manifest}"))
    if stale := batch.warning_counts.get(STALE_OUTPUTS):
        print_stderr(
            f"warning: Recordings with older outputs that may be out of date or unmasked: {stale}. "
            f"`stenofarm batches items {batch.id}` marks them {STALE_OUTPUTS}."
        )
    if batch.status != "completed" or counts.failed or counts.cancelled:
        if counts.total:
            print_stderr(f"To take up what is left: stenofarm batches retry {batch.id}")
        return 1
    if lacking := batch.warning_counts.get(LACKS_SPEAKERS):
        print_stderr(f"warning: Transcripts that lack their speakers: {lacking}.")
        print_stderr(f"To try those again: stenofarm batches retry {batch.id}")
        return EXIT_LACKS_SPEAKERS
    return 0


def _format_batch(batch: Batch) -> str:
    failed = f"  ({batch.counts.failed} failed)" if batch.counts.failed else ""
    return printable(
        f"{batch.id}  {batch.status:<10} {batch.progress:>4.0%}  {local_minute(batch.created_at)}  "
        f"{batch.source} -> {batch.output}{failed}"
    )


def _format_item(item: BatchItem) -> str:
    facts = filter(None, (item.job_id, item.key, *item.warnings, _reason(item)))
    return printable(f"{item.status:<10}  {'  '.join(facts)}")


def _reason(item: BatchItem) -> str:
    return routes_to_commands(item.error.message) if item.error else ""
