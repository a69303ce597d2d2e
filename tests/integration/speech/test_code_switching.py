"""Real whisper-tiny on chunks that change language."""

from itertools import groupby

import pytest

from stenofarm.audio.pcm import to_floats
from stenofarm.options import JobOptions
from stenofarm.speech.family import DecodeRequest
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import Span
from stenofarm.transcript.stitching.stitcher import stitch
from tests import voices
from tests.support import media


def transcribe(tiny, *languages, **options):
    samples = to_floats(media.join(*map(voices.speech, languages)))
    [result] = tiny.transcribe([samples], RecognitionOptions(**options))
    return stitch(
        [(Span(0, len(samples)), result)],
        length=len(samples),
        damaged=[],
        model="whisper-tiny",
        options=JobOptions(task="translate" if "task" in options else "transcribe"),
    )


@pytest.mark.parametrize("languages", [("es", "en"), ("de", "en", "es")], ids="-".join)
def test_each_part_of_a_chunk_is_written_in_its_own_language(tiny, languages):
    transcript = transcribe(tiny, *languages)
    parts = [
        (language, " ".join(segment.text for segment in run))
        for language, run in groupby(transcript.segments, lambda segment: segment.language)
    ]
    assert tuple(language for language, _ in parts) == languages
    assert all(voices.share_recognised(language, text) > 0.85 for language, text in parts)
    assert all(transcript.language_probabilities[language] > 0.15 for language in languages)


def test_only_the_candidates_are_detected(tiny):
    transcript = transcribe(tiny, "es", languages=("pt", "it"))
    assert set(transcript.language_probabilities) <= {"pt", "it"}
    assert sum(transcript.language_probabilities.values()) == pytest.approx(1, abs=0.01)


def test_a_translation_is_english_with_estimated_times(tiny):
    transcript = transcribe(tiny, "de", task="translate")
    assert {"morning", "weather", "today"} <= set(media.plain_words(transcript.text))
    assert (transcript.language, transcript.warnings) == ("de", [])
    assert {segment.language for segment in transcript.segments} == {"en"}
    assert all(word.estimated for segment in transcript.segments for word in segment.words)


@pytest.mark.parametrize(("prompt", "is_prompted"), [("", True), ("繁體中文。", False)])
def test_chinese_gets_a_style_prompt_unless_the_user_has_a_prompt(tiny, prompt, is_prompted):
    chunk = to_floats(media.speech()[:16000])
    [hypothesis] = tiny.family.decode([DecodeRequest(chunk, RecognitionOptions("zh", prompt))])
    assert ("简体" in hypothesis.style_prompt) == is_prompted
