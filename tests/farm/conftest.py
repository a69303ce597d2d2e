import socket
import threading

import httpx2
import pytest
import uvicorn

from stenofarm.api.app import create_app
from stenofarm.farm import Farm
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


@pytest.fixture(scope="module")
def second_api(farm):
    """Give an API in this process, and the store that it reads."""
    inside = Farm(farm.settings)
    server = uvicorn.Server(uvicorn.Config(create_app(inside), log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        with httpx2.Client(
            base_url=url, headers=farm.http.headers, timeout=60, trust_env=False
        ) as http:
            yield http, inside.storage
        server.should_exit = True
        thread.join()
    inside.close()


@pytest.fixture
def world():
    server = World()
    yield server
    server.close()


@pytest.fixture(scope="session")
def sample():
    return SAMPLE_PATH.read_bytes()
