"""What every back end must do, on real whisper-tiny. A new back end joins `BACKENDS`."""

import os
import shutil
import wave
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from tokenizers import Tokenizer

from stenofarm import _engine
from stenofarm.errors import PermanentError
from stenofarm.speech.backend import AlignRequest, GenerateRequest, Generation, ScoreRequest
from stenofarm.speech.backends.rust import RustBackend
from stenofarm.speech.sample import SAMPLE_PATH, SAMPLE_TEXT

BACKENDS = {"rust": RustBackend}

RATE, FRAME = 16_000, 320
VOCABULARY, CONTEXT = 51_865, 448
END, START, ENGLISH, GERMAN, TRANSCRIBE, NO_TIMESTAMPS = 50257, 50258, 50259, 50261, 50359, 50363
PROMPT = [START, ENGLISH, TRANSCRIBE, NO_TIMESTAMPS]
# Two of the checkpoint's published alignment heads.
HEADS = [(2, 2), (3, 0)]


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request, tiny_folder):
    return BACKENDS[request.param](tiny_folder)


@pytest.fixture(scope="module")
def speech():
    with wave.open(str(SAMPLE_PATH)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)


@pytest.fixture(scope="module")
def chunks(speech):
    """Of different lengths, so that their sequences leave a batch at different steps."""
    return [speech, speech[: 3 * RATE], speech[3 * RATE :], np.zeros(RATE, np.float32)]


@pytest.fixture(scope="module")
def clip(backend, speech):
    return backend.open([speech])[0]


@pytest.fixture(scope="module")
def spoken(backend, clip):
    return generate(backend, clip)


@pytest.fixture(scope="module")
def decode(tiny_folder):
    tokenizer = Tokenizer.from_file(str(tiny_folder / "tokenizer.json"))
    return lambda generation: tokenizer.decode(generation.tokens).strip()


def generate(backend, clip, **changes):
    request = GenerateRequest(clip, PROMPT, max_tokens=60, stop_tokens=[END])
    return backend.generate([replace(request, **changes)])[0]


def every_result(backend, chunks):
    """Give all that the back end says of each chunk, in a form that compares bit for bit."""
    clips = backend.open(chunks)
    scores = backend.score([ScoreRequest(clip, [START], range(VOCABULARY)) for clip in clips])
    generations = backend.generate([GenerateRequest(clip, PROMPT, 40, [END]) for clip in clips])
    forced = [[*PROMPT, *generation.tokens] for generation in generations]
    maps = backend.align([AlignRequest(*pair, HEADS) for pair in zip(clips, forced, strict=True)])
    return [
        (score.tobytes(), generation, attention.tobytes())
        for score, generation, attention in zip(scores, generations, maps, strict=True)
    ]


class TestGenerate:
    def test_says_the_sample_and_stops(self, spoken, decode):
        assert decode(spoken) == SAMPLE_TEXT
        assert (spoken.tokens[-1], spoken.finish_reason) == (END, "stop")
        assert len(spoken.logprobs) == len(spoken.tokens)
        assert -0.5 < np.mean(spoken.logprobs) <= max(spoken.logprobs) <= 0

    @pytest.mark.parametrize("budget", [0, 1, 5])
    def test_keeps_to_the_budget(self, backend, clip, spoken, budget):
        cut = generate(backend, clip, max_tokens=budget)
        assert (cut.tokens, cut.finish_reason) == (spoken.tokens[:budget], "length")

    def test_a_stop_on_the_last_token_of_the_budget_is_a_stop(self, backend, clip, spoken):
        assert generate(backend, clip, max_tokens=len(spoken.tokens)).finish_reason == "stop"

    @pytest.mark.parametrize("room", [0, 3])
    def test_ends_with_the_context(self, backend, clip, spoken, room):
        prompt = (PROMPT + spoken.tokens[:-1] * CONTEXT)[: CONTEXT - room]
        cut = generate(backend, clip, prompt=prompt, stop_tokens=[])
        assert (len(cut.tokens), cut.finish_reason) == (room, "length")

    def test_any_stop_token_ends_it(self, backend, clip, spoken):
        cut = generate(backend, clip, stop_tokens=[END, spoken.tokens[3]])
        assert (cut.tokens, cut.finish_reason) == (spoken.tokens[:4], "stop")

    def test_continues_a_forced_prefix(self, backend, clip, spoken):
        rest = generate(backend, clip, prompt=PROMPT + spoken.tokens[:7])
        assert rest.tokens == spoken.tokens[7:]

    def test_never_says_a_suppressed_token(self, backend, clip, spoken):
        banned = spoken.tokens[1:4]
        assert not set(banned) & set(generate(backend, clip, suppress=banned).tokens)

    def test_suppress_first_holds_for_one_token_only(self, backend, clip, spoken):
        assert generate(backend, clip, suppress_first=spoken.tokens[1:]).tokens == spoken.tokens
        other = generate(backend, clip, suppress_first=spoken.tokens[:1])
        assert other.tokens[0] != spoken.tokens[0]

    def test_logprobs_are_taken_before_suppression(self, backend, clip, spoken):
        second_best = generate(backend, clip, suppress=spoken.tokens[:1], max_tokens=1)
        (scores,) = backend.score([ScoreRequest(clip, PROMPT, second_best.tokens)])
        assert second_best.logprobs == pytest.approx(scores.tolist(), abs=1e-3)


