"""A stage's declaration alone puts it into a job's path. Nothing here is committed."""

from dataclasses import replace

import pytest
from sqlalchemy import select

from stenofarm.models import chunks, jobs, pipeline
from stenofarm.models.stages import STAGES, Stage
from stenofarm.models.tables import OPEN_STATES, Task, new_id
from stenofarm.timebase import Span
from stenofarm.transcript.types import Media


@pytest.fixture
def session(farm):
    with farm.inside.database.transaction() as session:
        yield session
        session.rollback()


@pytest.fixture
def declare(monkeypatch):
    def declare(name, **declaration):
        monkeypatch.setitem(STAGES, name, Stage(name=name, handler="", **declaration))

    return declare


def open_tasks(session, job):
    query = select(Task).where(Task.job_id == job.id, Task.state.in_(OPEN_STATES))
    return {task.kind: task for task in session.scalars(query)}


def transcribed_job(session):
    job = jobs.create(session, id=new_id("job"), tenant="default", model="m", stored_options={})
    chunks.enqueue(session, job, 0, chunks.ChunkBatch("key", 0, [Span(0, 100)]), 1.0)
    tasks = open_tasks(session, job)
    pipeline.finish_prepare(session, job, tasks["prepare"], 100, [], Media())
    pipeline.finish_transcribe(session, job, tasks["transcribe"], "results", "cpu")
    return job


def test_reduce_waits_for_a_stage_that_it_is_declared_to_follow(session, declare, monkeypatch):
    declare("classify", follows=("prepare",))
    reduce = STAGES["reduce"]
    monkeypatch.setitem(STAGES, "reduce", replace(reduce, follows=(*reduce.follows, "classify")))
    job = transcribed_job(session)
    assert set(open_tasks(session, job)) == {"classify"}
    pipeline.finish_task(session, job, open_tasks(session, job)["classify"])
    assert set(open_tasks(session, job)) == {"reduce"}


def test_the_last_wanted_stage_after_reduce_completes_the_job(session, declare):
    declare("unwanted", follows=("reduce",), is_wanted=lambda job: False)
    declare("rewrite", follows=("unwanted",))
    declare("archive", after_end=True)
    job = transcribed_job(session)
    pipeline.finish_transcript(session, job, open_tasks(session, job)["reduce"], "first", [])
    (task,) = open_tasks(session, job).values()
    assert (task.kind, task.payload) == ("rewrite", {"transcript": "first", "warnings": []})
    assert (job.ended_at, job.transcript_key) == (None, None)
    pipeline.finish_transcript(session, job, task, "second", [])
    assert (job.status, job.transcript_key) == ("completed", "second")
    assert set(open_tasks(session, job)) == {"cleanup", "archive"}
