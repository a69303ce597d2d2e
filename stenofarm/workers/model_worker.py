"""A worker that loads one model and transcribes with it."""

import logging
import signal
import sys
from contextlib import closing
from math import ceil

from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models import chunks
from stenofarm.models.tables import TaskKind
from stenofarm.speech.guards import GuardedRecogniser
from stenofarm.stopping import StopRequested, stop_on_signal
from stenofarm.workers.broker import Queue
from stenofarm.workers.consumer import consume
from stenofarm.workers.leases import LeaseKeeper
from stenofarm.workers.live import LiveSlots
from stenofarm.workers.membership import Membership, ServedModel
from stenofarm.workers.runner import Stage
from stenofarm.workers.transcribe import Transcriber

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
                recogniser, profile = model.load(membership.note_download)
        except StopRequested as request:
            membership.leave()
            sys.exit(0 if request.signal == signal.SIGTERM else 128 + request.signal)
        except PermanentError as error:
            membership.become("refused", error.message, error.code)
            raise

        # A recogniser that hides its family cannot be asked for drafts.
        if isinstance(recogniser, GuardedRecogniser):
            live = LiveSlots(farm.settings, model.name, recogniser.family, keeper)
            live.open(_live_slots(farm.settings.live_slots, accelerator))

        def on_ready() -> None:
            membership.note_profile(profile)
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
