"""The commands that use a farm."""

import json
import shutil
from pathlib import Path

from stenofarm.cli.sources import Source, destinations
from stenofarm.speech.sample import SAMPLE_PATH
from tests import media
from tests.running import environment, run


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
    for junk in ("broken.mp3", "._broken.mp3", "notes.txt"):
        (tmp_path / "in" / junk).write_text("not a recording")
    outcome = run("transcribe", "in", "-o", "out", "--format=srt", env=farm.env, cwd=tmp_path)
    assert outcome.returncode == 1
    assert outcome.stderr.count("stenofarm: ") == outcome.stderr.count("stenofarm: broken.mp3") == 1
    (written,) = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert written == tmp_path / "out" / "2025" / '[red]"día" 1.5.srt'
    assert "-->" in written.read_text()


def test_no_two_recordings_share_a_result():
    names = ("a.mp3", "a.wav", "b.mp3", "c.mp3", "c.mp3")
    paths = destinations([Source(name, Path(name)) for name in names], Path(), ".txt")
    assert list(map(str, paths)) == ["a.mp3.txt", "a.wav.txt", "b.txt", "c.mp3.txt", "c.mp3-2.txt"]


def test_mistakes_are_named_before_any_work(tmp_path):
    recording = shutil.copy(SAMPLE_PATH, tmp_path)
    for arguments, named in (
        (["transcribe", "absent.wav"], "absent.wav does not exist"),
        (["transcribe", recording, "-o", recording], "the recording itself"),
        (["transcribe", recording, "--language=Elvish"], "Elvish"),
        (["transcribe", recording, SAMPLE_PATH, "-o", "both.srt"], "only one transcript"),
        (["jobs", "list"], "STENOFARM_URL"),
        (["worker"], "STENOFARM_DATABASE_URL"),
    ):
        outcome = run(*arguments)
        assert (outcome.returncode, outcome.stderr.count("\n")) == (1, 1)
        assert named in outcome.stderr


def test_a_new_key_runs_a_job_until_it_is_revoked(farm):
    made = run("keys", "create", "studio", env=farm.env).stdout
    env = {**farm.env, **dict(line.split("=", 1) for line in made.splitlines())}
    job_id = run("jobs", "submit", SAMPLE_PATH, env=env).stdout.strip()
    assert (
        media.plain_words(run("jobs", "transcript", job_id, env=env).stdout) == media.SAMPLE_WORDS
    )
    assert run("jobs", "list", env=env).stdout.split()[:2] == [job_id, "completed"]
    keys = run("keys", "list", env=farm.env).stdout.splitlines()
    (key_id,) = (line.split()[0] for line in keys if line.endswith("studio"))
    assert run("keys", "revoke", key_id, env=farm.env).returncode == 0
    assert "revoked" in run("jobs", "list", env=env).stderr
