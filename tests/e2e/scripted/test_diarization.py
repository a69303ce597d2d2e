"""The diarize stage runs beside transcription, and no fault of it costs a word."""

import json
import signal
from contextlib import suppress

import numpy as np
import pytest
from typer.testing import CliRunner

from stenofarm.cli.main import app
from stenofarm.models import failures
from tests.support import media
from tests.support.audio_files import SPEECH, encoded, placed
from tests.support.buckets import UserBucket, counts, start_batch, wait_for_batch
from tests.support.farm import is_gone, wait_for
from tests.support.scripted.workers import CHUNKS


@pytest.fixture(scope="module", autouse=True)
def without_the_real_diarizer(farm):
    """`up` would start it for any task that waits."""
    farm.up.send_signal(signal.SIGSTOP)
    with suppress(StopIteration):
        (real := farm.child("--stage diarize")).terminate()
        wait_for(lambda: is_gone(real))
    yield
    farm.up.send_signal(signal.SIGCONT)


def speakers(farm, job):
    return [segment.speaker for segment in farm.client.result(job).segments]


def test_it_runs_beside_transcription_and_leaves_no_embedding(farm, scripted, recording):
    scripted.worker("words", held=True)
    scripted.diarizer("voices")
    job = scripted.submit(recording, diarize=True)
    waiting_for_words = ["done", "done", "ready"]
    wait_for(lambda: [t.state for t in scripted.tasks(job, "diarize")] == waiting_for_words)
    assert any(key.endswith(".voices") for key in farm.objects(f"jobs/{job}/"))
    # Should its delay run out first, the last task is parked again.
    update = "UPDATE tasks SET {} WHERE job_id = :job AND kind = 'diarize' AND state = 'ready'"
    farm.sql(update.format("not_before = now(), parked = false"), job=job)
    wait_for(lambda: scripted.tasks(job, "diarize")[-1].parked)
    farm.sql(update.format("not_before = now() + interval '1 day'"), job=job)
    scripted.signal("words", "go")
    wait_for(lambda: farm.client.job(job).status == "completed")
    assert speakers(farm, job) == ["A"] * CHUNKS
    wait_for(lambda: not any(key.endswith(".voices") for key in farm.objects(f"jobs/{job}/")))


def test_another_worker_takes_over_from_one_that_is_killed(farm, scripted, echo, recording):
    doomed = scripted.diarizer("doomed", held=True)
    job = echo.submit(recording, diarize=True)
    scripted.wait_until_busy("doomed")
    wait_for(lambda: farm.client.job(job).message == "Telling the speakers apart.")
    doomed.kill()
    scripted.diarizer("heir")
    assert speakers(farm, job) == ["A"] * CHUNKS
    assert farm.client.job(job).warnings == []


def test_a_failure_is_a_warning_and_retry_redoes_only_the_speakers(farm, scripted, recording, web):
    before = farm.client.usage().audio_seconds
    transcriber = scripted.worker("words")
    scripted.diarizer("voices", held=True)
    job = scripted.submit(recording, diarize=True, webhook_url=f"{web.url}/hook")
    scripted.wait_until_busy("voices")
    last_try = "UPDATE tasks SET failures = :n WHERE job_id = :job AND kind = 'diarize'"
    farm.sql(last_try, n=failures.MAX_FAILURES - 1, job=job)
    scripted.signal("voices", "crash")
    scripted.signal("voices", "go")
    assert speakers(farm, job) == [None] * CHUNKS
    assert farm.client.transcript(job).warnings == farm.client.job(job).warnings
    transcriber.close()

    for cue in ("crash", "go"):
        (scripted.folder / "voices" / cue).unlink()
    assert farm.client.retry(job).status == "processing"
    assert media.plain_words(farm.client.transcript(job).text) == ["words"] * CHUNKS
    wait_for(lambda: web.posts)
    scripted.signal("voices", "go")
    assert speakers(farm, job) == ["A"] * CHUNKS
    assert farm.client.transcript(job).warnings == []
    used = farm.client.usage().audio_seconds - before
    assert used == pytest.approx(farm.client.job(job).duration, abs=0.002)
    wait_for(lambda: len(web.posts) == 2)
    delivered = [json.loads(body)["data"]["warnings"] for _, body in web.posts]
    assert [[each["code"] for each in warnings] for warnings in delivered] == [
        ["diarization_failed"],
        [],
    ]
    assert farm.http.post(f"/v1/jobs/{job}/retry").json()["code"] == "job_ended"


def test_a_batch_tries_its_failed_diarizations_again(farm, scripted, echo, recording):
    bucket, options = UserBucket(farm), {"model": echo.model, "diarize": True}
    bucket.put({f"{name}.flac": recording.read_bytes() for name in ("erased", "kept")})
    request = {"source": bucket.url, "output": bucket.url, "options": options}
    batch = wait_for_batch(farm.http, start_batch(farm.http, **request))
    assert batch["warning_counts"] == {"diarization_failed": 2}
    before = {key: item["job_id"] for key, item in bucket.manifest(batch).items()}
    farm.http.delete(f"/v1/jobs/{before['erased.flac']}/audio").raise_for_status()

    scripted.diarizer("voices")
    farm.client.retry_batch(batch["id"])
    batch = wait_for_batch(farm.http, batch)
    assert (counts(batch), batch["warning_counts"]) == ({"completed": 2}, {})
    for name in ("erased", "kept"):
        assert json.loads(bucket.get(f"{name}.json"))["segments"][0]["speaker"] == "A"
    after = bucket.manifest(batch)
    assert [key for key in before if after[key]["job_id"] == before[key]] == ["kept.flac"]


def test_without_a_worker_the_words_come_and_say_how_to_start_one(farm, echo, recording):
    job = farm.client.wait(echo.submit(recording, diarize=True))
    assert echo.said(job.id) == ["echo"] * CHUNKS
    assert "stenofarm worker --stage diarize" in job.warnings[0].message
    outcome = CliRunner().invoke(app, ["jobs", "transcript", job.id], env=farm.env)
    assert (outcome.exit_code, outcome.stdout) == (3, "echo.\n" * CHUNKS)
    assert outcome.stderr.count("could not be told apart") == 1


def test_silence_needs_no_worker(farm, echo, tmp_path):
    silence = media.write_audio(tmp_path / "silence.wav", media.silence(3))
    job = farm.client.wait(echo.submit(silence, diarize=True))
    assert (job.status, job.warnings) == ("completed", [])


@pytest.mark.parametrize("channels", ["mix", "separate"])
def test_channels_part_and_name_voices_that_sound_alike(farm, scripted, echo, tmp_path, channels):
    scripted.diarizer("voices")
    call = tmp_path / "call.wav"
    call.write_bytes(encoded(np.array([placed(SPEECH, 35, 50), placed(SPEECH, 0, 50)])))
    job = echo.submit(call, diarize=True, channels=channels, channel_names=["Agent", "Customer"])
    assert speakers(farm, job) == ["Customer", "Agent"]


def test_retry_diarizes_again_if_the_speakers_are_lost(farm, scripted, echo, recording):
    scripted.diarizer("voices")
    job = echo.submit(recording, diarize=True)
    transcript, results = farm.client.result(job), farm.objects(f"jobs/{job}/results/")
    wait_for(lambda: not farm.objects(f"jobs/{job}/chunks/"))
    for folder in ("speakers", "transcripts"):
        farm.inside.storage.delete_under(f"jobs/{job}/{folder}/")
    farm.http.post(f"/v1/jobs/{job}/retry").raise_for_status()
    assert farm.client.result(job) == transcript
    assert farm.objects(f"jobs/{job}/results/") == results
