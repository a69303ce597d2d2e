"""The official AssemblyAI SDK, unmodified, on real weights."""

import json
import re
from datetime import UTC, datetime, timedelta
from operator import length_hint

import assemblyai as aai
import pysubs2
import pytest
from standardwebhooks import Webhook

from stenofarm.api.dialects.assemblyai.options import translate
from stenofarm.api.dialects.assemblyai.passages import Utterances, relabelled, search
from stenofarm.audio.pcm import to_floats
from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.transcript.types import Segment, Word
from tests import voices
from tests.support import media
from tests.support.audio_files import SPEECH, encoded, placed
from tests.support.farm import wait_for
from tests.support.sdks import transcriber_for

SPEAKERS = {
    "speaker_labels": True,
    "speaker_options": {"min_speakers_expected": 2, "max_speakers_expected": 5},
}
REDACT = {"redact_pii": True, "redact_pii_policies": ["credit_card_number"]}
HOOK = {
    "webhook_url": "http://127.0.0.1/",
    "webhook_auth_header_name": "X-Token",
    "webhook_auth_header_value": "secret",
}


@pytest.fixture
def tenant(farm):
    return farm.tenant()


@pytest.fixture
def sdk(farm, tenant):
    return transcriber_for(farm, tenant.key)


@pytest.fixture(scope="module")
def spoken(farm):
    config = aai.TranscriptionConfig(language_code="en_us", word_boost=["river"])
    return transcriber_for(farm, farm.settings.api_key).transcribe(str(SAMPLE_PATH), config)


def test_a_file_gives_its_words_in_milliseconds(farm, spoken):
    assert spoken.status == aai.TranscriptStatus.completed
    assert media.plain_words(spoken.text) == media.SAMPLE_WORDS
    assert " ".join(word.text for word in spoken.words) == spoken.text
    ours = [word for each in farm.client.result(spoken.id).segments for word in each.words]
    assert [(w.start / 1000, w.end / 1000) for w in spoken.words] == [
        (w.start, w.end) for w in ours
    ]
    assert 0.5 < spoken.confidence < 1
    assert (spoken.audio_duration, spoken.speech_model_used) == (9, "whisper-tiny")
    assert (spoken.config.language_code, spoken.config.word_boost) == ("en_us", ["river"])
    assert spoken.utterances is None


def test_a_response_with_utterances_reads_the_transcript_once(farm, second_api, monkeypatch):
    http, storage = second_api
    call = encoded([placed(SPEECH, 0, 19), placed(SPEECH, 10, 19)], "wav", "pcm_s16le")
    ours = farm.client.result(job_id := farm.upload(call, channels="separate").json()["id"])
    keys, read = [], storage.read
    monkeypatch.setattr(storage, "read", lambda key, part: keys.append(key) or read(key, part))
    answer = http.get(f"/v2/transcript/{job_id}").json()
    assert len(keys) == 1
    assert (answer["text"], len(answer["utterances"])) == (ours.text, 2)
    assert [word for each in answer["utterances"] for word in each["words"]] == answer["words"]
    assert len(answer["words"]) == sum(len(segment.words) for segment in ours.segments)


def test_one_long_utterance_is_written_as_its_segments_come():
    said = Word(word="so", start=1, end=2, confidence=0.5)
    scores = {"language": "en", "avg_logprob": 0, "no_speech_prob": 0}
    segments = iter([Segment(start=1, end=2, text="So.", channel=0, words=[said], **scores)] * 99)
    utterances = Utterances()
    words = utterances.words(relabelled(segments))
    first = next(words)
    assert length_hint(segments) == 98
    everything = [first, *words]
    about = {"start": 1000, "end": 2000, "confidence": 0.5, "speaker": "1", "channel": "1"}
    assert json.loads(b"".join(utterances().pieces)) == [
        {**about, "text": " ".join(["So."] * 99), "words": everything}
    ]


