"""The harm that is done to a farm. Every process here was started by the run itself."""

import signal
import time
from contextlib import contextmanager, suppress
from functools import partial

import psutil
import redis

LEASE_SECONDS = 4
# Some end within a lease, and some outlast it and the database's patience with a transaction.
SPELLS = (1, 3, 6, 12)
AIM_SECONDS = 3
# The words in each one's command, and the kind of task that it runs.
WORKERS = {"--model": "transcribe", "prepare": "prepare", "reduce": "reduce", "deliver": "deliver"}
PARTS = ("dispatcher", " api ")
SERVICES = ("valkey", "bin/postgres", "garage")


class Faults:
    def __init__(self, farm, twins, scratch, random, longest):
        """`twins` are the second API and dispatcher, which the farm does not supervise."""
        self.farm, self.twins, self.scratch, self.random = farm, twins, scratch, random
        self.spells = [spell for spell in SPELLS if spell <= longest]

    def draw(self, count):
        """Each round harms every target once, in a way that it has not been harmed lately."""
        ways = {name: [self.kill, self.freeze, self.drain] for name in (*WORKERS, *PARTS)}
        ways |= {name: [self.take_away, self.freeze] for name in SERVICES}
        ways["queues"] = [self.flush]
        if self.scratch:
            ways["scratch"] = [self.fill]
        for choices in ways.values():
            self.random.shuffle(choices)
        plan = []
        for turn in range(count // len(ways) + 1):
            for name in self.random.sample(list(ways), len(ways)):
                harm = ways[name][turn % len(ways[name])]
                seconds, pick = self.random.choice(self.spells), self.random.random()
                plan.append(
                    (f"{harm.__name__} {name.strip(' -')}", partial(harm, name, seconds, pick))
                )
        return plan[:count]

    def kill(self, name, _, pick):
        self._aim(name, pick).kill()

    def drain(self, name, _, pick):
        self._aim(name, pick).terminate()

    def freeze(self, name, seconds, pick):
        victim = self._aim(name, pick)
        with _stopped(victim, *victim.children()):
            time.sleep(seconds)

    def take_away(self, name, seconds, pick):
        """The supervisor is held, or it would start the service again at once."""
        victim = self._aim(name, pick)
        with _stopped(psutil.Process(self.farm.up.pid)):
            _signal([victim, *victim.children()], signal.SIGKILL)
            time.sleep(seconds)

    def flush(self, _, seconds, __):
        """Messages wait only for moments, so it takes many flushes to catch one."""
        deadline = time.monotonic() + seconds
        with redis.Redis.from_url(self.farm.settings.broker_url) as broker:
            while time.monotonic() < deadline:
                with suppress(redis.ConnectionError):
                    broker.flushall()
                time.sleep(0.01)

    def fill(self, _, seconds, __):
        ballast = self.scratch / "ballast"
        with suppress(OSError):
            ballast.write_bytes(bytes(8 * 2**20))
        assert psutil.disk_usage(str(self.scratch)).free == 0
        time.sleep(seconds)
        ballast.unlink()

    def _aim(self, name, pick):
        """Choose a process, and if it can be had in time, one that is in the middle of a task."""
        deadline = time.monotonic() + AIM_SECONDS
        while True:
            ours = [*psutil.Process(self.farm.up.pid).children(), *self.twins.processes()]
            able = [process for process in ours if name in _command(process)]
            busy = [process for process in able if process.pid in self._running(name)]
            if busy or (able and (name not in WORKERS or time.monotonic() > deadline)):
                return (busy or able)[int(pick * len(busy or able))]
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
