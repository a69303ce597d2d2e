"""The faults that are injected into a farm. Every process here was started by the run itself."""

import signal
import time
from contextlib import contextmanager, suppress
from functools import partial

import psutil
import redis

from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.disks import fill

LEASE_SECONDS = 4
# Some end within a lease, and some outlast it and the database's patience with a transaction.
DURATIONS = (1, 3, 6, 12)
PICK_SECONDS = 3
# The words in each one's command, and the kind of task that it runs.
WORKERS = {"--model": "transcribe", **{s: s for s in ("prepare", "diarize", "reduce", "deliver")}}
PARTS = ("dispatcher", " api ")
POSTGRES, VALKEY = "bin/postgres", "valkey"
SERVICES = (POSTGRES, VALKEY, "garage")


class Faults:
    def __init__(self, farm, replicas, pairs, disks, random, longest):
        """`replicas` are the second API and dispatcher, which the farm does not supervise.

        `pairs` has the services that are replicated, and `disks` the folders that may be filled.
        """
        self.farm, self.replicas, self.pairs, self.disks = farm, replicas, pairs, disks
        self.random = random
        self.durations = [duration for duration in DURATIONS if duration <= longest]

    def draw(self, count):
        """Plan faults in rounds. Each hits every target once, in a way not used on it lately."""
        ways = {name: [self.kill, self.freeze, self.drain] for name in (*WORKERS, *PARTS)}
        ways |= {name: [self.stop_service, self.freeze] for name in SERVICES}
        ways["queues"] = [self.flush]
        ways |= {f"to {name}": [self.fail_over] for name in self.pairs}
        ways |= {name: [self.fill] for name in self.disks}
        for choices in ways.values():
            self.random.shuffle(choices)
        plan = []
        for turn in range(count // len(ways) + 1):
            for name in self.random.sample(list(ways), len(ways)):
                inject = ways[name][turn % len(ways[name])]
                seconds, pick = self.random.choice(self.durations), self.random.random()
                plan.append(
                    (f"{inject.__name__} {name.strip(' -')}", partial(inject, name, seconds, pick))
                )
        return plan[:count]

    def kill(self, name, _, pick):
        self._pick_process(name, pick).kill()

    def drain(self, name, _, pick):
        self._pick_process(name, pick).terminate()

    def freeze(self, name, seconds, pick):
        victim = self._pick_process(name, pick)
        with _stopped(victim, *victim.children()):
            time.sleep(seconds)

    def stop_service(self, name, seconds, pick):
        """The supervisor is held, or it would start the service again at once."""
        victim = self._pick_process(name, pick)
        with _stopped(psutil.Process(self.farm.up.pid)):
            _signal([victim, *victim.children()], signal.SIGKILL)
            time.sleep(seconds)
        if name in self.pairs:
            self.pairs[name].restart()

    def fail_over(self, name, seconds, _):
        """The address follows late, as a DNS name does, and leads to a replica meanwhile."""
        pair = self.pairs[name.removeprefix("to ")]
        pair.fail_over(move_endpoint=False)
        time.sleep(seconds)
        pair.move_endpoint()

    def flush(self, _, seconds, __):
        """Messages wait only for moments, so it takes many flushes to catch one."""
        deadline = time.monotonic() + seconds
        with redis.Redis.from_url(self.farm.settings.broker_url) as broker:
            while time.monotonic() < deadline:
                with suppress(redis.ConnectionError):
                    broker.flushall()
                time.sleep(0.01)

    def fill(self, name, seconds, _):
        filler = self.disks[name] / "filler"
        fill(filler)
        time.sleep(seconds)
        filler.unlink()

    def _pick_process(self, name, pick):
        """Choose a process, and if it can be had in time, one that is in the middle of a task."""
        if name in self.pairs:
            return psutil.Process(self.pairs[name].primary_pid)
        deadline = time.monotonic() + PICK_SECONDS
        if name == "diarize":
            # It runs on demand.
            self.farm.client.submit(SAMPLE_PATH, diarize=True)
        while True:
            ours = [*psutil.Process(self.farm.up.pid).children(), *self.replicas.processes()]
            candidates = [process for process in ours if name in _command(process)]
            busy = [process for process in candidates if process.pid in self._running(name)]
            if busy or (candidates and (name not in WORKERS or time.monotonic() > deadline)):
                return (busy or candidates)[int(pick * len(busy or candidates))]
            time.sleep(0.01)

    def _running(self, name):
        with suppress(Exception):
            query = "SELECT worker FROM tasks WHERE state = 'running' AND kind = :kind"
            rows = self.farm.sql(query, kind=WORKERS[name])
            return {int(worker.rpartition(":")[2]) for (worker,) in rows}
        return set()


def _command(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextmanager
def _stopped(*processes):
    _signal(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(processes, signal.SIGCONT)
