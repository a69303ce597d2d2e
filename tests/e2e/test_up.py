"""`stenofarm up` as an operator meets it."""

import signal
import stat

import pytest

from stenofarm.speech.sample import SAMPLE_PATH
from tests.support import media
from tests.support.farm import environment, is_gone, run, running_farm, wait_for


def test_a_farm_stops_whole_and_starts_again_with_its_jobs(tmp_path):
    data = tmp_path / "a folder's ünusual name"
    with running_farm(data, "--model=whisper-tiny") as farm:
        assert stat.S_IMODE((data / "env").stat().st_mode) == 0o600
        job = farm.client.submit(SAMPLE_PATH)
        transcript, key = farm.client.result(job.id), farm.settings.api_key
        secret = farm.http.post("/v1/webhook-secret/rotate").json()["secret"]
        second = run("up", "--data", data, "--port", 0)
        assert (second.returncode, "already running" in second.stderr) == (1, True)
        everything = farm.descendants()
        listening = [c for p in everything if not is_gone(p) for c in p.net_connections("inet")]
        assert {connection.laddr.ip for connection in listening} <= {"127.0.0.1", "::1"}
        farm.up.terminate()
        assert farm.up.wait() == 0
        assert all(map(is_gone, everything))
        assert not (data / "env").exists()

    with running_farm(data, "--workers=0") as farm:
        assert (farm.settings.api_key, farm.settings.webhook_secret) == (key, secret)
        assert farm.client.transcript(job.id) == transcript
        everything = farm.descendants()
        farm.up.send_signal(signal.SIGKILL)
    wait_for(lambda: all(map(is_gone, everything)))


def test_every_part_and_service_is_restarted(tmp_path):
    with running_farm(tmp_path, "--model=whisper-tiny", lease_seconds=3) as farm:
        names = (" api ", "dispatcher", "prepare", "--model", "valkey", "garage", "bin/postgres")
        for child in [farm.child(name) for name in names]:
            child.kill()
        wait_for(lambda: farm.http.get("/readyz").is_success)
        transcript = farm.client.result(farm.client.submit(SAMPLE_PATH).id)
        assert media.plain_words(transcript.text) == media.SAMPLE_WORDS

        # This farm has no STENOFARM_ALLOW_HOSTS.
        for option in ("audio_url", "webhook_url"):
            problem = farm.http.post(
                "/v1/jobs", json={"audio_url": "s3://archive/a", option: farm.settings.url}
            ).json()
            assert problem["code"] == "address_refused"
            assert "STENOFARM_ALLOW_HOSTS" in problem["detail"]


@pytest.mark.parametrize(
    ("options", "settings", "named"),
    [
        (["--model=whisper-huge"], {}, "whisper-small"),
        (["--model=/no/such/checkpoint"], {}, "/no/such/checkpoint"),
        ([], {"lease_seconds": "soon"}, "STENOFARM_LEASE_SECONDS"),
        ([], {"database_url": "postgresql:///x?host=/no/such/socket"}, "STENOFARM_DATABASE_URL"),
    ],
)
def test_a_farm_that_cannot_start_says_why(tmp_path, options, settings, named):
    outcome = run("up", "--data", tmp_path, "--port", 0, *options, env=environment(**settings))
    assert outcome.returncode == 1
    assert named in outcome.stderr.partition("stenofarm: ")[2]
    assert "Traceback" not in outcome.stderr
