"""The entry point: registers the commands, and prints an expected failure as one line."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from stenofarm.cli.commands import (
    batches,
    doctor,
    jobs,
    live,
    search,
    serve,
    tenants,
    transcribe,
    up,
    voices,
)
from stenofarm.cli.terminal import escape_controls, routes_to_commands
from stenofarm.client import StenofarmError
from stenofarm.errors import FarmError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(up.up)
app.command()(transcribe.transcribe)
app.command()(live.live)
app.command()(search.search)
app.command()(doctor.doctor)
app.add_typer(jobs.app, name="jobs")
app.add_typer(batches.app, name="batches")
app.add_typer(voices.app, name="voices")
app.add_typer(tenants.keys_app, name="keys")
app.add_typer(tenants.tenants_app, name="tenants")
app.command("audit")(tenants.export_audit_log)
for command in (serve.migrate, serve.api, serve.dispatcher, serve.worker):
    app.command(rich_help_panel="The parts of a deployment")(command)


def _show_version(requested: bool) -> None:
    if requested:
        print(f"stenofarm {version('stenofarm')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """A self-hosted transcription farm: recordings in, timed words out."""


def main() -> None:
    # Transcripts are written as UTF-8 in any locale, and so are the lists that quote them.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        app(prog_name="stenofarm")
    except (FarmError, StenofarmError) as error:
        sys.exit(f"stenofarm: {escape_controls(routes_to_commands(error.message))}")
    except Exception as error:
        from stenofarm.services.outages import describe_for_operator

        if (cause := describe_for_operator(error)) is None:
            raise
        sys.exit(f"stenofarm: {escape_controls(cause)}")
