"""`stenofarm jobs`: submit, inspect and manage a tenant's jobs."""

import functools
import sys
from typing import Annotated

import typer

from stenofarm.cli.commands import account, corrections, webhooks
from stenofarm.cli.flags import GivenOptions, with_job_options
from stenofarm.cli.formats import CueFlags, FormatFlag, with_cue_flags
from stenofarm.cli.listing import JsonFlag, LimitFlag, local_minute, print_listing
from stenofarm.cli.runs import output
from stenofarm.cli.runs.runner import retry_while_full, submit_with_progress
from stenofarm.cli.runs.sources import find_sources
from stenofarm.cli.terminal import (
    escape_controls,
    print_stderr,
    printable,
    progress_bar,
    routes_to_commands,
)
from stenofarm.cli.values import parse_metadata
from stenofarm.client import Client, Job, StenofarmError
from stenofarm.client.connection import require_completed
from stenofarm.errors import FarmError
from stenofarm.schemas.responses import JobStatus

app = typer.Typer(no_args_is_help=True, help="Work with the jobs of the farm at STENOFARM_URL.")
app.add_typer(corrections.app)
app.add_typer(webhooks.app)
app.add_typer(account.app)

_OutputFlag = Annotated[
    str | None, typer.Option("--output", "-o", help="A file, instead of stdout.")
]


@app.command()
@with_job_options
def submit(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...")],
    options: GivenOptions,
    webhook_url: Annotated[str | None, typer.Option(help="Called when a job ends.")] = None,
) -> None:
    """Submit files, folders or URLs without waiting, and print the jobs' ids."""
    options["webhook_url"] = webhook_url
    with Client() as client, progress_bar() as progress:
        for source in find_sources(sources, is_raw="encoding" in options):
            send = functools.partial(submit_with_progress, client, progress, source, options)
            job = retry_while_full(send, progress)
            progress.clear()
            print(job.id, flush=True)


@app.command("list")
def list_jobs(
    status: Annotated[JobStatus | None, typer.Option()] = None,
    filename: Annotated[str | None, typer.Option(help="A part of the name, in any case.")] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="May be repeated.")
    ] = None,
    created_after: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="A time, or a day's start, by default in UTC."),
    ] = None,
    created_before: Annotated[str | None, typer.Option(metavar="TIME", help="Likewise.")] = None,
    batch_id: Annotated[str | None, typer.Option("--batch", help="Only this batch's.")] = None,
    limit: LimitFlag = 50,
    as_json: JsonFlag = False,
) -> None:
    """List the jobs that pass every filter, newest first."""
    with Client() as client:
        jobs = client.jobs(
            status=status,
            filename=filename,
            metadata=parse_metadata(metadata or ()),
            created_after=created_after,
            created_before=created_before,
            batch_id=batch_id,
        )
        print_listing(jobs, _format_job, as_json=as_json, if_empty="No job was found.", limit=limit)


@app.command()
def show(job_id: str) -> None:
    """Print a job as JSON."""
    with Client() as client:
        print(escape_controls(client.job(job_id).model_dump_json(indent=2)))


@app.command()
@with_cue_flags
def transcript(
    job_id: str,
    cues: CueFlags,
    format: FormatFlag = None,
    output_path: _OutputFlag = None,
    partial: Annotated[bool, typer.Option(help="Take what is done so far.")] = False,
    revision: Annotated[
        int | None, typer.Option(min=0, help="By default the newest. 0 is the machine's.")
    ] = None,
) -> None:
    """Wait for a job, and print its transcript."""
    path = output.file_destination(output_path)
    format = format or output.infer_format(output_path)
    limits = cues.limits([format])
    if path is None:
        output.check_stdout([format])
    with Client() as client:
        if not partial:
            job = _wait_until_completed(client, job_id)
        with output.download_transcript(client, job_id, job_id, partial, revision) as download:
            download.save(format, path, limits)
    if not partial and output.lacks_speakers(job):
        raise typer.Exit(output.EXIT_LACKS_SPEAKERS)


@app.command()
def audio(job_id: str, output_path: _OutputFlag = None) -> None:
    """Download a job's recording. For a redacted job, wait for its masked copy."""
    path = output.file_destination(output_path)
    if path is None and sys.stdout.isatty():
        raise FarmError("bad_output", "Audio is not for a terminal. Give -o a file.")
    # It may be the recording that was sent, of which the farm may have no other copy.
    if path and path.is_file():
        raise FarmError("bad_output", f"{path} exists. Remove it, or give another -o.")
    with Client() as client:
        job = client.job(job_id)
        if job.options.get("redact") and job.audio_state != "erased":
            suffix = f".{job.options['redact_audio_format']}"
            if path and path.suffix.lower() not in ("", suffix):
                raise FarmError(
                    "bad_output", f"-o: the masked audio is a {suffix} file. Name it so."
                )
            if job.audio_state == "pending":
                _wait_until_completed(client, job_id)
        with output.open_output(path) as file:
            client.download_audio(job_id, file)


@app.command()
def cancel(job_id: str) -> None:
    """Stop a job. What it has done stays."""
    with Client() as client:
        client.cancel(job_id)


@app.command()
def retry(job_id: str) -> None:
    """Take up a failed or cancelled job again. What it has done is not redone."""
    with Client() as client, progress_bar() as progress:
        retry_while_full(lambda: client.retry(job_id), progress)


@app.command()
def delete(job_ids: Annotated[list[str], typer.Argument(metavar="JOB_ID...")]) -> None:
    """Erase jobs with their recordings and transcripts. An unknown id does not stop the others."""
    status = 0
    with Client() as client:
        for job_id in dict.fromkeys(job_ids):
            try:
                client.delete(job_id)
            except StenofarmError as error:
                if error.code != "not_found" or len(job_ids) == 1:
                    raise
                print_stderr(printable(f"stenofarm: {job_id}: {routes_to_commands(error.message)}"))
                status = 1
    raise typer.Exit(status)


@app.command()
def delete_audio(job_id: str) -> None:
    """Erase an ended job's audio, and keep its transcript."""
    with Client() as client:
        client.delete_audio(job_id)


def _wait_until_completed(client: Client, job_id: str) -> Job:
    with progress_bar() as progress:
        job = client.wait(
            job_id,
            on_progress=lambda job: progress.show("Transcribing", job.message or "", job.progress),
        )
    require_completed(job)
    return job


def _format_job(job: Job) -> str:
    name = printable(job.filename or job.audio_url or "")
    return (
        f"{job.id}  {job.status:<10} {job.progress:>4.0%}  {local_minute(job.created_at)}  {name}"
    )
