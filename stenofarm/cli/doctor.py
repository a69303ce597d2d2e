"""`stenofarm doctor`: checks the machine, each configured service and a model."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import typer

from stenofarm.cli.options import Detected, Model, settings_with
from stenofarm.cli.progress import metering
from stenofarm.client import Client, StenofarmError
from stenofarm.errors import EngineLostError, FarmError
from stenofarm.hardware.detection import describe, detect

if TYPE_CHECKING:
    from stenofarm.settings import Settings

MEGABYTE = 10**6


def doctor(model: Model = None, accelerator: Detected = None) -> None:
    """Write, list and delete in each service, and try a model on the bundled sample."""
    from stenofarm import logs
    from stenofarm.services.outages import explain

    logs.configure()
    healthy = True
    for subject, check in _Checks(settings_with(model, accelerator=accelerator)).steps():
        try:
            print(f"ok      {subject}: {check()}", flush=True)
        except Exception as error:
            known = isinstance(error, FarmError | StenofarmError | EngineLostError)
            if not (cause := str(error) if known else explain(error)):
                raise
            print(f"FAILED  {subject}: {cause}", flush=True)
            healthy = False
    raise typer.Exit(0 if healthy else 1)


class _Checks:
    def __init__(self, settings: "Settings") -> None:
        self._settings = settings
        self._hardware = detect(settings.accelerator)
        self._farm_default_model: str | None = None

    def steps(self) -> Iterator[tuple[str, Callable[[], str]]]:
        """Yield a check for each service that the settings name. A farm's store may be implied."""
        settings = self._settings
        yield "machine", self._machine
        if settings.url:
            yield "API", self._api
        if settings.database_url:
            yield "database", self._database
        if settings.broker_url:
            yield "broker", self._broker
        if settings.database_url or any(n.startswith("s3_") for n in settings.model_fields_set):
            yield "object store", self._store
        yield "model", self._model

    def _machine(self) -> str:
        from stenofarm import _engine

        cpu = f"a CPU with these kernels: {', '.join(_engine.available_kernels())}"
        has_no_card = self._hardware.accelerator == "cpu" and not self._hardware.unsuitable
        return cpu if has_no_card else f"{describe(self._hardware)}; {cpu}"

    def _api(self) -> str:
        with Client() as client:
            fleet = client.fleet()
        self._farm_default_model = fleet.default_model
        return f"{client.url}, with {len(fleet.workers)} model worker(s)"

    def _database(self) -> str:
        from stenofarm.models import fleet, schema, tables, uploads
        from stenofarm.models.database import Database
        from stenofarm.timebase import DAY_SECONDS

        database, probe = Database(self._settings.require("database_url")), tables.new_id("job")
        schema.require_current(database)
        with database.transaction() as session:
            self._farm_default_model = fleet.default_model(session)
            uploads.erase_later(session, probe, DAY_SECONDS)
        with database.transaction() as session:
            if not uploads.keep(session, probe):
                raise FarmError("bad_setting", "A row that was committed is not there.")
        pooler = ", through a pooler" if database.is_pooled() else ""
        revision = schema.current_revision(database)
        return f"wrote, found and deleted a row{pooler}, at revision {revision}"

    def _broker(self) -> str:
        from stenofarm.workers.broker import Publisher

        Publisher(self._settings).prove()
        return "wrote, listed and deleted a message"

    def _store(self) -> str:
        from stenofarm.services.s3 import Storage

        is_versioned = Storage(self._settings).prove()
        what = "an object and its versions" if is_versioned else "an object"
        return f"wrote, listed and deleted {what} in the bucket {self._settings.s3_bucket}"

    def _model(self) -> str:
        from stenofarm.catalog.models import canonical_model, default_model_for
        from stenofarm.local.placement import roomiest, with_room_for
        from stenofarm.speech.loading import Loader
        from stenofarm.speech.selfcheck import check
        from stenofarm.workers.process.model_loading import create_runtime, model_config

        settings, named = self._settings, self._settings.model or self._farm_default_model
        preferred = canonical_model(named or default_model_for(self._hardware.accelerator))
        hardware = with_room_for(preferred, self._hardware, settings)
        model = preferred if named else default_model_for(hardware.accelerator)
        hardware = replace(hardware, devices=tuple(roomiest(hardware, settings)))
        with metering() as meter, closing(create_runtime(settings, model, hardware)) as runtime:

            def show(done: int, total: int) -> None:
                meter.show(f"Downloading {total // MEGABYTE} MB", share=done / max(total, 1))

            meter.show(f"Trying {model}")
            loader = Loader(model_config(settings, model), runtime, show)
            return f"{model} {check(loader.load(), loader)}"
