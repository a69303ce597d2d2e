"""The commands that use a farm."""

import csv
import json
import re
import shutil
from itertools import islice
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stenofarm.cli.main import app
from stenofarm.cli.terminal import routes_to_commands
from stenofarm.client import Client, StenofarmError
from stenofarm.models import tenants
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support import media, planted
from tests.support.farm import environment, run


def test_transcribe_starts_a_farm_for_the_run_and_leaves_nothing(tmp_path):
    env = {**environment(), "TMPDIR": str(tmp_path)}
    outcome = run("transcribe", SAMPLE_PATH, "--model=whisper-tiny", "--format=json", env=env)
    assert outcome.returncode == 0, outcome.stderr
    assert media.plain_words(json.loads(outcome.stdout)["text"]) == media.SAMPLE_WORDS
    assert "Uploading" in outcome.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_folder_gives_a_file_for_each_recording_despite_a_bad_one(farm, tmp_path):
    (tmp_path / "in" / "2025").mkdir(parents=True)
    shutil.copy(SAMPLE_PATH, tmp_path / "in" / "2025" / '[red]"día" 1.5.WAV')
    shutil.copy(SAMPLE_PATH, tmp_path / "in" / "2025" / "REC0001")
    for junk in ("broken.mp3", "._broken.mp3", "notes.txt"):
        (tmp_path / "in" / junk).write_text("not a recording")
    outcome = run("transcribe", "in", "-o", "out", "--format=srt", env=farm.env, cwd=tmp_path)
    assert outcome.returncode == 1
    assert outcome.stderr.count("stenofarm: ") == outcome.stderr.count("stenofarm: broken.mp3") == 1
    written = {path for path in (tmp_path / "out").rglob("*") if path.is_file()}
    assert written == {
        tmp_path / "out" / "2025" / f"{name}.srt" for name in ('[red]"día" 1.5', "REC0001")
    }
    assert all("-->" in path.read_text() for path in written)
    assert "2025/REC0001" in [job.filename for job in islice(farm.client.jobs(), 3)]


def run_as(farm, key, *arguments):
    """Run a command in this process, which saves its start."""
    env = {**farm.env, "STENOFARM_API_KEY": key}
    return CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)


def test_a_folder_is_redacted_in_place_by_a_key_that_cannot_delete(farm, tmp_path, monkeypatch):
    def transcribe(*arguments):
        outcome = run_as(farm, key, "transcribe", "-o", ".", "--language=en", *arguments)
        assert outcome.exit_code == 0, outcome.output
        stale[:] = re.findall(r"warning: (\S+) is from an earlier run", outcome.stderr)
        return list(tenant.client.jobs())

    tenant, key, stale = farm.tenant(), tenants.new_key(), []
    with farm.inside.database.transaction() as session:
        tenants.add_key(session, tenant.name, key, "submit")
    monkeypatch.chdir(tmp_path)
    original = media.write_audio(tmp_path / "call.wav", planted.call()).read_bytes()
    text, audio, redact = Path("call.txt"), Path("call.redacted.flac"), "--redact=card,phone"
    transcribe(".")
    assert planted.reveals(text.read_bytes())
    assert len(transcribe(".", redact)) == 2
    assert not planted.reveals(text.read_bytes())

    text.write_text("corrected")
    job, _ = transcribe(".", redact, "--save-audio")
    assert (text.read_text(), Path("call.wav").read_bytes()) == ("corrected", original)
    assert audio.stat().st_size == job.audio_bytes
    assert not planted.reveals(audio.read_bytes())
    assert run_as(farm, key, "jobs", "audio", job.id).stdout_bytes == audio.read_bytes()
    # Neither the folder nor a shell's pattern makes a recording of the masked audio.
    assert len(transcribe(".", redact, "--save-audio")) == 2
    assert len(transcribe("call.wav", str(audio), redact, "--save-audio")) == 2

    with pytest.raises(StenofarmError, match="scope"):
        run_as(farm, key, "jobs", "delete-audio", job.id)
    run_as(farm, tenant.key, "jobs", "delete-audio", job.id)
    audio.unlink()
    assert len(transcribe(".", redact, "--save-audio")) == 3
    assert (audio.exists(), stale) == (True, [])

    for _ in range(2):
        transcribe(".", "--redact=card,phone,account", "--format=srt")
        assert stale == ["call.redacted.flac", "call.txt"]


