"""`stenofarm jobs correct` and `jobs revisions`: change a transcript's words and speakers."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from stenofarm.cli.listing import JsonFlag, local_minute, print_listing
from stenofarm.cli.terminal import escape_line, print_stderr
from stenofarm.cli.values import format_time, parse_pairs, parse_time, read_rules, read_text
from stenofarm.client import Client, Edit, Revision
from stenofarm.errors import FarmError
from stenofarm.text.user_input import parse_json

app = typer.Typer()

# Of a revision's changes, in its line of the list.
_SHOWN_CHANGES = 5


def _repeated_flag(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{help} May be repeated.")


@app.command()
def correct(
    job_id: str,
    rules: Annotated[
        list[str] | None,
        _repeated_flag("--replace", "OLD=NEW", "Respell it everywhere. Or a file of such rules."),
    ] = None,
    texts: Annotated[
        list[str] | None,
        _repeated_flag("--edit", "START-END=TEXT", "Replace those words, or with no text, delete."),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        _repeated_flag("--assign", "START-END=SPEAKER", "Say who speaks those words."),
    ] = None,
    renames: Annotated[
        list[str] | None,
        _repeated_flag("--speaker", "OLD=NEW", "Rename a speaker. A name in use merges the two."),
    ] = None,
    channel: Annotated[
        int | None, typer.Option(min=0, help="The only channel that --edit and --assign change.")
    ] = None,
    edits_file: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A JSON array of edits, as the API's. - is stdin."),
    ] = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Take back the last one that stands.")
    ] = False,
    restore: Annotated[
        int | None, typer.Option(min=0, help="Go back to this revision. 0 is the machine's.")
    ] = None,
    base: Annotated[
        int | None, typer.Option(min=0, help="Refuse, unless this is still the newest revision.")
    ] = None,
) -> None:
    """Correct a transcript as one new revision, and print its number.

    Times are seconds, M:SS or H:MM:SS. A span has the words whose middles lie in it.
    """
    edits = [
        *_parse_edits("--edit", "text", texts or (), channel),
        *_parse_edits("--assign", "speaker", assignments or (), channel),
    ]
    if channel is not None and not edits:
        message = "--channel is for --edit and --assign. Leave it out."
        raise FarmError("invalid_parameter", message)
    edits += [] if edits_file is None else _read_edits(edits_file)
    speakers = parse_pairs("--speaker", renames or (), "OLD=NEW, such as A=Host")
    replacements = read_rules("--replace", rules or ())
    if sum([bool(edits or speakers or replacements), undo, restore is not None]) != 1:
        message = (
            "Give changes with --replace, --edit, --assign, --speaker or --edits-file, "
            "or else --undo or --restore alone."
        )
        raise FarmError("invalid_parameter", message)
    if edits and replacements:
        message = "--replace makes a revision of its own. Run it before or after the edits."
        raise FarmError("invalid_parameter", message)
    with Client() as client:
        if undo:
            revision = client.undo(job_id, base=base)
        elif restore is not None:
            revision = client.restore(job_id, restore, base=base)
        else:
            revision = client.revise(
                job_id, edits=edits, speakers=speakers, replacements=replacements, base=base
            )
    if replacements:
        print_stderr(f"Places changed: {revision.replaced}.")
    print(revision.revision)


@app.command()
def revisions(job_id: str, as_json: JsonFlag = False) -> None:
    """List a transcript's corrections, oldest first, each with its number, date and key."""
    with Client() as client:
        print_listing(
            client.revisions(job_id),
            _format_revision,
            as_json=as_json,
            if_empty="The transcript has no corrections.",
        )


def _parse_edits(
    flag: str, field: str, values: Iterable[str], channel: int | None
) -> Iterator[dict[str, Any]]:
    for value in values:
        span, equals, new = value.partition("=")
        start, dash, end = span.partition("-")
        if not (equals and dash):
            message = f"{flag}: write {value!r} as START-END={field.upper()}, as in 12.3-12.9=Ada."
            raise FarmError("invalid_parameter", message)
        times = {"start": parse_time(flag, start), "end": parse_time(flag, end)}
        yield {**times, field: new, "channel": channel}


def _read_edits(name: str) -> list[dict[str, Any]]:
    how = 'Write a JSON array such as [{"start": 12.3, "end": 12.9, "text": "Ada"}].'
    try:
        edits = parse_json(sys.stdin.read() if name == "-" else read_text(Path(name)))
    except ValueError as error:
        raise FarmError("invalid_parameter", f"{name} is not JSON ({error}). {how}") from None
    if not (isinstance(edits, list) and all(isinstance(edit, dict) for edit in edits)):
        raise FarmError("invalid_parameter", f"{name} is not a list of edits. {how}")
    return edits


def _format_revision(revision: Revision) -> str:
    changes = [
        *(f"{old} -> {rule['to']}" for rule in revision.replacements for old in rule["from"]),
        *map(_format_edit, revision.edits),
        *(f"speaker {old} -> {new}" for old, new in revision.speakers.items()),
        *([] if revision.restore is None else [f"back to revision {revision.restore}"]),
    ]
    if (more := len(changes) - _SHOWN_CHANGES) > 0:
        changes[_SHOWN_CHANGES:] = [f"and {more} more"]
    facts = f"{revision.revision:>3}  {local_minute(revision.created_at)}  {revision.key_id}"
    return f"{facts}  {escape_line('; '.join(changes))}"


def _format_edit(edit: Edit) -> str:
    parts = [f"{format_time(edit.start)}-{format_time(edit.end)}"]
    if edit.text is not None:
        parts.append(f'"{edit.text}"' if edit.text else "deleted")
    if edit.speaker is not None:
        parts.append(f"said by {edit.speaker}")
    return " ".join(parts)
