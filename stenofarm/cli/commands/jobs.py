"""`stenofarm jobs`: submit, inspect and manage a tenant's jobs, and their usage and audit log."""

import functools
import sys
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Annotated, Literal

import typer

from stenofarm.cli.batch import output
from stenofarm.cli.batch.runner import retry_while_full, submit_with_progress
from stenofarm.cli.batch.sources import find_sources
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
from stenofarm.client import AuditEvent, Client, Job
from stenofarm.client.client import AuditFilters, RetentionPeriods
from stenofarm.client.connection import require_completed
from stenofarm.errors import FarmError
from stenofarm.schemas.controls import MAX_RETENTION_DAYS, AuditAction
from stenofarm.schemas.responses import JobStatus

app = typer.Typer(no_args_is_help=True, help="Work with the jobs of the farm at STENOFARM_URL.")

_OutputFlag = Annotated[
    str | None, typer.Option("--output", "-o", help="A file, instead of stdout.")
]
_DaysFlag = Annotated[
    str | None,
    typer.Option(metavar="DAYS", help="After a job's end. max is the operator's limit, if any."),
]
_AUDIT_LINES = 50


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
    output_path: _OutputFlag = None,
    partial: Annotated[bool, typer.Option(help="Take what is done so far.")] = False,
    max_line_width: LineWidthFlag = None,
    max_lines: LinesFlag = None,
    max_cue_seconds: CueSecondsFlag = None,
    max_chars_per_second: CharsPerSecondFlag = None,
) -> None:
    """Wait for a job, and print its transcript."""
    path = output.file_destination(output_path)
    format = format or output.infer_format(output_path)
    limits = cue_limits(format, max_line_width, max_lines, max_cue_seconds, max_chars_per_second)
    with Client() as client:
        if not partial:
            job = _wait_until_completed(client, job_id)
        with output.download_transcript(client, job_id, format, job_id, partial, limits) as text:
            output.write(text, path)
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
def delete(job_id: str) -> None:
    """Erase a job with its recording and transcript."""
    with Client() as client:
        client.delete(job_id)


@app.command()
def delete_audio(job_id: str) -> None:
    """Erase an ended job's audio, and keep its transcript."""
    with Client() as client:
        client.delete_audio(job_id)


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
def usage(
    start: Annotated[str | None, typer.Option("--from", help="The first day, in UTC.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="The last day, in UTC.")] = None,
    format: Annotated[Literal["json", "csv"], typer.Option(help="csv has only the days.")] = "json",
) -> None:
    """Print your jobs and seconds of audio by day, and your limits."""
    with Client() as client, output.open_output(None) as stdout:
        if format == "csv":
            client.download_usage(stdout, start=start, end=end)
        else:
            print(client.usage(start=start, end=end).model_dump_json(indent=2))


@app.command()
def audit(
    job_id: Annotated[str | None, typer.Argument(help="Only this job's, even if deleted.")] = None,
    key_id: Annotated[str | None, typer.Option("--key", help="Only this key's, by id.")] = None,
    action: Annotated[
        AuditAction | None, typer.Option(metavar="NAME", help="Such as job.deleted.")
    ] = None,
    start: Annotated[str | None, typer.Option("--from", help="A day in UTC, or a time.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="Likewise. It is included.")] = None,
    format: Annotated[
        Literal["txt", "jsonl", "csv"],
        typer.Option(help="jsonl has an event on each line. csv has them all, oldest first."),
    ] = "txt",
    limit: Annotated[
        int | None,
        typer.Option(min=1, help=f"By default {_AUDIT_LINES} for txt, and all for jsonl."),
    ] = None,
) -> None:
    """List which of your keys did what, newest first."""
    filters = AuditFilters(job_id=job_id, key_id=key_id, action=action, start=start, end=end)
    if format == "csv":
        if limit:
            raise FarmError("invalid_parameter", "--limit: csv has every event. Use --from.")
        with Client() as client, output.open_output(None) as stdout:
            client.download_audit(stdout, **filters)
        return
    limit = limit or (_AUDIT_LINES if format == "txt" else None)
    with Client() as client:
        events = client.audit(**filters)
        for event in islice(events, limit):
            is_json = format == "jsonl"
            print(escape_controls(event.model_dump_json()) if is_json else _format_event(event))
        if next(events, None):
            print_stderr(f"These are the newest {limit}. For more, raise --limit.")


@app.command()
def retention(audio_days: _DaysFlag = None, transcript_days: _DaysFlag = None) -> None:
    """Print how long your ended jobs are kept, or change it. What is already older is erased."""
    periods = RetentionPeriods()
    if audio_days is not None:
        periods["audio_days"] = _parse_days("--audio-days", audio_days)
    if transcript_days is not None:
        periods["transcript_days"] = _parse_days("--transcript-days", transcript_days)
    with Client() as client:
        kept = client.set_retention(**periods) if periods else client.retention()
    print(kept.model_dump_json(indent=2))


@app.command()
def key() -> None:
    """Print the id, tenant, label, scope and expiry of STENOFARM_API_KEY, as JSON."""
    with Client() as client:
        print(escape_controls(client.key().model_dump_json(indent=2)))


def _wait_until_completed(client: Client, job_id: str) -> Job:
    with progress_bar() as progress:
        job = client.wait(
            job_id,
            on_progress=lambda job: progress.show("Transcribing", job.message or "", job.progress),
        )
    require_completed(job)
    return job


def _parse_days(flag: str, text: str) -> float | None:
    if text == "max":
        return None
    with suppress(ValueError):
        if 0 < float(text) <= MAX_RETENTION_DAYS:
            return float(text)
    message = f"{flag}: give a number over 0 and up to {MAX_RETENTION_DAYS}, or max."
    raise FarmError("invalid_parameter", message)


def _format_event(event: AuditEvent) -> str:
    actor = event.key_id or event.actor
    who = f"{actor} ({event.key_label})" if event.key_label else actor
    facts = filter(None, (event.job_id, event.target_id, who, event.detail))
    return printable(f"{_format_time(event.at)}  {event.action:<19}  {'  '.join(facts)}")


def _format_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