def test_credentials_in_urls_are_not_shown(farm, web):
    url = web.url.replace("://", "://ann:hunter2@")
    asked = {"audio_url": f"{url}/a.wav?X-Amz-Signature=hunter2", "webhook_url": url}
    http = farm.tenant().http
    made = http.post("/v2/transcript", json=asked)
    shown = [made, http.get(f"/v2/transcript/{made.json()['id']}"), http.get("/v2/transcript")]
    assert [("/a.wav" in each.text, "hunter2" in each.text) for each in shown] == [
        (True, False)
    ] * 3


def test_disfluencies_ask_for_a_verbatim_job(sdk, tenant, web):
    transcript = sdk.submit(web.url, aai.TranscriptionConfig(disfluencies=True))
    assert transcript.config.disfluencies is True
    assert tenant.client.job(transcript.id).options["verbatim"] is True


def test_sentences_paragraphs_and_search(spoken):
    sentences, (paragraph,) = spoken.get_sentences(), spoken.get_paragraphs()
    assert [len(sentence.words) for sentence in sentences] == [7, 10, 8]
    assert (paragraph.text, paragraph.words) == (spoken.text, spoken.words)
    the, phrase = spoken.word_search(["THE", "get home", "never said", "gethome"])
    assert (the.count, the.indexes) == (3, [0, 10, 15])
    assert phrase.timestamps == [(spoken.words[-2].start, spoken.words[-1].end)]


def test_subtitles_keep_within_the_characters_asked_for(spoken):
    for export in (spoken.export_subtitles_srt, spoken.export_subtitles_vtt):
        for most in (None, 20):
            cues = [cue.plaintext for cue in pysubs2.SSAFile.from_string(export(most))]
            assert " ".join(cues).split() == spoken.text.split()
            assert (max(map(len, cues)) <= 20) == (most == 20)


def test_a_url_and_a_signed_webhook_with_their_header(sdk, tenant, web, sample):
    web.pages["/talk.wav"] = sample
    config = aai.TranscriptionConfig(punctuate=False, speech_models=["universal-3-pro"])
    config.set_webhook(web.url, "X-Token", "s3cret")
    transcript = sdk.submit(f"{web.url}/talk.wav", config)
    ((headers, body),) = wait_for(lambda: web.posts)
    assert headers["X-Token"] == "s3cret"
    said = Webhook(tenant.secret).verify(body, headers)
    assert said == {"transcript_id": transcript.id, "status": "completed"}
    wait_for(lambda: transcript.wait_for_completion().webhook_status_code == 204)
    assert (transcript.webhook_auth, transcript.audio_url) == (True, f"{web.url}/talk.wav")
    assert "." not in transcript.text
    assert tenant.client.webhooks(transcript.id)[0].type == "transcript.completed"
    for path in (f"/v2/transcript/{transcript.id}", f"/v1/jobs/{transcript.id}"):
        assert "s3cret" not in tenant.http.get(path).text


def test_channels_count_from_one_and_give_utterances(sdk):
    call = encoded([placed(SPEECH, 0, 19), placed(SPEECH, 10, 19)], "wav", "pcm_s16le")
    transcript = sdk.transcribe(call, aai.TranscriptionConfig(multichannel=True))
    assert [(each.channel, each.speaker) for each in transcript.utterances] == [
        ("1",) * 2,
        ("2",) * 2,
    ]
    assert [word.text for each in transcript.utterances for word in each.words] == [
        word.text for word in transcript.words
    ]
    for subtitles in (transcript.export_subtitles_srt(), transcript.export_subtitles_vtt()):
        assert set(re.findall(r"Channel (\d)", subtitles)) == {"1", "2"}


def test_speakers_are_lettered_within_each_channel_and_names_stay():
    request, _ = translate({"audio_url": "s3://a/b", "multichannel": True, "speaker_labels": True})
    assert (request.diarize, request.channels) == (True, "separate")
    fields = {"start": 0, "end": 1, "text": "Hi.", "language": "en", "words": []}
    fields |= {"avg_logprob": 0, "no_speech_prob": 0}
    ours = [(1, "A"), (0, "B"), (1, "HR"), (1, "C"), (1, "A"), (None, "B")]
    segments = [
        Segment(channel=channel, speaker=speaker, speaker_named=speaker == "HR", **fields)
        for channel, speaker in ours
    ]
    assert [each.speaker for each in relabelled(segments)] == ["2A", "1A", "HR", "2B", "2A", "B"]


