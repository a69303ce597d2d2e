"""Qwen3-ASR and its aligner on the Rust engine, against transformers in float32."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from stenofarm import _engine
from stenofarm.speech.backend import ClassifyRequest, GenerateRequest, ScoreRequest
from stenofarm.speech.backends.rust import RustAlignerBackend, RustQwen3Backend
from stenofarm.speech.sample import SAMPLE_TEXT, read_sample
from stenofarm.timebase import to_samples
from tests.support.qwen3 import TINY, mistakes, write_aligner, write_recogniser
from tests.support.qwen3.edits import OUTLIERS, lively
from tests.support.qwen3.prompts import alignment_prompt, recognition_prompt
from tests.support.qwen3.reference import Reference, log_mel
from tests.support.qwen3.vocabulary import build_vocabulary

# Under the half second that is padded; just over one attention window; four windows. Each ends in
# a chunk so short that its padding reaches the last token.
SECONDS = (0.3, 8.5, 29.3)
STEPS = 24
PROMPT = recognition_prompt("Piper river")
SLOTS = alignment_prompt(SAMPLE_TEXT.split())
# Random weights may choose it, and a prompt that held it twice would be refused.
AUDIO = build_vocabulary(aligner=False)["<|audio_pad|>"]

# The greatest error in the encoder's input, whose values span 2.
MEL_ERROR = 1e-3
# The error of the worst audio token, as a share of its length.
ROW_ERROR = 0.045
# At any step: the root mean square error of the logits, less their mean. They spread by 2.
LOGIT_ERROR = 0.12
# The error of a single log-probability, and so the lead within which two choices count as tied.
TIE = 2 * LOGIT_ERROR
# The share of greedy choices that must be the very token or class that the reference chose.
SAME_CHOICES = 0.85
# How many times over its tolerance a mistake must be, to be sure of being caught.
CLEARANCE = 2

# No width is a multiple of 64, and three query heads share a key head.
ODD = replace(
    TINY,
    channels=24,
    encoder_width=120,
    encoder_heads=3,
    encoder_inner=200,
    width=136,
    layers=3,
    inner=333,
    vocabulary=501,
    heads=6,
    head_size=48,
    classes=401,
)


@cache
def audio(seconds):
    """Speech that fades, so that no two attention windows hold the same."""
    samples = to_samples(seconds)
    speech = np.resize(read_sample()[to_samples(0.4) :], samples)
    return speech * np.linspace(1, 0.2, samples, dtype=np.float32)


def row_error(actual, expected):
    assert actual.shape == expected.shape
    return (np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


def logit_error(actual, expected):
    assert actual.shape == expected.shape
    return (actual - expected).std(axis=-1).max()


def check_choices(chosen, expected):
    """Random weights leave near ties, which any rounding may break the other way."""
    chosen, expected = np.concatenate(chosen), np.concatenate(expected)
    behind = expected.max(axis=-1) - expected[np.arange(len(expected)), chosen]
    assert behind.max() < TIE
    assert (behind == 0).mean() >= SAME_CHOICES


def check_recogniser(engine, reference, batch=SECONDS):
    clips = engine.open([audio(seconds) for seconds in batch])
    generated = engine.generate(
        [GenerateRequest(clip, PROMPT, STEPS, [], [AUDIO]) for clip in clips]
    )
    expected = []
    for seconds, clip, generation in zip(batch, clips, generated, strict=True):
        assert row_error(engine.audio_rows(clip), reference.audio_rows(audio(seconds))) < ROW_ERROR
        tokens = list(generation.tokens)
        steps = reference.logprobs(audio(seconds), PROMPT, tokens[:-1])
        # Generating goes through the cache a token at a time, and scoring through the prefill.
        np.testing.assert_allclose(generation.logprobs, steps[range(STEPS), tokens], atol=TIE)
        ends, vocabulary = [0, 1, STEPS - 1], range(steps.shape[1])
        scores = engine.score([ScoreRequest(clip, PROMPT + tokens[:n], vocabulary) for n in ends])
        assert logit_error(np.stack(scores), steps[ends]) < LOGIT_ERROR
        steps[:, AUDIO] = -np.inf
        expected.append(steps)
    check_choices([generation.tokens for generation in generated], expected)


def check_aligner(engine, reference, batch=SECONDS):
    clips = engine.open([audio(seconds) for seconds in batch])
    actual = engine.classify([ClassifyRequest(clip, SLOTS) for clip in clips])
    expected = [reference.classify(audio(seconds), SLOTS) for seconds in batch]
    assert logit_error(np.concatenate(actual), np.concatenate(expected)) < LOGIT_ERROR
    check_choices([logits.argmax(axis=-1) for logits in actual], expected)


NETWORKS = {
    "recogniser": (write_recogniser, RustQwen3Backend, check_recogniser),
    "aligner": (write_aligner, RustAlignerBackend, check_aligner),
}


@pytest.fixture(scope="module", autouse=True)
def one_torch_thread():
    """At this size more threads only wait for each other, and on a busy machine for long."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=NETWORKS)
