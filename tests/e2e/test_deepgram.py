"""The official Deepgram SDK, unmodified, with recordings on real weights."""

import base64
import hashlib

import pytest
from deepgram.core.api_error import ApiError
from deepgram.types import ErrorResponseLegacyError
from standardwebhooks import Webhook

from stenofarm.audio.pcm import to_floats
from tests import voices
from tests.support import media
from tests.support.audio_files import SPEECH, encoded, placed
from tests.support.farm import wait_for
from tests.support.sdks import deepgram_client, deepgram_result, strictly


@pytest.fixture
def tenant(farm):
    return farm.tenant()


@pytest.fixture
def sdk(farm, tenant):
    return deepgram_client(farm, tenant.key).listen.v1.media


def best(result, channel=0):
    (alternative,) = result.results.channels[channel].alternatives
    return alternative


def test_a_file_gives_bare_words_by_default(sdk, tenant, sample):
    result = sdk.transcribe_file(request=sample, model="nova-3", tag=["a", "b"], extra="id:1:2")
    words, about = best(result).words, result.metadata
    assert best(result).transcript.split() == [word.word for word in words] == media.SAMPLE_WORDS
    ours = [word for each in tenant.client.result(about.request_id).segments for word in each.words]
    assert [(w.start, w.end) for w in words] == [(w.start, w.end) for w in ours]
    assert 0.5 < best(result).confidence < 1
    assert (best(result).paragraphs, result.results.utterances) == (None, None)
    assert about.sha256 == hashlib.sha256(sample).hexdigest()
    assert (about.channels, about.tags, about.extra) == (1, ["a", "b"], {"id": "1:2"})
    assert about.model_info[about.models[0]]["name"] == "whisper-tiny"
    events = tenant.http.get("/v1/audit", params={"job_id": about.request_id}).json()["events"]
    assert [each["action"] for each in events].count("transcript.read") == 2


def test_a_chunked_call_has_channels_utterances_and_paragraphs(sdk):
    call = encoded([placed(SPEECH, 10, 19), placed(SPEECH, 0, 19)], "wav", "pcm_s16le")
    result = sdk.transcribe_file(
        request=iter([call[:1001], call[1001:]]),
        multichannel=True,
        smart_format=True,
        utterances=True,
        utt_split=3,
    )
    assert result.metadata.channels == len(result.results.channels) == 2
    assert [each.channel for each in result.results.utterances] == [1, 0]
    for utterance in result.results.utterances:
        said = best(result, utterance.channel)
        assert media.stems(said.transcript) == media.stems(" ".join(media.SAMPLE_WORDS))
        assert said.transcript == utterance.transcript == said.paragraphs.transcript
        assert said.transcript == " ".join(word.punctuated_word for word in said.words)
        assert said.transcript != " ".join(word.word for word in said.words)


def test_a_url_is_fetched_and_its_language_detected(sdk, web):
    web.pages["/de.wav"] = encoded([to_floats(voices.speech("de"))], "wav", "pcm_s16le")
    result = sdk.transcribe_url(url=f"{web.url}/de.wav", detect_language=True)
    assert result.results.channels[0].detected_language == "de"
    assert best(result).languages == ["de"]
    assert result.metadata.sha256 == hashlib.sha256(web.pages["/de.wav"]).hexdigest()

    # The same URL is fetched anew, however soon.
    web.pages["/de.wav"] = encoded([to_floats(media.silence(1))], "wav", "pcm_s16le")
    silent = sdk.transcribe_url(url=f"{web.url}/de.wav", detect_language=True)
    assert (best(silent).transcript, best(silent).words) == ("", [])


def test_redaction_without_a_language_still_refuses_another(sdk, sample):
    german = encoded([to_floats(voices.speech("de"))], "wav", "pcm_s16le")
    with pytest.raises(ApiError) as refusal:
        sdk.transcribe_file(request=german, redact="pci")
    assert refusal.value.body["err_code"] == "redaction_language"
    english = best(sdk.transcribe_file(request=sample, redact="pci"))
    assert english.words
    assert all("language" not in word.model_fields_set for word in english.words)
    assert "languages" not in english.model_fields_set


def test_a_url_that_was_missing_is_fetched_again_at_once(sdk, web, sample):
    with pytest.raises(ApiError, match="404"):
        sdk.transcribe_url(url=f"{web.url}/late.wav")
    web.pages["/late.wav"] = sample
    assert best(sdk.transcribe_url(url=f"{web.url}/late.wav")).words


def test_raw_audio_with_key_terms_and_replacements(sdk, tenant):
    raw = {"additional_query_parameters": {"sample_rate": 16000}}
    result = sdk.transcribe_file(
        request=media.speech().tobytes(),
        encoding="linear16",
        keyterm="river",
        keywords="Anna:1.5",
        replace="river:Thames",
        request_options=raw,
    )
    assert "Thames" in best(result).transcript
    assert tenant.client.job(result.metadata.request_id).options["hotwords"] == ["river", "Anna"]


