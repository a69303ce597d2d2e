"""The parts of a farm, each as a command. They find the services through the settings."""

import signal
import threading
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from stenofarm import logs
from stenofarm.cli.options import DEFAULT_PORT, Model, Port, settings_with
from stenofarm.cli.progress import say

if TYPE_CHECKING:
    from stenofarm.farm import Farm


def _join(model: str | None = None) -> "Farm":
    from stenofarm.farm import join_farm

    logs.configure()
    return join_farm(settings_with(model))


def migrate(model: Model = None) -> None:
    """Create or upgrade the tables and the bucket. --model sets the farm's default model."""
    from stenofarm.farm import Farm

    Farm(settings_with(model)).set_up()
    say("The database and the bucket are ready.")


def api(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    fd: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Serve the HTTP API."""
    from stenofarm.api.app import serve

    serve(_join(), host, port, fd)


def dispatcher(
    stages: Annotated[
        bool, typer.Option(help="Also run the prepare, reduce and deliver workers.")
    ] = True,
) -> None:
    """Hand tasks to workers, and recover those that stall."""
    from stenofarm.local.coordination import run_coordination
    from stenofarm.workers.dispatcher import Dispatcher

    farm = _join()
    loop = Dispatcher(farm)
    if stages:
        farm.close()
        run_coordination()
        return
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    loop.run(stop)


def worker(
    model: Model = None,
    threads: Annotated[
        int | None, typer.Option(min=1, help="By default, every core that the process may use.")
    ] = None,
    slots: Annotated[int | None, typer.Option(min=1, help="Tasks to run at once.")] = None,
    stage: Annotated[
        Literal["transcribe", "prepare", "reduce", "deliver"],
        typer.Option(help="Only `transcribe` loads a model."),
    ] = "transcribe",
) -> None:
    """Transcribe with a model: the farm's default one, unless --model names another."""
    farm = _join(model)
    farm.settings.require("broker_url")
    if stage != "transcribe":
        from stenofarm.workers.stage_worker import run_stage_worker

        run_stage_worker(farm, stage, slots)
        return
    from stenofarm.catalog import canonical_model
    from stenofarm.models import fleet
    from stenofarm.speech.engines import RustEngine
    from stenofarm.workers.broker import Queue
    from stenofarm.workers.model_worker import run_model_worker
    from stenofarm.workers.startup import load_proven

    with farm.database.transaction() as session:
        model = canonical_model(farm.settings.model or fleet.default_model(session))
    load = partial(load_proven, farm.settings, model, RustEngine(threads))
    run_model_worker(farm, Queue("transcribe", model, "cpu"), load, slots)