def check(request, tmp_path):
    """Compares one network, stored as asked, with the same weights in the reference's layout."""
    write, backend, compare = NETWORKS[request.param]

    def run(batches=(SECONDS,), layout="original", shards=1, edits=(), **weights):
        weights["edits"] = [lively, *edits]
        engine = backend(write(tmp_path / "ours", layout=layout, shards=shards, **weights))
        theirs = write(tmp_path / "theirs", layout="hf", **weights)
        for batch in batches:
            compare(engine, Reference(theirs, aligner=request.param == "aligner"), batch)
        return engine

    return run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_recogniser(tmp_path_factory.mktemp("recogniser"), layout="hf", edits=[lively])


@pytest.fixture(scope="module")
def engine(folder):
    return RustQwen3Backend(folder)


# Also the edges: one sample, either side of a whole chunk and of a whole window, and the longest.
@pytest.mark.parametrize("seconds", [*SECONDS, 1 / 16_000, 0.999, 1, 1.011, 8, 8.011, 30])
def test_mel_and_audio_rows_match(engine, folder, seconds):
    chunk = audio(seconds)
    np.testing.assert_allclose(engine.log_mel(chunk), log_mel(chunk), rtol=0, atol=MEL_ERROR)
    (clip,) = engine.open([chunk])
    assert row_error(engine.audio_rows(clip), Reference(folder).audio_rows(chunk)) < ROW_ERROR


def test_clips_match_alone_and_in_any_company(check):
    check([*([seconds] for seconds in SECONDS), (29.3, 0.3, 8.5, 0.3)])


@pytest.mark.parametrize(("layout", "shards"), [("original", 3), ("hf", 1), ("hf", 3)])
def test_each_way_of_storing_the_weights_matches(check, layout, shards):
    check(layout=layout, shards=shards, seed=shards)


@pytest.mark.parametrize("kernels", _engine.available_kernels())
@pytest.mark.parametrize("size", [TINY, ODD], ids=["tiny", "odd"])
def test_each_kernel_set_matches(check, monkeypatch, kernels, size):
    monkeypatch.setenv("STENOFARM_KERNELS", kernels)
    assert check(size=size).kernels == kernels


@pytest.mark.parametrize("outlier", OUTLIERS)
def test_planted_outliers_stay_within_the_same_tolerances(check, outlier):
    check(edits=[outlier])


class TestTheTolerancesCatch:
    @pytest.mark.parametrize("mistake", mistakes.IN_THE_ENCODER)
    @pytest.mark.parametrize("seconds", SECONDS[1:])
    def test_a_wrong_encoder(self, engine, folder, mistake, seconds):
        wrong = Reference(folder)
        mistake(wrong.model.model)
        (clip,) = engine.open([audio(seconds)])
        error = row_error(engine.audio_rows(clip), wrong.audio_rows(audio(seconds)))
        assert error > CLEARANCE * ROW_ERROR

    @pytest.mark.parametrize("mistake", mistakes.IN_THE_DECODER)
    @pytest.mark.parametrize("seconds", SECONDS)
    def test_a_wrong_decoder(self, engine, folder, mistake, seconds):
        wrong = Reference(folder)
        mistake(wrong.model.model)
        (clip,) = engine.open([audio(seconds)])
        scores = np.stack(engine.score([ScoreRequest(clip, PROMPT, range(TINY.vocabulary))]))
        assert logit_error(scores, wrong.logprobs(audio(seconds), PROMPT)) > CLEARANCE * LOGIT_ERROR