class TestScore:
    def test_follows_the_order_of_the_candidates(self, backend, clip):
        ((german, english),) = backend.score([ScoreRequest(clip, [START], [GERMAN, ENGLISH])])
        assert np.exp(german) < 0.01 < 0.9 < np.exp(english)

    def test_sums_to_one_over_the_vocabulary(self, backend, clip):
        (scores,) = backend.score([ScoreRequest(clip, PROMPT, range(VOCABULARY))])
        assert scores.dtype == np.float32
        assert np.exp(scores).sum() == pytest.approx(1, abs=1e-4)


class TestAlign:
    @pytest.mark.parametrize("samples", [1, FRAME, FRAME + 1, 30 * RATE])
    def test_spreads_each_row_over_the_frames_that_hold_audio(self, backend, speech, samples):
        (clip,) = backend.open([np.resize(speech, samples)])
        (attention,) = backend.align([AlignRequest(clip, PROMPT, HEADS)])
        assert attention.shape == (len(HEADS), len(PROMPT), -(-samples // FRAME))
        np.testing.assert_allclose(attention.sum(axis=-1), 1, atol=1e-4)

    def test_moves_through_the_audio_with_the_words(self, backend, clip, spoken):
        (attention,) = backend.align([AlignRequest(clip, PROMPT + spoken.tokens[:-2], HEADS)])
        frames = attention.mean(axis=0).argmax(axis=-1)[len(PROMPT) :]
        assert np.corrcoef(frames, np.arange(len(frames)))[0, 1] > 0.9

    def test_follows_the_order_of_the_heads(self, backend, clip):
        asked = [AlignRequest(clip, PROMPT, heads) for heads in (HEADS, HEADS[::-1])]
        forward, backward = backend.align(asked)
        np.testing.assert_allclose(forward, backward[::-1], atol=1e-6)
        assert not np.allclose(forward, backward, atol=1e-3)


class TestOddRequests:
    def test_empty_batches_give_empty_lists(self, backend):
        assert backend.open([]) == backend.score([]) == []
        assert backend.generate([]) == backend.align([]) == []

    def test_a_chunk_of_no_samples_has_no_frames(self, backend):
        (clip,) = backend.open([np.zeros(0, np.float32)])
        assert backend.align([AlignRequest(clip, PROMPT, HEADS)])[0].shape == (2, 4, 0)
        assert np.isfinite(generate(backend, clip, max_tokens=2).logprobs).all()

    @pytest.mark.parametrize(
        ("chunk", "cause"),
        [
            (np.zeros(30 * RATE + 1, np.float32), "over 30 s"),
            (np.zeros((RATE, 2), np.float32), "mono"),
            (np.array([0, np.nan], np.float32), "not finite"),
            (np.array([np.inf], np.float32), "not finite"),
        ],
    )
    def test_bad_audio_is_refused(self, backend, chunk, cause):
        with pytest.raises(ValueError, match=cause):
            backend.open([chunk])

    @pytest.mark.parametrize(
        ("changes", "cause"),
        [
            ({"prompt": []}, "empty"),
            ({"prompt": [VOCABULARY]}, "outside the vocabulary"),
            ({"prompt": [-1]}, "negative"),
            ({"prompt": [START] * (CONTEXT + 1)}, "context"),
            ({"max_tokens": -1}, "max_tokens"),
            ({"stop_tokens": [VOCABULARY]}, "stop_tokens"),
            ({"suppress_first": [VOCABULARY]}, "suppress_first"),
            ({"suppress": range(VOCABULARY)}, "every token"),
        ],
    )
    def test_a_bad_generation_is_refused_and_harms_no_other(
        self, backend, clip, spoken, changes, cause
    ):
        with pytest.raises(ValueError, match=cause):
            generate(backend, clip, **changes)
        assert generate(backend, clip, max_tokens=2).tokens == spoken.tokens[:2]

    def test_an_unknown_candidate_is_refused(self, backend, clip):
        with pytest.raises(ValueError, match="candidates"):
            backend.score([ScoreRequest(clip, PROMPT, [VOCABULARY])])

    @pytest.mark.parametrize("head", [(4, 0), (0, 6), (-1, 0)])
    def test_an_unknown_head_is_refused(self, backend, clip, head):
        with pytest.raises(ValueError, match="head"):
            backend.align([AlignRequest(clip, PROMPT, [head])])


def test_threads_that_call_at_once_each_get_their_own_answer(backend, chunks, decode):
    clips = backend.open(chunks[:3])
    alone = [decode(generate(backend, clip)) for clip in clips]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda clip: decode(generate(backend, clip)), clips * 2))
    assert together == alone * 2
    assert len(set(alone)) == len(alone)


