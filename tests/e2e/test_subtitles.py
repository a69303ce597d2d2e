"""Limits on cues and a job's text options, through the API, the client and the commands."""

import shutil

import pysubs2
import pytest
from typer.testing import CliRunner

from stenofarm.cli.main import app
from stenofarm.errors import FarmError
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support import media


@pytest.fixture(scope="module")
def job_id(farm):
    return farm.client.wait(farm.client.submit(SAMPLE_PATH).id).id


def lines_of(subtitles):
    cues = pysubs2.SSAFile.from_string(subtitles)
    return [line for cue in cues for line in cue.plaintext.split("\n")]


def invoke(env, *arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)


def test_limits_are_set_at_export(farm, job_id):
    limits = {"max_line_width": 16, "max_lines": 1, "max_cue_seconds": 1}
    narrow = farm.client.export(job_id, "vtt", **limits, max_chars_per_second=None)
    cues = pysubs2.SSAFile.from_string(narrow)
    assert all(len(cue.text) <= 16 and cue.duration <= 1000 for cue in cues)
    assert media.plain_words(" ".join(lines_of(narrow))) == media.SAMPLE_WORDS
    assert max(map(len, lines_of(farm.client.export(job_id, "vtt")))) > 16
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in limits.items()]
    assert invoke(farm.env, "jobs", "transcript", job_id, "--format=vtt", *flags).stdout == narrow


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("format=srt&max_lines=0", "max_lines"),
        ("format=srt&max_line_width=wide", "max_line_width"),
        ("format=vtt&max_cue_seconds=nan", "max_cue_seconds"),
        ("format=vtt&max_chars_per_second=0", "max_chars_per_second"),
        ("format=txt&max_lines=2", "format=srt"),
        ("max_line_width=30", "format=srt"),
    ],
)
def test_limits_that_cannot_apply_are_refused(farm, job_id, query, named):
    reply = farm.http.get(f"/v1/jobs/{job_id}/transcript?{query}")
    assert (reply.status_code, reply.json()["code"]) == (422, "invalid_parameter")
    assert named in reply.json()["detail"]


@pytest.mark.parametrize("flags", [["--max-lines=1"], ["--format=srt", "--max-lines=0"]])
def test_the_command_refuses_them_before_any_work(flags):
    with pytest.raises(FarmError, match="--max-lines"):
        invoke({}, "transcribe", SAMPLE_PATH, *flags)


def test_a_folder_is_written_again_with_other_limits_from_the_same_job(farm, tmp_path):
    tenant = farm.tenant()
    env = {**farm.env, "STENOFARM_API_KEY": tenant.key}
    (tmp_path / "in").mkdir()
    shutil.copy(SAMPLE_PATH, tmp_path / "in" / "a.wav")
    command = ["transcribe", tmp_path / "in", "-o", tmp_path / "out", "--format=srt"]

    def widest(*flags):
        assert invoke(env, *command, *flags).exit_code == 0
        return max(map(len, lines_of((tmp_path / "out" / "a.srt").read_text())))

    assert widest() > 16 >= widest("--max-line-width=16")
    assert "Already written" in invoke(env, *command, "--max-line-width=16").stderr
    assert len(list(tenant.client.jobs())) == 1
