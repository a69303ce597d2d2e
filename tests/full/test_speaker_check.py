"""The speaker networks' self-check passes the real ones, and fails them once they are damaged."""

import json
import shutil

import huggingface_hub as hub
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from typer.testing import CliRunner

from stenofarm import logs
from stenofarm.cli.commands import doctor
from stenofarm.cli.main import app
from stenofarm.diarization.networks import OnnxNetworks
from stenofarm.diarization.selfcheck import VOICES_PATH, check_networks
from stenofarm.errors import FarmError
from stenofarm.local.supervisor import stenofarm_command
from stenofarm.speech.sample import read_sample
from tests.full.speaker_weights import EXPORT, METADATA, speaker_weights
from tests.support.farm import process, running_farm, wait_for


def load(folder):
    return OnnxNetworks(folder / "segmentation.onnx", folder / "embedding.onnx")


def altered(folder, network, change):
    """Fill `folder` with the real networks, after `change` has had one of them."""
    shutil.copytree(speaker_weights(), folder, dirs_exist_ok=True)
    change(model := onnx.load(folder / f"{network}.onnx"))
    onnx.save(model, folder / f"{network}.onnx")
    return folder


def weights(replace):
    def change(model):
        for tensor in model.graph.initializer:
            if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 1:
                values = replace(numpy_helper.to_array(tensor)).astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))

    return change


def inputs(operator, operand, **attributes):
    """Put an operator before the network, which then expects other input than it is given."""

    def change(model):
        graph, name = model.graph, model.graph.input[0].name
        graph.input[0].name = "given"
        graph.initializer.append(numpy_helper.from_array(operand, "operand"))
        graph.node.insert(0, helper.make_node(operator, ["given", "operand"], [name], **attributes))

    return change


def shuffled(values):
    return np.random.default_rng(0).permutation(values.ravel()).reshape(values.shape)


@pytest.fixture(scope="module")
def real():
    return load(speaker_weights())


def test_the_real_networks_pass(real):
    assert "tell two bundled voices apart" in check_networks(real)


FAULTS = {
    "random weights": weights(shuffled),
    "constant weights": weights(np.zeros_like),
    "NaN": weights(lambda values: values * np.nan),
}


@pytest.mark.parametrize(
    ("network", "change"),
    [
        *(
            pytest.param(network, change, id=f"{network}, {name}")
            for network in ("segmentation", "embedding")
            for name, change in FAULTS.items()
        ),
        pytest.param("embedding", inputs("Mul", np.float32([10 / np.log(10)])), id="decibels"),
        pytest.param("embedding", inputs("Gather", np.arange(80)[::-1], axis=2), id="bins' order"),
        pytest.param("embedding", inputs("Reshape", np.array([1, 200, 80])), id="one length"),
    ],
)
def test_a_faulty_network_fails_and_is_named(tmp_path, network, change):
    networks = load(altered(tmp_path, network, change))
    with pytest.raises(FarmError, match=f"{network} network failed its check") as refusal:
        check_networks(networks)
    assert refusal.value.code == "self_check_failed"


@pytest.mark.parametrize(
    "declared",
    [{"normalize_samples": "0"}, {"feature_normalize_type": ""}],
    ids=str,
)
def test_a_file_that_declares_other_features_is_refused(tmp_path, declared):
    altered(tmp_path, "embedding", lambda m: helper.set_model_props(m, METADATA | declared))
    with pytest.raises(FarmError, match=f"its metadata gives {next(iter(declared))} as"):
        load(tmp_path)


def test_an_export_of_fixed_length_without_metadata_passes_with_its_own_identity(tmp_path, real):
    def change(model):
        assert model.graph.input[0].name == EXPORT["input_names"][0]
        model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 200
        del model.metadata_props[:]

    fixed = load(altered(tmp_path, "embedding", change))
    check_networks(fixed)
    assert fixed.identity != real.identity
    # The real one embeds this at half the length. With wrong pooling the cosine is 0.93.
    a, b = (each.embed(read_sample()[5000:19000]) for each in (fixed, real))
    assert a @ b / np.linalg.norm(a) / np.linalg.norm(b) > 0.97


@pytest.fixture
def run_doctor(monkeypatch):
    """Return a function that runs `doctor` with only its check of the speaker networks."""
    steps = doctor._Checks.steps
    monkeypatch.setattr(doctor._Checks, "steps", lambda self: list(steps(self))[-1:])
    monkeypatch.setattr(logs, "configure", lambda: None)
    return lambda **env: CliRunner().invoke(app, ["doctor"], env=env)


def test_the_doctor_fails_a_faulty_network(tmp_path, run_doctor):
    folder = altered(tmp_path, "embedding", weights(shuffled))
    outcome = run_doctor(STENOFARM_SPEAKER_MODELS=str(folder))
    assert outcome.exit_code == 1
    assert "FAILED  speaker networks: The speaker embedding network" in outcome.stdout


def test_the_doctor_skips_absent_networks_but_not_an_empty_folder(
    tmp_path, run_doctor, monkeypatch
):
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    outcome = run_doctor()
    assert outcome.exit_code == 0
    assert outcome.stdout.startswith("skipped speaker networks")
    assert "offline mode is enabled" in outcome.stdout
    assert run_doctor(STENOFARM_SPEAKER_MODELS=str(tmp_path)).exit_code == 1
    assert run_doctor(STENOFARM_SPEAKER_MODELS=str(tmp_path / "elsewhere")).exit_code == 0


def test_a_worker_reports_a_faulty_network_and_recovers_without_a_restart(tmp_path):
    folder, log = altered(tmp_path / "networks", "embedding", weights(shuffled)), tmp_path / "log"
    command = stenofarm_command("worker", "--stage", "diarize")
    with (
        running_farm(tmp_path / "farm", "--model=whisper-tiny", speaker_models=folder) as farm,
        log.open("w") as file,
        process(command, farm.env, stderr=file) as worker,
    ):
        wait_for(lambda: log.read_text().endswith("\n"))
        assert json.loads(log.read_text().splitlines()[0])["code"] == "self_check_failed"
        wait_for(lambda: farm.sql("SELECT 1 FROM stage_workers WHERE stage = 'diarize'"))
        job = farm.client.wait(farm.client.submit(VOICES_PATH, diarize=True).id)
        (warning,) = (each for each in job.warnings if each.code == "diarization_failed")
        assert job.status == "completed"
        assert "embedding network failed its check" in warning.message

        shutil.copy(speaker_weights() / "embedding.onnx", folder)
        farm.client.retry(job.id)
        assert {each.speaker for each in farm.client.result(job.id).segments} == {"A", "B"}
        assert worker.poll() is None
