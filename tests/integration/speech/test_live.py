"""How a stream is divided into utterances, with real whisper-tiny."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from stenofarm.audio.pcm import to_floats
from stenofarm.speech.backend import Generation
from stenofarm.speech.families.parakeet.thresholds import THRESHOLDS
from stenofarm.speech.family import DecodeRequest, Hypothesis, Prefix
from stenofarm.speech.live import Final, LiveDecoder, Partial
from stenofarm.speech.loading import load_recogniser
from stenofarm.speech.partials import PartialDecoder, StreamConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.sample import SAMPLE_TEXT
from stenofarm.speech.tokenizer import digits_in
from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import ChunkWord
from tests import voices
from tests.support import media
from tests.support.fake_family import FakeFamily
from tests.support.partials import step, texts_of

CONFIG = StreamConfig(to_samples(1.2), unfixed_chunks=2, unfixed_tokens=5, max_new_tokens=32)
WORDS = media.stems(SAMPLE_TEXT)


def events_of(tiny, audio, seconds_at_once):
    stream, step = (
        LiveDecoder(tiny.family, RecognitionOptions("en"), CONFIG),
        to_samples(seconds_at_once),
    )
    events = [
        event
        for at in range(0, len(audio), step)
        for event in stream.feed(to_floats(audio[at : at + step]), at + step >= len(audio))
    ]
    spans = [event.span for event in events if isinstance(event, Final)]
    assert (spans[0].start, spans[-1].end) == (0, len(audio))
    assert all(early.end == late.start for early, late in pairwise(spans))
    return events


def text_of(event):
    return "".join(word.text for word in event.result.words).strip() if event.result else ""


def final_words(events):
    return media.stems(" ".join(text_of(each) for each in events if isinstance(each, Final)))


def test_settled_text_is_never_taken_back(tiny):
    events = events_of(tiny, media.breathless_speech(1), 0.1)
    assert final_words(events) == WORDS
    settled = [
        (
            texts_of(early).settled,
            texts_of(late).settled if isinstance(late, Partial) else text_of(late),
        )
        for early, late in pairwise(events)
        if isinstance(early, Partial) and early.settled
    ]
    assert len(settled) >= 3
    assert all(late.startswith(early) for early, late in settled)


def test_a_worker_that_is_behind_takes_bigger_steps_and_drops_nothing(tiny):
    events = events_of(tiny, media.speech(4, pause=1), 20)
    assert final_words(events) == WORDS * 4
    assert len(events) <= 6


def test_speech_without_a_pause_is_closed_between_words(tiny, monkeypatch):
    longest = to_samples(5)
    monkeypatch.setattr("stenofarm.speech.live._MAX_UTTERANCE", longest)
    events = events_of(tiny, media.breathless_speech(1), 3)
    assert max(each.span.length for each in events if isinstance(each, Final)) <= longest
    assert final_words(events) == WORDS


@pytest.mark.parametrize("audio", [media.silence(20), media.noise(20)], ids=["silence", "noise"])
def test_what_is_not_speech_is_never_decoded(tiny, audio):
    events = events_of(tiny, audio, 0.5)
    assert all(event.result is None and event.span.length < to_samples(3) for event in events)


@pytest.mark.parametrize(("slow_seconds", "is_slow"), [(0, True), (3600, False)])
def test_a_slow_worker_uses_short_windows_for_partials_but_never_for_a_final(
    tiny, slow_seconds, is_slow
):
    is_short = []

    class Watched(FakeFamily):
        def decode(self, requests):
            is_short.extend(each.short_window for each in requests)
            return tiny.family.decode(requests)

    stream = LiveDecoder(
        Watched(), RecognitionOptions("en"), replace(CONFIG, slow_seconds=slow_seconds)
    )
    for part in range(3):
        audio = media.breathless_speech(1)[to_samples(1.5 * part) : to_samples(1.5 * (part + 1))]
        list(stream.feed(to_floats(audio), flush=part == 2))
    assert is_short[:2] == [False, is_slow]
    assert set(is_short[2:]) == {False}


def test_a_short_window_gives_the_same_words():
    family, audio = load_recogniser("whisper-base").family, to_floats(media.speech())
    whole, short = (
        family.decode(
            [DecodeRequest(audio, RecognitionOptions("en"), max_new_tokens=64, short_window=each)]
        )[0]
        for each in (False, True)
    )
    assert media.stems("".join(word.text for word in short.words)) == WORDS
    assert short.state.logprobs != whole.state.logprobs


@pytest.mark.parametrize(("pause", "utterances"), [(0.9, 1), (2, 3)])
def test_a_number_stays_open_between_its_groups(tiny, pause, utterances):
    audio, _ = voices.dictation("7319", "5276", "3925", pause=pause)
    events = events_of(tiny, media.join(audio, media.silence(2)), 0.5)
    finals = [text_of(each) for each in events if isinstance(each, Final) and each.result]
    assert len(finals) == utterances
    assert digits_in(" ".join(finals)) == "731952763925"
    assert not any(each.settled for each in events if isinstance(each, Partial))
    # It is closed by the pause after it, and not by the end of the stream.
    assert events[-1].result is None


class Planted(FakeFamily):
    """Writes each of `texts` in turn, a token and 0.2 s for each."""

    def __init__(self, *texts, logprob):
        self.texts, self.logprob = iter(texts), logprob

    def decode(self, requests):
        texts = next(self.texts).split()
        step = to_samples(0.2)
        words = [
            ChunkWord(text=f" {text}", start=n * step, end=(n + 1) * step, logprob=self.logprob)
            for n, text in enumerate(texts)
        ]
        return [Hypothesis(words, False, {"en": 1}, token_offsets=range(len(words) + 1))]


@pytest.mark.parametrize(("logprob", "settled"), [(-0.1, "we go on"), (-1, "we")])
def test_a_doubtful_word_settles_only_when_two_steps_have_it(logprob, settled):
    family = Planted("we know", "we go on now", logprob=logprob)
    partials = PartialDecoder(family, RecognitionOptions(), replace(CONFIG, unfixed_tokens=0))
    assert [texts_of(step(partials, np.zeros(n * 16_000))).settled for n in (1, 2)] == ["", settled]


@pytest.mark.parametrize(("logprob", "kind"), [(-0.1, Final), (-0.9, Partial)])
def test_a_short_doubtful_utterance_waits_for_more(logprob, kind):
    family = Planted("bye for now then so long my dear old friend", logprob=logprob)
    stream = LiveDecoder(family, RecognitionOptions("en"), CONFIG)
    event = next(stream.feed(to_floats(voices.dictation("7319", pause=0.9)[0])))
    assert isinstance(event, kind)


def test_a_number_that_waited_for_more_is_not_lost_to_what_follows():
    class Forgetful(FakeFamily):
        """Writes only the last thing that was said."""

        capabilities = replace(FakeFamily.capabilities, forces_prefix=False)
        thresholds = THRESHOLDS

        def decode(self, requests):
            late = len(requests[0].samples) > len(number)
            text, start, end = (
                (" okay", len(number), len(audio)) if late else (" eight", 0, len(word))
            )
            return [Hypothesis([ChunkWord(text=text, start=start, end=end, logprob=0)])]

    word = media.speech()[: to_samples(0.75)]
    number = media.join(word, media.silence(0.9))
    audio = media.join(number, word)
    stream = LiveDecoder(Forgetful(), RecognitionOptions("en"), CONFIG)
    (waiting,) = stream.feed(to_floats(number))
    (closed,) = stream.feed(to_floats(word), flush=True)
    assert (texts_of(waiting).tentative, text_of(closed)) == ("eight", "eight okay")


def test_a_turn_that_was_cut_for_its_length_ends_even_on_another_decoder(tiny, monkeypatch):
    monkeypatch.setattr("stenofarm.speech.live._LONG_UTTERANCE", to_samples(2))
    config = replace(CONFIG, pause=to_samples(2), silence=to_samples(3))
    audio = to_floats(media.join(media.sentences()[0][0], media.silence(5)))
    lost = LiveDecoder(tiny.family, RecognitionOptions("en"), config)
    (cut,) = lost.feed(audio[: -to_samples(4.5)])
    resumed = LiveDecoder(tiny.family, RecognitionOptions("en"), config, cut.span.end, lost.turn)
    ended, silence, _ = resumed.feed(audio[cut.span.end :])
    assert (cut.reason, ended.reason, ended.result) == ("length", "pause", None)
    assert silence.span.start == pytest.approx(cut.result.words[-1].end, abs=to_samples(0.3))


def test_a_loop_that_settled_words_began_is_decoded_without_them(tiny):
    request = DecodeRequest(to_floats(media.speech()), RecognitionOptions("en"))
    [plain] = tiny.family.decode([request])
    looping = Prefix(Generation.joined([plain.state.part(0, 2)] * 9), 18)
    [result] = tiny.transcribe_requests([replace(request, prefix=looping)])
    assert result.words == plain.words


def test_settled_words_that_cost_the_rest_of_the_utterance_are_given_up():
    misled = Planted("we go on", "we go", "", "a b c d e f g h i j k l m n o", logprob=-0.1)
    config = replace(CONFIG, unfixed_chunks=0, unfixed_tokens=0)
    stream, audio = (
        LiveDecoder(misled, RecognitionOptions("en"), config),
        media.breathless_speech(1),
    )
    [partial] = stream.feed(to_floats(audio[: to_samples(1.5)]))
    [closed] = stream.feed(to_floats(audio[to_samples(1.5) : to_samples(3)]), flush=True)
    assert texts_of(partial).settled == "we go"
    assert (text_of(closed)[:5], closed.result.unreliable) == ("a b c", [])
