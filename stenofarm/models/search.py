"""The search index: storing a transcript's passages, and finding a phrase in a tenant's.

A passage's row keeps the machine's words, and has the terms of the newest revision.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import (
    ColumnElement,
    Integer,
    SQLColumnExpression,
    Text,
    any_,
    delete,
    exists,
    func,
    literal,
    select,
    text,
    tuple_,
)
from sqlalchemy.dialects.postgresql import ARRAY, insert
from sqlalchemy.orm import Session

from stenofarm.models import revisions, tasks
from stenofarm.models.tables import OPEN_STATES, UNINDEXED, Job, PassageRow, Task
from stenofarm.schemas.archive import Hit
from stenofarm.schemas.responses import ACTIVE
from stenofarm.services.urls import masked
from stenofarm.transcript.corrections.changes import apply_changes
from stenofarm.transcript.passages import (
    decode_words,
    encode_words,
    find_phrase,
    passage_number,
    query_terms,
)
from stenofarm.transcript.timed_words import TimedWord

# Passages for the first try of each plan in `_candidates`, and the factor for each later try.
FIRST_BUDGET = 1024
BUDGET_GROWTH = 4
# A page ends early after so many passages that have the terms and not the phrase.
MAX_FALSE_CANDIDATES = 200
# Indexing older jobs shares the reduce worker fairly, as if it were one more tenant.
_BACKFILL_SHARE = "search index"
_NO_WORDS = encode_words([])
# Newest job first, and then by time. One direction for both lets an index serve the comparison.
_ORDER = PassageRow.job_id, -PassageRow.number


class Position(NamedTuple):
    """A place in the order of hits: a passage, and how many of its hits come before."""

    job_id: str
    number: int
    skipped: int = 0


def is_indexed(job: Job) -> bool:
    return job.transcript_key is not None and job.indexed_key == job.transcript_key


def clear(session: Session, job: Job) -> None:
    job.indexed_key = job.speaker_labels = None
    session.execute(delete(PassageRow).where(PassageRow.job_id == job.id))


def store(
    session: Session,
    job: Job,
    terms: Mapping[int, list[int]],
    words: Mapping[int, bytes] | None = None,
) -> None:
    """Set the terms of a locked job's passages. One that is new gets its `words`, or none."""
    rows = [
        {"number": number, "terms": each, "words": (words or {}).get(number, _NO_WORDS)}
        for number, each in terms.items()
    ]
    if rows:
        new = insert(PassageRow).values(job_id=job.id, tenant=job.tenant)
        upsert = new.on_conflict_do_update("passages_pkey", set_={"terms": new.excluded.terms})
        session.connection().execute(upsert, rows)


def current_words(
    session: Session, job_id: str, revision: int, first: int, last: int
) -> tuple[list[TimedWord], Mapping[str, str]]:
    """Return the words of passages `first` to `last` in a revision, and its speakers' labels."""
    query = select(PassageRow.words).where(
        PassageRow.job_id == job_id, PassageRow.number.between(first, last)
    )
    stored = session.scalars(query.order_by(PassageRow.number))
    words = [word for each in stored for word in decode_words(each)]
    if not revision:
        return words, {}
    corrections = revisions.load(session, job_id, revision, (first, last))
    corrected = apply_changes(words, corrections.changes)
    return [w for w in corrected if first <= passage_number(w.middle) <= last], corrections.labels


# Searching


def find_hits(
    session: Session,
    tenant: str,
    phrase: Sequence[str],
    limit: int,
    start: Position | None = None,
    job_id: str | None = None,
) -> tuple[list[Hit], Position | None]:
    """Return a page of hits, and where the next page starts, if there may be one."""
    hits: list[Hit] = []
    misses = 0
    for place in _candidates(session, tenant, query_terms(tenant, phrase), start, job_id):
        if start and place[:2] == start[:2]:
            place = start
        if misses == MAX_FALSE_CANDIDATES:
            return hits, place
        found = _hits_in(session, tenant, phrase, place)[place.skipped :]
        misses += not found
        if len(found) > (room := limit - len(hits)):
            return hits + found[:room], place._replace(skipped=place.skipped + room)
        hits += found
    return hits, None


