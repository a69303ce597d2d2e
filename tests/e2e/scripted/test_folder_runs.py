"""The commands, on a farm whose worker can be held: killed, run again, and told to wait."""

import json
import shutil
import subprocess
from uuid import uuid4

import pytest
from standardwebhooks import Webhook
from typer.testing import CliRunner

from stenofarm.catalog.models import CPU_DEFAULT_MODEL
from stenofarm.cli.main import app
from stenofarm.client import Client
from stenofarm.local.supervisor import stenofarm_command
from stenofarm.models import tenants
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.farm import process, wait_for


@pytest.fixture
def tenant():
    return f"t{uuid4().hex}"


@pytest.fixture
def env(farm, tenant, tmp_path, monkeypatch):
    """A new tenant's, who is beside a folder `in` of two recordings."""
    key = tenants.new_key()
    with farm.inside.database.transaction() as session:
        tenants.ensure_tenant(session, tenant)
        tenants.add_key(session, tenant, key)
    (tmp_path / "in").mkdir()
    for name in ("a.wav", "b.wav"):
        shutil.copy(SAMPLE_PATH, tmp_path / "in" / name)
    monkeypatch.chdir(tmp_path)
    return {**farm.env, "STENOFARM_API_KEY": key}


@pytest.fixture
def client(env):
    with Client(env["STENOFARM_URL"], env["STENOFARM_API_KEY"]) as client:
        yield client


def run_here(env, *arguments):
    outcome = CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome


def test_a_folder_is_sent_with_no_model_unless_one_is_named(scripted, env, client, tmp_path):
    def run_into(folder, *options):
        run_here(env, "transcribe", "in", "-o", folder, *options)
        return [path.read_text().strip() for path in (tmp_path / folder).iterdir()]

    scripted.worker("own", model=CPU_DEFAULT_MODEL, family="parakeet")
    (scripted.folder / "own" / "language").write_text("zh")
    assert run_into("out") == ["fallback."] * 2
    assert run_into("out", f"--model={CPU_DEFAULT_MODEL}") == [""] * 2
    # With this name, a run is stored as the first release stored one without any.
    (scripted.folder / "own" / "language").write_text("en")
    assert run_into("old", "--model=whisper-large-v3-turbo") == ["fallback."] * 2
    assert run_into("old") == ["fallback."] * 2
    assert len(list(client.jobs())) == 6
    assert run_into("old", "--redo") == ["own."] * 2


def test_a_run_from_before_the_default_changed_is_resumed(scripted, env, client):
    command = ["transcribe", "in"]
    named = stenofarm_command(*command, "--model=whisper-large-v3-turbo")
    with process(named, env, stderr=subprocess.DEVNULL) as first:
        wait_for(lambda: len(list(client.jobs())) == 2)
        first.kill()
    scripted.worker("own", model=CPU_DEFAULT_MODEL, family="parakeet")
    assert run_here(env, *command).stdout == "fallback.\n" * 2
    assert len(list(client.jobs())) == 2


def test_a_killed_run_is_resumed_and_nothing_is_done_twice(scripted, env, client, tmp_path):
    command = ["transcribe", "in", f"--model={scripted.model}"]

    def jobs():
        return list(client.jobs())

    def again(*options):
        return run_here(env, *command, *options)

    scripted.worker("voice", held=True)
    with process(stenofarm_command(*command), env, stderr=subprocess.DEVNULL) as first:
        wait_for(lambda: len(jobs()) == 2)
        first.kill()
    client.cancel(jobs()[0].id)
    scripted.signal("voice", "go")
    resumed = again()
    assert resumed.stdout == "voice.\n" * 2
    assert "Uploading" not in resumed.stderr + again("-o", "out").stderr
    assert [job.status for job in jobs()] == ["completed"] * 2

    (tmp_path / "out" / "a.txt").write_text("corrected")
    (tmp_path / "in" / "b.wav").touch()
    again("-o", "out")
    assert ((tmp_path / "out" / "a.txt").read_text(), len(jobs())) == ("corrected", 3)
    again("-o", "out", "--redo")
    assert ((tmp_path / "out" / "a.txt").read_text(), len(jobs())) == ("voice.\n", 5)
    (tmp_path / "out" / "b.txt").unlink()
    assert "Already written: 1 of 2" in again("-o", "out").stderr
    assert ((tmp_path / "out" / "b.txt").read_text(), len(jobs())) == ("voice.\n", 5)


def test_a_full_queue_is_waited_out(farm, scripted, tenant, env, client, tmp_path):
    with farm.inside.database.transaction() as session:
        tenants.find(session, tenant).queued_jobs = 1
    scripted.worker("voice", held=True)
    command = stenofarm_command("transcribe", "in", f"--model={scripted.model}", "--priority=-5")
    with process(command, env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert any(b"Waiting for room" in line for line in run.stderr)
        scripted.signal("voice", "go")
        assert (run.communicate()[0], run.returncode) == (b"voice.\n" * 2, 0)
    assert [job.options["priority"] for job in client.jobs()] == [-5, -5]
    usage = json.loads(run_here(env, "jobs", "usage").stdout)
    assert (usage["jobs"], usage["limits"]["queued_jobs"]) == (2, 1)


def test_a_job_is_retried_and_its_webhook_sent_again(scripted, env, client, web):
    def jobs(*arguments):
        return run_here(env, "jobs", *arguments).stdout

    secret = client.rotate_webhook_secret(overlap_seconds=0).secret
    options = [f"--model={scripted.model}", f"--webhook-url={web.url}", "--priority=3"]
    job = jobs("submit", "in/a.wav", *options).strip()
    jobs("cancel", job)
    wait_for(lambda: client.webhooks(job)[0].delivered_at)
    event = jobs("redeliver", job).strip()
    wait_for(lambda: jobs("webhooks", job).count(" s  204") == 2)
    assert jobs("webhooks", job).split()[:2] == [event, "job.cancelled"]
    headers, body = web.posts[1]
    assert Webhook(secret).verify(body, headers)["data"]["options"]["priority"] == 3
    jobs("retry", job)
    assert client.job(job).status != "cancelled"
