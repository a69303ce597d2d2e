from contextlib import closing
from functools import cache

import numpy as np
import pytest

from stenofarm.speech.registry import Checkpoint, open_checkpoint
from stenofarm.speech.runtimes.gpu.memory import GpuOptions
from stenofarm.speech.runtimes.gpu.runtime import GpuRuntime
from stenofarm.speech.runtimes.rust import RustRuntime
from stenofarm.speech.sample import SAMPLE_TEXT, read_sample
from tests.contract.subjects import RATE, generate, qwen3, subjects, whisper
from tests.support import filters, vllm_cpu
from tests.support.qwen3 import write_aligner
from tests.support.qwen3.edits import lively

# On a real device, five engines are loaded at once.
MEMORY_SHARE = 0.15


@pytest.fixture(scope="session")
def plugins(tmp_path_factory):
    """A folder on the path, which vLLM's processes inherit."""
    scratch = tmp_path_factory.mktemp("plugins")
    filters.install(scratch)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(scratch)
        yield scratch


@pytest.fixture(scope="session")
def start_vllm(plugins):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in vllm_cpu.variables(plugins).items():
            patch.setenv(name, value)
        yield lambda **options: GpuRuntime(
            vllm_cpu.HARDWARE, GpuOptions(MEMORY_SHARE, MEMORY_SHARE, eager=True, **options)
        )


@pytest.fixture(scope="session")
def vllm(start_vllm):
    with closing(start_vllm()) as runtime:
        runtime.use_vllm()
        yield runtime


@pytest.fixture(scope="session")
def load(request):
    """Each network is loaded once, since vLLM takes most of a minute to start."""

    @cache
    def load(backend, folder):
        runtime = RustRuntime() if backend == "rust" else request.getfixturevalue(backend)
        return open_checkpoint(folder, folder.name, Checkpoint).load_backend(runtime)

    return load


@pytest.fixture(scope="session")
def speakers(tiny_folder, tmp_path_factory):
    """By family, a model that says the sample's text when given the sample."""
    built = qwen3(tmp_path_factory.mktemp("qwen3"), says=SAMPLE_TEXT)
    return {"whisper": whisper(tiny_folder), "qwen3": built}


@pytest.fixture(scope="session")
def random_models(speakers, tmp_path_factory):
    """These say something else for each chunk, which a Qwen3 built to say a text does not."""
    return speakers | {"qwen3": qwen3(tmp_path_factory.mktemp("qwen3"), edits=[lively])}


@pytest.fixture(scope="session")
def aligner_folder(tmp_path_factory):
    return write_aligner(tmp_path_factory.mktemp("aligner"), edits=[lively])


@pytest.fixture(scope="module", params=subjects())
def subject(request):
    return request.param


@pytest.fixture(scope="module")
def model(subject, speakers):
    return speakers[subject[1]]


@pytest.fixture(scope="module")
def random_model(subject, random_models):
    return random_models[subject[1]]


@pytest.fixture(scope="module")
def backend(load, subject, model):
    return load(subject[0], model.folder)


@pytest.fixture(scope="module")
def speech():
    return read_sample()


@pytest.fixture(scope="module")
def chunks(speech):
    """Of different lengths, so that their sequences leave a batch at different steps."""
    return [speech, speech[: 3 * RATE], speech[3 * RATE :], np.zeros(RATE, np.float32)]


@pytest.fixture(scope="module")
def clip(backend, speech):
    return backend.open([speech])[0]


@pytest.fixture(scope="module")
def say(backend, model, clip):
    return lambda **changes: generate(backend, model, clip, **changes)


@pytest.fixture(scope="module")
def spoken(say):
    return say()
