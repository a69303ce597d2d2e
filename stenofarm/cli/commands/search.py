"""`stenofarm search`: find a word or a phrase in all of a tenant's transcripts."""

import sys
from typing import Annotated

import typer

from stenofarm.cli.listing import JsonFlag, LimitFlag, print_listing
from stenofarm.cli.terminal import escape_line, print_stderr, printable
from stenofarm.cli.values import format_time
from stenofarm.client import Client, Hit


def search(
    words: Annotated[list[str], typer.Argument(metavar="PHRASE", help="In any case or script.")],
    job_id: Annotated[str | None, typer.Option("--job", help="Only in this job.")] = None,
    limit: LimitFlag = 50,
    as_json: JsonFlag = False,
) -> None:
    """Find where a word or a phrase is said, in the transcripts on the farm at STENOFARM_URL.

    Hits come newest job first. A hit's times can be given to `jobs correct --edit`.
    """
    last_job = None

    def format_under_job(hit: Hit) -> str:
        nonlocal last_job
        heading = f"{hit.job_id}  {printable(hit.filename or hit.audio_url or '')}".rstrip()
        is_first, last_job = hit.job_id != last_job, hit.job_id
        return f"{heading}\n{_format_hit(hit)}" if is_first else _format_hit(hit)

    with Client() as client:
        hits = client.search(
            " ".join(words), job_id=job_id, limit=limit + 1, on_unindexed=_warn_of_unindexed
        )
        print_listing(
            hits,
            format_under_job,
            as_json=as_json,
            if_empty="Nothing was found.",
            limit=limit,
            which="first",
        )


def _format_hit(hit: Hit) -> str:
    first, stop = hit.highlight
    before, match, after = map(
        escape_line, (hit.text[:first], hit.text[first:stop], hit.text[stop:])
    )
    marked = typer.style(match, reverse=True) if sys.stdout.isatty() else f"**{match}**"
    labels = [] if hit.channel is None else [f"channel {hit.channel}"]
    labels += [escape_line(hit.speaker)] if hit.speaker else []
    who = f"{', '.join(labels)}: " if labels else ""
    return f"  {format_time(hit.start)}-{format_time(hit.end)}  {who}{before}{marked}{after}"


def _warn_of_unindexed(count: int) -> None:
    print_stderr(f"warning: Transcripts that are not indexed yet, and so not searched: {count}.")