def test_a_tenant_reads_its_key_usage_and_audit_log_and_sets_retention(farm, monkeypatch):
    def jobs(*arguments):
        return run_as(farm, tenant.key, "jobs", *arguments).stdout

    def retention(*flags):
        kept = json.loads(jobs("retention", *flags))
        return kept["audio_days"], kept["transcript_days"]

    tenant = farm.tenant()
    job = tenant.client.wait(tenant.client.submit(SAMPLE_PATH).id)
    day = str(job.ended_at.date())
    [used] = csv.DictReader(jobs("usage", "--format=csv", "--from", day).splitlines())
    assert (used["day"], used["jobs"]) == (day, "1")
    assert json.loads(jobs("usage", "--to=2020-01-01"))["days"] == []
    assert retention("--audio-days=7", "--transcript-days=30") == (7, 30)
    assert retention("--transcript-days=max") == retention() == (7, None)

    text = jobs("transcript", job.id)
    assert len(list(tenant.client.audit(action="transcript.read"))) == 1
    assert text == tenant.http.get(f"/v1/jobs/{job.id}/transcript?format=txt").text

    jobs("delete", job.id)
    monkeypatch.setattr("stenofarm.client.account._AUDIT_PAGE_SIZE", 1)
    events = list(map(json.loads, jobs("audit", job.id, "--format=jsonl").splitlines()))
    assert (events[0]["action"], events[-1]["action"]) == ("job.deleted", "job.submitted")
    rows = csv.DictReader(jobs("audit", job.id, "--format=csv").splitlines())
    assert [row["id"] for row in rows] == [event["id"] for event in reversed(events)]
    [line] = jobs("audit", "--action=job.deleted", "--from", day).splitlines()
    assert line.split()[2:] == ["job.deleted", job.id, json.loads(jobs("key"))["id"]]


def test_mistakes_are_named_before_any_work(tmp_path):
    recording = shutil.copy(SAMPLE_PATH, tmp_path)
    for arguments, named in (
        (["transcribe", "absent.wav"], "absent.wav does not exist"),
        (["transcribe", recording, "--format=txt", "-o", recording], "the recording itself"),
        (["transcribe", recording, "--language=Elvish"], "Elvish"),
        (["transcribe", recording, SAMPLE_PATH, "-o", "both.srt"], "only one transcript"),
        (["transcribe", "s3://shows/season1/"], "with -o s3://"),
        (["jobs", "list"], "STENOFARM_URL"),
        (["voices", "add", "Host", recording, "--speaker=A"], "either a clip"),
        (["worker"], "STENOFARM_DATABASE_URL"),
    ):
        outcome = run(*arguments)
        assert (outcome.returncode, outcome.stderr.count("\n")) == (1, 1)
        assert named in outcome.stderr


def test_no_refusal_sends_a_user_of_the_commands_to_a_route(farm):
    job_id = farm.client.wait(farm.client.submit(SAMPLE_PATH).id).id
    with Client(f"{farm.settings.url}/wrong", farm.settings.api_key) as misdirected:
        for request, advice in (
            (lambda: farm.client.cancel(job_id), f"`stenofarm jobs delete {job_id}`"),
            (lambda: farm.client.redeliver(job_id, "x"), f"`stenofarm jobs webhooks {job_id}`"),
            (misdirected.usage, "STENOFARM_URL"),
        ):
            with pytest.raises(StenofarmError) as refusal:
                request()
            assert advice in routes_to_commands(refusal.value.message)
            assert "GET /" not in routes_to_commands(refusal.value.message)


def test_a_new_key_runs_a_job_until_it_is_revoked(farm):
    made = run("keys", "create", "studio", env=farm.env).stdout
    env = {**farm.env, **dict(line.split("=", 1) for line in made.splitlines())}
    job_id = run("jobs", "submit", SAMPLE_PATH, env=env).stdout.strip()
    assert (
        media.plain_words(run("jobs", "transcript", job_id, env=env).stdout) == media.SAMPLE_WORDS
    )
    assert run("jobs", "list", env=env).stdout.split()[:2] == [job_id, "completed"]
    assert "`stenofarm jobs list` lists yours" in run("jobs", "show", "job_0", env=env).stderr
    keys = run("keys", "list", env=farm.env).stdout.splitlines()
    (key_id,) = (line.split()[0] for line in keys if line.endswith("studio"))
    assert run("keys", "revoke", key_id, env=farm.env).returncode == 0
    assert "revoked" in run("jobs", "list", env=env).stderr
