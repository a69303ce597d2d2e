"""Filters and token reports, from a job's options to its transcript."""

import pytest

from stenofarm.client import StenofarmError
from stenofarm.speech.sample import SAMPLE_PATH


def test_a_job_suppresses_a_phrase_and_gets_its_tokens(farm):
    chosen = [{"name": "suppress", "arguments": {"phrases": ["river"]}}]
    job = farm.client.submit(SAMPLE_PATH, logits_filters=chosen, top_logprobs=2)
    transcript = farm.client.result(job.id)
    words = [word for segment in transcript.segments for word in segment.words]
    assert "river" not in [word.word.lower() for word in words]
    assert " river" in [word.tokens[0].alternatives[0].token for word in words]


@pytest.mark.parametrize(
    ("name", "code"), [("os.system", "unknown_filter"), ("boost", "invalid_option")]
)
def test_a_filter_that_cannot_run_is_refused_at_intake(farm, name, code):
    with pytest.raises(StenofarmError) as refusal:
        farm.client.submit(SAMPLE_PATH, logits_filters=[name])
    assert refusal.value.code == code


def test_suppress_takes_its_most_phrases_at_their_longest(farm):
    phrases = [f"customer {number:091}" for number in range(999)] + ["river"]
    chosen = [{"name": "suppress", "arguments": {"phrases": phrases}}]
    job = farm.client.submit(SAMPLE_PATH, logits_filters=chosen)
    assert job.options["logits_filters"] == chosen
    words = farm.client.result(job.id).text.lower().split()
    assert ("along" in words, "river" in words) == (True, False)
