from contextlib import ExitStack

import pytest

from tests.support.holds import installed_holds
from tests.support.planted import NUMBER
from tests.support.scripted.workers import ScriptedWorkers


@pytest.fixture(scope="module")
def caller(farm, tmp_path_factory):
    """A worker whose every chunk gives a card number."""
    with ExitStack() as stack:
        scripted = ScriptedWorkers(farm, tmp_path_factory.mktemp("caller"), stack)
        scripted.worker("caller")
        scripted.say("caller", f"en My card number is {NUMBER} thanks.")
        yield scripted


@pytest.fixture(scope="module")
def holds(farm):
    with installed_holds(farm) as holds:
        yield holds


@pytest.fixture
def tenant(farm):
    return farm.tenant()
