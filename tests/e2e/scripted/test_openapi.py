"""schemathesis, with requests made from our own OpenAPI document."""

import os

import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from stenofarm.models.tables import new_id
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.buckets import UserBucket, start_batch

EXAMPLES = int(os.environ.get("OPENAPI_EXAMPLES", 15))
URL_FIELDS = ("audio_url", "webhook_url", "url", "callback")


def keep_on_this_machine(case, web):
    """The farm would look up a generated host, and call it."""
    for fields in (case.body, case.query):
        if isinstance(fields, dict):
            for name in fields.keys() & URL_FIELDS:
                fields[name] = f"{web.url}/{fields[name]}"


def test_no_request_gets_a_server_error(farm, echo, web):
    tenant = farm.tenant()
    schema = schemathesis.openapi.from_dict(farm.http.get("/openapi.json").json())
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 15
    # Deleting and retention come last, so that the others meet things that exist.
    operations.sort(key=lambda operation: operation.method in ("delete", "put"))
    job = tenant.client.submit(SAMPLE_PATH, model=echo.model, webhook_url=web.url).id
    tenant.client.wait(job)
    bucket = UserBucket(farm)
    bucket.put({"empty.mp3": b""})
    real = {
        "batch_id": start_batch(farm.http, source=bucket.url, output=bucket.url)["id"],
        "job_id": job,
        "model": echo.model,
        "voice_id": new_id("voice"),
        "event_id": tenant.http.get(f"/v1/jobs/{job}/webhooks").json()["events"][0]["id"],
        "upload_id": tenant.http.post("/v1/uploads", json={"size": 1}).json()["id"],
    }
    statuses = set()
    for operation in operations:
        cases = [operation.as_strategy(generation_mode=m) for m in schemathesis.GenerationMode]

        @seed(1)
        @settings(
            max_examples=EXAMPLES * (5 if operation.body else 1),
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of(cases), st.booleans())
        def send(case, exists):
            keep_on_this_machine(case, web)
            if exists and case.path_parameters:
                case.path_parameters = {name: real[name] for name in case.path_parameters}
            # Only the operator's tenant may use that bucket.
            key = farm.settings.api_key if "{batch_id}" in case.path else tenant.key
            reply = case.call(farm.settings.url, headers={"Authorization": f"Bearer {key}"})
            assert reply.status_code < 500, case.as_curl_command()
            statuses.add(reply.status_code)

        send()
    assert {200, 201, 202, 404, 422} <= statuses
    farm.sql("DELETE FROM jobs WHERE tenant = :name", name=tenant.name)
