"""Real whisper-tiny, with faults planted in what it generates."""

from itertools import accumulate, chain, pairwise, repeat

import numpy as np
import pytest

from stenofarm.audio.pcm import to_floats
from stenofarm.audio.vad import SileroVad, speech_spans, true_runs
from stenofarm.speech.backend import Generation
from stenofarm.speech.backends.rust import RustBackend
from stenofarm.speech.families.whisper.model import Whisper
from stenofarm.speech.families.whisper.settings import WhisperSettings
from stenofarm.speech.family import Hypothesis
from stenofarm.speech.guards import GuardedRecogniser
from stenofarm.speech.guards.loops import find_collapsed_times, find_repetition_loop
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.sample import SAMPLE_TEXT
from stenofarm.timebase import to_samples, to_seconds
from stenofarm.transcript.chunks import ChunkWord
from tests import voices
from tests.support import media
from tests.support.fake_family import FakeFamily

FULL_STOP = 13


class FaultyBackend(RustBackend):
    """Applies `fault` to the generations of its first `faulty_calls` calls."""

    def generate(self, requests):
        generations = super().generate(requests)
        self.faulty_calls -= 1
        if self.faulty_calls < 0:
            return generations
        faults = map(self.fault, (list(each.tokens) for each in generations), requests)
        return [Generation(tokens, [-0.1] * len(tokens), reason) for tokens, reason in faults]


def loops_to_the_budget(tokens, request):
    return (tokens[:2] * request.max_tokens)[: request.max_tokens], "length"


def loops_and_stops(tokens, request):
    return [*tokens[:3] * 10, tokens[-1]], "stop"


def is_truncated(tokens, request):
    return tokens[:-4], "length"


def skipping(sentence):
    def skip(tokens, request):
        edges = [0, *(i + 1 for i, token in enumerate(tokens) if token == FULL_STOP)]
        return tokens[: edges[sentence]] + tokens[edges[sentence + 1] :], "stop"

    return skip


def skips_to_the_last_word(tokens, request):
    return tokens[: tokens.index(FULL_STOP) + 1] + tokens[-3:], "stop"


def says_nothing(tokens, request):
    return tokens[-1:], "stop"


@pytest.fixture(scope="module")
def transcribe(tiny_folder):
    backend = FaultyBackend(tiny_folder)
    recogniser = GuardedRecogniser(Whisper(backend, WhisperSettings.read(tiny_folder, "tiny")))

    def transcribe(fault, calls):
        backend.fault, backend.faulty_calls = fault, calls
        return recogniser.transcribe([to_floats(media.speech())], RecognitionOptions("en"))[0]

    return transcribe


@pytest.mark.parametrize(
    "fault",
    [
        loops_to_the_budget,
        loops_and_stops,
        is_truncated,
        says_nothing,
        skips_to_the_last_word,
        *map(skipping, range(3)),
    ],
)
def test_a_retry_recovers_every_word(transcribe, fault):
    result = transcribe(fault, calls=1)
    decoded = media.plain_words("".join(word.text for word in result.words))
    # Out of context, whisper-tiny may misrecognise "walked along" and "talked".
    assert decoded[:8] + decoded[-11:] == media.SAMPLE_WORDS[:8] + media.SAMPLE_WORDS[-11:]
    assert len(decoded) == pytest.approx(len(media.SAMPLE_WORDS), abs=1)
    assert all(a.end <= b.start for a, b in pairwise(result.words))
    assert result.unreliable == []


@pytest.mark.parametrize("fault", [loops_to_the_budget, says_nothing])
def test_what_keeps_failing_is_unreliable(transcribe, fault):
    result = transcribe(fault, calls=100)
    assert len(result.words) <= 8
    assert to_seconds(sum(span.length for span in result.unreliable)) > 4


def word_at(text, start, end, logprob=-0.1):
    return ChunkWord(text=f" {text}", start=to_samples(start), end=to_samples(end), logprob=logprob)


def guarded(samples, first, later=(), truncated=False):
    """Guard a model that gives the `first` words, and then the `later` ones to every retry."""
    answers = chain([first], repeat(later))

    class Planted(FakeFamily):
        def decode(self, requests):
            return [Hypothesis(list(next(answers)), truncated, {"en": 1}) for _ in requests]

    return GuardedRecogniser(Planted()).transcribe([to_floats(samples)], RecognitionOptions())[0]


def short_answer():
    word = media.speech()[to_samples(0.2) : to_samples(0.8)]
    return media.join(media.silence(1), word, media.silence(1))


def test_a_confident_phrase_over_silence_is_dropped():
    result = guarded(media.silence(5), [word_at("you", 0, 0.25)])
    assert (result.words, result.unreliable) == ([], [])


def test_an_improbable_guess_at_a_lone_word_stays():
    guess = [word_at("Szczecin", 1.1, 1.6, logprob=-3)]
    assert guarded(short_answer(), guess).words == guess
    assert guarded(media.silence(3), guess).words == []


