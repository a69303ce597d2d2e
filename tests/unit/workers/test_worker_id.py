import os
import subprocess
import sys

from stenofarm.models import fleet


def id_in_another_process(**env):
    code = "from stenofarm.models.fleet import worker_id; print(worker_id(1), end='')"
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | env, text=True)


def test_only_a_supervisor_and_its_child_agree_on_the_id_of_one_hostname_and_pid():
    assert id_in_another_process() != fleet.worker_id(1)
    assert id_in_another_process(**fleet.SUPERVISED_ENV) == fleet.worker_id(1)
