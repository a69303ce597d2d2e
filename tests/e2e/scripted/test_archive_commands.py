"""The client and the commands that find, correct and export finished jobs."""

import json
import shutil
from datetime import timedelta
from io import BytesIO
from pathlib import Path

import docx
import pysubs2
import pytest

from stenofarm.client import Edit, StenofarmError
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.archive import plant, segment, wait_until_indexed


@pytest.fixture
def tenant(farm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return farm.tenant()


@pytest.fixture
def command_key(tenant):
    return tenant.key


@pytest.fixture
def job(farm, tenant):
    segments = [segment(61, "Welcome back, Chivon.", "A"), segment(65, "Chivon is glad.", "B")]
    job = plant(farm, tenant.name, segments, filename="ep01.mp3")
    wait_until_indexed(tenant.http)
    return job


def test_a_hit_is_corrected_by_its_times_and_corrections_are_undone(run, job):
    def correct(*flags, **options):
        run("jobs", "correct", job, *flags, **options)
        return run("jobs", "transcript", job).stdout

    heading, first, _ = run("search", "CHIVON").stdout.splitlines()
    assert heading == f"{job}  ep01.mp3"
    assert first.startswith("  1:01.80-1:02.10  A: Welcome back, **Chivon")
    machines = run("jobs", "transcript", job).stdout
    edited = correct(f"--edit={first.split()[0]}=Ada.", "--speaker=A=Host")
    assert edited == "Host: Welcome back, Ada.\nSpeaker B: Chivon is glad.\n"
    replaced = correct("--replace=chivon=Siobhán")
    assert [
        hit["start"] for hit in json.loads(run("search", "siobhán", "is", "--json").stdout)
    ] == [65]
    edits = json.dumps([{"start": 65.8, "end": 66.1, "text": "here."}])
    assert "Host: Siobhán is here." in correct("--assign=65-67=Host", "--base=2") + correct(
        "--edits-file=-", stdin=edits
    )
    assert correct("--restore=2") == replaced
    assert run("jobs", "transcript", job, "--revision=0").stdout == machines
    lines = run("jobs", "revisions", job).stdout.splitlines()
    assert lines[0].endswith('1:01.80-1:02.10 "Ada."; speaker A -> Host')
    assert (lines[1].endswith("chivon -> Siobhán"), len(lines)) == (True, 5)
    assert "Host: Siobhán is here." in correct("--undo")
    assert correct("--restore=1") == edited
    assert run("search", "Siobhán", f"--job={job}").output == "Nothing was found.\n"


def test_the_client_undoes_step_by_step_and_reads_any_revision(tenant, job):
    client = tenant.client
    client.revise(job, edits=[Edit(start=61, end=61.3, text="Hello")])
    client.revise(job, speakers={"B": "Guest"})
    with pytest.raises(StenofarmError) as refusal:
        client.revise(job, speakers={"A": "Host"}, base=1)
    assert refusal.value.code == "stale_revision"
    assert [client.undo(job).restore for _ in range(2)] == [1, 0]
    with pytest.raises(StenofarmError, match="no correction to undo"):
        client.undo(job)
    assert [each.speaker for each in client.paragraphs(job, revision=2)] == ["A", "Guest"]
    document = docx.Document(BytesIO(client.export(job, "docx", revision=1)))
    assert "Hello back, Chivon." in [paragraph.text for paragraph in document.paragraphs]


def test_a_suffix_chooses_the_format_and_flags_shape_the_cues(run, job):
    run("jobs", "transcript", job, "-o", "a.podcast.json")
    assert json.loads(Path("a.podcast.json").read_text())["segments"][0]["startTime"] == 61
    cues = ["--offset=01:00:00:00", "--frame-rate=25", "--min-gap=0.08", "--speaker-style=none"]
    run("jobs", "transcript", job, "-o", "a.ass", *cues)
    cue = pysubs2.load("a.ass")[0]
    assert (cue.start // 10_000, cue.start % 40, cue.plaintext) == (366, 0, "Welcome back, Chivon.")


def test_jobs_are_listed_by_filters_and_deleted_together(farm, tenant, run):
    def listed(*filters):
        return [each["id"] for each in json.loads(run("jobs", "list", "--json", *filters).stdout)]

    older, newer = (
        plant(farm, tenant.name, [segment(0, "Hello.")], filename=name)
        for name in ("Über.wav", "b")
    )
    labelled = run("jobs", "submit", str(SAMPLE_PATH), "--model=scripted/none", "--metadata=ep=1")
    day = tenant.client.job(older).created_at.date()
    assert listed("--filename=über", f"--created-after={day - timedelta(1)}") == [older]
    assert listed("--metadata=ep=1") == labelled.stdout.split()
    assert listed(f"--created-before={day - timedelta(1)}") == []
    outcome = run("jobs", "delete", older, "job_0", labelled.stdout.strip(), status=1)
    assert (outcome.stderr.count("stenofarm: job_0"), listed()) == (1, [newer])


def test_a_folders_rerun_redoes_only_what_its_flags_change(echo, tenant, run):
    def transcribe(*flags):
        run("transcribe", "in", "-o", "out", f"--model={echo.model}", "--format=srt,txt", *flags)
        return Path("out/a.srt").read_text(), Path("out/a.txt").read_text()

    Path("in").mkdir()
    shutil.copy(SAMPLE_PATH, "in/a.wav")
    assert transcribe("--format=docx", "--start=0")[1] == "echo.\n"
    assert docx.Document("out/a.docx").paragraphs[-1].text == "echo."
    Path("out/a.txt").write_text("corrected")
    subtitles, text = transcribe("--offset=1:00:00")
    assert ("\n01:00:0" in subtitles, text) == (True, "corrected")
    assert transcribe("--replacements=echo=Echo", "--start=0:01")[1] == "Echo.\n"
    Path("rules.txt").write_text("echo = Echo\n")
    transcribe("--replacements=rules.txt", "--start=1")
    assert [job.options.get("start") for job in tenant.client.jobs()] == [1, None]
