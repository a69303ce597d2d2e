"""Assembles the commands, and turns their failures into one line each."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from stenofarm.cli import doctor, jobs, keys, live, parts, tenants, transcribe, up
from stenofarm.cli.advice import for_commands
from stenofarm.cli.progress import escaped
from stenofarm.client import StenofarmError
from stenofarm.errors import FarmError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(up.up)
app.command()(transcribe.transcribe)
app.command()(live.live)
app.command()(doctor.doctor)
app.add_typer(jobs.app, name="jobs")
app.add_typer(keys.app, name="keys")
app.add_typer(tenants.app, name="tenants")
for part in (parts.migrate, parts.api, parts.dispatcher, parts.worker):
    app.command(rich_help_panel="The parts of a deployment")(part)


def _show_version(wanted: bool) -> None:
    if wanted:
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
    try:
        app(prog_name="stenofarm")
    except (FarmError, StenofarmError) as error:
        sys.exit(f"stenofarm: {escaped(for_commands(error.message))}")
    except Exception as error:
        from stenofarm.services.outages import explain

        if (cause := explain(error)) is None:
            raise
        sys.exit(f"stenofarm: {escaped(cause)}")
