"""A farm without workers of its own, whose tests start scripted ones."""

from contextlib import ExitStack

import pytest

from tests import media
from tests.farm.scripted.stage import CHUNKS, Stage
from tests.running import running_farm


@pytest.fixture(scope="package")
def farm(tmp_path_factory):
    settings = {"lease_seconds": 3, "worker_wait_seconds": 8, "allow_hosts": "127.0.0.1"}
    with running_farm(tmp_path_factory.mktemp("faults"), "--workers=0", **settings) as running:
        yield running


@pytest.fixture(scope="package")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "long.flac"
    return media.write_audio(path, media.speech(CHUNKS, pause=22))


@pytest.fixture
def stage(farm, tmp_path):
    with ExitStack() as stack:
        yield Stage(farm, tmp_path, stack)
