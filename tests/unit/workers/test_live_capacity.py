"""A CPU worker's live slots follow its speed."""

from types import SimpleNamespace

import pytest

from stenofarm.speech.family import Hypothesis
from stenofarm.workers import live_capacity
from tests.support.fake_family import FakeFamily


@pytest.mark.parametrize(
    ("step_seconds", "slots"),
    [([1, 0.14, 0.19], 5), ([0.25, 0.25, 0.25], 3), ([9], 1), ([0.001, 0.001, 0.001], 16)],
)
def test_the_fastest_of_a_few_steps_counts(monkeypatch, step_seconds, slots):
    class Clocked(FakeFamily):
        now = 0

        def decode(self, requests):
            self.now += step_seconds.pop(0)
            return [Hypothesis([], token_offsets=[0])]

    family = Clocked()
    monkeypatch.setattr(live_capacity, "time", SimpleNamespace(perf_counter=lambda: family.now))
    assert live_capacity.measure_cpu_slots(family) == slots
    assert step_seconds == []
