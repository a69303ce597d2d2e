"""Speakers through other services' SDKs, with real weights and without any."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from types import SimpleNamespace

import assemblyai as aai
import pytest
from openai.types import audio

from stenofarm.client import StenofarmError
from stenofarm.speech.sample import SAMPLE_PATH
from tests import voices
from tests.support import media
from tests.support.conversation import TURNS, supply_weights, write_conversation
from tests.support.farm import running_farm
from tests.support.sdks import deepgram_client, openai_client, strictly, transcriber_for

DIARIZED = {"model": "gpt-4o-transcribe-diarize", "response_format": "diarized_json"}
EVENTS = {
    "transcript.text.delta": audio.TranscriptionTextDeltaEvent,
    "transcript.text.segment": audio.TranscriptionTextSegmentEvent,
    "transcript.text.done": audio.TranscriptionTextDoneEvent,
}


def ask_everyone(farm, path, **counts):
    """Both of OpenAI's requests join one job."""
    key = farm.settings.api_key
    route = openai_client(farm, key).audio.transcriptions
    asked = {"file": path, "chunking_strategy": "auto", **DIARIZED}
    with ThreadPoolExecutor() as pool:
        whole = pool.submit(route.with_raw_response.create, **asked)
        events = pool.submit(lambda: list(route.create(stream=True, **asked)))
        config = aai.TranscriptionConfig(speaker_labels=True, **counts)
        return SimpleNamespace(
            assemblyai=transcriber_for(farm, key).transcribe(str(path), config),
            whole=strictly(audio.TranscriptionDiarized, whole.result().text),
            events=[strictly(EVENTS[each.type], each.to_json()) for each in events.result()],
        )


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speakers")
    with running_farm(folder / "farm", "--model=whisper-tiny", speaker_models=folder) as farm:
        failed = ask_everyone(farm, SAMPLE_PATH)
        clip = {"file": SAMPLE_PATH.read_bytes()}
        failed.enrolment = farm.http.post("/v1/voices", data={"name": "Host"}, files=clip)
        supply_weights(folder)
        found = ask_everyone(farm, write_conversation(folder / "talk.wav"), speakers_expected=2)
        yield SimpleNamespace(failed=failed, found=found, farm=farm, talk=folder / "talk.wav")


def turns(speakers):
    return [speaker for speaker, _ in groupby(speakers)]


def test_assemblyai_has_speakers_at_every_level(answers):
    transcript = answers.found.assemblyai
    assert [each.speaker for each in transcript.utterances] == TURNS
    assert turns(word.speaker for word in transcript.words) == TURNS
    for parts in (transcript.utterances, transcript.get_sentences(), transcript.get_paragraphs()):
        assert " ".join(part.text for part in parts) == transcript.text
        assert [(word.text, part.speaker) for part in parts for word in part.words] == [
            (word.text, word.speaker) for word in transcript.words
        ]
    for subtitles in (transcript.export_subtitles_srt(), transcript.export_subtitles_vtt()):
        assert turns(re.findall(r"Speaker (\w)", subtitles)) == TURNS
    assert (transcript.config.speaker_labels, transcript.config.speakers_expected) == (True, 2)


def test_deepgram_numbers_speakers_at_every_level(answers):
    sdk = deepgram_client(answers.farm, answers.farm.settings.api_key).listen.v1.media
    views = {"utterances": True, "paragraphs": True, "language": "multi"}
    results = sdk.transcribe_file(request=answers.talk.read_bytes(), diarize=True, **views).results
    (said,) = results.channels[0].alternatives
    for parts in (said.words, said.paragraphs.paragraphs, results.utterances):
        assert turns(each.speaker for each in parts) == [0, 1, 0]


def test_openai_has_the_same_segments_whole_and_streamed(answers):
    whole, (*events, done) = answers.found.whole, answers.found.events
    assert turns(each.speaker for each in whole.segments) == TURNS
    assert " ".join(each.text for each in whole.segments) == whole.text == done.text
    assert len({each.id for each in whole.segments}) == len(whole.segments)
    assert whole.segments[-1].end <= whole.duration == whole.usage.seconds
    assert "".join(getattr(each, "delta", "") for each in events) == done.text
    assert [each.to_dict() for each in events if each.type.endswith("segment")] == [
        each.to_dict() for each in whole.segments
    ]
    assert whole.model_extra == done.model_extra == {}


def test_without_speakers_the_words_come_with_a_warning(answers):
    transcript, whole = answers.failed.assemblyai, answers.failed.whole
    assert media.plain_words(transcript.text) == media.plain_words(whole.text) == media.SAMPLE_WORDS
    assert (transcript.utterances, {word.speaker for word in transcript.words}) == (None, {None})
    assert "told apart" in transcript.json_response["metadata"]["warnings"][0]["message"]
    assert {each.speaker for each in whole.segments} == {"unknown"}
    for answer in (whole, answers.failed.events[-1]):
        assert [each["code"] for each in answer.warnings] == ["diarization_failed"]


def test_without_networks_an_enrolment_says_why(answers):
    reply = answers.failed.enrolment
    assert (reply.status_code, reply.json()["code"]) == (503, "model_unavailable")


def test_openai_names_the_speaker_of_a_reference_clip(answers, tmp_path):
    def data_url(language):
        clip = media.write_audio(tmp_path / "clip.wav", voices.speech(language)[16_000:64_000])
        return f"data:audio/wav;base64,{base64.b64encode(clip.read_bytes()).decode()}"

    tenant = answers.farm.tenant()
    result = openai_client(answers.farm, tenant.key).audio.transcriptions.create(
        file=answers.talk,
        known_speaker_names=["absent", "guest"],
        known_speaker_references=[data_url("mandarin"), data_url("de")],
        **DIARIZED,
    )
    assert turns(each.speaker for each in result.segments) == ["A", "guest", "A"]
    assert tenant.client.voices() == []


def test_an_enrolled_speaker_is_named_also_on_the_telephone(answers, tmp_path):
    client = answers.farm.tenant().client

    def labels(job_id):
        return turns(each.speaker for each in client.result(job_id).segments)

    with pytest.raises(StenofarmError, match="Several people"):
        client.enrol_voice("Both", media.write_audio(tmp_path / "both.wav", both_voices()))
    first = client.submit(answers.talk, diarize=True).id
    assert labels(first) == TURNS
    client.enrol_voice("Host", job_id=first, speaker="A")
    call = media.write_audio(tmp_path / "call.wav", both_voices(), rate=8000)
    assert labels(client.submit(call, diarize=True).id) == ["Host", "A"]


def both_voices():
    return media.join(voices.speech("en"), media.silence(1), voices.speech("de"))