def test_one_upload_serves_many_transcripts_until_it_is_deleted(farm, sdk, tenant):
    url = sdk.upload_file(encoded([to_floats(voices.speech("de"))], "wav", "pcm_s16le"))
    first = sdk.transcribe(url, aai.TranscriptionConfig(language_detection=True))
    assert first.language_code == "de"
    # Its own config, as the SDK rebuilds that from our answer.
    second = sdk.transcribe(url, first.config)
    assert (second.text, second.audio_url) == (first.text, url)
    strict = aai.TranscriptionConfig(language_detection=True, language_confidence_threshold=1)
    doubted = sdk.transcribe(url, strict)
    assert "language_confidence_threshold" in doubted.error
    listed = sdk.list_transcripts(aai.ListTranscriptParameters(status="error")).transcripts
    assert [item.id for item in listed] == [doubted.id]

    aai.settings.base_url, aai.settings.api_key = farm.settings.url, tenant.key
    assert aai.Transcript.delete_by_id(first.id).text == "Deleted by user."
    assert farm.objects(f"jobs/{first.id}/") == []
    assert (
        farm.sql("SELECT id FROM jobs WHERE id = :id AND assemblyai IS NOT NULL", id=first.id) == []
    )
    assert tenant.http.get(f"/v1/jobs/{second.id}/audio").is_success
    with pytest.raises(aai.TranscriptError, match="upload the file again"):
        sdk.submit(url)


def test_an_upload_that_is_deleted_while_it_is_copied_is_asked_for_again(second_api, monkeypatch):
    http, storage = second_api
    body = {"audio_url": http.post("/v2/upload", content=b"anything").json()["upload_url"]}
    first, copy = http.post("/v2/transcript", json=body).json()["id"], storage.copy

    def delete_and_copy(*keys):
        http.delete(f"/v2/transcript/{first}").raise_for_status()
        copy(*keys)

    monkeypatch.setattr(storage, "copy", delete_and_copy)
    reply = http.post("/v2/transcript", json=body)
    assert reply.is_client_error
    assert "Send the recording again" in reply.json()["error"]


def test_the_list_pages_both_ways_and_failures_are_errors(sdk):
    failed = [sdk.transcribe(b"this is no recording") for _ in range(5)]
    assert {each.status for each in failed} == {aai.TranscriptStatus.error}
    with pytest.raises(aai.TranscriptError, match="status is error"):
        failed[0].export_subtitles_srt()
    newest_first = [each.id for each in reversed(failed)]

    def page(**parameters):
        found = sdk.list_transcripts(aai.ListTranscriptParameters(limit=2, **parameters))
        return [item.id for item in found.transcripts], found.page_details

    seen, details = page()
    assert details.next_url is None
    while details.prev_url:
        more, details = page(before_id=details.before_id_of_prev_url)
        seen += more
    assert seen == newest_first
    assert page(after_id=newest_first[-1])[0] == newest_first[2:4]
    created = datetime.fromisoformat(sdk.list_transcripts().transcripts[0].created)
    assert abs(created.replace(tzinfo=UTC) - datetime.now(UTC)) < timedelta(hours=1)
    assert page(created_on=str(created.date()))[0][0] == newest_first[0]
    assert page(created_on="2001-01-01")[0] == page(status="completed")[0] == []


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (REDACT | {"redact_pii_policies": ["drug", "phone_number", "url"]}, "redact drug, url"),
        (REDACT | {"redact_pii_return_unredacted": True}, "redact_pii_return_unredacted"),
        (REDACT | {"language_code": "es"}, "only English"),
        ({"language_detection_options": {"on_low_language_confidence": "fallback"}}, "on_low"),
        ({"filter_profanity": True}, "filter_profanity"),
        ({"auto_chapters": True}, "auto_chapters"),
        ({"audio_start_from": 1000, "audio_end_at": 900}, "audio_end_at: it must be later"),
        ({"custom_spelling": {"SQL": "sequel", "Sequel": "sequel"}}, "custom_spelling: .* both"),
        ({"language_detection_options": aai.LanguageDetectionOptions(swiss_german=True)}, "swiss"),
        ({"speakers_expected": 2}, "speaker_labels: set it to true"),
        (SPEAKERS | {"multichannel": True}, "speaker_options: .* each channel"),
        ({"speaker_labels": True, "speakers_expected": 101}, "speakers_expected"),
        (SPEAKERS | {"speakers_expected": 2}, "leave out speaker_options"),
        (SPEAKERS | {"speaker_options": {"use_two_stage_clustering": True}}, "use_two_stage"),
        ({"language_code": "klingon"}, "klingon"),
        (HOOK | {"webhook_auth_header_name": "Webhook-Id"}, "sets Webhook-Id itself"),
        (HOOK | {"webhook_auth_header_value": "a\r\nb: c"}, "one line"),
    ],
)
def test_an_unsupported_option_is_refused_by_name(sdk, tenant, web, options, named):
    with pytest.raises(aai.TranscriptError, match=named) as refusal:
        sdk.submit(web.url, aai.TranscriptionConfig(**options))
    assert refusal.value.status_code == 400
    assert list(tenant.client.jobs()) == []