def test_short_answers_that_give_no_words_are_unreliable():
    answers, music = media.join(*[short_answer()] * 6), [word_at("Music", 0, 0.5, logprob=-4)]
    assert len(guarded(answers, []).unreliable) == 6
    assert guarded(answers, music, music).unreliable == []


def test_a_filler_that_was_left_out_gives_no_warning_but_a_sentence_does():
    um, sentence = [word_at("Um...", 0.3, 0.8, logprob=-1.5)], media.speech()[: to_samples(1.5)]
    assert guarded(sentence, [], um).unreliable == []
    assert guarded(sentence, [], [word_at("Valkey", 0.3, 0.8, logprob=-1.5)]).unreliable
    assert guarded(media.speech(), [], um).unreliable


def test_a_retry_does_not_add_the_groups_that_a_number_has():
    samples, spans = voices.dictation("7319", "5276", pause=0.5)
    number = [word_at("7319-5276.", 0.3, to_seconds(spans[0].end))]
    result = guarded(samples, number, [word_at("5276", 0.5, 1.85)])
    assert text_of(result) == " 7319-5276."
    assert result.words[0].end == pytest.approx(spans[1].end, abs=to_samples(0.1))


@pytest.mark.parametrize(
    ("first", "group", "text"),
    [
        ("777-777", "777", " 777 777 777"),
        ("777,777", "777", " 777,777"),
        ("777777", "777,000", " 777777"),
    ],
)
def test_a_repeated_group_is_put_back_but_an_amount_is_left_alone(first, group, text):
    samples, spans = voices.dictation("7319", "7319", "7319", pause=0.5)
    number = [word_at(first, 0.3, to_seconds(spans[-1].end))]
    assert text_of(guarded(samples, number, [word_at(group, 0.3, 1.6)])) == text


@pytest.mark.parametrize(
    ("retry", "text", "is_moved"),
    [(["Don't", "tell."], " Don't tell. Then we", True), (["Then,", "um"], " Then we", False)],
)
def test_a_first_word_does_not_hide_a_short_sentence(retry, text, is_moved):
    samples, _ = voices.dictation("7319", "The number is", pause=0.5)
    first = [word_at("Then", 0.3, 1.3), word_at("we", 2.45, 3.2)]
    later = [word_at(retry[0], 0.3, 1), word_at(retry[1], 1.3, 1.9)]
    result = guarded(samples, first, later)
    assert (text_of(result), result.unreliable) == (text, [])
    assert (result.words[-2].start == first[1].start) == is_moved


def test_a_clip_of_one_word_is_not_lost_silently():
    assert guarded(media.speech()[to_samples(0.2) : to_samples(1)], []).unreliable
    assert guarded(media.noise(0.8), []).unreliable == []


def test_a_second_of_music_that_the_vad_takes_for_speech_gives_no_warning():
    music = [word_at("Music", 0.3, 0.5, logprob=-4)]
    assert guarded(media.speech()[: to_samples(1.7)], [], music).unreliable == []
    assert guarded(media.speech(), [], music).unreliable


def test_a_sentence_that_was_written_before_its_time_comes_once():
    early = [word_at("Did", 0.1, 0.6), word_at("you", 0.6, 0.62), word_at("get", 0.62, 0.64)]
    rest = [word_at(text, n, n + 0.9) for n, text in enumerate([*"abcde", "Did", "you", "get"])]
    assert text_of(guarded(media.speech(), early, rest)) == " a b c d e Did you get"


def test_a_whisper_between_two_sentences_is_not_lost(tiny_folder):
    start, end = to_samples(3.3), to_samples(6.3)
    samples = media.speech().copy()
    samples[start:end] = voices.whispered(samples[start:end])
    backend = FaultyBackend(tiny_folder)
    settings = WhisperSettings.read(tiny_folder, "tiny")
    first, _, last = SAMPLE_TEXT.split(". ")
    skipped = [*settings.vocabulary.encode(f" {first}. {last}"), settings.end]
    backend.fault, backend.faulty_calls = lambda *_: (skipped, "stop"), 1
    recogniser = GuardedRecogniser(Whisper(backend, settings))
    [result] = recogniser.transcribe([to_floats(samples)], RecognitionOptions("en"))
    found = [span for span in [*result.words, *result.unreliable] if start <= span.start < end]
    assert to_seconds(sum(span.end - span.start for span in found)) > 2


def test_the_vad_takes_a_long_low_probability_for_a_whisper():
    class Planted:
        def reset(self): ...

        def speech_probabilities(self, samples):
            return np.repeat(np.float32([0.01, 0.3, 0.01, 0.3, 0.01]), [8, 30, 12, 6, 8])

    detector = SileroVad()
    detector._model = Planted()
    [whisper] = true_runs(detector.speech_flags(to_floats(media.noise(2.048))))
    assert (whisper.start, whisper.end) == pytest.approx((8, 38), abs=2)


