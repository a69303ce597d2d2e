"""What the Rust engine promises beyond the contract."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

from stenofarm import _engine
from stenofarm.errors import FarmError
from stenofarm.speech.backend import AlignRequest, GenerateRequest, Generation, ScoreRequest
from stenofarm.speech.backends.rust import RustBackend, RustQwen3Backend
from stenofarm.speech.sample import SAMPLE_TEXT
from tests.contract.subjects import HEADS, generate, only

BACKENDS = {"whisper": RustBackend, "qwen3": RustQwen3Backend}

pytestmark = only(backend="rust")


@pytest.fixture(scope="module")
def start(subject):
    return cache(BACKENDS[subject[1]])


def every_result(backend, model, chunks):
    """Return all that the back end says of each chunk, in a form that compares bit for bit."""
    clips, everything = backend.open(chunks), range(model.vocabulary)
    scores = backend.score([ScoreRequest(c, model.asks_language, everything) for c in clips])
    generated = backend.generate([GenerateRequest(c, model.prompt, 40, [model.end]) for c in clips])
    columns = [[score.tobytes() for score in scores], generated]
    if hasattr(backend, "align"):
        forced = [[*model.prompt, *generation.tokens] for generation in generated]
        asked = [AlignRequest(*pair, HEADS) for pair in zip(clips, forced, strict=True)]
        columns.append([attention.tobytes() for attention in backend.align(asked)])
    return list(zip(*columns, strict=True))


class TestRustIsDeterministic:
    @pytest.fixture(scope="class")
    @staticmethod
    def alone(start, random_model, chunks):
        backend = start(random_model.folder, threads=1)
        return [every_result(backend, random_model, [chunk])[0] for chunk in chunks]

    def test_in_any_batch(self, start, random_model, chunks, alone):
        assert every_result(start(random_model.folder), random_model, chunks[::-1]) == alone[::-1]

    def test_among_other_callers(self, start, random_model, chunks, alone):
        backend = start(random_model.folder)
        with ThreadPoolExecutor(len(chunks)) as pool:
            results = pool.map(
                lambda chunk: every_result(backend, random_model, [chunk])[0], chunks
            )
        assert list(results) == alone

    def test_at_any_thread_count(self, start, random_model, chunks, alone):
        crowded = start(random_model.folder, threads=start(random_model.folder).threads + 3)
        assert every_result(crowded, random_model, chunks[:2]) == alone[:2]

    def test_whatever_was_asked_of_the_clip_before(self, start, random_model, speech, alone):
        backend = start(random_model.folder)
        (clip,) = backend.open([speech])
        _, after_scoring, *_ = alone[0]
        assert generate(backend, random_model, clip, max_tokens=40) == after_scoring
        generate(
            backend,
            random_model,
            clip,
            prompt=[random_model.german, *random_model.prompt],
            max_tokens=3,
        )
        assert generate(backend, random_model, clip, max_tokens=40) == after_scoring

    def test_when_more_wait_than_a_batch_holds(self, backend, model, clip, spoken):
        budgets = range(40)
        asked = [GenerateRequest(clip, model.prompt, n % 7, [model.end]) for n in budgets]
        assert backend.generate(asked) == [
            Generation(spoken.tokens[: budget % 7], spoken.logprobs[: budget % 7], "length")
            for budget in budgets
        ]


class TestRustSetUp:
    @pytest.fixture
    def fresh(self, subject, model):
        return lambda folder=model.folder: BACKENDS[subject[1]](folder)

    @pytest.mark.parametrize("kernels", _engine.available_kernels())
    def test_each_kernel_set_says_the_sample(self, monkeypatch, fresh, model, speech, kernels):
        monkeypatch.setenv("STENOFARM_KERNELS", kernels)
        backend = fresh()
        assert backend.kernels == kernels
        assert model.decode(generate(backend, model, backend.open([speech])[0])) == SAMPLE_TEXT

    def test_unknown_kernels_name_the_setting_and_the_choices(self, monkeypatch, fresh):
        monkeypatch.setenv("STENOFARM_KERNELS", "mmx")
        with pytest.raises(FarmError, match=r"STENOFARM_KERNELS.*portable"):
            fresh()

    @pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
    def test_threads_follow_affinity(self, fresh):
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(allowed)})
        try:
            assert fresh().threads == 1
        finally:
            os.sched_setaffinity(0, allowed)

    def test_a_cut_off_download_is_a_bad_checkpoint(self, fresh, model, tmp_path):
        shutil.copy(model.folder / "config.json", tmp_path)
        with (model.folder / "model.safetensors").open("rb") as weights:
            (tmp_path / "model.safetensors").write_bytes(weights.read(100_000))
        with pytest.raises(FarmError, match=r"model\.safetensors") as raised:
            fresh(tmp_path)
        assert raised.value.code == "bad_checkpoint"

    def test_another_models_clip_is_refused(self, fresh, model, clip):
        with pytest.raises(ValueError, match="another model"):
            generate(fresh(), model, clip)
