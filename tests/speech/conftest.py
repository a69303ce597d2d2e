import pytest

from stenofarm.speech.loading import load_recogniser, locate_checkpoint


@pytest.fixture(scope="session")
def tiny_folder():
    return locate_checkpoint("whisper-tiny")


@pytest.fixture(scope="session")
def tiny():
    return load_recogniser("whisper-tiny")
