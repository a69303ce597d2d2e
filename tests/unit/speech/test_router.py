"""Routing by language, with scripted models. A word is half a second of its language's level."""

from collections import Counter
from dataclasses import replace
from itertools import groupby
from unittest.mock import Mock

import numpy as np
import pytest

from stenofarm.audio.vad import true_runs
from stenofarm.catalog.capabilities import Capabilities
from stenofarm.errors import FarmError
from stenofarm.speech.families.parakeet.thresholds import THRESHOLDS
from stenofarm.speech.family import DecodeRequest, Hypothesis
from stenofarm.speech.guards import GuardedRecogniser
from stenofarm.speech.guards.chunk_decoder import SharedVad
from stenofarm.speech.languages.router import LanguageRouter
from stenofarm.speech.live import LiveDecoder
from stenofarm.speech.partials import StreamConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkWord
from tests.support.fake_family import FakeFamily
from tests.support.partials import texts_of

# "accent" is English that the detector takes for Chinese. "mumble" is also hard to transcribe.
SOUNDS = ["en", "de", "sv", "zh", "accent", "mumble", "ja"]
SPOKEN = {"accent": "en", "mumble": "en"}
WORD, PAUSE = to_samples(0.5), to_samples(0.1)
DEFAULT, NAMED = RecognitionOptions(allow_fallback=True), RecognitionOptions()


def speak(*passages):
    """Each passage is a sound and a count of words."""
    levels = [(SOUNDS.index(sound) + 1) / 8 for sound, count in passages for _ in range(count)]
    return np.concatenate([np.pad(np.full(WORD, each, np.float32), (0, PAUSE)) for each in levels])


