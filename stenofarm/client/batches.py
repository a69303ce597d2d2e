"""`Client`'s methods for batches, which transcribe a bucket's prefix into another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4

from stenofarm.client.base import BaseClient, batch_path, query_params
from stenofarm.schemas.batches import Batch, BatchItem, BatchItemPage, BatchPage, ItemStatus
from stenofarm.schemas.responses import JobStatus
from stenofarm.transcript.export.subtitles.limits import CueKeywords
from stenofarm.transcript.types import TranscriptFormat

_ITEMS_IN_PAGE = 1000


class BatchMethods(BaseClient):
    def submit_batch(
        self,
        source: str,
        output: str,
        *,
        formats: Sequence[TranscriptFormat] | None = None,
        options: Mapping[str, Any] | None = None,
        cues: CueKeywords | None = None,
        redo: bool = False,
        webhook_url: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Batch:
        """Transcribe what is new or changed under `source`, and write `formats` under `output`.

        Both are `s3://bucket/prefix`. `options` are those of each job, and `cues` shape subtitles.
        `redo` transcribes everything, and replaces any object that has an output's name.
        """
        body = {
            "source": source,
            "output": output,
            "formats": formats,
            "options": options and _without_none(options),
            "cues": cues and _without_none(cues),
            "redo": redo or None,
            "webhook_url": webhook_url,
            "metadata": metadata and dict(metadata),
        }
        headers = {b"Idempotency-Key": (idempotency_key or uuid4().hex).encode()}
        reply = self._request(
            "POST", "/v1/batches", idempotent=True, json=_without_none(body), headers=headers
        )
        return Batch.model_validate_json(reply)

    def batch(self, batch_id: str, *, wait: float = 0) -> Batch:
        """Return a batch. With `wait`, long-poll until it ends or that many seconds have passed."""
        return Batch.model_validate_json(self._long_poll(batch_path(batch_id), wait))

    def wait_for_batch(
        self, batch_id: str, *, on_progress: Callable[[Batch], None] | None = None
    ) -> Batch:
        """Return the batch once it has ended. One that completed may have `counts.failed`."""
        return self._poll_until_ended(lambda wait: self.batch(batch_id, wait=wait), on_progress)

    def batches(self, *, status: JobStatus | None = None) -> Iterator[Batch]:
        """Yield batches, newest first. Pages are fetched as they are needed."""
        params = query_params(status=status)
        for page in self._pages("/v1/batches", BatchPage.model_validate_json, params):
            yield from page.batches

    def batch_items(
        self, batch_id: str, *, status: ItemStatus | None = None
    ) -> Iterator[BatchItem]:
        """Yield what became of each object, by key. Pages are fetched as they are needed."""
        path = f"{batch_path(batch_id)}/items"
        params = query_params(status=status, limit=_ITEMS_IN_PAGE)
        for page in self._pages(path, BatchItemPage.model_validate_json, params):
            yield from page.items

    def cancel_batch(self, batch_id: str) -> Batch:
        """Stop a batch. The outputs that it has written stay."""
        return Batch.model_validate_json(self._request("POST", f"{batch_path(batch_id)}/cancel"))

    def retry_batch(self, batch_id: str) -> Batch:
        """Take up the items that failed, were cancelled or lack their speakers."""
        return Batch.model_validate_json(self._request("POST", f"{batch_path(batch_id)}/retry"))

    def delete_batch(self, batch_id: str) -> None:
        """Erase the record of a batch. Its jobs and its outputs stay."""
        self._request("DELETE", batch_path(batch_id))


def _without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
