"""Starts scripted workers on a real farm, and cues them."""

import sys
from pathlib import Path
from uuid import uuid4

from sqlalchemy import select

from stenofarm.models.tables import Task
from tests import media
from tests.running import process, wait_for

# In the `recording` fixture, which so has two tasks.
CHUNKS = 10


class Stage:
    """Scripted workers for a model that no other test uses."""

    def __init__(self, farm, folder, stack):
        self.farm, self.folder, self.stack = farm, folder, stack
        self.model = f"scripted/{uuid4().hex}"

    def worker(self, name, held=False, on="cpu", model=None, family="whisper"):
        script = self.folder / name
        script.mkdir()
        if not held:
            (script / "go").touch()
        program = Path(__file__).with_name("worker.py")
        command = [sys.executable, "-P", program, script, model or self.model, on, family]
        child = self.stack.enter_context(process(command, self.farm.env))
        wait_for(lambda: any(w.id.endswith(f":{child.pid}") for w in self.ready()))
        return child

    def ready(self):
        return [worker for worker in self.farm.client.fleet().workers if worker.state == "ready"]

    def submit(self, path, **options):
        return self.farm.client.submit(path, **{"model": self.model, **options}).id

    def wait_until_busy(self, name):
        wait_for(lambda: list((self.folder / name).glob("started-*")))

    def signal(self, name, cue):
        (self.folder / name / cue).touch()

    def tasks(self, job_id):
        query = select(Task).where(Task.job_id == job_id, Task.kind == "transcribe")
        with self.farm.inside.database.transaction() as session:
            return list(session.scalars(query.order_by(Task.ordinal)))

    def said(self, job_id):
        return media.plain_words(self.farm.client.result(job_id).text)
