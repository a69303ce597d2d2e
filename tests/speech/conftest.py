import pytest

from stenofarm.speech.loading import load_recogniser


@pytest.fixture(scope="session")
def tiny():
    return load_recogniser("whisper-tiny")
