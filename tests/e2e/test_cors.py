"""What a browser needs before it lets a page on another origin use the API."""

import httpx2
import pytest

from stenofarm.api.request_limits import MAX_BODY_BYTES
from stenofarm.models import tenants
from tests.e2e.conftest import api_in_this_process

PAGE, SECOND_PAGE, STRANGER = "https://app.example", "http://localhost:3000", "https://else.example"
ALLOW_ORIGIN = "Access-Control-Allow-Origin"


@pytest.fixture(scope="module")
def api(farm):
    with api_in_this_process(farm, cors_origins=[PAGE, SECOND_PAGE]) as (http, inside):
        http.headers["Origin"] = PAGE
        yield http, inside


def preflight(url, method, origin=PAGE, headers="authorization,content-type"):
    asked = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": headers}
    return httpx2.options(url, headers={"Origin": origin, **asked}, trust_env=False)


def test_it_is_off_by_default(farm):
    assert ALLOW_ORIGIN not in preflight(farm.http.base_url.join("/v1/jobs"), "POST").headers
    assert ALLOW_ORIGIN not in farm.http.get("/v1/jobs", headers={"Origin": PAGE}).headers


def test_a_preflight_needs_no_key_and_allows_any_method_and_header(api):
    url, headers = api[0].base_url.join("/v1/jobs"), "authorization,idempotency-key,x-stainless-os"
    for method in ("GET", "HEAD", "POST", "PUT", "DELETE"):
        answer = preflight(url, method, headers=headers).raise_for_status()
        assert answer.headers[ALLOW_ORIGIN] == PAGE
        assert answer.headers["Access-Control-Allow-Headers"] == headers
        assert "Access-Control-Allow-Credentials" not in answer.headers


def test_another_origin_is_refused(api):
    http, _ = api
    assert ALLOW_ORIGIN not in preflight(http.base_url.join("/v1/jobs"), "GET", STRANGER).headers
    assert ALLOW_ORIGIN not in http.get("/v1/jobs", headers={"Origin": STRANGER}).headers


def test_the_page_may_read_every_answer_with_its_headers(api, monkeypatch):
    http, _ = api
    answers = [
        http.get("/v1/jobs"),
        http.get("/v2/transcript", headers={"Authorization": "wrong"}),
        http.get("/nothing"),
        http.post("/v1/tickets", json={"job_id": "x" * MAX_BODY_BYTES}),
    ]
    monkeypatch.setattr(tenants, "find_by_key", lambda *_: 1 / 0)
    answers.append(http.get("/v1/jobs", headers={"Connection": "close"}))
    assert [answer.status_code for answer in answers] == [200, 401, 404, 413, 500]
    for answer in answers:
        assert answer.headers[ALLOW_ORIGIN] == PAGE
        assert answer.headers["Access-Control-Expose-Headers"] == "*"


def test_the_store_takes_a_resumable_uploads_parts_and_keeps_its_own_rules(api, request):
    http, inside = api
    store, bucket = inside.storage.client, {"Bucket": inside.storage.bucket}
    own = {"AllowedOrigins": [STRANGER], "AllowedMethods": ["GET"]}
    store.put_bucket_cors(**bucket, CORSConfiguration={"CORSRules": [own]})
    request.addfinalizer(lambda: store.delete_bucket_cors(**bucket))
    for _ in range(2):
        inside.set_up()
    rules = store.get_bucket_cors(**bucket)["CORSRules"]
    assert [rule["AllowedOrigins"] for rule in rules] == [[STRANGER], [PAGE], [SECOND_PAGE]]

    upload = http.post("/v1/uploads", json={"size": 4}).json()
    url = upload["missing"][0]["url"]
    assert preflight(url, "PUT", headers="").headers[ALLOW_ORIGIN] in (PAGE, "*")
    for origin, allowed in ((PAGE, PAGE), (STRANGER, None)):
        sent = httpx2.put(url, content=b"part", headers={"Origin": origin}, trust_env=False)
        assert sent.raise_for_status().headers.get(ALLOW_ORIGIN) == allowed
    http.delete(f"/v1/uploads/{upload['id']}").raise_for_status()
