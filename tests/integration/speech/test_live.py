"""How a stream is divided into utterances, with real whisper-tiny."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from stenofarm.audio.pcm import to_floats
from stenofarm.speech.backend import Generation
from stenofarm.speech.family import Hypothesis
from stenofarm.speech.live import Closed, Draft, Pace, Partial, Stream
from stenofarm.speech.loading import load_recogniser
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.sample import SAMPLE_TEXT
from stenofarm.speech.tokenizer import digits_in
from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import ChunkResult, ChunkWord
from tests import voices
from tests.support import media

PACE = Pace(to_samples(1.2), unfixed_chunks=2, unfixed_tokens=5, max_new_tokens=32)
WORDS = media.stems(SAMPLE_TEXT)


def events_of(tiny, audio, seconds_at_once):
    stream, step = Stream(tiny.family, RecognitionOptions("en"), PACE), to_samples(seconds_at_once)
    events = [
        event
        for at in range(0, len(audio), step)
        for event in stream.hear(to_floats(audio[at : at + step]), at + step >= len(audio))
    ]
    spans = [event.span for event in events if isinstance(event, Closed)]
    assert (spans[0].start, spans[-1].end) == (0, len(audio))
    assert all(early.end == late.start for early, late in pairwise(spans))
    return events


def text_of(event):
    return "".join(word.text for word in event.result.words).strip() if event.result else ""


def said(events):
    return media.stems(" ".join(text_of(each) for each in events if isinstance(each, Closed)))


def test_settled_text_is_never_taken_back(tiny):
    events = events_of(tiny, media.breathless_speech(1), 0.1)
    assert said(events) == WORDS
    settled = [
        (early.settled, late.settled if isinstance(late, Partial) else text_of(late))
        for early, late in pairwise(events)
        if isinstance(early, Partial) and early.settled
    ]
    assert len(settled) >= 3
    assert all(late.startswith(early) for early, late in settled)


def test_a_worker_that_is_behind_takes_bigger_steps_and_drops_nothing(tiny):
    events = events_of(tiny, media.speech(4, pause=1), 20)
    assert said(events) == WORDS * 4
    assert len(events) <= 6


def test_speech_without_a_pause_is_closed_between_words(tiny, monkeypatch):
    longest = to_samples(5)
    monkeypatch.setattr("stenofarm.speech.live._MAX_UTTERANCE", longest)
    events = events_of(tiny, media.breathless_speech(1), 3)
    assert max(each.span.length for each in events if isinstance(each, Closed)) <= longest
    assert said(events) == WORDS


@pytest.mark.parametrize("audio", [media.silence(20), media.noise(20)], ids=["silence", "noise"])
def test_what_is_not_speech_is_let_go_unheard(tiny, audio):
    events = events_of(tiny, audio, 0.5)
    assert all(event.result is None and event.span.length < to_samples(3) for event in events)


@pytest.mark.parametrize(("patience", "is_slow"), [(0, True), (3600, False)])
def test_a_slow_worker_hurries_its_drafts_but_never_a_close(tiny, patience, is_slow):
    hurried = []

    class Watched:
        def decode(self, requests):
            hurried.extend(options.is_hurried for _, options in requests)
            return tiny.family.decode(requests)

    stream = Stream(Watched(), RecognitionOptions("en"), replace(PACE, patience_seconds=patience))
    for part in range(3):
        audio = media.breathless_speech(1)[to_samples(1.5 * part) : to_samples(1.5 * (part + 1))]
        list(stream.hear(to_floats(audio), is_last=part == 2))
    assert hurried[:2] == [False, is_slow]
    assert set(hurried[2:]) == {False}


def test_a_hurried_draft_says_the_same_from_less_silence():
    family, audio = load_recogniser("whisper-base").family, to_floats(media.speech())
    whole, rough = (
        family.decode([(audio, RecognitionOptions("en", draft_tokens=64, is_hurried=each))])[0]
        for each in (False, True)
    )
    assert media.stems("".join(word.text for word in rough.result.words)) == WORDS
    assert rough.generation.logprobs != whole.generation.logprobs


@pytest.mark.parametrize(("pause", "utterances"), [(0.9, 1), (2, 3)])
def test_a_number_stays_open_between_its_groups(tiny, pause, utterances):
    audio, _ = voices.dictation("7319", "5276", "3925", pause=pause)
    events = events_of(tiny, media.join(audio, media.silence(2)), 0.5)
    finals = [text_of(each) for each in events if isinstance(each, Closed) and each.result]
    assert len(finals) == utterances
    assert digits_in(" ".join(finals)) == "731952763925"
    assert not any(each.settled for each in events if isinstance(each, Partial))
    # It is closed by the pause after it, and not by the end of the stream.
    assert events[-1].result is None


class Planted:
    """Says `words` at each of its attempts in turn, a token and 0.2 s for each."""

    def __init__(self, *attempts, logprob):
        self.attempts, self.logprob = iter(attempts), logprob

    def decode(self, requests):
        texts = next(self.attempts).split()
        step = to_samples(0.2)
        words = [
            ChunkWord(text=f" {text}", start=n * step, end=(n + 1) * step, logprob=self.logprob)
            for n, text in enumerate(texts)
        ]
        fields = {"language": "en", "language_probabilities": {"en": 1}, "no_speech_prob": 0}
        said = Generation([1] * (len(words) + 1), [self.logprob] * (len(words) + 1), "stop")
        return [Hypothesis(ChunkResult(words=words, **fields), "stop", "", said, range(len(words)))]


@pytest.mark.parametrize(("logprob", "settled"), [(-0.1, "we go on"), (-1, "we")])
def test_a_doubtful_word_settles_only_when_two_steps_have_it(logprob, settled):
    family = Planted("we know", "we go on now", logprob=logprob)
    draft = Draft(family, RecognitionOptions(), replace(PACE, unfixed_tokens=0))
    assert [draft.step(np.zeros(n * 16_000)).settled for n in (1, 2)] == ["", settled]


@pytest.mark.parametrize(("logprob", "kind"), [(-0.1, Closed), (-0.9, Partial)])
def test_a_short_doubtful_utterance_waits_for_more(logprob, kind):
    family = Planted("bye for now then so long my dear old friend", logprob=logprob)
    stream = Stream(family, RecognitionOptions("en"), PACE)
    event = next(stream.hear(to_floats(voices.dictation("7319", pause=0.9)[0])))
    assert isinstance(event, kind)


def test_a_loop_that_settled_words_began_is_decoded_without_them(tiny):
    prefix = tiny.family.decode([(to_floats(media.speech()), RecognitionOptions("en"))])[0]
    looping = prefix.generation.part(0, 2)
    options = RecognitionOptions("en", prefix=Generation.joined([looping] * 9))
    [result] = tiny.transcribe([to_floats(media.speech())], options)
    assert result.words == prefix.result.words


def test_settled_words_that_cost_the_rest_of_the_utterance_are_given_up():
    misled = Planted("we go on", "we go", "", "a b c d e f g h i j k l m n o", logprob=-0.1)
    pace = replace(PACE, unfixed_chunks=0, unfixed_tokens=0)
    stream, audio = Stream(misled, RecognitionOptions("en"), pace), media.breathless_speech(1)
    [partial] = stream.hear(to_floats(audio[: to_samples(1.5)]))
    [closed] = stream.hear(to_floats(audio[to_samples(1.5) : to_samples(3)]), is_last=True)
    assert partial.settled == "we go"
    assert (text_of(closed)[:5], closed.result.unreliable) == ("a b c", [])
