"""The cost of the search for anchors in long scripts."""

import pytest

from stenofarm.transcript.script_alignment import anchors
from tests.support.readings import aligned, prose, with_errors


@pytest.mark.parametrize("repeats", [False, True])
def test_the_search_does_the_same_work_for_each_word_at_any_length(monkeypatch, repeats):
    tries, original = [], anchors._Chain._match_length
    monkeypatch.setattr(
        anchors._Chain, "_match_length", lambda *each: tries.append(1) or original(*each)
    )
    for count in (1000, 10_000):
        script = prose(50, seed=11) * (count // 50) if repeats else prose(count, seed=11)
        tries.clear()
        aligned(script, with_errors(script, 0.3, seed=11)[0])
        assert 0 < len(tries) < 2 * count
