"""A farm without workers of its own, whose tests start scripted ones."""

from contextlib import ExitStack

import pytest
from typer.testing import CliRunner

from stenofarm.cli.main import app
from tests.support import media
from tests.support.buckets import UserBucket
from tests.support.farm import PATIENCE_SECONDS, running_farm
from tests.support.scripted.workers import CHUNKS, CUT_AHEAD, ScriptedWorkers


@pytest.fixture(scope="package")
def farm(tmp_path_factory):
    settings = {
        "lease_seconds": 3,
        "worker_wait_seconds": 8,
        "allowed_models": "scripted/*",
        "allow_hosts": "127.0.0.1",
        "webhook_retry_seconds": "0.1 0.1",
        "max_download_seconds": 3,
        "max_duration_seconds": 1500,
        "retention_days": 30,
        # A stream is silent while its test starts another worker.
        "live_idle_seconds": PATIENCE_SECONDS,
        "cut_ahead_tasks": CUT_AHEAD,
        "source_buckets": "network:network-audio network:stenofarm rival:rival-audio",
        "output_buckets": "network:network-text network:stenofarm",
    }
    with running_farm(tmp_path_factory.mktemp("faults"), "--workers=0", **settings) as running:
        yield running


@pytest.fixture(scope="package")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "long.flac"
    return media.write_audio(path, media.speech(CHUNKS, pause=22))


@pytest.fixture
def scripted(farm, tmp_path):
    with ExitStack() as stack:
        yield ScriptedWorkers(farm, tmp_path, stack)


@pytest.fixture
def bucket(farm):
    return UserBucket(farm)


@pytest.fixture
def run(farm, command_key):
    """Run a command in this process, and check its exit status."""

    def invoke(*arguments, status=0, stdin=None):
        env = {**farm.env, "STENOFARM_API_KEY": command_key}
        outcome = CliRunner().invoke(app, arguments, stdin, env, catch_exceptions=False)
        assert outcome.exit_code == status, outcome.output
        return outcome

    return invoke


@pytest.fixture
def command_key(farm):
    """The key that `run` sends. A module may override it."""
    return farm.settings.api_key


# Not for the package, as some modules need a farm without workers.
@pytest.fixture(scope="module")
def echo(farm, tmp_path_factory):
    """A worker that answers at once, for the tests that only need jobs to complete."""
    with ExitStack() as stack:
        scripted = ScriptedWorkers(farm, tmp_path_factory.mktemp("echo"), stack)
        scripted.worker("echo")
        yield scripted
