"""`stenofarm up`: its flags and messages. `stenofarm.local.up` runs the farm."""

import logging
import shlex
import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from stenofarm.cli.commands import gc_paused
from stenofarm.cli.flags import (
    DEFAULT_PORT,
    AcceleratorFlag,
    ModelFlag,
    PortFlag,
    local_path,
    settings_with_flags,
)
from stenofarm.cli.terminal import print_stderr, progress_bar


def up(
    data: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="The folder for jobs, recordings, keys and logs. By default "
            "~/.local/share/stenofarm, or as root /var/lib/stenofarm.",
        ),
    ] = None,
    port: PortFlag = DEFAULT_PORT,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Let other machines join, without encryption: an address or a name of this "
            "machine, or 0.0.0.0 for all. By default only this machine can.",
        ),
    ] = None,
    model: ModelFlag = None,
    accelerator: AcceleratorFlag = None,
    workers: Annotated[
        int, typer.Option(min=0, help="CPU workers for the default model, which share the cores.")
    ] = 1,
    quiet: Annotated[bool, typer.Option(help="Print only start-up progress and faults.")] = False,
) -> None:
    """Run the whole farm on this machine, until Ctrl-C."""
    folder = local_path("--data", data) if data else None
    with gc_paused():
        from stenofarm import logs
        from stenofarm.local.address import is_loopback
        from stenofarm.local.temporary_farm import read_env
        from stenofarm.local.up import run_farm
        from stenofarm.services import paths

    logs.configure(logging.WARNING if quiet else logging.INFO)
    with progress_bar() as progress:

        def announce(url: str, env_file: Path) -> None:
            progress.clear()
            if not quiet:
                key = quote(read_env(env_file)["STENOFARM_API_KEY"], safe="")
                # Only a terminal gets the key: anything else is a log, which others may read.
                link = f", signed in: {url}/#key={key}" if sys.stderr.isatty() else f": {url}/"
                print_stderr(
                    f"The farm is ready at {url}. Its logs are in {env_file.parent / 'logs'}.\n"
                    f"Its dashboard{link}\n"
                    "In another shell:\n\n"
                    f"  set -a; . {shlex.quote(str(env_file))}; set +a\n"
                    "  stenofarm transcribe RECORDING\n"
                )
                if listen and not is_loopback(listen):
                    print_stderr(
                        "On another machine, load a copy of that file and run: stenofarm worker\n"
                    )

        run_farm(
            settings_with_flags(model, accelerator=accelerator),
            folder or paths.default_data_dir(),
            port,
            workers,
            lambda status: progress.show("Starting the farm", status),
            announce,
            listen,
        )
