"""Compares an item's outputs in the bucket with the ledger: which are due, stale or a person's."""

from collections.abc import Container
from uuid import uuid4

from stenofarm.errors import FarmError
from stenofarm.models import ledger
from stenofarm.models.ledger import OutputStamp
from stenofarm.models.tables import BatchItem, Job, LedgerEntry
from stenofarm.models.views import job_warnings
from stenofarm.schemas.batches import STALE_OUTPUTS
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.transcript.types import LACKS_SPEAKERS, TranscriptFormat
from stenofarm.workers.stages.batch.context import BatchContext


class Inventory:
    """An item's outputs as they are now. A `job` is None if it is gone, or yet to be created."""

    def __init__(self, context: BatchContext, item: BatchItem, entry: LedgerEntry) -> None:
        self._batch, self._inputs = context.batch, ledger.input_digests(context.batch, item)
        self._prefix, self._owner = context.output_prefix, entry.id.hex()
        self._name = ledger.output_name(item.key, entry.name_choice)
        self._stamps = ledger.stamps(entry)
        formats = {*self._batch.formats, *self._stamps}
        self._found = {f: found for f in formats if (found := context.output.head(self.key(f)))}

    def key(self, format: TranscriptFormat) -> str:
        return f"{self._prefix}{self._name}{FORMATS[format].suffix}"

    def new_marker(self) -> str:
        """Return the metadata by which one write is recognised, should it never be recorded."""
        return f"{self._owner}-{uuid4().hex}"

    def due(self, job: Job | None) -> list[TranscriptFormat]:
        """Return the formats that are missing or out of date, or raise if one must not be lost."""
        due = [format for format in self._batch.formats if not self._is_written(format, job)]
        for format in due:
            if not self._batch.redo and (reason := self._reason_to_keep(format, job)):
                raise FarmError(
                    "output_exists",
                    f"{self._batch.output}{self._name}{FORMATS[format].suffix} {reason}. Move it "
                    "and retry, give another output, or submit with redo to replace it.",
                )
        return due

    def warnings(self, job: Job | None, written: Container[TranscriptFormat] = ()) -> list[str]:
        """Return the codes of the item's warnings, given the formats written since."""
        codes = {warning.code for warning in job_warnings(job)} if job else set()
        if job and ledger.lacks_speakers(job):
            codes.add(LACKS_SPEAKERS)
        for format in self._found:
            is_ours = format in self._stamps or self._is_unrecorded(format)
            if is_ours and format not in written and not self._current_stamp(format, job):
                codes.add(STALE_OUTPUTS)
        return sorted(codes)

    def _is_written(self, format: TranscriptFormat, job: Job | None) -> bool:
        stamp = self._current_stamp(format, job)
        if stamp is None or (self._batch.redo and not (job and job.id == stamp.job_id)):
            return False
        return stamp.cues == ledger.cues(self._batch, format)

    def _current_stamp(self, format: TranscriptFormat, job: Job | None) -> OutputStamp | None:
        """Return an output's stamp, if the output is there and its text is up to date."""
        stamp = self._stamps.get(format)
        if stamp is None or format not in self._found or self._is_unrecorded(format):
            return None
        return stamp if stamp.is_of(self._inputs) and stamp.stands_for(job) else None

    def _is_unrecorded(self, format: TranscriptFormat) -> bool:
        """Return whether a batch wrote it, and stopped before the ledger had the write."""
        found, stamp = self._found[format], self._stamps.get(format)
        is_recorded = stamp and (found.marker == stamp.marker or found.etag == stamp.etag)
        return found.marker.startswith(self._owner) and not is_recorded

    def _reason_to_keep(self, format: TranscriptFormat, job: Job | None) -> str | None:
        if format not in self._found or self._is_unrecorded(format):
            return None
        if (stamp := self._stamps.get(format)) is None:
            return "exists, and no batch wrote it for this recording"
        if stamp.etag != self._found[format].etag:
            return "is out of date, but has been edited since a batch wrote it"
        is_replaced = job and (job.id == stamp.job_id or job.revision)
        if stamp.revision and stamp.is_of(self._inputs) and not is_replaced:
            return "is out of date, but has the corrections of an earlier job"
        return None
