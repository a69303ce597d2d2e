import pytest

from stenofarm.speech.sample import SAMPLE_PATH
from tests.running import World, running_farm

MAX_UPLOAD_BYTES = 64 * 2**20


@pytest.fixture(scope="package")
def farm(tmp_path_factory):
    """A farm with real whisper-tiny, shared by the tests that do not harm it."""
    with running_farm(
        tmp_path_factory.mktemp("farm"),
        "--model=whisper-tiny",
        allow_hosts="127.0.0.1",
        webhook_retry_seconds="0.1 0.1 0.1",
        max_upload_bytes=MAX_UPLOAD_BYTES,
        live_idle_seconds=4,
    ) as running:
        yield running


@pytest.fixture
def world():
    server = World()
    yield server
    server.close()


@pytest.fixture(scope="session")
def sample():
    return SAMPLE_PATH.read_bytes()
