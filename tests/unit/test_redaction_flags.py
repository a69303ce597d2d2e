"""The commands' redaction flags, and what such a run may overwrite or leave behind."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from stenofarm.cli.flags import GivenOptions, with_job_options
from stenofarm.cli.main import app
from stenofarm.cli.runs.sources import find_sources
from stenofarm.cli.runs.state import open_ledger, open_run_folder, state_folder
from stenofarm.errors import FarmError
from stenofarm.speech.sample import SAMPLE_PATH

SAVE = ["--redact=card", "--save-audio"]


@pytest.fixture(autouse=True)
def in_a_folder_of_recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    for name in ("a.wav", "a.redacted.flac"):
        shutil.copy(SAMPLE_PATH, name)


def parse(*flags):
    parsed, command = [], typer.Typer()

    @command.command()
    @with_job_options
    def collect(options: GivenOptions):
        parsed.append(options)

    CliRunner().invoke(command, flags, catch_exceptions=False)
    return parsed[0]


def test_flags_that_are_left_out_add_nothing_to_the_ledgers_digests():
    assert parse() == parse("--keep-audio") == {}
    assert parse("--no-keep-audio").affecting_transcript() == {"keep_audio": False}


def test_repeated_policies_add_up_and_have_one_form():
    expected = {"redact": ["card", "phone"]}
    assert parse("--redact=phone", "--redact=card") == expected
    assert parse("--redact=Phone, card", "--redact-audio=beep") == expected


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["a.wav", "--redact="], "--redact is empty"),
        (["a.wav", "--redact=card", "--redact=,"], "policy"),
        (["a.wav", "--redact=cards"], "no policy 'cards'"),
        (["a.wav", "--redact-audio=beep"], "Add --redact"),
        (["a.wav", "--redact=all", "--task=translate"], "leave out task=translate"),
        (["a.wav", "--redact=all", "--language=German"], "only English"),
        (["a.wav", "--save-audio", "-o", "b.txt"], "Give --redact"),
        (["a.wav", *SAVE, "--no-keep-audio", "-o", "b.txt"], "not --no-keep-audio"),
        (["a.wav", *SAVE], "Give -o"),
        (["a.redacted.flac", *SAVE, "-o", "a.txt"], "overwrite the recording"),
        (["a.wav", *SAVE, "-o", "a.txt"], "overwrite a.redacted.flac, which no run"),
        ([".", *SAVE, "-o", "."], "overwrite the recording a.redacted.flac"),
    ],
)
def test_a_run_that_would_mislead_or_overwrite_is_refused_before_any_work(flags, named):
    with pytest.raises(FarmError, match=named):
        CliRunner().invoke(app, ["transcribe", *flags], catch_exceptions=False)


def test_a_download_does_not_replace_a_recording():
    with pytest.raises(FarmError, match=r"a\.wav exists"):
        CliRunner().invoke(app, ["jobs", "audio", "job_1", "-o", "a.wav"], catch_exceptions=False)


def test_live_has_no_redaction():
    outcome = CliRunner().invoke(app, ["live", "a.wav", "--redact=card"])
    assert (outcome.exit_code, "No such option" in outcome.output) == (2, True)


def test_only_the_masked_audio_that_a_run_saved_is_skipped():
    saved = Path("b.redacted.flac")
    saved.write_bytes(b"masked")
    with state_folder() as state, open_ledger(state) as ledger, saved.open("rb") as file:
        ledger.add_masked_copy(file)
    assert [str(source.name) for source in find_sources(["."])] == ["a.redacted.flac", "a.wav"]
    assert [source.name for source in find_sources([str(saved)])] == [saved]


def test_an_ephemeral_farm_outlasts_neither_an_interrupt_nor_the_run_after_a_kill(tmp_path):
    with suppress(KeyboardInterrupt), open_run_folder(tmp_path, "stopped", fresh=False) as run:
        run.ephemeral_farm.mkdir()
        run.keep = True
        with open_run_folder(tmp_path, "concurrent", fresh=False):
            assert run.ephemeral_farm.exists()
        raise KeyboardInterrupt
    assert list(run.path.iterdir()) == []
    # As a kill leaves it.
    run.ephemeral_farm.mkdir()
    with open_run_folder(tmp_path, "next", fresh=False):
        assert list(run.path.iterdir()) == []