def test_verbatim_keeps_the_fillers(tiny):
    um = voices.dictation("Um", pause=0.3)[0]
    first, second = np.split(media.speech(), [to_samples(3.3)])
    samples = to_floats(media.join(um, first, um, second))
    tidied, verbatim = (
        media.plain_words(text_of(tiny.transcribe([samples], RecognitionOptions(verbatim=v))[0]))
        for v in (False, True)
    )
    assert tidied.count("um") < verbatim.count("um") == 2
    assert verbatim[-8:] == media.SAMPLE_WORDS[-8:]


def test_a_short_phrase_before_a_hole_stays_unless_the_retry_has_it():
    thanks = [word_at("Thank", 0.1, 0.3), word_at("you.", 0.3, 0.6)]
    rest = [word_at(f"w{n}", 0.8 + n, 1.8 + n) for n in range(8)]
    assert text_of(guarded(media.speech(), thanks, rest)).startswith(" Thank you. w0")
    rest[-1] = word_at("you.", 7.8, 8.8)
    assert text_of(guarded(media.speech(), thanks, rest)).startswith(" w0")


def test_speech_that_is_skipped_before_a_loop_is_unreliable():
    loop = [word_at("so", 2 + n / 10, 2.1 + n / 10) for n in range(16)]
    result = guarded(media.speech()[: to_samples(3.8)], loop, truncated=True)
    assert text_of(result) == " so"
    assert result.unreliable[0].start < to_samples(0.5)


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("well " + "I mean, " * 8, 3),
        ("no " * 16, 1),
        ("he said " + "ha" * 30, 2),
        ("so \u179f\u17d2\u17d2\u17d2", 1),
        ("hahahaha nooooo 1000000000000000000", None),
        ("no no no no no I said no", None),
        ("we shall fight them on the beaches " * 3, None),
        ("", None),
    ],
)
def test_a_loop_is_distinguished_from_real_repetition(text, start):
    words = [ChunkWord(text=word, start=0, end=1, logprob=0) for word in text.split()]
    assert find_repetition_loop(words) == start


def test_words_without_time_of_their_own_are_noticed():
    def words(*lengths):
        edges = list(accumulate(lengths, initial=0))
        return [ChunkWord(text=" a", start=a, end=b, logprob=0) for a, b in pairwise(edges)]

    assert find_collapsed_times(words(*[1600] * 40)) is None
    assert find_collapsed_times(words(*[8000] * 3, *[320] * 10)) == 3


def text_of(result):
    return "".join(word.text for word in result.words)


def test_a_sentence_that_is_really_said_many_times_stays(tiny):
    once = media.speech()[to_samples(6.3) :]
    [result] = tiny.transcribe([to_floats(media.join(*[once] * 8))], RecognitionOptions("en"))
    assert media.plain_words(text_of(result)) == media.SAMPLE_WORDS[-8:] * 8


@pytest.mark.parametrize("options", [{}, {"hotwords": ("Zoë", "Valkey")}, {"vad": False}], ids=str)
def test_music_gives_no_words(tiny, options):
    [result] = tiny.transcribe([to_floats(voices.music(12))], RecognitionOptions(**options))
    assert result.words == []


def test_speech_over_music_is_kept_and_the_music_after_it_is_not(tiny):
    speech = media.speech()
    samples = voices.music(25) // 3
    samples[: len(speech)] += speech // 2
    [result] = tiny.transcribe([to_floats(samples)], RecognitionOptions())
    assert voices.share_recognised("en", text_of(result)) > 0.85
    assert result.words[-1].end < len(speech) + to_samples(0.5)


def test_a_prompt_leak_is_replaced_by_what_was_spoken(tiny_folder):
    settings = WhisperSettings.read(tiny_folder, "tiny")
    context = "Kubernetes, PostgreSQL, Valkey, Prometheus"
    leak = [*settings.vocabulary.encode(f" {context}"), settings.end]
    backend = FaultyBackend(tiny_folder)
    backend.faulty_calls = 100
    backend.fault = lambda tokens, request: (
        leak if settings.previous in request.prompt else tokens,
        "stop",
    )
    recogniser = GuardedRecogniser(Whisper(backend, settings))
    [result] = recogniser.transcribe(
        [to_floats(media.speech())], RecognitionOptions(prompt=context)
    )
    assert media.plain_words(text_of(result)) == media.SAMPLE_WORDS


def test_a_faint_voice_after_long_music_is_noticed_at_once():
    def onset(samples):
        return speech_spans(SileroVad().speech_flags(to_floats(samples)))[-1].start - len(samples)

    voice = media.speech()[: to_samples(2.5)] // 4
    tune = voices.music(40)
    tune[-len(voice) :] = tune[-len(voice) :] // 4 + voice
    assert onset(tune) == pytest.approx(onset(voice), abs=to_samples(0.3))
