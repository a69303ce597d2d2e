"""Starts scripted workers on a real farm, and cues them."""

import multiprocessing
import os
import signal
from uuid import uuid4

from sqlalchemy import select

from stenofarm.models import fleet
from stenofarm.models.tables import Task
from tests.support import media
from tests.support.farm import PATIENCE_SECONDS, wait_for
from tests.support.scripted import diarizer, recogniser

# In the `recording` fixture, which so has two tasks.
CHUNKS = 10
CUT_AHEAD = 50


class Forked:
    """A worker's process. Forking it from one that has done the imports saves seconds each time."""

    def __init__(self, *arguments):
        forks = multiprocessing.get_context("forkserver")
        forks.set_forkserver_preload(
            [recogniser.__name__, "celery.worker.consumer", "kombu.transport.redis"]
        )
        self._process = forks.Process(target=recogniser.join, args=arguments)
        self._process.start()
        self.pid, self.kill, self.terminate = (
            self._process.pid,
            self._process.kill,
            self._process.terminate,
        )

    def send_signal(self, number):
        if self._process.is_alive():
            os.kill(self.pid, number)

    def wait(self):
        self._process.join(PATIENCE_SECONDS)
        assert not self._process.is_alive()
        return self._process.exitcode

    def close(self):
        self.send_signal(signal.SIGCONT)
        self.send_signal(signal.SIGINT)
        self.wait()


class ScriptedWorkers:
    """Scripted workers for a model that no other test uses."""

    def __init__(self, farm, folder, stack):
        self.farm, self.folder, self.stack = farm, folder, stack
        self.model = f"scripted/{uuid4().hex}"

    def worker(self, name, held=False, on="cpu", model=None, family="whisper", slots=1):
        script = self._script(name, held)
        return self._start(
            self.ready, recogniser.serve, slots, script, model or self.model, on, family
        )

    def diarizer(self, name, held=False):
        return self._start(self._in_stages, diarizer.serve, self._script(name, held))

    def _script(self, name, held):
        script = self.folder / name
        script.mkdir()
        if not held:
            (script / "go").touch()
        return script

    def _start(self, listing, *call):
        child = Forked(self.farm.env, *call)
        self.stack.callback(child.close)
        wait_for(lambda: any(w.id.endswith(f":{child.pid}") for w in listing()))
        return child

    def _in_stages(self):
        with self.farm.inside.database.transaction() as session:
            return fleet.stage_workers(session)

    def ready(self):
        return [worker for worker in self.farm.client.fleet().workers if worker.state == "ready"]

    def submit(self, path, **options):
        return self.farm.client.submit(path, **{"model": self.model, **options}).id

    def wait_until_busy(self, name):
        wait_for(lambda: list((self.folder / name).glob("started-*")))

    def signal(self, name, cue):
        (self.folder / name / cue).touch()

    def say(self, name, *lines):
        (self.folder / name / "lines").write_text("\n".join(lines))

    def tasks(self, job_id, kind="transcribe"):
        query = select(Task).where(Task.job_id == job_id, Task.kind == kind)
        with self.farm.inside.database.transaction() as session:
            return list(session.scalars(query.order_by(Task.ordinal)))

    def said(self, job_id):
        return media.plain_words(self.farm.client.result(job_id).text)
