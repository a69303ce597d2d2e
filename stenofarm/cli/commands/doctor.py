"""`stenofarm doctor`: checks the machine, each service, a model and the speaker networks."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import typer

from stenofarm.cli.flags import AcceleratorFlag, ModelFlag, settings_with_flags
from stenofarm.cli.terminal import progress_bar
from stenofarm.client import Client, StenofarmError
from stenofarm.errors import EngineLostError, FarmError
from stenofarm.hardware.detection import describe, detect

if TYPE_CHECKING:
    from stenofarm.settings import Settings

MEGABYTE = 10**6


def doctor(model: ModelFlag = None, accelerator: AcceleratorFlag = None) -> None:
    """Write, list and delete in each service, and try a model and the speaker networks."""
    from stenofarm import logs
    from stenofarm.services.outages import describe_for_operator

    logs.configure()
    healthy = True
    for subject, check in _Checks(settings_with_flags(model, accelerator=accelerator)).steps():
        try:
            print(f"ok      {subject}: {check()}", flush=True)
        except _SkippedError as reason:
            print(f"skipped {subject}: {reason}", flush=True)
        except Exception as error:
            known = isinstance(error, FarmError | StenofarmError | EngineLostError)
            if not (cause := str(error) if known else describe_for_operator(error)):
                raise
            print(f"FAILED  {subject}: {cause}", flush=True)
            healthy = False
    raise typer.Exit(0 if healthy else 1)


class _SkippedError(Exception):
    """A check could not be made, of something that a sound farm may do without."""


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
        yield "speaker networks", self._speaker_networks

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
        from stenofarm.models import fleet, tables, uploads
        from stenofarm.models.database import Database, require_current_schema, schema_revision
        from stenofarm.timebase import DAY_SECONDS

        database, probe = Database(self._settings.require("database_url")), tables.new_id("job")
        require_current_schema(database)
        with database.transaction() as session:
            self._farm_default_model = fleet.default_model(session)
            uploads.register_orphan(session, probe, DAY_SECONDS)
        with database.transaction() as session:
            if not uploads.adopt_orphan(session, probe):
                raise FarmError("bad_setting", "A row that was committed is not there.")
        pooler = ", through a pooler" if database.is_pooled() else ""
        revision = schema_revision(database)
        return f"wrote, found and deleted a row{pooler}, at revision {revision}"

    def _broker(self) -> str:
        from stenofarm.workers.broker import Publisher

        Publisher(self._settings).probe()
        return "wrote, listed and deleted a message"

    def _store(self) -> str:
        from stenofarm.services.s3 import Storage

        is_versioned = Storage(self._settings).probe()
        what = "an object and its versions" if is_versioned else "an object"
        return f"wrote, listed and deleted {what} in the bucket {self._settings.s3_bucket}"

    def _model(self) -> str:
        from stenofarm.catalog.models import default_model_for
        from stenofarm.local.placement import (
            choose_model,
            skip_small_devices,
            with_most_free_memory,
        )
        from stenofarm.speech.loading import Loader
        from stenofarm.speech.selfcheck import check
        from stenofarm.workers.process.model_loading import create_runtime, model_config

        settings, named = self._settings, self._settings.model or self._farm_default_model
        preferred = choose_model(settings, self._hardware, self._farm_default_model)
        hardware = skip_small_devices(preferred, self._hardware, settings)
        model = preferred if named or hardware.accelerator != "cpu" else default_model_for("cpu")
        hardware = replace(hardware, devices=tuple(with_most_free_memory(hardware, settings)))
        with progress_bar() as meter, closing(create_runtime(settings, model, hardware)) as runtime:

            def show(done: int, total: int) -> None:
                meter.show(f"Downloading {total // MEGABYTE} MB", share=done / max(total, 1))

            meter.show(f"Trying {model}")
            loader = Loader(model_config(settings, model), runtime, show)
            return f"{model} {check(loader.load(), loader)}"

    def _speaker_networks(self) -> str:
        """Try them, unless they are not to be had here, which is no fault.

        A farm that never diarizes or redacts may be offline, and a folder may be on other machines.
        """
        from stenofarm.diarization.networks import EMBEDDING, SEGMENTATION, OnnxNetworks, locate
        from stenofarm.diarization.selfcheck import check_networks

        folder = self._settings.speaker_models
        with progress_bar() as meter:
            meter.show("Trying the speaker networks")
            try:
                files = locate(SEGMENTATION, folder), locate(EMBEDDING, folder)
            except FarmError as error:
                if folder and folder.expanduser().exists():
                    raise
                raise _SkippedError(f"only diarize and redact need them. {error}") from error
            return check_networks(OnnxNetworks(*files))
