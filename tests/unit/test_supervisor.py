import signal

from stenofarm.local.supervisor import ChildProcess


def test_a_child_can_be_interrupted_though_its_parent_cannot():
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        child = ChildProcess("sleeper", ["sleep", "60"]).start()
    finally:
        signal.signal(signal.SIGINT, before)
    child.process.send_signal(child.stop_signal)
    assert child.process.wait() == -signal.SIGINT
