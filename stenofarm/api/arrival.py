"""Streams a recording from a request into the store."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from starlette.concurrency import run_in_threadpool

from stenofarm import objects
from stenofarm.api.access import Account
from stenofarm.api.admission import Audio
from stenofarm.disk import require_room
from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models import jobs, limits, uploads
from stenofarm.models.ids import new_id
from stenofarm.sources import check_size
from stenofarm.storage import PART_BYTES, Upload


class Arrival:
    """A recording on its way into the store, for the job `job_id` that it may become."""

    def __init__(self, farm: Farm, caller: Account) -> None:
        self.job_id = new_id("job")
        self.upload = Upload(farm.storage, objects.audio_key(self.job_id))
        self._farm, self._caller = farm, caller
        self._room = 0.0

    def begin(self, declared_size: int, idempotency_key: str | None = None) -> None:
        """Refuse a recording that cannot fit, before any of it is stored."""
        require_room(self._farm.settings, declared_size)
        tenant, most = self._caller.tenant, self._caller.limits.stored_bytes
        with self._farm.database.transaction() as session:
            if jobs.with_key(session, tenant, idempotency_key):
                # The recording of a repeated request is only compared, and then discarded.
                most = None
            self._room = limits.check_stored(session, tenant, most, declared_size)
            uploads.erase_later(session, self.job_id, self._farm.settings.upload_expiry_seconds)

    def write(self, data: bytes) -> None:
        settings, size = self._farm.settings, self.upload.size
        check_size(settings, size + len(data))
        require_room(settings, size % PART_BYTES + len(data))
        if size + len(data) > self._room:
            raise limits.over_storage_limit(self._caller.limits.stored_bytes)
        self.upload.write(data)

    def finish(self, filename: str | None) -> Audio:
        upload = self.upload
        if upload.size == 0:
            message = f"{filename or 'The file'} is empty (0 bytes). Check it, and send it again."
            raise PermanentError("empty_file", message)
        upload.finish()
        return Audio(self.job_id, filename, upload.size, upload.sha256, upload.sha256)

    def discard(self) -> None:
        """If this fails, or we die first, the dispatcher sweeps the audio away in time."""
        with suppress(Exception):
            self.upload.discard()
        # An error's traceback holds on to us, and so would to the buffer.
        self.upload = Upload(self._farm.storage, self.upload.key)

    @asynccontextmanager
    async def discarded_on(self, kind: type[Exception]) -> AsyncIterator[None]:
        try:
            yield
        except kind:
            await run_in_threadpool(self.discard)
            raise
