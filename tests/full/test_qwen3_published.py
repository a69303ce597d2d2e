"""Random weights with the published names, shapes and types load and run."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest

from stenofarm.speech.backend import ClassifyRequest, GenerateRequest, ScoreRequest
from stenofarm.speech.backends.rust import RustAlignerBackend, RustQwen3Backend
from stenofarm.speech.sample import SAMPLE_TEXT, read_sample
from tests.support.qwen3 import ALIGNER_0_6B, RECOGNISER_0_6B, write_aligner, write_recogniser
from tests.support.qwen3.prompts import alignment_prompt, recognition_prompt
from tests.support.qwen3.reference import Reference

# Qwen/Qwen3-ASR-0.6B and Qwen/Qwen3-ForcedAligner-0.6B: tensors by type, and their bytes.
PUBLISHED_RECOGNISER = ({"BF16": 612}, 1_876_017_152)
PUBLISHED_ALIGNER = ({"BF16": 708}, 1_835_457_792)

# The root mean square error of logits that spread by 2. Rounding adds up over some 50 layers.
LOGIT_ERROR = 0.15
STEPS = 4


@pytest.fixture
def scratch(tmp_path):
    """pytest would keep the gigabytes of its last three runs."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def inventory(folder):
    path = folder / "model.safetensors"
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        tensor_bytes = path.stat().st_size - file.tell()
    del header["__metadata__"]
    return Counter(tensor["dtype"] for tensor in header.values()), tensor_bytes


def test_the_recogniser_runs_and_matches(scratch):
    folder = write_recogniser(scratch / "original", size=RECOGNISER_0_6B)
    assert inventory(folder) == PUBLISHED_RECOGNISER

    engine, prompt = RustQwen3Backend(folder), recognition_prompt()
    (clip,) = engine.open([read_sample()])
    (scores,) = engine.score([ScoreRequest(clip, prompt, range(RECOGNISER_0_6B.vocabulary))])
    (generated,) = engine.generate([GenerateRequest(clip, prompt, STEPS, [])])

    reference = Reference(write_recogniser(scratch / "hf", layout="hf", size=RECOGNISER_0_6B))
    expected = reference.logprobs(read_sample(), prompt, generated.tokens[:-1])
    assert (scores - expected[0]).std() < LOGIT_ERROR
    chosen = expected[range(STEPS), generated.tokens]
    np.testing.assert_allclose(generated.logprobs, chosen, atol=2 * LOGIT_ERROR)


def test_the_aligner_runs_and_matches(scratch):
    folder = write_aligner(scratch / "original", size=ALIGNER_0_6B)
    assert inventory(folder) == PUBLISHED_ALIGNER

    engine, words = RustAlignerBackend(folder), SAMPLE_TEXT.split()
    (clip,) = engine.open([read_sample()])
    (logits,) = engine.classify([ClassifyRequest(clip, alignment_prompt(words))])
    assert logits.shape == (2 * len(words), ALIGNER_0_6B.classes)

    twin = write_aligner(scratch / "hf", layout="hf", size=ALIGNER_0_6B)
    expected = Reference(twin, aligner=True).classify(read_sample(), alignment_prompt(words))
    assert (logits - expected).std(axis=-1).max() < LOGIT_ERROR
