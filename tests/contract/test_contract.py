"""What every back end must do, on real whisper-tiny and on a made-up Qwen3."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stenofarm.speech.backend import AlignRequest, ClassifyRequest, ScoreRequest
from stenofarm.speech.sample import SAMPLE_TEXT
from tests.contract.subjects import HEADS, MARKS, RATE, generate, only
from tests.support.qwen3 import TINY
from tests.support.qwen3.prompts import alignment_prompt

FRAME = 320
# How far a back end may let the rest of a batch move a logit.
BATCH_NOISE = 0.05
# Without a GPU, vLLM's steps are slow.
FEW_TOKENS = 5


class TestGenerate:
    def test_says_the_sample_and_stops(self, model, spoken):
        assert model.decode(spoken) == SAMPLE_TEXT
        assert (spoken.tokens[-1], spoken.finish_reason) == (model.end, "stop")
        assert len(spoken.logprobs) == len(spoken.tokens)
        assert -0.5 < np.mean(spoken.logprobs) <= max(spoken.logprobs) <= 0

    @pytest.mark.parametrize("budget", [0, 1, 5])
    def test_keeps_to_the_budget(self, say, spoken, budget):
        cut = say(max_tokens=budget)
        assert (cut.tokens, cut.finish_reason) == (spoken.tokens[:budget], "length")

    def test_a_stop_on_the_last_token_of_the_budget_is_a_stop(self, say, spoken):
        assert say(max_tokens=len(spoken.tokens)).finish_reason == "stop"

    @pytest.mark.parametrize("room", [0, 3])
    def test_ends_with_the_context(self, say, model, spoken, room):
        prompt = (model.prompt + spoken.tokens[:-1] * model.context)[: model.context - room]
        cut = say(prompt=prompt, stop_tokens=[])
        assert (len(cut.tokens), cut.finish_reason) == (room, "length")

    def test_any_stop_token_ends_it(self, say, model, spoken):
        cut = say(stop_tokens=[model.end, spoken.tokens[3]])
        assert (cut.tokens, cut.finish_reason) == (spoken.tokens[:4], "stop")

    def test_continues_a_forced_prefix(self, say, model, spoken):
        assert say(prompt=model.prompt + spoken.tokens[:7]).tokens == spoken.tokens[7:]

    def test_never_says_a_suppressed_token(self, say, spoken):
        banned = spoken.tokens[1:4]
        assert not set(banned) & set(say(suppress=banned, max_tokens=FEW_TOKENS).tokens)

    def test_suppress_first_holds_for_one_token_only(self, say, spoken):
        generated = say(suppress_first=spoken.tokens[1:], max_tokens=FEW_TOKENS)
        assert generated.tokens == spoken.tokens[:FEW_TOKENS]
        assert say(suppress_first=spoken.tokens[:1], max_tokens=1).tokens[0] != spoken.tokens[0]

    def test_logprobs_are_taken_before_suppression(self, backend, model, clip, say, spoken):
        second_best = say(suppress=spoken.tokens[:1], max_tokens=1)
        (scores,) = backend.score([ScoreRequest(clip, model.prompt, second_best.tokens)])
        assert second_best.logprobs == pytest.approx(scores.tolist(), abs=1e-3)


class TestScore:
    def test_follows_the_order_of_the_candidates(self, backend, model, clip):
        asked = ScoreRequest(clip, model.asks_language, [model.german, model.english])
        ((german, english),) = backend.score([asked])
        assert np.exp(german) < 0.01 < 0.9 < np.exp(english)

    def test_sums_to_one_over_the_vocabulary(self, backend, model, clip):
        (scores,) = backend.score([ScoreRequest(clip, model.prompt, range(model.vocabulary))])
        assert scores.dtype == np.float32
        assert np.exp(scores).sum() == pytest.approx(1, abs=1e-4)


@only(family="whisper")
class TestAlign:
    @pytest.mark.parametrize("samples", [1, FRAME, FRAME + 1, 30 * RATE])
    def test_spreads_each_row_over_the_frames_that_hold_audio(
        self, backend, model, speech, samples
    ):
        (clip,) = backend.open([np.resize(speech, samples)])
        (attention,) = backend.align([AlignRequest(clip, model.prompt, HEADS)])
        assert attention.shape == (len(HEADS), len(model.prompt), -(-samples // FRAME))
        np.testing.assert_allclose(attention.sum(axis=-1), 1, atol=1e-4)

    def test_moves_through_the_audio_with_the_words(self, backend, model, clip, spoken):
        (attention,) = backend.align([AlignRequest(clip, model.prompt + spoken.tokens[:-2], HEADS)])
        frames = attention.mean(axis=0).argmax(axis=-1)[len(model.prompt) :]
        assert np.corrcoef(frames, np.arange(len(frames)))[0, 1] > 0.9

    def test_follows_the_order_of_the_heads(self, backend, model, clip):
        asked = [AlignRequest(clip, model.prompt, heads) for heads in (HEADS, HEADS[::-1])]
        forward, backward = backend.align(asked)
        np.testing.assert_allclose(forward, backward[::-1], atol=1e-6)
        assert not np.allclose(forward, backward, atol=1e-3)

    def test_a_chunk_of_no_samples_has_no_frames(self, backend, model):
        (clip,) = backend.open([np.zeros(0, np.float32)])
        assert backend.align([AlignRequest(clip, model.prompt, HEADS)])[0].shape == (2, 4, 0)

    def test_an_empty_batch_gives_an_empty_list(self, backend):
        assert backend.align([]) == []

    @pytest.mark.parametrize("head", [(4, 0), (0, 6), (-1, 0)])
    def test_an_unknown_head_is_refused(self, backend, model, clip, head):
        with pytest.raises(ValueError, match="head"):
            backend.align([AlignRequest(clip, model.prompt, [head])])


@only(family="qwen3")
class TestAudioAmongTheTokens:
    @pytest.mark.parametrize("times", [0, 2])
    def test_a_prompt_holds_the_audio_token_once(self, say, model, times):
        audio = model.tokenizer.token_to_id("<|audio_pad|>")
        at = model.prompt.index(audio)
        with pytest.raises(ValueError, match="audio"):
            say(prompt=[*model.prompt[:at], *[audio] * times, *model.prompt[at + 1 :]])

    def test_the_model_writes_its_own_header(self, say, model, spoken):
        generated = say(prompt=model.asks_language[:-1])
        assert generated.tokens == [*model.prompt[-3:], *spoken.tokens]


class TestClassify:
    WORDS = ("We", "walked", "along")

    @pytest.fixture(params=[pytest.param(name, marks=marks) for name, marks in MARKS.items()])
    def aligner(self, request, load, aligner_folder):
        return load(request.param, aligner_folder)

    def classify(self, aligner, chunks, words=WORDS):
        tokens = alignment_prompt(words)
        return aligner.classify([ClassifyRequest(clip, tokens) for clip in aligner.open(chunks)])

    @pytest.mark.parametrize("samples", [0, RATE, 30 * RATE])
    def test_gives_a_row_of_logits_for_each_timestamp(self, aligner, speech, samples):
        (logits,) = self.classify(aligner, [np.resize(speech, samples)])
        assert (logits.shape, logits.dtype) == ((2 * len(self.WORDS), TINY.classes), np.float32)
        assert logits.min() < 0 < logits.max() < np.inf

    def test_no_words_give_no_rows(self, aligner, speech):
        assert self.classify(aligner, [speech], [])[0].shape == (0, TINY.classes)
        assert self.classify(aligner, []) == []

    def test_a_word_is_timed_without_a_look_at_later_ones(self, aligner, speech):
        (every,) = self.classify(aligner, [speech])
        (first,) = self.classify(aligner, [speech], self.WORDS[:1])
        np.testing.assert_allclose(first, every[:2], atol=BATCH_NOISE)

    def test_each_chunk_gets_its_own_answer_in_a_batch_or_a_thread(self, aligner, chunks):
        alone = [self.classify(aligner, [chunk])[0] for chunk in chunks]
        with ThreadPoolExecutor(len(chunks)) as pool:
            threaded = list(pool.map(lambda chunk: self.classify(aligner, [chunk])[0], chunks))
        np.testing.assert_allclose(threaded, alone, atol=BATCH_NOISE)
        np.testing.assert_allclose(self.classify(aligner, chunks), alone, atol=BATCH_NOISE)
        assert not np.allclose(alone[0], alone[1], atol=BATCH_NOISE)

    @pytest.mark.parametrize(
        ("tokens", "cause"),
        [
            (alignment_prompt(WORDS)[2:], "audio"),
            ([*alignment_prompt(WORDS), TINY.vocabulary], "outside the vocabulary"),
            (alignment_prompt(WORDS * TINY.context), "context"),
        ],
    )
    def test_bad_tokens_are_refused(self, aligner, speech, tokens, cause):
        with pytest.raises(ValueError, match=cause):
            aligner.classify([ClassifyRequest(aligner.open([speech])[0], tokens)])


class TestOddRequests:
    def test_empty_batches_give_empty_lists(self, backend):
        assert backend.open([]) == backend.score([]) == backend.generate([]) == []

    @only(family="whisper")
    def test_a_chunk_that_would_be_cut_short_is_refused(self, backend):
        with pytest.raises(ValueError, match="over 30 s"):
            backend.open([np.zeros(30 * RATE + 1, np.float32)])

    def test_a_chunk_may_have_no_samples(self, backend, model):
        (clip,) = backend.open([np.zeros(0, np.float32)])
        assert np.isfinite(generate(backend, model, clip, max_tokens=2).logprobs).all()

    @pytest.mark.parametrize(
        ("chunk", "cause"),
        [
            (np.zeros((RATE, 2), np.float32), "mono"),
            (np.array([0, np.nan], np.float32), "not finite"),
            (np.array([np.inf], np.float32), "not finite"),
        ],
    )
    def test_bad_audio_is_refused(self, backend, chunk, cause):
        with pytest.raises(ValueError, match=cause):
            backend.open([chunk])

    @pytest.mark.parametrize(
        ("field", "value", "cause"),
        [
            ("prompt", lambda _: [], "empty|audio token"),
            ("prompt", lambda model: [*model.prompt, model.vocabulary], "outside the vocabulary"),
            ("prompt", lambda model: [*model.prompt, -1], "negative"),
            ("max_tokens", lambda _: -1, "max_tokens"),
            ("stop_tokens", lambda model: [model.vocabulary], "stop_tokens"),
            ("suppress_first", lambda model: [model.vocabulary], "suppress_first"),
            ("suppress", lambda model: range(model.vocabulary), "every token"),
        ],
    )
    def test_a_bad_generation_is_refused_and_harms_no_other(
        self, say, model, spoken, field, value, cause
    ):
        with pytest.raises(ValueError, match=cause):
            say(**{field: value(model)})
        assert say(max_tokens=2).tokens == spoken.tokens[:2]

    def test_lists_of_thousands_of_tokens_are_taken(self, say, model, spoken):
        """More than 1,024 in one of vLLM's own lists would kill its engine."""
        others = [token for token in range(model.vocabulary) if token not in spoken.tokens] * 4
        generated = say(max_tokens=3, suppress=others, suppress_first=others)
        assert generated.tokens == spoken.tokens[:3]

    def test_a_prompt_one_over_the_context_is_refused(self, say, model):
        with pytest.raises(ValueError, match="context"):
            say(prompt=(model.prompt + [model.end] * model.context)[: model.context + 1])

    def test_an_unknown_candidate_is_refused(self, backend, model, clip):
        with pytest.raises(ValueError, match="candidates"):
            backend.score([ScoreRequest(clip, model.prompt, [model.vocabulary])])


def test_threads_that_call_at_once_each_get_their_own_answer(load, subject, random_model, chunks):
    backend = load(subject[0], random_model.folder)
    clips = backend.open(chunks[1:])

    def decode(clip):
        return tuple(generate(backend, random_model, clip, max_tokens=FEW_TOKENS).tokens)

    alone = [decode(clip) for clip in clips]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(decode, clips * 2)) == alone * 2
    assert len(set(alone)) == len(alone)
