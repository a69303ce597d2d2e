import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stenofarm.filters import NamedFilter
from stenofarm.speech.family import DecodeRequest
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.scheduling import ChunkLimiter, cancelled_by
from tests.support.farm import wait_for

PLAIN = DecodeRequest(None, RecognitionOptions())
FILTERED = DecodeRequest(None, RecognitionOptions(logits_filters=(print,)))
BOOSTED = DecodeRequest(None, RecognitionOptions(logits_filters=(NamedFilter("boost", {}),)))


def cancel():
    raise InterruptedError


class Held:
    def __init__(self):
        self.inside, self.go = [], threading.Event()

    def decode(self, requests):
        self.inside.append(len(requests))
        self.go.wait()
        raise RuntimeError


def test_a_call_waits_for_room_unless_it_is_cancelled_or_has_a_foreign_filter():
    held = Held()
    limiter = ChunkLimiter(held, 10)
    with ThreadPoolExecutor(5) as threads:
        calls = []
        for requests in ([FILTERED] * 7, [PLAIN] * 8, [PLAIN] * 2):
            calls.append(threads.submit(limiter.decode, requests))
            wait_for(lambda: len(held.inside) == len(calls))
        calls.append(threads.submit(limiter.decode, [BOOSTED] * 12))
        wait_for(lambda: len(limiter._calls) == 3)
        with cancelled_by(cancel), pytest.raises(InterruptedError):
            limiter.decode([PLAIN])
        assert held.inside == [7, 8, 2]
        held.go.set()
    for call in calls:
        with pytest.raises(RuntimeError):
            call.result()
    assert held.inside == [7, 8, 2, 12]
