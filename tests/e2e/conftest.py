import socket
import threading
from contextlib import contextmanager

import httpx2
import pytest

from stenofarm.api.server import create_server
from stenofarm.farm import Farm
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.farm import MockWebServer, running_farm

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


@contextmanager
def api_in_this_process(farm, **settings):
    """Yield a client of it, and what it is connected to."""
    inside = Farm(farm.settings.model_copy(update=settings))
    server = create_server(inside, "127.0.0.1", 0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        with httpx2.Client(
            base_url=url, headers=farm.http.headers, timeout=60, trust_env=False
        ) as http:
            yield http, inside
        server.should_exit = True
        thread.join()
    inside.close()


@pytest.fixture(scope="module")
def second_api(farm):
    """Yield an API in this process, and the store that it reads."""
    with api_in_this_process(farm) as (http, inside):
        yield http, inside.storage


@pytest.fixture
def web():
    server = MockWebServer()
    yield server
    server.close()


@pytest.fixture(scope="session")
def sample():
    return SAMPLE_PATH.read_bytes()
