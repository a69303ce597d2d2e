"""The official OpenAI SDK, unmodified, on real weights."""

import json
from types import SimpleNamespace

import openai
import pysubs2
import pytest
from openai.types import Model, audio

from stenofarm.api.dialects.openai.options import ResponseOptions
from stenofarm.api.dialects.openai.responses import DeltaStream, write_body
from stenofarm.api.jobs.read import StoredTranscript
from stenofarm.audio.pcm import to_floats
from stenofarm.models.tables import Job
from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.transcript.types import Segment, Word
from tests import voices
from tests.support import media
from tests.support.audio_files import SPEECH, encoded, placed
from tests.support.sdks import openai_client, strictly


@pytest.fixture
def tenant(farm):
    return farm.tenant()


@pytest.fixture
def sdk(farm, tenant):
    with openai_client(farm, tenant.key) as client:
        yield client


def ask(route, kind, file=SAMPLE_PATH, **options):
    answer = route.with_raw_response.create(file=file, **{"model": "whisper-1", **options})
    return strictly(kind, answer.text)


def test_json_with_logprobs_and_options_of_both_kinds(sdk, tenant):
    result = ask(
        sdk.audio.transcriptions,
        audio.Transcription,
        include=["logprobs"],
        keywords=["river", "Smith, Jones"],
        languages=["en", "de"],
        prompt="So. " * 1000,
        temperature=0.2,
        chunking_strategy={"type": "server_vad", "threshold": 0.5},
        extra_body={"priority": 3},
    )
    assert media.plain_words(result.text) == media.SAMPLE_WORDS
    assert "".join(each.token for each in result.logprobs).strip() == result.text
    assert [language.code for language in result.languages] == ["en"]
    (job,) = tenant.client.jobs()
    assert (job.model, job.filename, job.duration) == (
        "whisper-tiny",
        "sample.wav",
        result.usage.seconds,
    )
    assert job.options["hotwords"] == ["river", "Smith, Jones"]
    assert (job.options["languages"], job.options["priority"]) == (["en", "de"], 3)


def test_verbose_json_has_the_times_that_are_asked_for(sdk, tenant):
    verbose = {"kind": audio.TranscriptionVerbose, "response_format": "verbose_json"}
    result = ask(sdk.audio.transcriptions, timestamp_granularities=["word", "segment"], **verbose)
    assert result.language == "english"
    (job,) = tenant.client.jobs()
    ours = [word for each in tenant.client.result(job.id).segments for word in each.words]
    assert [(w.start, w.end) for w in result.words] == [(w.start, w.end) for w in ours]
    assert [segment.id for segment in result.segments] == [0, 1, 2]
    assert "".join(segment.text for segment in result.segments).strip() == result.text
    assert [len(segment.tokens) for segment in result.segments] == [8, 11, 9]
    assert ask(sdk.audio.transcriptions, **verbose).words is None


@pytest.mark.parametrize("format", ["text", "srt", "vtt"])
def test_text_and_subtitles_come_bare(sdk, format):
    text = sdk.audio.transcriptions.create(
        file=SAMPLE_PATH, model="gpt-4o-transcribe", response_format=format
    )
    if format != "text":
        cues = pysubs2.SSAFile.from_string(text)
        assert cues.format == format
        text = " ".join(cue.plaintext for cue in cues)
    assert media.plain_words(text) == media.SAMPLE_WORDS


def test_a_stream_adds_up_to_its_whole(sdk):
    create = sdk.audio.transcriptions.create
    *deltas, done = create(file=SAMPLE_PATH, model="whisper-1", stream=True, include=["logprobs"])
    strictly(audio.TranscriptionTextDoneEvent, done.to_json())
    for delta in deltas:
        assert strictly(audio.TranscriptionTextDeltaEvent, delta.to_json()).logprobs
    assert "".join(delta.delta for delta in deltas) == done.text
    assert media.plain_words(done.text) == media.SAMPLE_WORDS


def test_separate_channels_are_the_speakers_of_diarized_json(sdk):
    call = encoded([placed(SPEECH, 0, 19), placed(SPEECH, 10, 19)], "wav", "pcm_s16le")
    asked = {"response_format": "diarized_json", "extra_body": {"channels": "separate"}}
    result = ask(sdk.audio.transcriptions, audio.TranscriptionDiarized, ("call.wav", call), **asked)
    assert {(each.speaker, each.start > 9) for each in result.segments} == {
        ("A", False),
        ("B", True),
    }
    with pytest.raises(openai.BadRequestError, match="is for /v1/audio/transcriptions"):
        ask(sdk.audio.translations, audio.Translation, **asked)


def test_translations_are_in_english(sdk):
    file = ("de.wav", encoded([to_floats(voices.speech("de"))], "wav", "pcm_s16le"))
    assert "morning" in ask(sdk.audio.translations, audio.Translation, file).text.lower()
    verbose = ask(
        sdk.audio.translations, audio.TranslationVerbose, file, response_format="verbose_json"
    )
    assert (verbose.language, bool(verbose.segments)) == ("english", True)


