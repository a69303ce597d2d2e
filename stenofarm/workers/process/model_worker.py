"""A worker that loads one model and transcribes with it."""

import logging
import signal
import sys
from contextlib import closing
from math import ceil
from typing import Protocol

import msgspec

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.filters.registry import installed_names
from stenofarm.hardware.detection import describe
from stenofarm.hardware.devices import Hardware
from stenofarm.models import chunks, fleet
from stenofarm.models.database import Session
from stenofarm.models.fleet import worker_id
from stenofarm.models.tables import TaskKind
from stenofarm.schemas.responses import WorkerState
from stenofarm.signals import StopRequested, stop_on_signal
from stenofarm.speech.guards import GuardedRecogniser
from stenofarm.speech.loading import OnDownload
from stenofarm.speech.recogniser import Recogniser
from stenofarm.workers.broker import Queue
from stenofarm.workers.live import LiveSlots
from stenofarm.workers.process.consumer import consume
from stenofarm.workers.process.leases import LeaseKeeper, Owner
from stenofarm.workers.process.runner import Stage
from stenofarm.workers.stages.transcribe import Transcriber

# MERGED FROM membership:
# A model worker's row in the fleet.

MEGABYTE = 10**6
# The weight that the tasks so far keep when one more is timed.
SPEED_MEMORY = 0.8


class ServedModel(Protocol):
    name: str
    hardware: Hardware

    def load(self, on_download: OnDownload) -> tuple[Recogniser, Capabilities]: ...

    def check_health(self) -> None: ...

    def close(self) -> None: ...


class Membership(Owner):
    def __init__(self, farm: Farm, model: ServedModel, slots: int) -> None:
        super().__init__(farm)
        self._model = model
        self._audio_seconds = self._task_seconds = 0.0
        self._facts: dict[str, object] = {
            "model": model.name,
            "accelerator": model.hardware.accelerator,
            "device": describe(model.hardware),
            "slots": slots,
            "filters": sorted(installed_names()),
        }

    def become(self, state: WorkerState, detail: str | None, error_code: str | None = None) -> None:
        self._note(state=state, detail=detail, error_code=error_code)
        self.report(is_news=True)

    def note_download(self, done: int, total: int) -> None:
        if self._facts["state"] != "loading":
            return
        name = self._model.name
        progress = f"downloading {name}, {done // MEGABYTE} of {total // MEGABYTE} MB"
        self._note(detail=progress if done < total else f"loading {name}")

    def note_capabilities(self, capabilities: Capabilities) -> None:
        self._note(capabilities=msgspec.to_builtins(capabilities, order="deterministic"))

    def note_task(self, audio_seconds: float, task_seconds: float) -> None:
        self._audio_seconds = SPEED_MEMORY * self._audio_seconds + audio_seconds
        self._task_seconds = SPEED_MEMORY * self._task_seconds + task_seconds
        self._note(speed=round(self._audio_seconds / self._task_seconds, 3))

    def _note(self, **facts: object) -> None:
        """The next heartbeat carries them."""
        self._facts = {**self._facts, **facts}

    def check_health(self) -> None:
        self._model.check_health()

    def write_row(self, session: Session) -> None:
        fleet.report(session, worker_id(), self._farm.settings.lease_seconds, **self._facts)

    def close(self) -> None:
        self._model.close()


# MERGED FROM model_worker:

logger = logging.getLogger(__name__)

# While half of the tasks fetch audio or store results, the other half keep the engine busy.
BATCHES_IN_FLIGHT = 2
CPU_LIVE_SLOTS, GPU_LIVE_SLOTS = 1, 8


def run_model_worker(farm: Farm, model: ServedModel, slots: int | None) -> None:
    accelerator = model.hardware.accelerator
    batch = chunks.PER_TASK if accelerator == "cpu" else farm.settings.gpu_batch_size
    slots = slots or BATCHES_IN_FLIGHT * ceil(batch / chunks.PER_TASK)
    with closing(Membership(farm, model, slots)) as membership:
        membership.become("loading", f"loading {model.name}")
        keeper = LeaseKeeper(farm, membership)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        try:
            with stop_on_signal():
                recogniser, capabilities = model.load(membership.note_download)
        except StopRequested as request:
            membership.leave()
            sys.exit(0 if request.signal == signal.SIGTERM else 128 + request.signal)
        except FarmError as error:
            membership.become("refused", error.message, error.code)
            raise

        # A recogniser that hides its family cannot be asked for drafts.
        if isinstance(recogniser, GuardedRecogniser):
            live = LiveSlots(farm.settings, model.name, recogniser.family, keeper)
            live.open(_live_slots(farm.settings.live_slots, accelerator))

        def on_ready() -> None:
            membership.note_capabilities(capabilities)
            membership.become("ready", None)
            logger.info("Serving %s on %s", model.name, accelerator)

        work = Transcriber(recogniser, accelerator, membership.note_task)
        stages: dict[TaskKind, Stage] = {"transcribe": work.transcribe, "identify": work.identify}
        consume(farm, Queue("transcribe", model.name, accelerator), stages, slots, keeper, on_ready)
        membership.leave()


def _live_slots(setting: int | None, accelerator: str) -> int:
    if setting is not None:
        return setting
    return CPU_LIVE_SLOTS if accelerator == "cpu" else GPU_LIVE_SLOTS
