"""What a stream's client is told of the model's words."""

from dataclasses import replace

import numpy as np
import pytest

from stenofarm.schemas.request import LiveOptions
from stenofarm.speech.family import DecodeRequest, Hypothesis
from stenofarm.speech.live import Final, Partial
from stenofarm.speech.partials import PartialDecoder, StreamConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkResult, ChunkWord
from stenofarm.workers.live_messages import LanguageHistory, MessageWriter
from tests.support.fake_family import FakeFamily
from tests.support.partials import step


def result(probabilities, texts=(" word",)):
    words = [ChunkWord(text=t, start=n, end=n + 1, logprob=0) for n, t in enumerate(texts)]
    language = next(iter(probabilities))
    return ChunkResult(
        words=words, language=language, language_probabilities=probabilities, no_speech_prob=0
    )


class Detector(FakeFamily):
    """A family that detects what it is told to, among the candidates."""

    probabilities = None

    def decode(self, requests):
        (request,) = requests
        allowed = request.options.languages or self.probabilities
        detected = {code: p for code, p in self.probabilities.items() if code in allowed}
        return [Hypothesis([], language_probabilities=detected)]


def test_a_doubtful_utterance_takes_the_streams_language_or_comes_with_a_warning():
    detector = Detector()
    history = LanguageHistory(detector)
    messages = MessageWriter(LiveOptions(), history)

    def final_for(seconds, **probabilities):
        detector.probabilities, length = probabilities, to_samples(seconds)
        (hypothesis,) = history.decode([DecodeRequest(np.zeros(length), RecognitionOptions())])
        closing = messages.write(Final(Span(0, length), result(hypothesis.language_probabilities)))
        return [message.get("code") or message["language"] for message in closing]

    assert final_for(1, cy=0.3, en=0.2) == ["doubtful_language", "cy"]
    assert final_for(4, en=0.95, cy=0.01) == ["en"]
    assert final_for(1, cy=0.3, en=0.2) == final_for(1, en=0.3, cy=0.2) == ["en"]
    assert final_for(1, de=0.9, en=0.1) == ["de"]
    assert final_for(9, cy=0.3, en=0.2) == ["doubtful_language", "cy"]


def test_traditional_characters_do_not_change_once_they_are_settled():
    messages = MessageWriter(LiveOptions(chinese_locale="zh-TW"), LanguageHistory(Detector()))
    text = "好的,她说这里的面包和干果都不错."
    (final,) = messages.write(Final(Span(0, 99), result({"zh": 1}, text)))
    assert final["text"] == "好的，她說這裡的麵包和乾果都不錯。"
    for end in range(1, len(text)):
        (partial,) = messages.write(Partial(0, result({"zh": 1}, text), end))
        assert partial["settled"] + partial["tentative"] == final["text"]
        assert "".join(w["word"] for w in partial["words"] if w["settled"]) == partial["settled"]
        (other,) = messages.write(Partial(0, result({"zh": 1}, text[:end] + "了"), end))
        assert final["text"].startswith(other["settled"])


def test_an_utterance_has_a_final_for_each_run_of_one_language():
    options = LiveOptions.model_construct(model="small", allow_fallback=True)
    mixed = result({"en": 1}, [" Um,", " hello.", " 好的,", "再见.", " Bye."])
    words = [
        w if w.text.isascii() else w.model_copy(update={"language": "zh"}) for w in mixed.words
    ]
    fields = {"other_languages": {"zh": 1}, "fallback_models": {"zh": "large"}, "spoken_form": True}
    closed = Final(Span(0, 99), mixed.model_copy(update={"words": words, **fields}))
    finals = MessageWriter(options, LanguageHistory(Detector())).write(closed)
    assert [(each["text"], each["language"], each["model"]) for each in finals] == [
        ("Hello.", "en", "small"),
        ("好的，再见。", "zh", "large"),
        ("Bye.", "en", "small"),
    ]


class SpokenForm(FakeFamily):
    """Hears one more word of its text in each second."""

    capabilities = replace(FakeFamily.capabilities, spoken_form=True, forces_prefix=False)
    text = "So um we all paid them twenty five dollars for it and then left"

    def decode(self, requests):
        texts = self.text.split()[: len(requests[0].samples) // to_samples(1)]
        words = [
            ChunkWord(text=f" {text}", start=to_samples(n), end=to_samples(n + 1), logprob=0)
            for n, text in enumerate(texts)
        ]
        return [Hypothesis(words, language_probabilities={"en": 1})]


@pytest.mark.parametrize(
    ("verbatim", "text"),
    [(False, "So we all paid them $25 for it and then left"), (True, SpokenForm.text)],
)
def test_partials_are_written_as_the_final_will_be(verbatim, text):
    family = SpokenForm()
    decoder = PartialDecoder(family, RecognitionOptions(), StreamConfig(to_samples(1), 0, 0, 32))
    messages = MessageWriter(LiveOptions(verbatim=verbatim), LanguageHistory(family))
    partials = [messages.write(step(decoder, np.zeros(to_samples(n))))[0] for n in range(1, 15)]
    assert all(text.startswith(partial["settled"]) for partial in partials)
    assert "for it" in partials[-1]["settled"]
    assert partials[-1]["settled"] + partials[-1]["tentative"] == text
