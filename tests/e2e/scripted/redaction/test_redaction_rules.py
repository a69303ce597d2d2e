"""Spelling rules in a redacted job, and workers from before rules and time ranges."""

import pytest
from sqlalchemy.exc import IntegrityError

from stenofarm.speech.sample import SAMPLE_PATH
from tests.e2e.scripted.redaction.checks import MASKED, submit
from tests.support import planted
from tests.support.planted import GROUPS, NUMBER


@pytest.mark.parametrize(
    ("rules", "text"),
    [
        ({"card number": "dog", GROUPS[1]: "and", "thanks": "bye"}, "My dog is [CARD] bye."),
        ({"[CARD]": NUMBER, f"{GROUPS[0]} {GROUPS[1]}": "one of many more words"}, MASKED),
        ({"my": NUMBER}, "[CARD] card number is [CARD] thanks."),
    ],
    ids=["hiding", "restoring", "writing"],
)
def test_a_rule_neither_hides_personal_data_nor_puts_it_back(farm, caller, tenant, rules, text):
    job = submit(tenant, caller, replacements=rules)
    assert "replacements" not in tenant.client.job(job).options
    assert "custom_spelling" not in tenant.http.get(f"/v2/transcript/{job}").json()
    assert tenant.client.result(job).text == text
    ((row,),) = farm.sql("SELECT to_json(jobs)::text FROM jobs WHERE id = :job", job=job)
    assert not planted.reveals(row.encode())


@pytest.mark.parametrize(
    ("option", "change"),
    [
        ({"end": 5}, "length = 9, media = '{}'"),
        ({"start": 5}, "transcript_key = 'whole'"),
        ({"replacements": "a=b"}, "transcript_key = 'plain'"),
        ({"start": 5, "redact": "card"}, "redacted_at = now()"),
    ],
)
def test_a_worker_that_ignores_the_option_cannot_go_on(farm, scripted, tenant, option, change):
    job = tenant.client.submit(SAMPLE_PATH, model=scripted.model, **option).id
    with pytest.raises(IntegrityError):
        farm.sql(f"UPDATE jobs SET {change} WHERE id = :job", job=job)
    tenant.client.delete(job)
