"""Where the commands find recordings, and where they refuse to write."""

import random

import pytest
from typer.testing import CliRunner

from stenofarm.cli.main import app
from stenofarm.cli.runs.output import infer_format
from stenofarm.cli.runs.sources import find_sources
from stenofarm.errors import FarmError
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.audio_files import speech_as

NOISE = random.Random(1).randbytes(20_000)
TRANSCRIBE, TRANSCRIPT = ["transcribe", str(SAMPLE_PATH)], ["jobs", "transcript", "job_1"]
BATCH = ["transcribe", "s3://shows/audio/", "-o", "s3://shows/texts/"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names_found(folder, files, is_raw=False):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    return [str(source.name) for source in find_sources(["."], is_raw)]


def test_recordings_are_found_whatever_their_suffix(tmp_path, capsys):
    recordings = {
        "REC0001": speech_as("wav", "pcm_s16le"),
        "cd/AVSEQ01.DAT": speech_as("mpeg", "mp2"),
        "memo.2025-01-03": speech_as("adts", "aac"),
        "note.bin": speech_as("ogg", "libopus"),
    }
    others = {
        ".trash/old.wav": recordings["REC0001"],
        "._REC0001": NOISE,
        "@eaDir/preview.mp3": NOISE,
        "out/REC0001.srt": b"1",
        "cover.JPG": NOISE,
        "Thumbs.db": NOISE,
        "LICENSE": "Für alle frei. ".encode() * 1000,
        "done": b"",
    }
    assert names_found(tmp_path, recordings | others) == list(recordings)
    assert capsys.readouterr().err == ""


def test_what_may_hold_a_recording_is_named_when_it_is_skipped(tmp_path, capsys):
    (tmp_path / "moved.mp3").symlink_to("nowhere")
    (tmp_path / "linked").symlink_to(SAMPLE_PATH.parent)
    files = {f"{number:02}.pcm": NOISE for number in range(12)}
    files |= {"voice.silk": b"\x02#!SILK_V3" + NOISE, "damaged.wav": NOISE}
    assert names_found(tmp_path, files) == ["damaged.wav"]
    stderr = capsys.readouterr().err
    for named in ("moved.mp3", "linked", "voice.silk: The file is a SILK", "09.pcm and 2 more"):
        assert named in stderr


def test_with_an_encoding_files_without_a_header_are_recordings(tmp_path):
    raw = {"a.g722": NOISE, "quiet.alaw": b"U" * 8000, "silent.pcm": bytes(8000)}
    assert names_found(tmp_path, raw | {"README": b"Calls of May"}, is_raw=True) == list(raw)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([*TRANSCRIBE, "-o", "s3://shows/a.srt"], "Only recordings in a bucket"),
        (["transcribe", "s3://shows/2025/", "-o", "out"], "with -o s3://"),
        (["transcribe", "s3://shows/a.mp3", "-o", "s3://shows/b.srt"], "such as s3://shows/,"),
        (["transcribe", "s3://shows/a/", "s3://shows/b/", "-o", "s3://texts"], "one source"),
        ([*BATCH, "--format=srt,words"], "Use words_csv"),
        ([*BATCH, "--offset=5"], "is for subtitles"),
        ([*BATCH, "--redact=all", "--save-audio"], "not for a batch"),
        (BATCH, "`stenofarm up`"),
        ([*TRANSCRIBE, "--format=srt", "--format=vtt"], "Give -o a folder"),
        ([*TRANSCRIBE, "--format=srt,vtt", "-o", "a.srt"], "only one transcript"),
        (["transcribe", str(SAMPLE_PATH.parent), "--format=docx"], "docx is not text"),
        ([*TRANSCRIBE, "--format=srt", "-o", "GS://shows/"], "cannot write to a URL"),
        ([*TRANSCRIPT, "-o", "https://127.0.0.1/a.txt"], "cannot write to a URL"),
        (["up", "--data", "s3://farm"], "cannot write to a URL"),
        ([*TRANSCRIBE, "-o", "a.html"], r"\.html\. Use one of \.json, \.txt, .*\.ttml"),
        ([*TRANSCRIPT, "-o", "a.PDF"], "no format .pdf"),
        ([*TRANSCRIPT, "-o", "new/"], "is a folder"),
        (["transcribe", str(SAMPLE_PATH.parent), "-o", "all.pdf"], "end it with /"),
    ],
)
def test_an_output_that_would_mislead_is_refused_before_any_work(tmp_path, arguments, named):
    with pytest.raises(FarmError, match=named):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert list(tmp_path.iterdir()) == []


def test_a_dot_in_a_folders_name_is_no_format(tmp_path):
    (tmp_path / "talks.old").mkdir()
    for option in (None, "-", "/dev/stdout", "notes", "talks.old", "talks.new/"):
        assert infer_format(option) == "txt"
    assert infer_format("talks.2025", several=True) == "txt"
    assert infer_format("a.b.VTT") == "vtt"
    assert infer_format("a.Podcast.json") == "podcast"
    assert infer_format("podcast.json") == "json"
