"""A script timed by a farm with real weights."""

import pysubs2
import pytest

from stenofarm.speech.sample import SAMPLE_PATH, SAMPLE_TIMES
from stenofarm.transcript.types import Transcript
from tests.support.farm import run
from tests.support.readings import check, words_of

OPENING = "The MORNING tram was late — again, today!"
SKIPPED = "Nobody expected such a quiet harbour in November."
ENDING = "Please call your Mother when you get home…"


def test_the_command_times_a_script_and_says_what_differs(farm, tmp_path):
    script = f"{OPENING}\r\n\r\n{ENDING}\r\n\r\n{SKIPPED}\r\n"
    (path := tmp_path / "script.txt").write_bytes(script.encode("utf-8-sig"))
    done = run("transcribe", SAMPLE_PATH, "--script", path, "--format", "json", env=farm.env)
    assert done.returncode == 0, done.stderr
    transcript = Transcript.model_validate_json(done.stdout)
    check(transcript, script)

    assert [segment.text for segment in transcript.segments] == [OPENING, ENDING]
    words = words_of(transcript)
    starts = [start for start, _ in SAMPLE_TIMES[:7] + SAMPLE_TIMES[17:]]
    assert [word.start for word in words] == pytest.approx(starts, abs=0.3)
    assert [word.word for word in words if word.estimated] == ["tram"]
    assert [passage.text for passage in transcript.unspoken] == [SKIPPED]
    assert "along the river" in transcript.unscripted[0].text
    assert [warning.code for warning in transcript.warnings] == ["unspoken", "unscripted"]


def test_subtitles_hold_only_the_script_that_was_uploaded(farm, sample):
    cue = f"1\n00:10:00,000 --> 00:10:05,000\n<i>{ENDING}</i>\n"
    parts = {"script": ("old.srt", cue.encode()), "file": sample}
    job = farm.http.post("/v1/jobs", files=parts).json()
    farm.client.result(job["id"])
    (retimed,) = pysubs2.SSAFile.from_string(farm.client.export(job["id"], "srt"), "srt")
    assert retimed.plaintext.split() == ENDING.split()
    assert retimed.start / 1000 == pytest.approx(SAMPLE_TIMES[17][0], abs=0.3)


def test_an_empty_script_file_is_refused(farm, sample):
    reply = farm.http.post("/v1/jobs", files={"script": ("script.txt", b""), "file": sample})
    assert reply.is_client_error
    assert "script: the file is empty" in reply.text