def find_words(samples):
    runs = [run for run in true_runs(samples > 0) if run.length > WORD // 2]
    return [(SOUNDS[round(samples[run.start] * 8) - 1], run) for run in runs]


def write(text, span, logprob):
    return ChunkWord(text=f" {text}", start=span.start, end=span.end, logprob=logprob)


class Primary:
    capabilities = Capabilities(
        "fake",
        frozenset({"de", "en", "sv"}),
        detects_language=False,
        forces_language=False,
        forces_prefix=False,
        spoken_form=True,
        weak_languages=frozenset({"sv"}),
    )
    thresholds = THRESHOLDS

    def __init__(self):
        self.writes_gibberish, self.skips, self.decoded = True, lambda *_: False, 0

    def decode(self, requests):
        self.decoded += len(requests)
        return [Hypothesis(list(self._words(each.samples))) for each in requests]

    def _words(self, samples):
        for sound, span in find_words(samples):
            if sound in ("zh", "ja") and self.writes_gibberish:
                yield write("gibberish", span, -0.8)
            elif sound not in ("zh", "ja") and not self.skips(sound, span, samples):
                yield write(SPOKEN.get(sound, sound), span, -0.4 if sound == "mumble" else -0.01)


class Fallback(FakeFamily):
    def __init__(self):
        self.requests = []

    def decode(self, requests):
        self.requests += requests
        return list(map(self._decode, requests))

    def _decode(self, request):
        found = [(SPOKEN.get(sound, sound), span) for sound, span in find_words(request.samples)]
        # The primary model's thresholds would drop words that are this doubtful.
        words = [write(language.upper(), span, -0.7) for language, span in found]
        given = request.options.language
        probabilities = {given: 1} if given else {found[0][0]: 0.95, "la": 0.05}
        return Hypothesis(words, language_probabilities=probabilities)


class Detector:
    languages, calls = ("en", "de", "sv", "zh"), 0

    def detect(self, samples, *, whole_window):
        self.calls += 1
        counts = Counter(dict.fromkeys(self.languages, 0.02 * np.count_nonzero(samples)))
        for index, sound in enumerate(SOUNDS, 1):
            counts["zh" if sound in (*SPOKEN, "ja") else sound] += np.count_nonzero(
                samples == index / 8
            )
        return np.log(np.array([counts[each] for each in self.languages]) / counts.total())


class Rig:
    def __init__(self):
        self.primary, self.detector, self.fallback = Primary(), Detector(), Fallback()
        self.router = LanguageRouter(self.primary, self.detector, ("large", self.fallback))

    def transcribe(self, *passages, options=DEFAULT, **more):
        return GuardedRecogniser(self.router).transcribe([speak(*passages)], options, **more)[0]


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setattr(SharedVad, "speech", lambda _, samples: true_runs(samples > 0))
    return Rig()


def runs_of(result):
    """The fallback writes in capitals."""
    texts = groupby(word.text.strip() for word in result.words)
    return [(text, len(list(run))) for text, run in texts]


def test_it_publishes_the_primarys_languages_and_the_fallbacks_name(rig):
    can = rig.router.capabilities
    assert (can.languages, can.fallback_model) == ({"de", "en", "sv"}, "large")
    assert can.detects_language


@pytest.mark.parametrize("language", ["en", "de"])
def test_an_own_language_is_decoded_once_and_named(rig, language):
    result = rig.transcribe((language, 6))
    assert (runs_of(result), result.language) == ([(language, 6)], language)
    assert result.language_probabilities[language] > 0.9
    assert (rig.primary.decoded, rig.detector.calls, rig.fallback.requests) == (1, 1, [])
    assert (result.spoken_form, result.fallback_models) == (True, {})


def test_plainly_english_words_need_no_detector(rig):
    spans = [span for _, span in find_words(speak(("en", 6)))]
    words = list(map(write, ["what", "would", "you", "like", "and", "when"], spans, [-0.01] * 6))
    rig.primary.decode = lambda _: [Hypothesis(words)]
    result = rig.transcribe(("en", 6))
    assert (result.language_probabilities["en"] > 0.99, rig.detector.calls) == (True, 0)


def test_a_given_language_is_not_detected(rig):
    result = rig.transcribe(("en", 12), options=replace(DEFAULT, language="de"))
    assert (result.language_probabilities, rig.detector.calls) == ({"de": 1}, 0)


@pytest.mark.parametrize("writes_gibberish", [True, False])
@pytest.mark.parametrize(("before", "after"), [(0, 8), (8, 8), (8, 0)])
@pytest.mark.parametrize("language", [None, "en"])
def test_a_foreign_passage_goes_to_the_fallback(rig, language, before, after, writes_gibberish):
    rig.primary.writes_gibberish = writes_gibberish
    options = replace(DEFAULT, language=language)
    result = rig.transcribe(("en", before), ("zh", 4), ("en", after), options=options)
    assert runs_of(result) == [run for run in [("en", before), ("ZH", 4), ("en", after)] if run[1]]
    assert all((w.language or result.language) == w.text.strip().lower() for w in result.words)
    assert [word.start for word in result.words][-1] == (before + after + 3) * (WORD + PAUSE)
    assert (result.fallback_models, result.unreliable) == ({"zh": "large"}, [])
    assert len(rig.fallback.requests) == 1


def test_english_in_a_foreign_recording_goes_to_the_primary(rig):
    rig.primary.skips = lambda _, __, samples: "zh" in dict(find_words(samples))
    result = rig.transcribe(("zh", 8), ("en", 5), ("zh", 8))
    assert runs_of(result) == [("ZH", 8), ("en", 5), ("ZH", 8)]
    assert (result.language, list(result.other_languages)) == ("zh", ["en"])


def test_an_own_language_that_is_dropped_beside_another_is_decoded_alone(rig):
    rig.primary.skips = lambda sound, _, all: sound == "en" and "de" in dict(find_words(all))
    result = rig.transcribe(("de", 8), ("en", 6), ("de", 8))
    assert runs_of(result) == [("de", 8), ("en", 6), ("de", 8)]
    assert ({word.language for word in result.words}, rig.fallback.requests) == ({None, "en"}, [])


@pytest.mark.parametrize("has_fallback", [True, False])
def test_a_named_model_leaves_a_gap_and_says_why(rig, has_fallback):
    if not has_fallback:
        rig.router = LanguageRouter(rig.primary, rig.detector, None)
    passages = ("zh", 4), ("en", 8)
    result = rig.transcribe(*passages, options=NAMED if has_fallback else DEFAULT)
    assert (runs_of(result), result.language) == ([("en", 8)], "en")
    assert result.unreliable == [Span(0, 4 * WORD + 3 * PAUSE)]
    assert (result.untranscribed_languages, rig.fallback.requests) == (["zh"], [])


def test_a_weak_language_goes_to_the_fallback_only_if_it_may(rig):
    assert runs_of(rig.transcribe(("sv", 8), options=NAMED)) == [("sv", 8)]
    assert runs_of(rig.transcribe(("sv", 8))) == [("SV", 8)]


@pytest.mark.parametrize("named", [{"language": "zh"}, {"languages": ("zh", "sv")}])
def test_a_job_in_the_fallbacks_languages_skips_the_primary(rig, named):
    result = rig.transcribe(("zh", 8), options=replace(DEFAULT, **named))
    assert (runs_of(result), result.fallback_models) == ([("ZH", 8)], {"zh": "large"})
    assert (rig.primary.decoded, rig.detector.calls) == (0, 0)


def test_an_own_language_that_is_no_candidate_is_not_foreign(rig):
    result = rig.transcribe(("sv", 8), options=replace(DEFAULT, languages=("en", "de")))
    assert (runs_of(result), result.language, rig.fallback.requests) == ([("sv", 8)], "en", [])


def test_fluent_words_outweigh_the_detector(rig):
    result = rig.transcribe(("accent", 10))
    assert (runs_of(result), result.language, rig.fallback.requests) == ([("en", 10)], "en", [])


def test_the_fallback_can_refute_the_detector(rig):
    result = rig.transcribe(("en", 6), ("mumble", 10))
    assert (runs_of(result), result.language, result.fallback_models) == ([("en", 16)], "en", {})
    assert len(rig.fallback.requests) == 1
    result = rig.transcribe(("mumble", 10))
    assert (runs_of(result), result.fallback_models) == ([("EN", 10)], {"en": "large"})


def test_gibberish_that_nothing_explains_is_a_gap(rig):
    rig.detector.detect = lambda *_, **__: np.log([0.97, 0.01, 0.01, 0.01])
    result = rig.transcribe(("zh", 5))
    assert (result.words, result.unreliable) == ([], [Span(0, 5 * WORD + 4 * PAUSE)])


def test_the_fallbacks_passage_is_divided_where_its_language_changes(rig):
    result = rig.transcribe(("en", 6), ("zh", 4), ("ja", 4), code_switched=True)
    assert runs_of(result) == [("en", 6), ("ZH", 4), ("JA", 4)]
    assert all((w.language or result.language) == w.text.strip().lower() for w in result.words)
    assert result.fallback_models == {"zh": "large", "ja": "large"}


def test_a_passage_is_found_though_its_short_pieces_say_little(rig):
    detect = rig.detector.detect

    def unsure_of_little(samples, *, whole_window):
        is_little = len(samples) < to_samples(2)
        vague = np.log([0.5, 0.01, 0.01, 0.48])
        return vague if is_little else detect(samples, whole_window=whole_window)

    rig.detector.detect = unsure_of_little
    assert runs_of(rig.transcribe(("en", 8), ("zh", 10))) == [("en", 8), ("ZH", 10)]


def test_an_unavailable_fallback_costs_a_passage_and_fails_a_mostly_foreign_chunk(rig):
    rig.fallback.decode = Mock(side_effect=FarmError("model_unavailable", "No network."))
    result = rig.transcribe(("zh", 4), ("en", 8))
    assert (runs_of(result), result.untranscribed_languages) == ([("en", 8)], ["zh"])
    assert result.unreliable == [Span(0, 4 * WORD + 3 * PAUSE)]
    with pytest.raises(FarmError, match="No network"):
        rig.transcribe(("zh", 8), ("en", 4))


def transcribe_clip(rig, seconds, text, logprob, detected):
    """Some speech between two pauses. The detector's probabilities are of en, de, sv, zh and ru."""
    length, margin = to_samples(seconds), to_samples(0.5)
    texts = text.split()
    edges = np.linspace(margin, margin + length, len(texts) + 1, dtype=int).tolist()
    words = [write(each, Span(*edges[i : i + 2]), logprob) for i, each in enumerate(texts)]
    rig.primary.decode = lambda _: [Hypothesis(words)]
    can = rig.primary.capabilities
    rig.primary.capabilities = replace(can, languages=can.languages | {"ru"})
    rig.detector.languages = (*Detector.languages, "ru")
    rig.detector.detect = lambda *_, **__: np.log(detected)
    samples = np.pad(np.full(length, (SOUNDS.index("zh") + 1) / 8, np.float32), margin)
    return GuardedRecogniser(rig.router).transcribe([samples], DEFAULT)[0]


@pytest.mark.parametrize(
    ("text", "logprob", "detected"),
    [
        ("", 0, [0.05, 0.02, 0.01, 0.9, 0.02]),
        ("Who fashion?", -0.7, [0.05, 0.02, 0.01, 0.9, 0.02]),
        ("Shinku fasil.", -0.01, [0.002, 0.002, 0.002, 0.992, 0.002]),
        ("Ванг Ходор.", -0.1, [0.4, 0.04, 0.005, 0.55, 0.005]),
    ],
)
def test_under_a_second_of_foreign_speech_goes_to_the_fallback(rig, text, logprob, detected):
    assert runs_of(transcribe_clip(rig, 0.8, text, logprob, detected)) == [("ZH", 1)]


@pytest.mark.parametrize(
    ("text", "logprob", "detected"),
    [
        ("Two.", -0.48, [0.01, 0.01, 0.01, 0.96, 0.01]),
        ("Zero.", -0.3, [0.05, 0.02, 0.01, 0.02, 0.9]),
    ],
)
def test_one_word_is_kept_whatever_the_detector_takes_it_for(rig, text, logprob, detected):
    result = transcribe_clip(rig, 0.4, text, logprob, detected)
    assert (runs_of(result), result.language, rig.fallback.requests) == ([(text, 1)], "en", [])


@pytest.mark.parametrize("text", ["", "Go fan."])
def test_brief_speech_that_gives_no_words_is_unreliable(rig, text):
    result = transcribe_clip(rig, 0.7, text, -0.7, [0.07, 0.31, 0.42, 0.2, 0.001])
    assert (result.words, result.unreliable) == ([], [Span(to_samples(0.5), to_samples(1.2))])


@pytest.mark.parametrize(
    ("usual", "count", "languages"),
    [("de", 5, ["de"]), ("de", 9, ["de", "sv"]), ("en", 5, ["en", "sv"])],
)
def test_a_short_passage_in_a_related_language_needs_more_evidence(rig, usual, count, languages):
    rig.primary.capabilities = replace(rig.primary.capabilities, weak_languages=frozenset())
    decode = rig.primary.decode

    def in_sentences(requests):
        words = []
        for _, (*run, last) in groupby(decode(requests)[0].words, lambda word: word.text):
            words += [*run, last.model_copy(update={"text": f"{last.text}."})]
        return [Hypothesis(words)]

    rig.primary.decode = in_sentences
    samples = np.concatenate([np.pad(speak((usual, 24)), (0, WORD)), speak(("sv", count))])
    (result,) = GuardedRecogniser(rig.router).transcribe([samples], DEFAULT, code_switched=True)
    assert [result.language, *result.other_languages] == languages
    assert len(result.words) == 24 + count


class Forgetful(FakeFamily):
    """Given a prompt, it leaves out the first word."""

    def decode(self, requests):
        (request,) = requests
        runs = true_runs(request.samples > 0)[bool(request.options.prompt) :]
        return [Hypothesis([write(run.length, run, -0.1) for run in runs])]


def test_a_short_sentence_that_a_prompt_displaced_is_recovered(rig):
    lengths = [to_samples(0.8), to_samples(2)]
    samples = np.concatenate([np.pad(np.ones(each, np.float32), WORD) for each in lengths])
    options = RecognitionOptions("en", prompt="A doctor talks with a patient.")
    (result,) = GuardedRecogniser(Forgetful()).transcribe([samples], options)
    assert ([int(word.text) for word in result.words], result.unreliable) == (lengths, [])


def test_a_hole_is_retried_with_the_audio_around_it_and_repeats_are_kept(rig):
    def skips(_, span, samples):
        is_cut_out = len(samples) <= 3 * WORD + 4 * PAUSE
        return is_cut_out or (
            len(samples) > to_samples(10) and 8 <= span.start // (WORD + PAUSE) < 11
        )

    rig.primary.skips = skips
    result = rig.transcribe(("en", 20))
    assert [word.start for word in result.words] == [i * (WORD + PAUSE) for i in range(20)]
    assert (result.unreliable, rig.primary.decoded) == ([], 2)


def test_a_hypothesis_does_not_depend_on_its_batch(rig):
    chunks = [speak(("en", 6), ("zh", 4)), speak(("de", 5)), speak(("zh", 5))]
    requests = [DecodeRequest(chunk, DEFAULT) for chunk in chunks]
    requests.insert(1, DecodeRequest(chunks[2], replace(DEFAULT, language="zh")))
    assert rig.router.decode(requests) == [rig.router.decode([each])[0] for each in requests]


@pytest.mark.parametrize(("language", "written"), [("en", "en"), ("zh", "ZH")])
def test_a_live_stream_settles_words_and_then_stops_detecting(rig, language, written):
    samples, step = speak((language, 20)), 2 * (WORD + PAUSE)
    decoder = LiveDecoder(rig.router, DEFAULT, StreamConfig(step, 2, 1, 32))
    *partials, final = [
        event
        for at in range(0, len(samples), step)
        for event in decoder.feed(samples[at : at + step], at + step >= len(samples))
    ]
    assert (runs_of(final.result), final.result.language) == ([(written, 20)], language)
    assert set(texts_of(partials[-1]).settled.split()) == {written}
    assert language == "zh" or rig.detector.calls <= 3 < len(partials)
