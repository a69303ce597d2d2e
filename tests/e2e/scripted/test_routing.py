"""Routing between real Celery workers that carry different tags."""

import pytest

from stenofarm.client import StenofarmError
from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.workers.process.leases import EXIT_BROKEN
from tests.support.farm import wait_for
from tests.support.scripted.workers import CHUNKS


def test_a_pinned_job_goes_only_to_its_kind(farm, stage, recording):
    for kind in ("cpu", "nvidia", "metax"):
        stage.worker(kind, on=kind)
    fleet = {(w.accelerator, w.slots) for w in stage.ready() if w.model == stage.model}
    assert fleet == {("cpu", 1), ("nvidia", 1), ("metax", 1)}
    pins = {"cpu": {"cpu"}, "NVIDIA": {"nvidia"}, "metax": {"metax"}, "gpu": {"nvidia", "metax"}}
    jobs = {pin: stage.submit(recording, accelerator=pin) for pin in pins}
    for pin, job in jobs.items():
        said = stage.said(job)
        assert len(said) == CHUNKS
        assert set(farm.client.job(job).accelerators) == set(said) <= pins[pin]


def test_a_job_pinned_to_an_absent_kind_says_so_and_holds_up_no_other(farm, stage):
    stage.worker("cpu")
    pinned = stage.submit(SAMPLE_PATH, accelerator="ascend")
    assert stage.said(stage.submit(SAMPLE_PATH)) == ["cpu"]
    assert farm.client.job(pinned).message.endswith(f"serves {stage.model} on ascend.")
    error = farm.client.wait(pinned).error
    assert error.code == "no_worker"
    assert "on ascend" in error.message


def test_an_unknown_kind_is_refused_with_the_choices(stage):
    with pytest.raises(StenofarmError, match=r"accelerator.*nvidia") as refusal:
        stage.submit(SAMPLE_PATH, accelerator="cuda")
    assert refusal.value.code == "invalid_option"


def test_kinds_share_a_job_and_it_shows_who_did_what(farm, stage, recording):
    stage.worker("cpu", held=True)
    stage.worker("amd", held=True, on="amd")
    job = stage.submit(recording)
    stage.wait_until_busy("amd")
    stage.wait_until_busy("cpu")
    stage.signal("cpu", "go")
    wait_for(lambda: farm.client.job(job).accelerators)
    stage.signal("amd", "go")
    # The faster kind is served first.
    assert stage.said(job) == ["amd"] * 8 + ["cpu"] * 2
    seconds = farm.client.job(job).accelerators
    assert seconds["amd"] == pytest.approx(4 * seconds["cpu"], rel=0.1)


def test_unpinned_work_moves_on_when_a_vendors_last_worker_dies(farm, stage, recording):
    victim = stage.worker("victim", held=True, on="iluvatar")
    job = stage.submit(recording)
    pinned = stage.submit(SAMPLE_PATH, accelerator="iluvatar")
    wait_for(lambda: sorted(task.state for task in stage.tasks(job)) != ["ready"] * 2)
    stage.wait_until_busy("victim")
    victim.kill()
    stage.worker("heir")
    assert stage.said(job) == ["heir"] * CHUNKS
    assert farm.client.wait(pinned).error.code == "no_worker"


def test_an_idle_gpu_steals_the_tail_from_a_slow_cpu(farm, stage):
    stage.worker("slow", held=True)
    job = stage.submit(SAMPLE_PATH)
    stage.wait_until_busy("slow")
    stage.worker("quick", on="nvidia")
    assert stage.said(job) == ["quick"]
    assert list(farm.client.job(job).accelerators) == ["nvidia"]
    assert [task.failures for task in stage.tasks(job)] == [0]
    # The slow worker is none the worse, and its late result is not used.
    stage.signal("slow", "go")
    assert stage.said(stage.submit(SAMPLE_PATH, accelerator="cpu")) == ["slow"]
    assert stage.said(job) == ["quick"]


def test_no_task_waits_behind_one_that_a_cpu_cannot_abort(farm, stage):
    stage.worker("slow", held=True)
    cancelled = stage.submit(SAMPLE_PATH)
    stage.wait_until_busy("slow")
    farm.client.cancel(cancelled)
    job = stage.submit(SAMPLE_PATH)
    wait_for(lambda: [task.state for task in stage.tasks(job)] == ["sent"])
    stage.worker("quick", on="nvidia")
    assert stage.said(job) == ["quick"]


def test_a_gpu_leaves_a_task_that_is_pinned_to_the_cpu(stage):
    stage.worker("slow", held=True)
    pinned = stage.submit(SAMPLE_PATH, accelerator="cpu")
    stage.wait_until_busy("slow")
    stage.worker("slower", held=True)
    later = stage.submit(SAMPLE_PATH)
    stage.wait_until_busy("slower")
    stage.worker("quick", on="nvidia")
    assert stage.said(later) == ["quick"]
    stage.signal("slow", "go")
    assert stage.said(pinned) == ["slow"]


def test_a_lost_engine_ends_its_worker_and_its_task_goes_elsewhere(stage):
    worker = stage.worker("broken", held=True, on="nvidia")
    job = stage.submit(SAMPLE_PATH)
    stage.wait_until_busy("broken")
    stage.worker("heir")
    stage.signal("broken", "die")
    assert worker.wait() == EXIT_BROKEN
    assert (stage.folder / "broken" / "closed").exists()
    assert stage.said(job) == ["heir"]


def test_cancelling_a_job_aborts_its_call(farm, stage):
    stage.worker("gpu", held=True, on="nvidia")
    job = stage.submit(SAMPLE_PATH)
    stage.wait_until_busy("gpu")
    farm.client.cancel(job)
    wait_for((stage.folder / "gpu" / "aborted").exists)
    stage.signal("gpu", "go")
    assert stage.said(stage.submit(SAMPLE_PATH)) == ["gpu"]
