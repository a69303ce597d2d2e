"""The worker that loads one model, and runs the stages and live streams that need it."""

import logging
import signal
import sys
import time
from contextlib import closing
from functools import cache, partial
from math import ceil
from pkgutil import resolve_name
from typing import Protocol

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.catalog.models import expected_fallback
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.filters.registry import installed_names
from stenofarm.hardware.detection import describe
from stenofarm.hardware.devices import Hardware
from stenofarm.models import chunks, fleet
from stenofarm.models.database import Session
from stenofarm.models.fleet import worker_id
from stenofarm.models.stages import MODEL_KINDS, STAGES, TaskKind
from stenofarm.schemas.responses import WorkerState
from stenofarm.signals import StopRequested, stop_on_signal
from stenofarm.speech.family import Family
from stenofarm.speech.loading import OnDownload
from stenofarm.speech.recogniser import Recogniser
from stenofarm.workers.broker import Queue
from stenofarm.workers.live import LiveSlots
from stenofarm.workers.live_capacity import GPU_SLOTS, measure_cpu_slots
from stenofarm.workers.process.leases import Lease, LeaseKeeper, WorkerRegistration
from stenofarm.workers.process.runner import Handler
from stenofarm.workers.process.worker import consume
from stenofarm.workers.stages.transcribe import Transcriber

logger = logging.getLogger(__name__)

# While half of the tasks fetch audio or store results, the other half keep the engine busy.
BATCHES_IN_FLIGHT = 2
MEGABYTE = 10**6
# The decay, for each task, of the exponential moving average of the worker's speed.
SPEED_DECAY = 0.8
# A download that has not advanced for so long is no longer shown. It may have failed.
STALE_DOWNLOAD_SECONDS = 30


class ServedModel(Protocol):
    name: str
    hardware: Hardware
    # Once loaded. A model without one serves no live streams.
    family: Family | None
    # The same for its fallback model. Read only if its capabilities name one.
    fallback: Family | None

    def load(self, on_download: OnDownload) -> tuple[Recogniser, Capabilities]: ...

    def open_fallback(self) -> tuple[Recogniser, Capabilities]:
        """Return the fallback model, which this may load. Only if its capabilities name one."""

    def check_health(self) -> None: ...

    def close(self) -> None: ...


def run_model_worker(farm: Farm, model: ServedModel, slots: int | None) -> None:
    accelerator = model.hardware.accelerator
    batch = chunks.PER_TASK if accelerator == "cpu" else farm.settings.gpu_batch_size
    slots = slots or BATCHES_IN_FLIGHT * ceil(batch / chunks.PER_TASK)
    with closing(ModelRegistration(farm, model, slots)) as registration:
        registration.set_state("loading", f"loading {model.name}")
        keeper = LeaseKeeper(farm, registration)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        try:
            with stop_on_signal():
                recogniser, capabilities = model.load(registration.record_download)
        except StopRequested as request:
            registration.deregister()
            sys.exit(0 if request.signal == signal.SIGTERM else 128 + request.signal)
        except FarmError as error:
            registration.set_state("refused", error.message, error.code)
            raise

        # Live decoding calls the family itself, so a recogniser without one gets no live slots.
        if model.family:
            families = {model.name: model.family}
            if capabilities.fallback_model and model.fallback:
                families[capabilities.fallback_model] = model.fallback
            live = LiveSlots(farm.settings, model.name, families, keeper)
            live.open(_live_slots(farm.settings.live_slots, accelerator, model.family))

        def on_ready() -> None:
            registration.record_capabilities(capabilities)
            registration.set_state("ready", None)
            logger.info("Serving %s on %s", model.name, accelerator)

        transcriber = Transcriber(recogniser, capabilities, accelerator, registration.record_task)
        handlers = _handlers(model, transcriber)
        queue = Queue("transcribe", model.name, accelerator)
        consume(farm, queue, handlers, slots, keeper, on_ready)
        registration.deregister()


def _handlers(model: ServedModel, own: Transcriber) -> dict[TaskKind, Handler]:
    """Return handlers that run each task on the model that it names: ours, or our fallback."""

    @cache
    def fallback() -> Transcriber:
        # Its times say nothing of the speed of this worker's own model.
        return Transcriber(*model.open_fallback(), "cpu", on_timed=lambda *_: None)

    def run(kind: TaskKind, farm: Farm, lease: Lease) -> None:
        wanted = lease.claim.model
        # Only while workers with different fallback models share a queue. It is sent again.
        if wanted not in (model.name, own.capabilities.fallback_model):
            raise LookupError(f"This worker does not serve {wanted}.")
        transcriber = own if wanted == model.name else fallback()
        resolve_name(STAGES[kind].handler)(transcriber, farm, lease)

    return {kind: partial(run, kind) for kind in MODEL_KINDS}


def _live_slots(setting: int | None, accelerator: str, family: Family) -> int:
    if setting is not None:
        return setting
    return measure_cpu_slots(family) if accelerator == "cpu" else GPU_SLOTS


class ModelRegistration(WorkerRegistration):
    """A model worker's row: its state, its model's capabilities, and its measured speed."""

    def __init__(self, farm: Farm, model: ServedModel, slots: int) -> None:
        super().__init__(farm)
        self._model = model
        self._audio_seconds = self._task_seconds = 0.0
        self._fallback_progress: str | None = None
        fallback = expected_fallback(model.name, farm.settings.checkpoint("fallback_model"))
        self._columns: dict[str, object] = {
            "model": model.name,
            "fallback_model": fallback,
            "accelerator": model.hardware.accelerator,
            "device": describe(model.hardware),
            "slots": slots,
            "filters": sorted(installed_names()),
        }

    def set_state(
        self, state: WorkerState, detail: str | None, error_code: str | None = None
    ) -> None:
        self._update(state=state, detail=detail, error_code=error_code)
        self.publish(notify=True)

    def record_download(self, done: int, total: int) -> None:
        self.last_download = time.monotonic()
        is_loading = self._columns["state"] == "loading"
        name = self._model.name if is_loading else self._columns["fallback_model"]
        progress = f"downloading {name}, {done // MEGABYTE} of {total // MEGABYTE} MB"
        if is_loading:
            self._update(detail=progress if done < total else f"loading {name}")
        elif name:
            self._fallback_progress = progress if done < total else None

    def record_capabilities(self, capabilities: Capabilities) -> None:
        self._update(**fleet.capability_columns(capabilities))

    def record_task(self, audio_seconds: float, task_seconds: float) -> None:
        self._audio_seconds = SPEED_DECAY * self._audio_seconds + audio_seconds
        self._task_seconds = SPEED_DECAY * self._task_seconds + task_seconds
        self._update(speed=round(self._audio_seconds / self._task_seconds, 3))

    def _update(self, **columns: object) -> None:
        """Change columns in memory. The next heartbeat writes them."""
        self._columns = {**self._columns, **columns}

    def check_health(self) -> None:
        self._model.check_health()

    def write_row(self, session: Session) -> None:
        columns, seconds = self._columns, self._farm.settings.lease_seconds
        is_recent = time.monotonic() - self.last_download < STALE_DOWNLOAD_SECONDS
        if self._fallback_progress and is_recent:
            columns = {**columns, "detail": self._fallback_progress}
        fleet.register_model_worker(session, worker_id(), seconds, **columns)

    def close(self) -> None:
        self._model.close()
