"""A run of several recordings: its outputs, its ledger and its folder."""

import io
import os
from pathlib import Path

import httpx2
import ijson
import pytest

from stenofarm.cli.flags import GivenOptions
from stenofarm.cli.runs import output
from stenofarm.cli.runs.runner import RunItem, Runner
from stenofarm.cli.runs.sources import InputSource, destinations
from stenofarm.cli.runs.state import (
    KEEP_DAYS,
    file_fingerprint,
    open_ledger,
    open_run_folder,
)
from stenofarm.cli.terminal import ProgressBar
from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.transcript.export.subtitles.limits import DEFAULT_LIMITS
from tests.support.mock_api import JOB, mock_client


@pytest.mark.parametrize(("code", "status"), [("diarization_failed", 3), ("unreliable", 0)])
def test_only_missing_speakers_leave_a_recording_to_be_done_again(
    monkeypatch, tmp_path, capsys, code, status
):
    warnings = [{"code": code, "message": "Mind this."}]
    job = JOB | {"status": "completed", "warnings": warnings}
    transcript = {"segments": [{"words": []}], "warnings": warnings}
    client, _ = mock_client(monkeypatch, {"jobs": [], "next_cursor": None}, job, transcript)
    outputs = {"json": tmp_path / "a.json", "words": tmp_path / "a.tsv"}
    item = RunItem(InputSource(SAMPLE_PATH, Path("talks/a.wav")), outputs, "work")
    with open_ledger(tmp_path) as ledger:
        runner = Runner(client, ProgressBar(), GivenOptions(), ledger)
        runner.transcribe([item])
        assert item.unwritten(ledger, DEFAULT_LIMITS) == (outputs if status else {})
    assert runner.exit_status == status
    assert capsys.readouterr().err.count("warning: talks/a.wav: Mind this.") == 1


@pytest.mark.parametrize("reason", ["no_speech", "outside_range", "unreliable"])
def test_speech_without_words_is_not_called_no_speech(monkeypatch, capsys, reason):
    client, _ = mock_client(monkeypatch, {"segments": [], "gaps": [{"reason": reason}]})
    with output.download_transcript(client, "job_1", "a.wav"):
        assert ("no speech" in capsys.readouterr().err) == (reason != "unreliable")


def test_the_words_format_has_a_line_for_each_word_of_every_segment(monkeypatch, capsys):
    first = {"start": 0, "end": 2.675, "word": '語 "],:'}
    second = {"start": 1e-7, "end": 1234.5, "word": "día \\"}
    # It is longer than the parser's blocks.
    segments = [{"words": [first]}, {"words": []}, {"words": [second] * 5000}]
    client, _ = mock_client(monkeypatch, {"segments": segments, "gaps": [], "model": None})
    with output.download_transcript(client, "job_1", "a.wav") as download:
        download.save("words", None)
    lines = capsys.readouterr().out.splitlines()
    assert lines == ['0.00\t2.67\t語 "],:', *["0.00\t1234.50\tdía \\"] * 5000]


def test_a_truncated_transcript_is_not_written(monkeypatch):
    client, _ = mock_client(monkeypatch, httpx2.Response(200, text='{"segments": [{"words": []}'))
    download = output.download_transcript(client, "job_1", "a.wav")
    with pytest.raises(ijson.IncompleteJSONError), download:
        pass


def test_no_two_recordings_share_a_result():
    def planned(names, *suffixes):
        sources = [InputSource(name, Path(name)) for name in names]
        return [str(path) for paths in destinations(sources, Path(), suffixes) for path in paths]

    names = ("a.mp3", "a.wav", "b.mp3", "c.mp3", "c.mp3")
    assert planned(names, ".txt") == ["a.mp3.txt", "a.wav.txt", "b.txt", "c.mp3.txt", "c.mp3-2.txt"]
    paths = planned(("a.wav", "a.words.wav"), ".csv", ".words.csv")
    assert paths == ["a.csv", "a.words.csv", "a.words-2.csv", "a.words-2.words.csv"]


def test_an_output_is_replaced_whole_or_not_at_all(tmp_path):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError("the disk is full")
            return super().read(1)

    path, link = tmp_path / "talk.txt", tmp_path / "link"
    path.write_text("old")
    path.chmod(0o600)
    with pytest.raises(OSError, match="full"):
        output.write(Failing(b"new"), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
    output.write(io.BytesIO(b"new"), path)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
    link.symlink_to(path)
    output.write(io.BytesIO(b"newer"), link)
    assert path.read_text() == "newer"


def test_another_clip_of_the_same_name_size_and_time_is_another_recording(tmp_path):
    seen = []
    for content in (b"one", b"two", b"one"):
        (tmp_path / "1.wav").write_bytes(content)
        os.utime(tmp_path / "1.wav", (0, 0))
        seen.append(file_fingerprint(tmp_path / "1.wav"))
    assert seen[0] == seen[2] != seen[1]


def test_a_runs_folder_stays_until_it_ends_or_is_forgotten(tmp_path):
    def visit(name, keep, fresh=False):
        with open_run_folder(tmp_path, name, fresh) as run:
            run.keep = keep
            return run.token()

    assert visit("a", True) == visit("a", False) != visit("a", True) != visit("a", True, fresh=True)
    runs = tmp_path / "runs"
    visit("b", True)
    long_ago = (runs / "a").stat().st_mtime - (KEEP_DAYS + 1) * 24 * 3600
    os.utime(runs / "a", (long_ago, long_ago))
    visit("c", False)
    assert list(runs.iterdir()) == [runs / "b"]
