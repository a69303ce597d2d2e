"""The workers that `up` starts on demand, here as processes that only wait."""

import sys
from types import SimpleNamespace

from stenofarm.hardware.devices import Hardware
from stenofarm.local import placement
from stenofarm.local.children import Child, stop_all
from stenofarm.local.pool import WorkerPool
from stenofarm.models import fleet
from stenofarm.speech.sample import SAMPLE_PATH
from tests.running import wait_for

IDLER = [sys.executable, "-c", "import signal; signal.pause()"]


def test_workers_load_onto_a_gpu_one_at_a_time(farm, stage, monkeypatch):
    def become(child, state):
        facts = {"model": "other", "accelerator": "nvidia", "device": "", "slots": 1}
        with farm.inside.database.transaction() as session:
            fleet.report(session, fleet.worker_id(child.process.pid), 3, state=state, **facts)

    def count_after_tending():
        pool.tend()
        return len(pool.children)

    monkeypatch.setattr(placement, "worker", lambda *_, **__: Child("idler", IDLER))
    home = SimpleNamespace(log=lambda name: stage.folder / name)
    pool = WorkerPool(farm.inside, home, Hardware("nvidia"), {})
    stage.stack.callback(lambda: stop_all(pool.children))
    pool.start(stage.model, 1)
    jobs = [stage.submit(SAMPLE_PATH, model=f"{stage.model}-{n}") for n in range(2)]
    for job in jobs:
        stage.stack.callback(farm.client.cancel, job)
    wait_for(lambda: all(map(stage.tasks, jobs)))

    assert count_after_tending() == 1
    become(pool.children[0], "ready")
    assert count_after_tending() == 2
    become(pool.children[1], "loading")
    assert count_after_tending() == 2
    become(pool.children[1], "ready")
    assert count_after_tending() == 3
