"""Real whisper-tiny on the real engine."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from stenofarm.audio.pcm import to_floats
from stenofarm.audio.recording import Recording
from stenofarm.audio.vad import true_runs
from stenofarm.errors import FarmError
from stenofarm.speech.backend import Generation
from stenofarm.speech.family import DecodeRequest, Prefix
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.sample import SAMPLE_TEXT
from stenofarm.timebase import Span, to_samples, to_seconds
from stenofarm.transcript.stitching.stitcher import stitch
from tests.support import media

DETECT = RecognitionOptions()


def transcribe_file(recogniser, path):
    with Recording(path) as recording:
        chunks = list(recording.chunks())
    results = recogniser.transcribe([to_floats(chunk.samples) for chunk in chunks], DETECT)
    return stitch(
        zip([chunk.span for chunk in chunks], results, strict=True),
        length=recording.length,
        damaged=recording.damaged,
        model="whisper-tiny",
    )


def test_a_recording_comes_back_as_timed_sentences(tiny, tmp_path):
    sample = media.speech()
    samples = media.join(media.silence(40), sample, media.silence(20), sample)
    transcript = transcribe_file(tiny, media.write_audio(tmp_path / "a.mp3", samples))
    assert media.plain_words(transcript.text) == media.SAMPLE_WORDS * 2
    assert transcript.language == "en"
    assert transcript.language_probability > 0.9
    assert [gap.reason for gap in transcript.gaps] == ["no_speech"] * 2

    # The sample has half a second of digital silence between its sentences.
    pauses = [run for run in true_runs(sample == 0) if run.length > to_samples(0.4)]
    first, second, third = transcript.segments[:3]
    for pause, before, after in zip(pauses, (first, second), (second, third), strict=True):
        assert before.end == pytest.approx(40 + to_seconds(pause.start) - 0.1, abs=0.2)
        assert after.start == pytest.approx(40 + to_seconds(pause.end), abs=0.1)
    for segment in transcript.segments:
        assert -0.5 < segment.avg_logprob < 0
        assert segment.no_speech_prob < 0.2
        assert all(0.05 <= word.end - word.start < 1 for word in segment.words)


@pytest.mark.parametrize("cut", [4.2, 4.5, 4.8, 5.1])
def test_a_cut_through_speech_loses_and_doubles_no_word(tiny, cut):
    samples = to_floats(media.breathless_speech(1))
    spans = [Span(0, to_samples(cut)), Span(to_samples(cut - 3), len(samples))]
    results = tiny.transcribe([samples[span.start : span.end] for span in spans], DETECT)
    transcript = stitch(
        zip(spans, results, strict=True),
        length=len(samples),
        damaged=[],
        model="whisper-tiny",
    )
    assert media.stems(transcript.text) == media.stems(SAMPLE_TEXT)


def test_a_result_is_the_same_alone_in_a_batch_and_from_threads(tiny):
    chunks = [to_floats(media.speech()[to_samples(start) :]) for start in (0, 2.5, 6)]
    with ThreadPoolExecutor(3) as pool:
        alone = list(pool.map(lambda chunk: tiny.transcribe([chunk], DETECT)[0], chunks))
    assert tiny.transcribe(chunks, DETECT) == alone


def test_silence_and_noise_give_no_words(tiny):
    chunks = [media.silence(5), media.noise(5), media.silence(0.001)]
    results = tiny.transcribe([to_floats(chunk) for chunk in chunks], DETECT)
    assert [(result.words, result.unreliable) for result in results] == [([], [])] * 3


def test_a_given_language_is_used_or_refused(tiny):
    chunk = to_floats(media.speech()[: to_samples(2.5)])
    [result] = tiny.transcribe([chunk], RecognitionOptions("de"))
    assert (result.language, result.language_probabilities) == ("de", {"de": 1.0})
    with pytest.raises(FarmError) as refusal:
        tiny.transcribe([chunk], RecognitionOptions("yue"))
    assert refusal.value.code == "unknown_language"


def test_hotwords_change_the_spelling(tiny):
    options = RecognitionOptions("en", hotwords=("mourning train",))
    (result,) = tiny.transcribe([to_floats(media.speech())], options)
    assert "mourning train" in "".join(word.text for word in result.words)


def test_context_is_only_ever_text_and_has_a_limit(tiny):
    audio = [to_floats(media.speech())]
    (result,) = tiny.transcribe(audio, RecognitionOptions("en", prompt="Well, hello. " * 150))
    assert media.plain_words("".join(word.text for word in result.words)) == media.SAMPLE_WORDS
    vocabulary = tiny.family._family._settings.vocabulary
    assert max(vocabulary.encode("".join(vocabulary.controls))) < min(vocabulary.controls.values())
    crowded = RecognitionOptions("en", "Well, hello. " * 150, hotwords=("Zyxw" * 20,) * 200)
    assert tiny.transcribe(audio, crowded) == [result]


def test_hotwords_leave_room_for_a_long_forced_prefix(tiny):
    vocabulary = tiny.family._family._settings.vocabulary
    text = " ".join([SAMPLE_TEXT] * 10)
    tokens = vocabulary.encode(f" {text}")
    prefix = Prefix(Generation(tokens, [0.0] * len(tokens), "length"), len(tokens))
    options = RecognitionOptions("en", hotwords=("Zyxw" * 20,) * 200)
    (hypothesis,) = tiny.family.decode(
        [DecodeRequest(to_floats(media.speech(3)), options, prefix=prefix)]
    )
    assert "".join(word.text for word in hypothesis.words).startswith(f" {text}")