@pytest.mark.parametrize("backend", ["rust"], indirect=True)
class TestRustIsDeterministic:
    @pytest.fixture(scope="class")
    @staticmethod
    def alone(tiny_folder, chunks):
        backend = RustBackend(tiny_folder, threads=1)
        return [every_result(backend, [chunk])[0] for chunk in chunks]

    def test_in_any_batch(self, backend, chunks, alone):
        assert every_result(backend, chunks[::-1]) == alone[::-1]

    def test_among_other_callers(self, backend, chunks, alone):
        with ThreadPoolExecutor(len(chunks)) as pool:
            assert list(pool.map(lambda c: every_result(backend, [c])[0], chunks)) == alone

    def test_at_any_thread_count(self, backend, tiny_folder, chunks, alone):
        crowded = RustBackend(tiny_folder, threads=backend.threads + 3)
        assert every_result(crowded, chunks[:2]) == alone[:2]

    def test_when_more_wait_than_a_batch_holds(self, backend, clip, spoken):
        budgets = range(40)
        asked = [GenerateRequest(clip, PROMPT, budget % 7, [END]) for budget in budgets]
        assert backend.generate(asked) == [
            Generation(spoken.tokens[: budget % 7], spoken.logprobs[: budget % 7], "length")
            for budget in budgets
        ]


class TestRustSetUp:
    @pytest.mark.parametrize("kernels", _engine.available_kernels())
    def test_each_kernel_set_says_the_sample(
        self, monkeypatch, tiny_folder, speech, decode, kernels
    ):
        monkeypatch.setenv("STENOFARM_KERNELS", kernels)
        backend = RustBackend(tiny_folder)
        assert backend.kernels == kernels
        assert decode(generate(backend, backend.open([speech])[0])) == SAMPLE_TEXT

    def test_unknown_kernels_name_the_setting_and_the_choices(self, monkeypatch, tiny_folder):
        monkeypatch.setenv("STENOFARM_KERNELS", "mmx")
        with pytest.raises(PermanentError, match=r"STENOFARM_KERNELS.*portable"):
            RustBackend(tiny_folder)

    @pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
    def test_threads_follow_affinity(self, tiny_folder):
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(allowed)})
        try:
            assert RustBackend(tiny_folder).threads == 1
        finally:
            os.sched_setaffinity(0, allowed)

    def test_a_cut_off_download_is_a_bad_checkpoint(self, tiny_folder, tmp_path):
        shutil.copy(tiny_folder / "config.json", tmp_path)
        with (tiny_folder / "model.safetensors").open("rb") as weights:
            (tmp_path / "model.safetensors").write_bytes(weights.read(100_000))
        with pytest.raises(PermanentError, match=r"model\.safetensors") as raised:
            RustBackend(tmp_path)
        assert raised.value.code == "bad_checkpoint"

    def test_another_models_clip_is_refused(self, tiny_folder, speech):
        (clip,) = RustBackend(tiny_folder).open([speech])
        with pytest.raises(ValueError, match="another model"):
            generate(RustBackend(tiny_folder), clip)
