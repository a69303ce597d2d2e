"""Each case is a process of its own, since signals and alarms belong to a whole process."""

import signal
import subprocess
import sys

import pytest

from tests.support.farm import PATIENCE_SECONDS

PROGRAM = """
import signal, sys
from stenofarm.signals import StopRequested, stop_on_signal

def signalled():
    signal.raise_signal(signal.SIGTERM)

def replaced():
    try:
        try:
            signalled()
        finally:
            raise OSError
    except OSError:
        pass

class dropped:
    def __del__(self):
        signalled()

def cleaned_up():
    try:
        signalled()
    finally:
        signal.raise_signal(signal.SIGINT)
        try:
            raise OSError
        except OSError:
            signal.raise_signal(signal.SIGALRM)
        print("cleaned up")

def signalled_on_leaving():
    restore = signal.signal
    def signalled_first(number, handler):
        signal.signal = restore
        signalled()
        return restore(number, handler)
    signal.signal = signalled_first

try:
    with stop_on_signal():
        globals()[sys.argv[1]]()
        while sys.argv[2] == "waits":
            signal.pause()
except StopRequested as request:
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    assert signal.getsignal(signal.SIGALRM) == signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    sys.exit(request.signal)
"""


def run(case, then="waits"):
    command = [sys.executable, "-c", PROGRAM, case, then]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)


@pytest.mark.parametrize("then", ["waits", "ends"])
@pytest.mark.parametrize("fate", ["replaced", "dropped"])
def test_a_request_that_is_swallowed_is_raised_again(fate, then):
    assert run(fate, then).returncode == signal.SIGTERM


def test_a_request_that_comes_as_the_block_ends_leaves_nothing_behind():
    assert run("signalled_on_leaving", "ends").returncode == signal.SIGTERM


def test_nothing_interrupts_the_cleanup():
    result = run("cleaned_up")
    assert (result.returncode, result.stdout) == (signal.SIGTERM, "cleaned up\n")