def _candidates(
    session: Session, tenant: str, terms: list[int], start: Position | None, job_id: str | None
) -> Iterator[Position]:
    """Yield the passages that have all the terms, in order, from `start` on.

    A common term is soonest found by reading passages in order, and a rare one through the GIN
    index, which gives all its matches in no order. PostgreSQL's statistics cannot tell which a term
    is. So the two plans take turns with a growing budget, and the cost stays near the better one's.
    """
    has_terms = PassageRow.terms.contains(literal(terms, ARRAY(Integer)))
    budget = FIRST_BUDGET
    # With a LIMIT, the planner would otherwise read the table for a term that it thinks common.
    session.execute(text("SET LOCAL enable_seqscan = off"))
    while True:
        ordered = select(PassageRow.job_id, PassageRow.number, has_terms.label("has_terms"))
        ordered = ordered.where(PassageRow.tenant == tenant, *_from(start, *_ORDER))
        if job_id:
            ordered = ordered.where(PassageRow.job_id == job_id)
        ordered = ordered.order_by(*(each.desc() for each in _ORDER))
        rows = session.execute(ordered.limit(budget + 1)).all()
        yield from (Position(row.job_id, row.number) for row in rows[:budget] if row.has_terms)
        if len(rows) <= budget:
            return
        start = Position(rows[-1].job_id, rows[-1].number)
        if not job_id:
            # As expressions, these conditions can be served by no other index.
            owner, job = (column.concat("") for column in (PassageRow.tenant, PassageRow.job_id))
            matching = select(PassageRow.job_id, PassageRow.number).where(has_terms)
            matching = matching.where(owner == tenant, *_from(start, job, _ORDER[1]))
            found = session.execute(matching.limit(budget + 1)).all()
            if len(found) <= budget:
                places = (Position(*row) for row in found)
                yield from sorted(places, key=lambda p: (p.job_id, -p.number), reverse=True)
                return
        budget *= BUDGET_GROWTH


def _from(
    start: Position | None, job_id: SQLColumnExpression[str], negated: ColumnElement[int]
) -> list[ColumnElement[bool]]:
    if start is None:
        return []
    place = literal(start.job_id, Text), literal(-start.number, Integer)
    return [tuple_(job_id, negated) <= tuple_(*place)]


def _hits_in(session: Session, tenant: str, phrase: Sequence[str], place: Position) -> list[Hit]:
    query = select(Job.filename, Job.audio_url, Job.revision).where(
        Job.id == place.job_id,
        Job.tenant == tenant,
        Job.deleted_at.is_(None),
        Job.indexed_key == Job.transcript_key,
    )
    if (job := session.execute(query).first()) is None:
        return []
    first, last = place.number - 1, place.number + 2
    words, labels = current_words(session, place.job_id, job.revision, first, last)
    return [
        Hit(
            job_id=place.job_id,
            filename=job.filename,
            audio_url=masked(job.audio_url),
            start=match.words[0].start / 1000,
            end=match.words[-1].end / 1000,
            speaker=(speaker := match.words[0].speaker) and labels.get(speaker, speaker),
            channel=match.words[0].channel,
            text=match.text,
            highlight=match.highlight,
        )
        for match in find_phrase(phrase, words, place.number)
    ]


# Indexing the transcripts that an earlier release stored


def count_unindexed(session: Session, tenant: str) -> int:
    # As an expression, the tenant leaves the planner only the index of unindexed jobs.
    query = select(func.count()).where(text(UNINDEXED), Job.tenant.concat("") == tenant)
    return session.scalar(query) or 0


def enqueue_backfill(session: Session, most: int) -> None:
    """Have the newest unindexed jobs indexed, so many at a time."""
    is_delayed = exists().where(
        Task.job_id == Job.id, Task.kind == "index", Task.state.in_(OPEN_STATES), Task.parked
    )
    due = select(Job.id).where(text(UNINDEXED), Job.status.not_in(ACTIVE), ~is_delayed)
    if ids := list(session.scalars(due.order_by(Job.id.desc()).limit(most))):
        unlocked = select(Job).with_for_update(key_share=True, skip_locked=True)
        enqueue_indexing(
            session, session.scalars(unlocked.where(Job.id == any_(literal(ids, ARRAY(Text)))))
        )


def enqueue_indexing(session: Session, locked: Iterable[Job]) -> None:
    for job in list(locked):
        is_due = job.status not in ACTIVE and job.deleted_at is None and not is_indexed(job)
        if is_due and not tasks.any_open(session, job, ["index"]):
            tasks.enqueue(session, job, "index", share_key=_BACKFILL_SHARE)