def test_a_file_may_be_over_25_megabytes(sdk, sample):
    padding = 26 * 2**20
    padded = sample + b"JUNK" + padding.to_bytes(4, "little") + bytes(padding)
    result = ask(sdk.audio.transcriptions, audio.Transcription, ("big.wav", padded))
    assert media.plain_words(result.text) == media.SAMPLE_WORDS


def test_the_models_are_listed(sdk):
    listed = [strictly(Model, model.to_json()).id for model in sdk.models.list()]
    assert listed[:2] == ["whisper-1", "whisper-tiny"]
    assert sdk.models.retrieve("whisper-tiny").id == "whisper-tiny"
    with pytest.raises(openai.NotFoundError):
        sdk.models.retrieve("owner/absent")


DATA_URL = "data:audio/wav;base64,AA=="


def known_speakers(names, references, response_format="diarized_json"):
    return {
        "known_speaker_names": names,
        "known_speaker_references": references,
        "response_format": response_format,
    }


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"model": "whisper-9"}, "unknown_model"),
        ({"response_format": "docx"}, "invalid_option"),
        ({"response_format": "srt", "stream": True}, "invalid_option"),
        ({"known_speaker_names": ["agent"]}, "invalid_option"),
        (known_speakers(["agent"], [DATA_URL], response_format="json"), "invalid_option"),
        (known_speakers(["agent", "caller"], [DATA_URL]), "invalid_option"),
        (known_speakers(["agent"], ["agent.wav"]), "invalid_option"),
        (known_speakers(list("vwxyz"), [DATA_URL] * 5), "invalid_option"),
        ({"response_format": "diarized_json", "extra_body": {"diarize": False}}, "invalid_option"),
        ({"extra_body": {"summarize": True}}, "unknown_option"),
        ({"file": ("empty.wav", b"")}, "empty_file"),
        ({"file": ("notes.wav", b"this is no recording")}, "not_media"),
        ({"file": ("notes.wav", b"this is no recording"), "stream": True}, "not_media"),
    ],
)
def test_bad_input_is_a_400_that_is_sent_once(sdk, tenant, options, code):
    with pytest.raises(openai.BadRequestError) as refusal:
        sdk.audio.transcriptions.create(**{"file": SAMPLE_PATH, "model": "whisper-1", **options})
    assert (refusal.value.code, refusal.value.type) == (code, "invalid_request_error")
    assert len(list(tenant.client.jobs())) == (code == "not_media")


def test_a_wrong_key_is_their_error_for_that(farm):
    with pytest.raises(openai.AuthenticationError, match="unknown or revoked"):
        openai_client(farm, "wrong").models.list()


def stored_transcript(*sentences, late=0.0):
    """A transcript with a word each second."""
    segments, at = [], late
    for text in sentences:
        words = [
            Word(word=word, start=at + n, end=at + n + 1, confidence=1)
            for n, word in enumerate(text.split())
        ]
        scores = {"language": "en", "avg_logprob": 0, "no_speech_prob": 0}
        segments.append(Segment(start=at, end=words[-1].end, text=text, words=words, **scores))
        at = words[-1].end
    document = json.dumps({"segments": [each.model_dump() for each in segments]}).encode()
    job = Job(transcript_key="key", stored_options={"task": "transcribe"}, warnings=[])
    return StoredTranscript(SimpleNamespace(database=None, storage=None), job, 0, document)


@pytest.mark.parametrize(
    "again",
    [stored_transcript("One two.", "Three.", late=0.02), stored_transcript("One two, Three.")],
)
def test_a_stream_repeats_no_word_when_a_second_decoding_moves_a_sentences_end(again):
    deltas = DeltaStream(ResponseOptions())
    sent = b"".join([*deltas.rest(stored_transcript("One two.")), *deltas.rest(again)])
    events = (json.loads(line[6:]) for line in sent.splitlines() if line.startswith(b"data: {"))
    assert "".join(each.get("delta", "") for each in events) == "One two. Three."


def test_segments_in_two_scripts_join_as_the_text_does():
    stored = stored_transcript("Hello.", "你好。", "他说OK", "再见。")
    answer = json.loads(
        b"".join(write_body(stored, ResponseOptions(response_format="verbose_json")))
    )
    assert "".join(each["text"] for each in answer["segments"]) == " Hello. 你好。他说OK 再见。"


@pytest.mark.parametrize(
    ("fields", "has_words"),
    [
        ({"timestamp_granularities": "word, segment"}, True),
        ({"timestamp_granularities": '["word", "segment"]', "languages": '["en"]'}, True),
        ({"timestamp_granularities[0]": "word", "timestamp_granularities[1]": "segment"}, True),
        ({"word_timestamps": "false"}, False),
    ],
)
def test_verbose_json_as_other_clients_ask_for_it(tenant, sample, fields, has_words):
    data = {"response_format": "verbose_json", **fields}
    reply = tenant.http.post("/v1/audio/transcriptions", files={"file": sample}, data=data)
    result = strictly(audio.TranscriptionVerbose, reply.text)
    assert (len(result.segments), bool(result.words)) == (3, has_words)
