"""A transcript's revisions: their rows, and the corrections that each adds up to.

Rows are only added. An undo is a revision whose *lineage*, the revisions whose changes it has, is
that of an earlier one.
"""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

import msgspec
from sqlalchemy import Text, cast, func, insert, select
from sqlalchemy.orm import Session, defer

from stenofarm.models.tables import Job, RevisionRow, WordChange
from stenofarm.schemas.archive import Revision, RevisionRequest
from stenofarm.transcript.corrections.changes import Change, Corrections
from stenofarm.transcript.passages import passage_number

# A page ends early once its requests come to this.
PAGE_BYTES = 2**20

# Runs of revisions, each as its first and its last.
Lineage = list[list[int]]
_DECODER = msgspec.msgpack.Decoder(Change)


def state(session: Session, job_id: str, number: int) -> tuple[Lineage, dict[str, str]]:
    """Return a revision's lineage and its speakers' labels."""
    row = session.get(RevisionRow, (job_id, number), options=[defer(RevisionRow.request)])
    return (row.lineage, dict(row.labels)) if row else ([], {})


def load(
    session: Session, job_id: str, number: int, passages: tuple[int, int] | None = None
) -> Corrections:
    """Return a revision's corrections: all, or those that reach a range of passages."""
    if not number:
        return Corrections()
    lineage, labels = state(session, job_id, number)
    query = select(WordChange.revision, WordChange.body).where(WordChange.job_id == job_id)
    if passages:
        first, last = passages
        query = query.where(WordChange.last_passage >= first, WordChange.first_passage <= last)
    rows = session.execute(query.order_by(WordChange.revision, WordChange.ordinal))
    changes = [_DECODER.decode(row.body) for row in rows if _includes(lineage, row.revision)]
    return Corrections(number, changes, labels)


def differing_changes(session: Session, job_id: str, one: Lineage, other: Lineage) -> list[Change]:
    """Return the changes that only one of two lineages has."""
    last = max((run[-1] for run in (*one, *other)), default=0)
    differing = [n for n in range(last + 1) if _includes(one, n) != _includes(other, n)]
    if not differing:
        return []
    query = select(WordChange.revision, WordChange.body).where(
        WordChange.job_id == job_id, WordChange.revision >= differing[0]
    )
    wanted = set(differing)
    return [_DECODER.decode(row.body) for row in session.execute(query) if row.revision in wanted]


def stored_bytes(session: Session, job_id: str) -> int:
    """Return the size of all the job's revisions, with their changes."""
    size = func.pg_column_size
    queries = (
        select(func.sum(func.octet_length(WordChange.body))).where(WordChange.job_id == job_id),
        select(func.sum(size(RevisionRow.request) + size(RevisionRow.labels))).where(
            RevisionRow.job_id == job_id
        ),
    )
    return sum(session.scalar(query) or 0 for query in queries)


def add(
    session: Session,
    job: Job,
    key_id: str,
    request: RevisionRequest,
    changes: Iterable[Change],
    labels: Mapping[str, str],
    replaced: int,
) -> Revision:
    """Record the locked job's next revision."""
    job.revision += 1
    if request.restore is None:
        lineage = _extended(state(session, job.id, request.base)[0], job.revision)
    else:
        lineage = state(session, job.id, request.restore)[0]
    columns = {"job_id": job.id, "number": job.revision, "key_id": key_id, "labels": labels}
    undo = _undo_target(session, job.id, request)
    shown = request.model_dump() | {"replaced": replaced, "undo": undo}
    new = insert(RevisionRow).values(request=shown, lineage=lineage, **columns)
    row = session.scalars(new.returning(RevisionRow)).one()
    rows = [
        {
            "ordinal": ordinal,
            "first_passage": passage_number(change.extent[0]),
            "last_passage": passage_number(change.extent[1]),
            "body": msgspec.msgpack.encode(change),
        }
        for ordinal, change in enumerate(changes)
    ]
    if rows:
        of_revision = insert(WordChange).values(job_id=job.id, revision=job.revision)
        session.connection().execute(of_revision, rows)
    return _view(row)


def list_page(session: Session, job_id: str, after: int, limit: int) -> list[Revision]:
    """Return the revisions that follow one, oldest first."""
    page = select(RevisionRow).where(RevisionRow.job_id == job_id, RevisionRow.number > after)
    page = page.order_by(RevisionRow.number)
    size = func.octet_length(cast(RevisionRow.request, Text))
    sizes = session.scalars(page.with_only_columns(size).limit(limit))
    fitting = bisect_right(list(accumulate(sizes)), PAGE_BYTES)
    return [_view(row) for row in session.scalars(page.limit(max(fitting, 1)))]


def _view(row: RevisionRow) -> Revision:
    return Revision(
        **row.request, revision=row.number, key_id=row.key_id, created_at=row.created_at
    )


def _includes(lineage: Sequence[list[int]], number: int) -> bool:
    at = bisect_right(lineage, number, key=lambda run: run[0])
    return at > 0 and number <= lineage[at - 1][1]


def _extended(lineage: Lineage, number: int) -> Lineage:
    if lineage and lineage[-1][1] == number - 1:
        return [*lineage[:-1], [lineage[-1][0], number]]
    return [*lineage, [number, number]]


def _undo_target(session: Session, job_id: str, request: RevisionRequest) -> int | None:
    """Return what undoing a request restores: its base or, if it is an undo, the step before."""

    def undo_of(number: int) -> int | None:
        query = select(RevisionRow.request["undo"].as_integer())
        return session.scalar(
            query.where(RevisionRow.job_id == job_id, RevisionRow.number == number)
        )

    if request.restore is not None and request.restore == undo_of(request.base):
        return undo_of(request.restore)
    return request.base
