"""`start`, `end` and `replacements` on real weights, and through AssemblyAI's SDK."""

import assemblyai as aai
import pytest

from stenofarm.timebase import to_samples
from tests.support import media, planted
from tests.support.audio_files import SPEECH, encoded, placed, read, reassemble
from tests.support.sdks import transcriber_for

# The sample is said from 0, 11 and 22 s.
THRICE = encoded(sum(placed(SPEECH, start, 32) for start in (0, 11, 22)))


@pytest.fixture
def tenant(farm):
    return farm.tenant()


def ended(tenant, content, **fields):
    reply = tenant.http.post("/v1/jobs", data=fields, files={"file": ("talk.wav", content)})
    return tenant.http.get(f"/v1/jobs/{reply.json()['id']}?wait=120").json()


def test_only_the_range_is_transcribed_and_counted(farm, tenant):
    job = ended(tenant, THRICE, start=10, end=21, replacements="MOTHER=Mum\nthe river=the Seine")
    transcript = tenant.client.result(job["id"])
    expected = " ".join(media.SAMPLE_WORDS).replace("mother", "mum").replace("river", "seine")
    assert media.stems(transcript.text) == media.stems(expected)
    assert transcript.segments[0].start == pytest.approx(11.3, abs=0.3)
    outside = [(gap.start, gap.end) for gap in transcript.gaps if gap.reason == "outside_range"]
    assert outside == [(0, 10), (21, 32)]
    assert (job["duration"], transcript.duration, job["warnings"]) == (32, 32, [])
    used = farm.sql("SELECT samples FROM daily_usage WHERE tenant = :name", name=tenant.name)
    assert used == [(to_samples(11),)]


def test_a_start_after_the_end_fails_the_job(tenant):
    job = ended(tenant, THRICE, start=32)
    assert (job["status"], job["error"]["code"]) == ("failed", "invalid_option")
    assert "start: 32 s is not before the recording's end" in job["error"]["message"]


def test_the_masked_copy_has_nothing_from_outside_the_range(tenant):
    dictated = planted.call()[: -len(media.speech())]
    sound = media.join(dictated, media.speech(), media.silence(1), dictated)
    start, end = len(dictated) / 16000 - 0.5, len(planted.call()) / 16000 + 0.5
    job = ended(tenant, encoded(sound / 32768), start=start, end=end, redact="email")
    copy = tenant.http.get(f"/v1/jobs/{job['id']}/audio").content
    assert not planted.reveals(copy)
    chunks, recording = read(copy, vad=False)
    assert recording.length == pytest.approx(to_samples(end), abs=16)
    heard = reassemble(chunks, recording.length)
    assert not heard[: to_samples(start)].any()
    assert heard.any()


def test_assemblyais_range_and_spelling(farm, tenant):
    # These are more than a job's dialect data holds.
    spelling = {"Mum": ["mother", "mom"], **{f"Term{n}": f"term {n}" for n in range(1000)}}
    config = aai.TranscriptionConfig(
        audio_start_from=10_000, audio_end_at=21_000, custom_spelling=spelling
    )
    transcript = transcriber_for(farm, tenant.key).transcribe(THRICE, config)
    assert transcript.text.count("Mum") == 1
    assert all(10_000 <= word.start < word.end <= 21_000 for word in transcript.words)
    echoed = transcript.json_response
    assert (echoed["audio_start_from"], echoed["audio_end_at"]) == (10_000, 21_000)
    assert echoed["custom_spelling"] == config.raw.custom_spelling
