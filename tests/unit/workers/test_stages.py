"""The declared stage graph. tests/e2e/scripted/test_pipeline.py runs jobs through it."""

from pkgutil import resolve_name
from typing import get_args

import pytest

from stenofarm.models import stages
from stenofarm.models.stages import STAGES, TaskKind
from stenofarm.models.tables import Job


def test_every_kind_is_declared_after_those_that_it_follows():
    names = list(STAGES)
    assert names == list(get_args(TaskKind))
    for index, stage in enumerate(STAGES.values()):
        assert set(stage.follows) <= set(names[:index])


@pytest.mark.parametrize("stage", STAGES.values(), ids=list(STAGES))
def test_the_names_in_a_declaration_exist(stage):
    assert callable(resolve_name(stage.handler))
    assert stage.enqueue is None or callable(resolve_name(stage.enqueue))
    assert sum(stage.name in kinds for kinds in stages.STAGES_BY_WORKER.values()) == 1
    assert stage.needs_model == (stage.name in stages.STAGES_BY_WORKER["transcribe"])
    if stage.skippable:
        assert stage in stages.upstream("reduce")
        assert hasattr(Job, stage.skippable.result_attribute)
        assert hasattr(Job, stage.skippable.error_attribute)


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("whisper-tiny", {}, ["reduce"]),
        ("auto", {"diarize": True}, ["identify", "diarize", "reduce"]),
    ],
)
def test_what_waits_for_prepare_depends_on_the_job(model, options, expected):
    job = Job(model=model, stored_options=options)
    assert [stage.name for stage in stages.successors("prepare", job)] == expected


def test_the_queues_carry_what_the_first_release_sends_to_them():
    released = {
        "prepare": {"prepare"},
        "transcribe": {"identify", "transcribe"},
        "diarize": {"diarize"},
        "reduce": {"reduce", "cleanup"},
        "deliver": {"deliver"},
    }
    for queue, kinds in released.items():
        assert kinds <= set(stages.STAGES_BY_WORKER[queue])
