"""A model worker's row in the fleet."""

from typing import Protocol

from stenofarm.choice import Profile
from stenofarm.farm import Farm
from stenofarm.filters.registry import installed_names
from stenofarm.hardware.detection import describe
from stenofarm.hardware.devices import Hardware
from stenofarm.models import fleet
from stenofarm.models.database import Session
from stenofarm.models.fleet import worker_id
from stenofarm.schemas import WorkerState
from stenofarm.speech.loading import OnDownload
from stenofarm.speech.recogniser import Recogniser
from stenofarm.workers.leases import Owner

MEGABYTE = 10**6
# The weight that the tasks so far keep when one more is timed.
SPEED_MEMORY = 0.8


class ServedModel(Protocol):
    name: str
    hardware: Hardware

    def load(self, on_download: OnDownload) -> tuple[Recogniser, Profile]: ...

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

    def note_profile(self, profile: Profile) -> None:
        self._note(
            family=profile.family,
            languages=sorted(profile.languages),
            published_as=profile.published_as,
            translates=profile.translates,
        )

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
