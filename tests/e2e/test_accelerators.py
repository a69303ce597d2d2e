"""The commands on a machine with three made-up GPUs, whose vLLM is absent or too old."""

import os

import pytest

from stenofarm.speech.sample import SAMPLE_PATH
from tests.support import machines, media
from tests.support.farm import environment, run

OLD_VLLM = {
    "vllm/__init__.py": """
import os
__version__ = "0.9"
# One write, on a line of its own: the workers share their stderr.
os.write(2, f"\\nsees {os.environ['CUDA_VISIBLE_DEVICES']} only\\n".encode())
def SamplingParams(extra_args, output_kind): ...
""",
    "vllm/platforms.py": "class current_platform: device_type = 'cuda'",
}
NO_VLLM = {"sitecustomize.py": "import sys; sys.modules['vllm'] = None"}


@pytest.fixture
def machine_with(tmp_path):
    def build(vendor, python_files):
        machine = machines.FakeMachine(tmp_path)
        vendor(machine)
        for name, text in python_files.items():
            machine.write(f"python/{name}", text)
        path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
        return {"PATH": path, "PYTHONPATH": str(tmp_path / "python"), "STENOFARM_ACCELERATOR": ""}

    return build


@pytest.mark.parametrize(
    ("options", "variables", "views"),
    [
        ([], {}, ["0", "1", "2"]),
        ([], {"CUDA_VISIBLE_DEVICES": "2,0"}, ["0", "2"]),
        (["--topology=sharded"], {}, ["0,1,2"]),
    ],
)
def test_each_worker_sees_its_devices_and_names_what_vllm_lacks(
    farm, machine_with, options, variables, views
):
    env = farm.env | machine_with(machines.nvidia, OLD_VLLM) | variables
    worker = run("worker", *options, env=env)
    assert worker.returncode == 1
    lines = worker.stderr.splitlines()
    assert sorted({line.split()[1] for line in lines if line.startswith("sees")}) == views
    assert "vLLM 0.9 lacks" in worker.stderr
    assert "SamplingParams(logprob_token_ids)" in worker.stderr
    assert "extra_args" not in worker.stderr


@pytest.mark.parametrize(
    ("vendor", "advice"), [(machines.nvidia, "make gpu"), (machines.metax, "vllm-metax")]
)
def test_a_worker_without_vllm_says_what_to_install(farm, machine_with, vendor, advice):
    worker = run("worker", env=farm.env | machine_with(vendor, NO_VLLM))
    assert worker.returncode == 1
    assert advice in worker.stderr
    assert "STENOFARM_ACCELERATOR=cpu" in worker.stderr


def test_a_local_farm_without_vllm_says_so_and_uses_the_cpu(machine_with):
    env = environment(machine_with(machines.nvidia, NO_VLLM))
    done = run("transcribe", SAMPLE_PATH, "--model=whisper-tiny", env=env)
    assert media.plain_words(done.stdout) == media.SAMPLE_WORDS
    assert "Using the CPU" in done.stderr
    assert "make gpu" in done.stderr
