from datetime import UTC, datetime

import pytest

from stenofarm.api.dialects.assemblyai.responses import job_fields
from stenofarm.models.dialects import DIALECT_NAMES, all_dialects, dialect_for_job, dialect_for_path
from stenofarm.models.tables import Job

DATA = {"webhook_auth_header_name": "X-Secret", "webhook_auth_header_value": "hidden"}


def ended_job(**columns):
    now = datetime.now(UTC)
    columns |= {"created_at": now, "ended_at": now, "stored_options": {}, "progress": 0}
    return Job(id="job_1", tenant="default", model="whisper-tiny", status="cancelled", **columns)


def test_a_dialect_is_named_after_its_folder():
    assert [each.name for each in all_dialects()] == [*DIALECT_NAMES, "native"]


def test_every_route_of_a_dialect_gets_its_form_of_errors():
    for dialect in map(dialect_for_path, ["/v2/upload", "/v1/listen", "/v1/models"]):
        paths = [route.path for router in dialect.routers() for route in router.routes]
        assert {dialect_for_path(path) for path in paths} == {dialect}
        assert set(dialect.large_body_paths) <= set(paths)


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [("assemblyai", DATA, "assemblyai"), ("assemblyai", None, "native"), ("newer", DATA, "native")],
)
def test_a_job_has_a_dialect_only_with_its_data_and_a_known_name(name, data, expected):
    assert dialect_for_job(ended_job(dialect=name, dialect_data=data)).name == expected


def test_a_dialect_does_not_echo_anothers_data():
    def echoes(name):
        return "webhook_auth_header_name" in job_fields(ended_job(dialect=name, dialect_data=DATA))

    assert (echoes("assemblyai"), echoes("newer")) == (True, False)