def test_features_that_are_switched_off_and_nulls_are_accepted(tenant, web):
    body = {"audio_url": web.url, "redact_pii": False, "punctuate": None, "custom_spelling": []}
    body |= {"redact_pii_sub": "hash", "summarization": False, "summary_type": "bullets"}
    body |= {"language_detection_options": {"on_low_language_confidence": "error"}}
    reply = tenant.http.post("/v2/transcript", content=json.dumps(body))
    assert reply.status_code == 200
    assert tenant.client.job(reply.json()["id"]).options["itn"] is True


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (SPEAKERS, (True, None, 2, 5)),
        ({"speaker_labels": True, "speakers_expected": 3}, (True, 3, None, None)),
        (SPEAKERS | {"speaker_labels": False, "speakers_expected": 3}, (False, None, None, None)),
        ({"speakers_expected": 0, "speaker_options": {}}, (False, None, None, None)),
    ],
)
def test_their_counts_of_speakers_become_ours(web, theirs, ours):
    request, echoed = translate({"audio_url": web.url, **theirs})
    assert (request.diarize, request.speakers, request.min_speakers, request.max_speakers) == ours
    assert {k: v for k, v in echoed.items() if "speaker" in k} == (theirs if ours[0] else {})


def test_a_wrong_key_and_an_empty_file_are_named(farm, sdk):
    with pytest.raises(aai.TranscriptError, match="unknown or revoked") as refusal:
        transcriber_for(farm, "wrong").upload_file(b"audio")
    assert refusal.value.status_code == 401
    with pytest.raises(aai.TranscriptError, match="empty"):
        sdk.upload_file(b"")


@pytest.mark.parametrize("phrase", ["超过1.5倍", "超过 1.5 倍", "超过1.5倍AI"])
def test_search_finds_chinese_with_digits_or_letters_in_it(phrase):
    said = ["已", "超", "过", "1.5", "倍", "AI。"]
    words = [{"text": text, "start": n, "end": n + 1} for n, text in enumerate(said)]
    assert [match["indexes"] for match in search(words, [phrase])] == [[1]]


@pytest.mark.parametrize(
    "options",
    [
        {"redact_pii_policies": ["phone_number"]},
        {"redact_pii": False, "redact_pii_audio": True},
        {"redact_pii": True},
        REDACT | {"redact_pii_sub": "stars"},
    ],
)
def test_half_a_request_for_redaction_is_refused(tenant, web, options):
    reply = tenant.http.post("/v2/transcript", json={"audio_url": web.url, **options})
    assert (reply.status_code, reply.json()["code"]) == (400, "invalid_option")
