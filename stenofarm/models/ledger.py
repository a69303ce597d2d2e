"""The ledger: what batches have written for each object, so that a rerun does only what is new.

An entry outlives its batches and its job, and so holds digests and no key or option. It also
reserves the name of the object's outputs, so that no other recording's replace them.

Changes are serialised by `quotas.lock_tenant`.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from itertools import count
from posixpath import splitext
from typing import NamedTuple, cast

from sqlalchemy import select, tuple_
from sqlalchemy.orm import Session

from stenofarm.errors import FarmError
from stenofarm.models import stages
from stenofarm.models.tables import Batch, BatchItem, Job, LedgerEntry
from stenofarm.services.buckets import ObjectHead
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.transcript.types import TranscriptFormat

# The `json` of a name that ends in one of these could be another name's `.podcast.json`.
_RESERVED_ENDINGS = tuple(filter(None, (splitext(each.suffix)[0] for each in FORMATS.values())))


class OutputStamp(NamedTuple):
    """What one output was written from, and the object that it became."""

    # Empty if it is to be written again whatever the input.
    input_digests: list[str]
    job_id: str
    transcript_key: str | None
    revision: int
    lacks_speakers: bool
    cues: str
    etag: str
    marker: str

    def is_of(self, input_digests: Sequence[str]) -> bool:
        return _overlap(self.input_digests, input_digests)

    def stands_for(self, job: Job | None) -> bool:
        """Return whether its text is as good as that of a job with the same input.

        An earlier job's output may have corrections, so it stands until this job has its own.
        """
        if job and job.id == self.job_id:
            return (self.transcript_key, self.revision) == (job.transcript_key, job.revision)
        return not (self.lacks_speakers or (job and job.revision))


def find_entries(
    session: Session, batch: Batch, items: Sequence[BatchItem]
) -> dict[int, LedgerEntry]:
    """Return the entries of those items that have one, by the item's number."""
    numbers = {_entry_id(batch, item): item.number for item in items}
    found = session.scalars(select(LedgerEntry).where(LedgerEntry.id.in_(numbers)))
    return {numbers[entry.id]: entry for entry in found}


def add_entry(session: Session, batch: Batch, item: BatchItem) -> LedgerEntry:
    """Add an item's entry, with the first name that is free.

    As in a folder, recordings that differ only in their suffix keep it.
    """
    for choice in count(int(_shares_stem(session, item))):
        name = output_name(item.key, choice)
        reserved = _digest(batch.tenant, batch.output + name)
        holder = select(LedgerEntry.id).where(LedgerEntry.name_sha256 == reserved)
        if not name.endswith(_RESERVED_ENDINGS) and session.scalar(holder) is None:
            break
    entry = LedgerEntry(
        id=_entry_id(batch, item), name_sha256=reserved, name_choice=choice, written={}
    )
    session.add(entry)
    return entry


def output_name(key: str, choice: int) -> str:
    """Return a name for an object's outputs: `a`, `a.mp3`, `a.mp3-2` and so on."""
    return (splitext(key)[0], key)[choice] if choice <= 1 else f"{key}-{choice}"


def is_current(entry: LedgerEntry, batch: Batch, item: BatchItem) -> bool:
    """Return whether the entry is for this content of the object, and these options.

    With `redo`, its job must also be newer than the batch. After their prefixes, ids sort by time.
    """
    is_new = (entry.job_id or "").partition("_")[2] > batch.id.partition("_")[2]
    return (is_new or not batch.redo) and _overlap(entry.input_digests, input_digests(batch, item))


def is_superseded(entry: LedgerEntry, batch: Batch) -> bool:
    """Return whether a newer batch has asked for other options, which this one must not undo."""
    return entry.batch_id > batch.id and not _overlap(entry.options_digests, batch.options_digests)


def superseded_error() -> FarmError:
    message = "A newer batch has taken it over, with other options or newer content."
    return FarmError("superseded", message)


def lacks_speakers(job: Job) -> bool:
    """Return whether a job's diarization failed, or a retry of it did not get to its end."""
    was_stopped = job.transcript_key is not None and job.status in ("failed", "cancelled")
    return stages.any_skipped(job) or (was_stopped and job.options.diarize)


def stamps(entry: LedgerEntry) -> dict[TranscriptFormat, OutputStamp]:
    return {cast("TranscriptFormat", f): OutputStamp(*stamp) for f, stamp in entry.written.items()}


def record_job(entry: LedgerEntry, batch: Batch, item: BatchItem, job: Job) -> None:
    """Give the entry a new job. The stamps stay, since their outputs do."""
    entry.input_digests, entry.options_digests = input_digests(batch, item), batch.options_digests
    entry.job_id = job.id
    if batch.redo:
        entry.written = {f: s._replace(input_digests=[]) for f, s in stamps(entry).items()}


def record_written(
    entry: LedgerEntry, batch: Batch, job: Job, written: Mapping[TranscriptFormat, ObjectHead]
) -> None:
    """Record outputs of a job. Those of any but the entry's own may have replaced newer ones."""
    inputs = entry.input_digests if entry.job_id == job.id else []
    text = job.id, job.transcript_key, job.revision, lacks_speakers(job)
    new = {f: OutputStamp(inputs, *text, cues(batch, f), *head) for f, head in written.items()}
    entry.written = entry.written | new


def input_digests(batch: Batch, item: BatchItem) -> list[str]:
    return [_digest(item.etag, item.size, options).hex() for options in batch.options_digests]


def cues(batch: Batch, format: TranscriptFormat) -> str:
    return json.dumps(batch.cues if FORMATS[format].has_cues else {}, sort_keys=True)


def _overlap(digests: Sequence[str], others: Sequence[str]) -> bool:
    return not set(digests).isdisjoint(others)


def _shares_stem(session: Session, item: BatchItem) -> bool:
    # Only the index of stems serves this order, however stale the table's statistics are.
    following = select(BatchItem.stem, BatchItem.batch_id).order_by(
        BatchItem.stem, BatchItem.batch_id
    )
    own = item.stem, item.batch_id
    position = tuple_(BatchItem.stem, BatchItem.batch_id)
    rows = session.execute(following.where(position >= own).limit(2)) if item.stem else ()
    return [tuple(row) for row in rows] == [own, own]


def _entry_id(batch: Batch, item: BatchItem) -> bytes:
    """Identify an object and its mirror. A batch over one of the subfolders gets the same."""
    return _digest(batch.tenant, batch.source_folder + item.key, batch.output + item.key)


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()
