"""Redaction through the unmodified SDKs. tests/e2e/test_redaction.py uses real weights."""

import json

import assemblyai as aai
import httpx2
import openai
import pysubs2
import pytest
from standardwebhooks import Webhook

from stenofarm.api.dialects.assemblyai.redaction import entity_labels, our_policies
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.farm import wait_for
from tests.support.planted import NUMBER
from tests.support.sdks import assemblyai_client, openai_client, transcriber_for

CARD = [aai.PIIRedactionPolicy.credit_card_number]


@pytest.fixture
def sdk(farm, tenant):
    return transcriber_for(farm, tenant.key)


def config(scripted, policies=CARD, **options):
    return aai.TranscriptionConfig(
        speech_models=[scripted.model], redact_pii=True, redact_pii_policies=policies, **options
    )


def test_hashes_are_the_default_and_audio_must_be_asked_for(sdk, tenant, caller):
    transcript = sdk.transcribe(str(SAMPLE_PATH), config(caller, word_boost=[NUMBER]))
    assert transcript.text == "My card number is #### #### #### #### thanks."
    assert [word.text for word in transcript.words] == transcript.text.split()
    echoed = transcript.config
    assert (echoed.redact_pii, echoed.redact_pii_policies, echoed.word_boost) == (True, CARD, None)
    reply = tenant.http.get(f"/v2/transcript/{transcript.id}/redacted-audio")
    assert (reply.status_code, "redact_pii_audio" in reply.json()["error"]) == (400, True)


def test_a_job_from_our_own_route_has_their_policies(farm, tenant, caller):
    policies = ["card", "phone", "account", "email", "address", "birth_date"]
    job = tenant.client.submit(SAMPLE_PATH, model=caller.model, redact=policies)
    transcript = aai.Transcript(job.id, assemblyai_client(farm, tenant.key)).wait_for_completion()
    assert our_policies(transcript.config.redact_pii_policies) == policies


def test_entity_names_are_theirs_on_every_route(sdk, scripted):
    scripted.worker("payer")
    scripted.say("payer", f"en My card is {NUMBER} and the security code is 737 thanks.")
    text = "My card is [CREDIT_CARD_NUMBER] and the security code is [CREDIT_CARD_CVV] thanks."
    transcript = sdk.transcribe(str(SAMPLE_PATH), config(scripted, redact_pii_sub="entity_name"))
    assert transcript.text == " ".join(word.text for word in transcript.words) == text
    for passages in (transcript.get_sentences(), transcript.get_paragraphs()):
        assert [each.text for each in passages] == [text]
    for subtitles in (transcript.export_subtitles_srt(), transcript.export_subtitles_vtt()):
        cues = pysubs2.SSAFile.from_string(subtitles)
        assert " ".join(cue.plaintext for cue in cues).split() == text.split()
    matches = transcript.word_search(["[CREDIT_CARD_CVV]", "737"])
    assert [match.indexes for match in matches] == [[9]]


@pytest.mark.parametrize(
    ("policies", "label"),
    [
        (["passport_number", "phone_number"], "[PASSPORT_NUMBER]"),
        (["passport_number", "drivers_license"], "[ACCOUNT_NUMBER]"),
    ],
)
def test_an_account_number_is_named_after_the_one_policy_that_asked_for_it(policies, label):
    request = {"redact_pii_sub": "entity_name", "redact_pii_policies": policies}
    assert entity_labels(request)["account"] == label


def test_the_redacted_audio_is_awaited_and_then_needs_no_key(
    farm, sdk, tenant, holds, caller, tmp_path
):
    holds.before(tenant, "erase")
    options = {"override_audio_redaction_method": "silence"}
    wanted = config(
        caller,
        redact_pii_audio=True,
        redact_pii_audio_quality="wav",
        redact_pii_audio_options=options,
    )
    transcript = sdk.submit(str(SAMPLE_PATH), wanted)
    holds.wait_until_parked(transcript.id, "erase")
    assert tenant.http.get(f"/v2/transcript/{transcript.id}/redacted-audio").status_code == 202
    holds.release(tenant, "erase")
    transcript.save_redacted_audio(tmp_path / "copy.wav")
    masked = tenant.http.get(f"/v1/jobs/{transcript.id}/audio")
    assert (tmp_path / "copy.wav").read_bytes() == masked.content != SAMPLE_PATH.read_bytes()
    assert masked.headers["content-type"] == "audio/wav"
    assert tenant.client.job(transcript.id).options["redact_audio"] == "silence"
    downloads = tenant.client.audit(job_id=transcript.id, action="audio.downloaded")
    assert {event.actor for event in downloads} == {"ticket", "key"}

    tenant.client.delete_audio(transcript.id)
    # Another object, as the first remembers its URL.
    again = aai.Transcript(transcript.id, assemblyai_client(farm, tenant.key)).wait_for_completion()
    with pytest.raises(aai.types.RedactedAudioExpiredError):
        again.get_redacted_audio_url()


def test_the_redacted_audio_has_a_webhook_whose_ticket_is_in_no_row(farm, sdk, tenant, caller, web):
    wanted = config(caller, redact_pii_audio=True, webhook_url=web.url)
    transcript = sdk.transcribe(str(SAMPLE_PATH), wanted)
    wait_for(lambda: len(web.posts) == 2)
    bodies = [Webhook(tenant.secret).verify(body, headers) for headers, body in web.posts]
    ended, ready = sorted(bodies, key=lambda body: body["status"])
    assert ended == {"transcript_id": transcript.id, "status": "completed"}
    url = aai.types.RedactedAudioResponse.model_validate(ready).redacted_audio_url
    copy = httpx2.get(url, trust_env=False)
    assert (copy.status_code, copy.headers["content-type"]) == (200, "audio/mpeg")
    assert ready == {"status": "redacted_audio_ready", "redacted_audio_url": url}
    stored = farm.sql("SELECT body FROM events WHERE job_id = :job", job=transcript.id)
    assert url.rpartition("=")[2] not in str(stored)
    assert "key_" not in json.dumps(transcript.json_response)


def test_a_failed_job_has_no_redacted_audio_and_one_webhook(sdk, tenant, caller, web):
    wanted = config(caller, redact_pii_audio=True, webhook_url=web.url)
    transcript = sdk.transcribe(b"this is no recording", wanted)
    assert [event.type for event in tenant.client.webhooks(transcript.id)] == ["transcript.error"]
    reply = tenant.http.get(f"/v2/transcript/{transcript.id}/redacted-audio")
    assert (reply.status_code, reply.json()["code"]) == (400, "not_completed")


@pytest.mark.parametrize("redact", ["card", "phone, card", ["phone", "card"], '["card"]'])
def test_openais_route_takes_our_option(farm, tenant, caller, redact):
    create = openai_client(farm, tenant.key).audio.transcriptions.create
    result = create(model=caller.model, file=SAMPLE_PATH, extra_body={"redact": redact})
    assert result.text == "My card number is [CARD] thanks."


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("transcriptions", {"redact": ","}),
        ("transcriptions", {"redact": True}),
        ("transcriptions", {"redact": ["card", "drug"]}),
        ("transcriptions", {"redact_pii": True}),
        ("translations", {"redact": "card"}),
    ],
)
@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
def test_openais_route_refuses_what_it_cannot_redact(farm, tenant, caller, route, fields):
    create = getattr(openai_client(farm, tenant.key).audio, route).create
    with pytest.raises(openai.BadRequestError, match="redact"):
        create(model=caller.model, file=SAMPLE_PATH, extra_body=fields)
    assert list(tenant.client.jobs()) == []
