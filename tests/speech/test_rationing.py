import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stenofarm.speech.rationing import Rationed
from stenofarm.speech.recogniser import RecognitionOptions
from tests.running import wait_for

PLAIN = (None, RecognitionOptions())
FILTERED = (None, RecognitionOptions(logits_filters=(print,)))


class Held:
    def __init__(self):
        self.inside, self.go = [], threading.Event()

    def attempt(self, requests):
        self.inside.append(len(requests))
        self.go.wait()
        raise RuntimeError


def test_a_call_waits_for_room_which_a_failure_frees_and_a_filter_does_not_take():
    held = Held()
    rationed = Rationed(held, 10)
    with ThreadPoolExecutor(5) as threads:
        calls = []
        for requests in ([FILTERED] * 7, [PLAIN] * 8, [PLAIN] * 2):
            calls.append(threads.submit(rationed.attempt, requests))
            wait_for(lambda: len(held.inside) == len(calls))
        calls.append(threads.submit(rationed.attempt, [PLAIN] * 12))
        wait_for(rationed._turn.locked)
        assert held.inside == [7, 8, 2]
        held.go.set()
    for call in calls:
        with pytest.raises(RuntimeError):
            call.result()
    assert held.inside == [7, 8, 2, 12]
