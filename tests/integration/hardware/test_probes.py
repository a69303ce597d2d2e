from contextlib import suppress

import psutil

from stenofarm.hardware.detection import describe
from tests.support import machines
from tests.support.farm import is_gone, wait_for


def test_a_hung_tool_is_ended_with_its_children(tmp_path):
    machine = machines.FakeMachine(tmp_path)
    machines.nvidia(machine)
    # Longer than a test may take.
    machine.script("nvidia-smi", f"/bin/sleep 1000 & echo $! > {machine.root}/pid; wait")
    assert describe(machine.detect(timeout_s=1)) == "3 x NVIDIA GPU, memory unknown"
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(int((machine.root / "pid").read_text()))
        wait_for(lambda: is_gone(child))
