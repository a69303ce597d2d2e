"""`stenofarm jobs`: submit, inspect and manage a farm's jobs."""

import functools
from datetime import datetime
from itertools import islice
from typing import Annotated

import typer

from stenofarm.cli.batch import output
from stenofarm.cli.batch.runner import retry_while_full, submit_with_progress
from stenofarm.cli.batch.sources import check_destination, find_sources
from stenofarm.cli.flags import (
    CharsPerSecondFlag,
    CueSecondsFlag,
    FormatFlag,
    GivenOptions,
    LinesFlag,
    LineWidthFlag,
    cue_limits,
    with_job_options,
)
from stenofarm.cli.terminal import escape_controls, print_stderr, printable, progress_bar
from stenofarm.client import Client
from stenofarm.client.connection import require_completed
from stenofarm.errors import FarmError
from stenofarm.schemas.responses import JobStatus

app = typer.Typer(no_args_is_help=True, help="Work with the jobs of the farm at STENOFARM_URL.")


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
    limit: Annotated[int, typer.Option(min=1)] = 50,
) -> None:
    """List jobs, newest first."""
    with Client() as client:
        jobs = client.jobs(status=status)
        for job in islice(jobs, limit):
            name = printable(job.filename or job.audio_url or "")
            when = f"{job.created_at.astimezone():%Y-%m-%d %H:%M}"
            print(f"{job.id}  {job.status:<10} {job.progress:>4.0%}  {when}  {name}")
        if next(jobs, None):
            print_stderr(f"These are the newest {limit}. For more, raise --limit.")


@app.command()
def show(job_id: str) -> None:
    """Print a job as JSON."""
    with Client() as client:
        print(escape_controls(client.job(job_id).model_dump_json(indent=2)))


@app.command()
def transcript(
    job_id: str,
    format: FormatFlag = None,
    output_path: Annotated[
        str | None, typer.Option("--output", "-o", help="A file, instead of stdout.")
    ] = None,
    partial: Annotated[bool, typer.Option(help="Take what is done so far.")] = False,
    max_line_width: LineWidthFlag = None,
    max_lines: LinesFlag = None,
    max_cue_seconds: CueSecondsFlag = None,
    max_chars_per_second: CharsPerSecondFlag = None,
) -> None:
    """Wait for a job, and print its transcript."""
    path = output.destination(output_path)
    if output.is_folder(output_path):
        raise FarmError("bad_output", f"-o: {output_path} is a folder. Give a file.")
    if path:
        check_destination(path)
    format = format or output.infer_format(output_path)
    limits = cue_limits(format, max_line_width, max_lines, max_cue_seconds, max_chars_per_second)
    with Client() as client:
        if not partial:
            with progress_bar() as progress:
                job = client.wait(
                    job_id,
                    on_progress=lambda job: progress.show(
                        "Transcribing", job.message or "", job.progress
                    ),
                )
            require_completed(job)
        with output.download_transcript(client, job_id, format, job_id, partial, limits) as text:
            output.write(text, path)
    if not partial and output.lacks_speakers(job):
        raise typer.Exit(output.EXIT_LACKS_SPEAKERS)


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
def delete(job_id: str) -> None:
    """Erase a job with its recording and transcript."""
    with Client() as client:
        client.delete(job_id)


@app.command()
def webhooks(job_id: str) -> None:
    """List a job's webhook events, each with the attempts to deliver it."""
    with Client() as client:
        events = client.webhooks(job_id)
    if not events:
        print_stderr("The job has no webhook events.")
    for event in events:
        if event.next_attempt_at:
            state = f"next attempt {_format_time(event.next_attempt_at)}"
        elif event.delivered_at:
            state = f"delivered {_format_time(event.delivered_at)}"
        else:
            state = "not delivered"
        print(f"{event.id}  {event.type}  {state}")
        for attempt in event.attempts:
            outcome = printable(attempt.error or str(attempt.status_code))
            print(f"  {_format_time(attempt.at)}  {attempt.seconds:5.2f} s  {outcome}")


@app.command()
def redeliver(
    job_id: str,
    event_id: Annotated[str | None, typer.Argument(help="By default, the job's latest.")] = None,
) -> None:
    """Send a webhook event again, and print its id."""
    with Client() as client:
        if event_id is None:
            events = client.webhooks(job_id)
            if not events:
                message = "The job has no webhook event. One is made if it ends with a webhook URL."
                raise FarmError("not_found", message)
            event_id = events[-1].id
        print(client.redeliver(job_id, event_id).id)


@app.command()
def usage() -> None:
    """Print your jobs and seconds of audio by day, and your limits, as JSON."""
    with Client() as client:
        print(client.usage().model_dump_json(indent=2))


def _format_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
