"""The `stenofarm jobs` commands for the tenant as a whole: usage, audit log, retention and key."""

from contextlib import suppress
from itertools import islice
from typing import Annotated, Literal

import typer

from stenofarm.cli.listing import local_second
from stenofarm.cli.runs import output
from stenofarm.cli.terminal import escape_controls, print_stderr, printable
from stenofarm.client import AuditEvent, Client
from stenofarm.client.account import AuditFilters, RetentionPeriods
from stenofarm.errors import FarmError
from stenofarm.schemas.controls import MAX_RETENTION_DAYS, AuditAction

app = typer.Typer()

_DaysFlag = Annotated[
    str | None,
    typer.Option(metavar="DAYS", help="After a job's end. max is the operator's limit, if any."),
]
_AUDIT_LINES = 50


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
    return printable(f"{local_second(event.at)}  {event.action:<19}  {'  '.join(facts)}")
