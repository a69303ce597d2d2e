import os

import pytest

from stenofarm.errors import PermanentError
from stenofarm.speech import selfcheck
from stenofarm.speech.engines import RustEngine
from stenofarm.speech.loading import Loader, Recipe
from stenofarm.speech.sample import SAMPLE_TEXT
from tests.qwen3 import write_aligner, write_recogniser


def check(model, aligner=None):
    loader = Loader(Recipe(str(model), aligner and str(aligner), "whisper-tiny"), RustEngine())
    selfcheck.check(loader.load(), loader)


def test_wrong_words_are_quoted_with_a_command_that_works(tmp_path):
    with pytest.raises(PermanentError, match=r"Hello world.*`stenofarm worker --model whisper-"):
        check(write_recogniser(tmp_path, says="Hello world."), "whisper")


def test_wrong_times_point_to_whispers_timing_which_passes(tmp_path):
    model = write_recogniser(tmp_path / "model", says=SAMPLE_TEXT)
    with pytest.raises(PermanentError) as refusal:
        check(model, write_aligner(tmp_path / "aligner"))
    for part in ("up", "worker"):
        assert f"`STENOFARM_ALIGNER=whisper stenofarm {part} --model {model}`" in str(refusal.value)
    assert "English" not in refusal.value.message
    check(model, "whisper")


def test_a_pass_holds_until_the_checkpoint_or_the_device_changes(tmp_path, monkeypatch):
    folder = write_recogniser(tmp_path / "model", says=SAMPLE_TEXT)
    checks, real = [], selfcheck.check
    monkeypatch.setattr(selfcheck, "check", lambda *both: checks.append(real(*both)))

    def start():
        loader = Loader(Recipe(str(folder), "whisper", "whisper-tiny"), RustEngine())
        selfcheck.check_once(loader.load(), loader, tmp_path / "passes")
        return len(checks)

    assert [start(), start()] == [1, 1]
    (folder / "README.md").touch()
    assert start() == 1
    os.utime(folder / "model.safetensors", (0, 0))
    assert start() == 2
    monkeypatch.setattr(RustEngine, "identity", lambda _: "another device")
    assert start() == 3
