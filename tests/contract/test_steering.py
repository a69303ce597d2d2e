"""Biases, filters and alternatives, as every back end must apply and report them."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stenofarm.errors import FarmError
from stenofarm.filters import NamedFilter
from stenofarm.speech.backend import GenerateRequest, ScoreRequest
from stenofarm.speech.families.qwen3.tokens import Qwen3Tokens
from stenofarm.speech.generation.biasing import BiasTable, Edge
from stenofarm.speech.generation.filters import InstalledFilter
from stenofarm.speech.tokenizer import Vocabulary
from tests.contract.subjects import only

OVERWHELMING = 200
STEPS = 4


@pytest.fixture(scope="module")
def vocabulary(subject, model):
    if subject[1] == "whisper":
        return Vocabulary(model.folder)
    return Qwen3Tokens(model.folder, "qwen3").vocabulary


def assert_the_models_own(backend, model, clip, generated, tolerance=1e-3):
    prompts = [model.prompt + generated.tokens[:step] for step in range(len(generated.tokens))]
    asked = [ScoreRequest(clip, p, [t]) for p, t in zip(prompts, generated.tokens, strict=True)]
    own = np.concatenate(backend.score(asked))
    np.testing.assert_allclose(generated.logprobs, own, rtol=0, atol=tolerance)


def test_biases_follow_the_tokens_and_leave_the_reports_alone(backend, model, clip, say):
    plain = say(max_tokens=2, top_logprobs=20)
    (first, second), (odd, even) = plain.tokens, (71, 72)
    for step, token in enumerate(plain.tokens):
        ids, logprobs = zip(*plain.alternatives[step], strict=True)
        assert (ids[0], logprobs[0], len(set(ids))) == (token, plain.logprobs[step], 20)
        assert list(logprobs) == sorted(logprobs, reverse=True)

    # The root leads to the first state, that to the second, and the second forbids the way back.
    chain = BiasTable.from_edges(
        [
            {first: Edge(0, 1), odd: Edge(0, 2)},
            {odd: Edge(OVERWHELMING, 2)},
            {odd: Edge(-math.inf, 0), even: Edge(OVERWHELMING, 1)},
        ]
    )
    banned = BiasTable.from_edges([{first: Edge(-math.inf, 0)}])
    chained, refused, left_alone = backend.generate(
        [
            GenerateRequest(clip, model.prompt, STEPS, [], biases=[chain], top_logprobs=2),
            GenerateRequest(clip, model.prompt, 1, [], biases=[chain, banned]),
            GenerateRequest(clip, model.prompt, 2, []),
        ]
    )
    assert chained.tokens == [first, odd, even, odd]
    assert [len(step) for step in chained.alternatives] == [2] * STEPS
    assert chained.alternatives[1][0][0] == second
    assert refused.logprobs == pytest.approx([plain.alternatives[0][1][1]], abs=1e-3)
    assert (left_alone.tokens, left_alone.alternatives) == (plain.tokens, [])
    assert_the_models_own(backend, model, clip, chained)

    with pytest.raises(ValueError, match="biases"):
        say(biases=[BiasTable.from_edges([{model.vocabulary: Edge(1, 0)}])])
    with pytest.raises(ValueError, match="biases"):
        say(biases=[BiasTable.from_edges([{first: Edge(1, 1)}])])


@pytest.mark.usefixtures("plugins")
def test_an_installed_filter_steers_and_fails_only_its_own_call(
    backend, model, clip, say, vocabulary
):
    def named(name, **arguments):
        return [InstalledFilter(NamedFilter(name, arguments), vocabulary)]

    text = vocabulary.encode(" home late")[:STEPS]
    with ThreadPoolExecutor(3) as pool:
        dictated, failing, plain = (
            pool.submit(say, max_tokens=STEPS + 1, filters=filters)
            for filters in (named("dictate", text=" home late"), named("fail", at=2), ())
        )
    assert dictated.result().tokens[: len(text)] == text
    assert_the_models_own(backend, model, clip, dictated.result(), tolerance=0.05)
    assert failing.exception().code == "filter_failed"
    assert "'fail'" in failing.exception().message
    assert "planted after 2 tokens" in failing.exception().message
    assert len(plain.result().tokens) == STEPS + 1
    assert say(max_tokens=1).tokens == plain.result().tokens[:1]


@only(backend="rust")
class TestCallables:
    def test_one_that_changes_nothing_gives_the_same_bits(self, say, spoken):
        seen = []
        assert say(filters=[lambda tokens, _: seen.append(tokens)]) == spoken
        assert seen == [spoken.tokens[:step] for step in range(len(spoken.tokens))]

    def test_the_array_is_the_engines_and_may_be_kept(self, say, model, spoken):
        kept, copies = [], []

        def keep(_, logits):
            # Writing to the arrays of earlier steps must harm nothing.
            for earlier in kept[1:]:
                earlier[:] = np.nan
            kept.append(logits)
            copies.append(logits.copy())

        assert say(filters=[keep]) == spoken == say()
        assert not kept[0].flags.owndata
        assert (kept[0].dtype, kept[0].shape) == (np.float32, (model.vocabulary,))
        np.testing.assert_array_equal(kept[0], copies[0])

    def test_they_run_in_turn_and_the_logprobs_stay_the_models(self, backend, model, clip, say):
        def level(_, logits):
            logits[:] = 0

        def count_down(tokens, logits):
            logits[model.vocabulary - 1 - 37 * len(tokens)] += 1

        generated = say(filters=[level, count_down], max_tokens=STEPS, stop_tokens=[])
        assert generated.tokens == [model.vocabulary - 1 - 37 * step for step in range(STEPS)]
        assert_the_models_own(backend, model, clip, generated, tolerance=0)

    def test_suppressed_tokens_stay_suppressed(self, say):
        def revive(_, logits):
            logits[[5, 6, 7]] = np.inf

        generated = say(filters=[revive], suppress=[5], suppress_first=[6], max_tokens=2)
        assert generated.tokens == [7, 6]

    @pytest.mark.parametrize(
        ("harm", "cause"),
        [
            (lambda _, logits: logits.put(9, np.nan), "NaN as the logit of token 9"),
            (lambda _, logits: logits.fill(-np.inf), "no token that is allowed"),
            (lambda _, logits: logits * 2, "in place"),
            (lambda *_: sys.exit(), "SystemExit"),
            (lambda *_: float("\0\ud800"), "Error"),
        ],
    )
    def test_a_faulty_one_is_named_with_its_fault(self, say, harm, cause):
        with pytest.raises(FarmError, match=cause) as failure:
            say(filters=[harm])
        assert failure.value.code == "filter_failed"
        assert failure.value.message.isprintable()

    def test_one_may_call_the_engine_itself(self, say, spoken):
        inner = []
        say(filters=[lambda *_: inner.extend(say(max_tokens=1).tokens)], max_tokens=2)
        assert inner == spoken.tokens[:1] * 2

    def test_more_sequences_than_a_batch_holds_each_get_their_own(self, backend, model, clip):
        def only_token(token):
            return lambda _, logits: logits.put(token, np.inf)

        asked = [
            GenerateRequest(clip, model.prompt, 2, [], filters=[only_token(n)]) for n in range(20)
        ]
        assert [generated.tokens for generated in backend.generate(asked)] == [
            [n, n] for n in range(20)
        ]
