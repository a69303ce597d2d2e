"""Two machines on one cable, made of network namespaces. Neither can reach anything else."""

import ctypes
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.farm import wait_for

_CLONE_NEWNET = 0x40000000


@dataclass(frozen=True)
class Machine:
    name: str
    ipv4: str
    ipv6: str

    def ip(self, command):
        arguments = ["ip", "-n", self.name, *command.split()]
        return subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True).stdout

    @contextmanager
    def entered(self):
        """The sockets and the processes that this thread makes meanwhile are on the machine."""
        with Path("/proc/thread-self/ns/net").open() as before:
            with Path("/run/netns", self.name).open() as namespace:
                _enter(namespace)
            try:
                yield
            finally:
                _enter(before)


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


@contextmanager
def two_machines():
    if not shutil.which("ip"):
        pytest.skip("network namespaces need iproute2")
    machines = [Machine(f"stenofarm-{os.getpid()}-{n}", f"10.83.0.{n}", f"fd83::{n}") for n in "12"]
    first, second = machines
    with ExitStack() as stack:
        for machine in machines:
            made = subprocess.run(["ip", "netns", "add", machine.name], capture_output=True)
            if made.returncode:
                pytest.skip(f"cannot make a network namespace: {made.stderr.decode().strip()}")
            stack.callback(subprocess.run, ["ip", "netns", "delete", machine.name], check=True)
        try:
            first.ip(f"link add cable type veth peer name cable netns {second.name}")
        except subprocess.CalledProcessError:
            pytest.skip("this kernel cannot make a veth pair")
        for machine in machines:
            machine.ip(f"address add {machine.ipv4}/24 dev cable")
            machine.ip(f"address add {machine.ipv6}/64 dev cable nodad")
            machine.ip("link set lo up")
            machine.ip("link set cable up")
        wait_for(lambda: all("state UP" in machine.ip("link show cable") for machine in machines))
        yield first, second
