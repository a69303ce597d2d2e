"""Routing between real Celery workers that carry different tags."""

import pytest

from stenofarm.client import StenofarmError
from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.workers.process.leases import EXIT_BROKEN
from tests.support.farm import wait_for
from tests.support.scripted.workers import CHUNKS


def test_a_pinned_job_goes_only_to_its_kind(farm, scripted, recording):
    for kind in ("cpu", "nvidia", "metax"):
        scripted.worker(kind, on=kind)
    fleet = {(w.accelerator, w.slots) for w in scripted.ready() if w.model == scripted.model}
    assert fleet == {("cpu", 1), ("nvidia", 1), ("metax", 1)}
    pins = {"cpu": {"cpu"}, "NVIDIA": {"nvidia"}, "metax": {"metax"}, "gpu": {"nvidia", "metax"}}
    jobs = {pin: scripted.submit(recording, accelerator=pin) for pin in pins}
    for pin, job in jobs.items():
        said = scripted.said(job)
        assert len(said) == CHUNKS
        assert set(farm.client.job(job).accelerators) == set(said) <= pins[pin]


def test_a_job_pinned_to_an_absent_kind_says_so_and_holds_up_no_other(farm, scripted):
    scripted.worker("cpu")
    pinned = scripted.submit(SAMPLE_PATH, accelerator="ascend")
    assert scripted.said(scripted.submit(SAMPLE_PATH)) == ["cpu"]
    assert farm.client.job(pinned).message.endswith(f"serves {scripted.model} on ascend.")
    error = farm.client.wait(pinned).error
    assert error.code == "no_worker"
    assert "on ascend" in error.message


def test_an_unknown_kind_is_refused_with_the_choices(scripted):
    with pytest.raises(StenofarmError, match=r"accelerator.*nvidia") as refusal:
        scripted.submit(SAMPLE_PATH, accelerator="cuda")
    assert refusal.value.code == "invalid_option"


def test_kinds_share_a_job_and_it_shows_who_did_what(farm, scripted, recording):
    scripted.worker("cpu", held=True)
    scripted.worker("amd", held=True, on="amd")
    job = scripted.submit(recording)
    scripted.wait_until_busy("amd")
    scripted.wait_until_busy("cpu")
    scripted.signal("cpu", "go")
    wait_for(lambda: farm.client.job(job).accelerators)
    scripted.signal("amd", "go")
    # The faster kind is served first.
    assert scripted.said(job) == ["amd"] * 8 + ["cpu"] * 2
    seconds = farm.client.job(job).accelerators
    assert seconds["amd"] == pytest.approx(4 * seconds["cpu"], rel=0.1)


def test_unpinned_work_moves_on_when_a_vendors_last_worker_dies(farm, scripted, recording):
    victim = scripted.worker("victim", held=True, on="iluvatar")
    job = scripted.submit(recording)
    pinned = scripted.submit(SAMPLE_PATH, accelerator="iluvatar")
    wait_for(lambda: sorted(task.state for task in scripted.tasks(job)) != ["ready"] * 2)
    scripted.wait_until_busy("victim")
    victim.kill()
    scripted.worker("heir")
    assert scripted.said(job) == ["heir"] * CHUNKS
    assert farm.client.wait(pinned).error.code == "no_worker"


def test_an_idle_gpu_steals_the_tail_from_a_slow_cpu(farm, scripted):
    scripted.worker("slow", held=True)
    job = scripted.submit(SAMPLE_PATH)
    scripted.wait_until_busy("slow")
    scripted.worker("quick", on="nvidia")
    assert scripted.said(job) == ["quick"]
    assert list(farm.client.job(job).accelerators) == ["nvidia"]
    assert [task.failures for task in scripted.tasks(job)] == [0]
    # The slow worker is none the worse, and its late result is not used.
    scripted.signal("slow", "go")
    assert scripted.said(scripted.submit(SAMPLE_PATH, accelerator="cpu")) == ["slow"]
    assert scripted.said(job) == ["quick"]


def test_no_task_waits_behind_one_that_a_cpu_cannot_abort(farm, scripted):
    scripted.worker("slow", held=True)
    cancelled = scripted.submit(SAMPLE_PATH)
    scripted.wait_until_busy("slow")
    farm.client.cancel(cancelled)
    job = scripted.submit(SAMPLE_PATH)
    wait_for(lambda: [task.state for task in scripted.tasks(job)] == ["sent"])
    scripted.worker("quick", on="nvidia")
    assert scripted.said(job) == ["quick"]


def test_a_gpu_leaves_a_task_that_is_pinned_to_the_cpu(scripted):
    scripted.worker("slow", held=True)
    pinned = scripted.submit(SAMPLE_PATH, accelerator="cpu")
    scripted.wait_until_busy("slow")
    scripted.worker("slower", held=True)
    later = scripted.submit(SAMPLE_PATH)
    scripted.wait_until_busy("slower")
    scripted.worker("quick", on="nvidia")
    assert scripted.said(later) == ["quick"]
    scripted.signal("slow", "go")
    assert scripted.said(pinned) == ["slow"]


def test_a_lost_engine_ends_its_worker_and_its_task_goes_elsewhere(scripted):
    worker = scripted.worker("broken", held=True, on="nvidia")
    job = scripted.submit(SAMPLE_PATH)
    scripted.wait_until_busy("broken")
    scripted.worker("heir")
    scripted.signal("broken", "die")
    assert worker.wait() == EXIT_BROKEN
    assert (scripted.folder / "broken" / "closed").exists()
    assert scripted.said(job) == ["heir"]


def test_cancelling_a_job_aborts_its_call(farm, scripted):
    scripted.worker("gpu", held=True, on="nvidia")
    job = scripted.submit(SAMPLE_PATH)
    scripted.wait_until_busy("gpu")
    farm.client.cancel(job)
    wait_for((scripted.folder / "gpu" / "aborted").exists)
    scripted.signal("gpu", "go")
    assert scripted.said(scripted.submit(SAMPLE_PATH)) == ["gpu"]