def test_a_callback_gets_the_whole_result_signed_and_again_after_a_refusal(
    sdk, tenant, web, sample
):
    web.refusals, url = 1, web.url.replace("//", "//ann:s%40fe@")
    job = sdk.transcribe_file(request=sample, callback=url, utterances=True).request_id
    wait_for(lambda: len(web.posts) == 2)
    (_, refused), (headers, body) = web.posts
    Webhook(tenant.secret).verify(body, headers)
    result = deepgram_result(body)
    assert (result.metadata.request_id, refused) == (job, body)
    assert best(result).transcript.split() == media.SAMPLE_WORDS
    assert result.results.utterances[0].words[0].word == media.SAMPLE_WORDS[0]
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'ann:s@fe').decode()}"
    assert headers["dg-token"] == tenant.http.get("/v1/key").json()["id"]
    assert "fe@" not in tenant.client.job(job).webhook_url
    events = tenant.http.get("/v1/audit", params={"action": "transcript.read"}).json()["events"]
    assert [(e["key_id"], e["detail"]) for e in events] == 2 * [(headers["dg-token"], "webhook")]


def test_a_lost_transcript_fails_the_callbacks_attempt(farm, sdk, tenant, web, sample):
    job = sdk.transcribe_file(request=sample, callback=web.url).request_id
    event = wait_for(lambda: web.posts)[0][0]["webhook-id"]
    log = f"/v1/jobs/{job}/webhooks"
    wait_for(lambda: tenant.http.get(log).json()["events"][0]["delivered_at"])
    farm.inside.storage.delete(*farm.objects(f"jobs/{job}/transcripts/"))
    tenant.http.post(f"{log}/{event}/redeliver").raise_for_status()
    failed = wait_for(lambda: tenant.http.get(log).json()["events"][0]["attempts"][1:])
    assert "missing from the store" in failed[0]["error"]
    assert len(web.posts) == 1
    tenant.client.delete(job)


def test_a_failed_job_is_an_error_in_the_answer_and_in_the_callback(sdk, tenant, web):
    with pytest.raises(ApiError) as refusal:
        sdk.transcribe_file(request=b"This is no recording.")
    failed = tenant.client.job(refusal.value.body["request_id"])
    assert (refusal.value.status_code, refusal.value.body["err_code"]) == (400, failed.error.code)

    assert "both encoding (linear16" in refusal.value.body["err_msg"]

    job = sdk.transcribe_file(request=b"Nor this.", callback=web.url, callback_method="PUT")
    error = strictly(ErrorResponseLegacyError, wait_for(lambda: web.puts)[0][1])
    assert (error.err_code, error.request_id) == (failed.error.code, job.request_id)
    assert error.err_msg == refusal.value.body["err_msg"]
    events = tenant.http.get(f"/v1/jobs/{job.request_id}/webhooks").json()["events"]
    assert [each["type"] for each in events] == ["job.failed"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"summarize": "v2"}, "summarize"),
        ({"profanity_filter": True}, "profanity_filter"),
        ({"redact": "pii"}, "'pii'"),
        ({"redact": "pci", "language": "de"}, "only English"),
        ({"language": "xx-nowhere"}, "xx-nowhere"),
        ({"callback": "ftp://127.0.0.1/"}, "callback: "),
        ({"request_options": {"additional_query_parameters": {"redcat": "pci"}}}, "mean redact"),
        ({"request": b""}, "give it bytes"),
    ],
)
def test_a_refusal_names_its_cause_and_makes_no_job(sdk, tenant, options, named):
    with pytest.raises(ApiError) as refusal:
        sdk.transcribe_file(**{"request": b"audio", **options})
    assert (refusal.value.status_code, named in refusal.value.body["err_msg"]) == (400, True)
    assert list(tenant.client.jobs()) == []


def test_a_wrong_key_a_form_and_options_in_the_body_are_refused(farm, tenant, web):
    with pytest.raises(ApiError, match="unknown or revoked") as refusal:
        deepgram_client(farm, "wrong").listen.v1.media.transcribe_file(request=b"audio")
    assert refusal.value.status_code == 401
    assert tenant.http.post("/v1/listen", files={"file": b"audio"}).status_code == 415
    untyped = tenant.http.post("/v1/listen?ner=false", content=f'{{"url": "{web.url}"}}')
    assert "Content-Type: application/json" in untyped.json()["err_msg"]
    token = tenant.http.post("/v1/auth/grant").json()["access_token"]
    assert "opens only streams" in farm.http_as(token).post("/v1/listen", content=b"audio").text
    misplaced = tenant.http.post("/v1/listen", json={"url": web.url, "redact": "pci"})
    assert "'redact' in the URL's query" in misplaced.json()["err_msg"]
    theirs = f"s3://{farm.settings.s3_bucket}/jobs/any"
    assert (
        tenant.http.post("/v1/listen", json={"url": theirs}).json()["err_code"] == "bucket_refused"
    )


def test_a_token_is_not_cached_and_states_the_lifetime_that_its_key_leaves_it(farm, tenant):
    soon = "UPDATE api_keys SET expires_at = now() + interval '300 s' WHERE tenant = :name"
    farm.sql(soon, name=tenant.name)
    grant = tenant.http.post("/v1/auth/grant", json={"ttl_seconds": 600})
    token = tenant.http.get("/v3/token?expires_in_seconds=600&max_session_duration_seconds=60")
    secret = tenant.http.post("/v1/realtime/client_secrets")
    assert 0 < token.json()["expires_in_seconds"] <= grant.json()["expires_in"] <= 300
    assert {each.headers["Cache-Control"] for each in (grant, token, secret)} == {"no-store"}


def test_the_storage_limit_holds(farm, tenant, sample):
    farm.sql("UPDATE tenants SET stored_bytes = 1000 WHERE name = :name", name=tenant.name)
    for body in (sample, iter([sample])):
        assert tenant.http.post("/v1/listen", content=body).json()["err_code"] == "storage_limit"
