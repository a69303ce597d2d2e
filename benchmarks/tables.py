"""What submit, poll and dispatch cost with 100,000 jobs in the tables, beside 100.

Two farms share one PostgreSQL, Valkey and Garage, and take turns. In each, five tenants have half
of their jobs completed, a quarter waiting for prepare and a quarter waiting for a model.
"""

import argparse
import socket
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from random import Random

import httpx2
from sqlalchemy import text

from stenofarm.farm import Farm
from stenofarm.local.data_dir import lock_data_dir
from stenofarm.local.services import run_services
from stenofarm.local.supervisor import stenofarm_command
from stenofarm.models import chunks, fleet, jobs, tasks, tenants
from stenofarm.models.tables import new_id
from stenofarm.settings import Settings, load_settings
from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.timebase import Span, to_samples
from stenofarm.workers.scheduler.dispatcher import Dispatcher
from stenofarm.workers.scheduler.maintenance import Recovery
from tests.support.farm import environment, process
from tests.support.load.rows import multiply

MODEL = "whisper-small"
TENANTS = ("default", "b", "c", "d", "e")
# Of each tenant's jobs.
MIX = {"completed": 2, "unprepared": 1, "prepared": 1}
FOR_EVER_SECONDS = 86400


class Subject:
    """A farm with a real API. Its dispatcher is called from here, and its workers are only rows."""

    def __init__(self, farm: Farm, http: httpx2.Client, size: int) -> None:
        self.farm, self.http, self.random = farm, http, Random(0)
        for tenant in TENANTS:
            for state, share in MIX.items():
                count = size * share // sum(MIX.values()) // len(TENANTS)
                multiply(farm.database, self._pattern(tenant, state), count - 1)
        with farm.database.transaction() as session:
            self.ids = session.scalars(text("SELECT id FROM jobs WHERE tenant = 'default'")).all()
            self.size = session.scalar(text("SELECT count(*) FROM jobs"))
            facts = {"model": MODEL, "accelerator": "cpu", "slots": 2, "state": "ready"}
            fleet.register_model_worker(session, "model", FOR_EVER_SECONDS, **facts)
            fleet.register_stage_worker(session, "prepare", FOR_EVER_SECONDS, "prepare", 2)
        self.dispatcher, self.recovery = Dispatcher(farm), Recovery(farm)

    def _pattern(self, tenant: str, state: str) -> str:
        with self.farm.database.transaction() as session:
            tenants.ensure_tenant(session, tenant)
            job = jobs.create(
                session, id=new_id("job"), tenant=tenant, model=MODEL, stored_options={}
            )
            if state != "unprepared":
                batch = chunks.ChunkBatch("none", 0, [Span(0, to_samples(30))])
                chunks.enqueue(session, job, 0, batch, 1.0)
            if state == "completed":
                tasks.enqueue(session, job, "reduce")
                jobs.complete(session, job, "")
            session.flush()
            done = "UPDATE tasks SET state = 'done' WHERE job_id = :id AND (kind = :kind OR :all)"
            kind = "prepare" if state == "prepared" else ""
            session.execute(text(done), {"id": job.id, "kind": kind, "all": state == "completed"})
        return job.id

    def submit(self) -> float:
        files = {"file": SAMPLE_PATH.read_bytes()}
        seconds, reply = _timed(lambda: self.http.post("/v1/jobs", files=files))
        self._sql("DELETE FROM jobs WHERE id = :id", id=reply.raise_for_status().json()["id"])
        return seconds

    def poll(self) -> float:
        path = f"/v1/jobs/{self.random.choice(self.ids)}"
        return _timed(lambda: self.http.get(path).raise_for_status())[0]

    def dispatch(self) -> float:
        """A round that fills two slots of a model and two of prepare. Sweeps come later."""
        seconds, _ = _timed(self.dispatcher.send)
        assert self._sql("UPDATE tasks SET state = 'ready' WHERE state = 'sent'") == 4
        return seconds

    def sweep(self) -> float:
        """What the dispatcher does once a second besides."""
        return _timed(lambda: self.dispatcher.sweep(self.recovery))[0]

    def _sql(self, statement: str, **values: object) -> int:
        with self.farm.database.transaction() as session:
            return session.execute(text(statement), values).rowcount


def _timed(action: Callable[[], object]) -> tuple[float, object]:
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


@contextmanager
def _subject(services: dict[str, str], size: int) -> Iterator[Subject]:
    name, key = f"jobs{size}", tenants.new_key()
    with closing(Farm(Settings(**services))) as first, first.database.engine.connect() as admin:
        admin.execution_options(isolation_level="AUTOCOMMIT").execute(
            text(f"CREATE DATABASE {name}")
        )
    own = {**services, "api_key": key, "model": MODEL}
    own["database_url"] = f"{services['database_url'].rpartition('/')[0]}/{name}"
    with closing(Farm(Settings(**own))) as farm, socket.create_server(("127.0.0.1", 0)) as port:
        farm.set_up()
        api = stenofarm_command("api", f"--fd={port.fileno()}")
        url, headers = (
            f"http://127.0.0.1:{port.getsockname()[1]}",
            {"Authorization": f"Bearer {key}"},
        )
        with (
            process(api, environment(**own), pass_fds=[port.fileno()], stderr=subprocess.DEVNULL),
            httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as http,
        ):
            yield Subject(farm, http, size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=200, help="the median counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as data, ExitStack() as stack:
        home = stack.enter_context(lock_data_dir(Path(data)))
        own_services = Settings.model_construct(cache_dir=load_settings().cache_dir)
        services = stack.enter_context(run_services(home, own_services)).settings
        small, large = (stack.enter_context(_subject(services, n)) for n in (100, options.jobs))
        for action in (Subject.submit, Subject.poll, Subject.dispatch, Subject.sweep):
            seconds = defaultdict(list)
            for subject in (small, large) * options.runs:
                seconds[subject].append(action(subject))
            few, many = (1000 * statistics.median(seconds[subject]) for subject in (small, large))
            print(
                f"{action.__name__:>8}: {few:.1f} ms with {small.size} jobs, "
                f"{many:.1f} ms with {large.size}: {many / few:.2f}x"
            )


if __name__ == "__main__":
    main()
