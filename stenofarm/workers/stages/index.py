"""Adds a transcript to the search index: as its job completes, or later by the index stage."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from botocore.exceptions import ClientError

from stenofarm.farm import Farm
from stenofarm.models import revisions, search, tasks
from stenofarm.models.tables import Job
from stenofarm.services.s3 import is_missing
from stenofarm.transcript.corrections.changes import Corrections, apply_changes
from stenofarm.transcript.export.document import read_segment_fields
from stenofarm.transcript.passages import (
    PASSAGE_MS,
    Passage,
    encode_words,
    make_passages,
    passage_number,
    passage_terms,
)
from stenofarm.transcript.stitching.segments import Fields
from stenofarm.workers.process.leases import Lease

PASSAGES_PER_TRANSACTION = 120
# A transcript that is missing may yet be restored from a backup.
MISSING_RETRY_SECONDS = 3600


def index(farm: Farm, lease: Lease) -> None:
    with farm.database.transaction() as session:
        job, _ = tasks.lock_if_leased(session, lease.claim)
    try:
        index_transcript(farm, lease, job, job.transcript_key or "")
    except ClientError as error:
        if not is_missing(error):
            raise
        with farm.database.transaction() as session:
            _, task = tasks.lock_if_leased(session, lease.claim)
            tasks.requeue(session, task, MISSING_RETRY_SECONDS)
        return
    with farm.database.transaction() as session:
        tasks.finish(session, tasks.lock_if_leased(session, lease.claim)[1])


def index_transcript(farm: Farm, lease: Lease, job: Job, key: str) -> None:
    """Replace the job's passages with those of a stored transcript.

    They are found only once `key` is the job's transcript. No revision can be added meanwhile.
    """
    corrections = Corrections()
    if job.revision:
        with farm.database.transaction() as session:
            corrections = revisions.load(session, job.id, job.revision)
    labels: dict[str, None] = {}
    segments = read_segment_fields(lease.with_progress(farm.storage.read(key)))
    passages = _with_typed(make_passages(_tracked(segments, labels.setdefault)), corrections)
    is_first, is_last = True, False
    while not is_last:
        batch = list(islice(passages, PASSAGES_PER_TRANSACTION))
        is_last = len(batch) < PASSAGES_PER_TRANSACTION
        terms = {each.number: _terms(job.tenant, each, corrections) for each in batch}
        words = {each.number: encode_words(each.words) for each in batch}
        with farm.database.transaction() as session:
            locked, _ = tasks.lock_if_leased(session, lease.claim)
            if is_first:
                search.clear(session, locked)
            search.store(session, locked, terms, words)
            if is_last:
                locked.indexed_key, locked.speaker_labels = key, list(labels)
        is_first = False


def _tracked(segments: Iterable[Fields], on_speaker: Callable[[str], object]) -> Iterator[Fields]:
    for segment in segments:
        if speaker := segment.get("speaker"):
            on_speaker(speaker)
        yield segment


def _with_typed(passages: Iterable[Passage], corrections: Corrections) -> Iterator[Passage]:
    """Add empty passages where a revision has typed words, and the machine has none."""
    typed = {passage_number(w.middle) for change in corrections.changes for w in change.added}
    waiting = sorted(typed, reverse=True)
    for passage in passages:
        while waiting and waiting[-1] <= passage.number:
            if (number := waiting.pop()) < passage.number:
                yield Passage(number, [], passage.words if number + 1 == passage.number else [])
        yield passage
    yield from (Passage(number, [], []) for number in reversed(waiting))


def _terms(tenant: str, passage: Passage, corrections: Corrections) -> list[int]:
    if not corrections.changes:
        return passage_terms(tenant, passage.words, passage.following)
    start = passage.number * PASSAGE_MS
    end = start + 2 * PASSAGE_MS
    near = (c for c in corrections.changes if c.extent[1] >= start and c.extent[0] < end)
    words = apply_changes([*passage.words, *passage.following], near)
    own, following = (
        [word for word in words if passage_number(word.middle) == passage.number + step]
        for step in (0, 1)
    )
    return passage_terms(tenant, own, following)
