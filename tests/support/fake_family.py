"""The base of test doubles for `Family`, which need only add `decode`."""

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.speech.family import AUTOREGRESSIVE_THRESHOLDS


class FakeFamily:
    capabilities = Capabilities("fake", frozenset({"de", "en"}))
    thresholds = AUTOREGRESSIVE_THRESHOLDS
