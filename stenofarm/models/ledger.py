"""The ledger: what batches have written for each object, so that a rerun does only what is new.

An entry outlives its batches and its job, and so holds digests and no key or option. It also
reserves the name of the object's outputs, so that no other recording's replace them.

Changes are serialised by `quotas.lock_tenant`.
"""

import hashlib
import json
from collections.abc import Sequence
from itertools import count
from posixpath import splitext
from typing import NamedTuple

from sqlalchemy import select, tuple_
from sqlalchemy.orm import Session

from stenofarm.models.tables import Batch, BatchItem, Job, LedgerEntry
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.transcript.types import TranscriptFormat

# The `json` of a name that ends in one of these could be another name's `.podcast.json`.
_RESERVED_ENDINGS = tuple(filter(None, (splitext(each.suffix)[0] for each in FORMATS.values())))


class OutputStamp(NamedTuple):
    """What one output was written from."""

    transcript_key: str | None
    revision: int
    cues: str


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
        id=_entry_id(batch, item),
        name_sha256=reserved,
        name_choice=choice,
        input_sha256=b"",
        written={},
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
    return (is_new or not batch.redo) and entry.input_sha256 == _input_digest(batch, item)


def record_job(entry: LedgerEntry, batch: Batch, item: BatchItem, job: Job) -> None:
    entry.input_sha256, entry.job_id, entry.written = _input_digest(batch, item), job.id, {}


def record_written(
    entry: LedgerEntry, batch: Batch, job: Job, formats: Sequence[TranscriptFormat]
) -> None:
    """Record outputs of a job. Those of any but the entry's own may have replaced newer ones."""
    kept = {name: stamp for name, stamp in entry.written.items() if name not in formats}
    if entry.job_id == job.id:
        kept |= {f: OutputStamp(job.transcript_key, job.revision, _cues(batch, f)) for f in formats}
    entry.written = kept


def is_written(entry: LedgerEntry, batch: Batch, job: Job | None, format: TranscriptFormat) -> bool:
    """Return whether a format was written as this batch would. `job` is None once it is gone."""
    if format not in entry.written:
        return False
    stamp = OutputStamp(*entry.written[format])
    is_same_text = job is None or stamp[:2] == (job.transcript_key, job.revision)
    return is_same_text and stamp.cues == _cues(batch, format)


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


def _input_digest(batch: Batch, item: BatchItem) -> bytes:
    return _digest(item.etag, item.size, batch.options_sha256)


def _cues(batch: Batch, format: TranscriptFormat) -> str:
    return json.dumps(batch.cues if FORMATS[format].has_cues else {}, sort_keys=True)


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()
