"""The filters of GET /v1/jobs."""

import json
import unicodedata
from urllib.parse import quote

import pytest

NFD = unicodedata.normalize("NFD", "Café Ärger 한글.mp3")
FILES = (NFD, "ПРИВЕТ ΟΔΟΣ.wav", "100%_done.wav", "s1/Straße (2).wav", "Işık 会议.wav")
URLS = (
    f"http://user:pw@127.0.0.1/folder/{quote('Über 5%.mp3')}?token=abc&name=query#part",
    f"http://127.0.0.1/{quote(NFD).lower()}",
    "s3://bucket/folder/what? a%20b.mp3",
)
METADATA = (
    {"show": "news", "episode": 7, "live": True},
    {"show": "news", "episode": "7", "a.b": "ü"},
    {"show": "News", "episode": 1.5, "live": "yes"},
    {"episode": "007"},
)


@pytest.fixture(scope="module")
def tenant(farm):
    """A tenant with a cancelled job for each name, created a day apart from 1 January 2020."""
    tenant = farm.tenant()
    tenant.names = {}
    for number, name in enumerate([*FILES, *URLS]):
        job = tenant.http.post("/v1/jobs", files={"file": b"x"}).json()["id"]
        tenant.http.post(f"/v1/jobs/{job}/cancel")
        farm.sql(
            "UPDATE jobs SET filename = :file, audio_url = :url, status = 'cancelled', "
            "user_metadata = CAST(:metadata AS jsonb), created_at = :created WHERE id = :job",
            file=name if name in FILES else None,
            url=name if name in URLS else None,
            metadata=json.dumps(METADATA[number]) if number < len(METADATA) else None,
            created=f"2020-01-0{number + 1}T12:00:00Z",
            job=job,
        )
        tenant.names[job] = number
    return tenant


def found(tenant, filters):
    """Return the numbers of the jobs that are listed, in pages of one."""
    numbers, params = [], {**filters, "limit": 1}
    while True:
        page = tenant.http.get("/v1/jobs", params=params).raise_for_status().json()
        numbers[:0] = [tenant.names[job["id"]] for job in page["jobs"]]
        if not page["next_cursor"]:
            return numbers
        params["cursor"] = page["next_cursor"]


@pytest.mark.parametrize(
    ("part", "numbers"),
    [
        ("CAFÉ äR", [0, 6]),
        (unicodedata.normalize("NFD", "ärger 한"), [0, 6]),
        ("cafe", []),
        ("하", []),
        ("привет οδος", [1]),
        ("%", [2, 5, 7]),
        ("_", [2]),
        ("S1/STRASSE (", [3]),
        ("ışık 会", [4]),
        ("über 5%.", [5]),
        ("20", [7]),
        ("? A", [7]),
        (".*", []),
        ("\\", []),
        ("İǅ한" * 85, []),
        *((hidden, []) for hidden in ("user", "pw", "abc", "query", "folder", "127", "bucket")),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_part_of_the_name_finds_a_job(tenant, part, numbers):
    assert found(tenant, {"filename": part}) == numbers


@pytest.mark.parametrize(
    ("filters", "numbers"),
    [
        ({"metadata.show": "news"}, [0, 1]),
        ({"metadata.episode": "7"}, [0, 1]),
        ({"metadata.episode": "007"}, [3]),
        ({"metadata.episode": "1.50"}, [2]),
        ({"metadata.episode": "1e999"}, []),
        ({"metadata.a.b": "ü"}, [1]),
        ({"metadata.show": "news", "metadata.live": "true"}, [0]),
        ({"created_after": "2020-01-07"}, [6, 7]),
        ({"created_before": "2020-01-03"}, [0, 1]),
        ({"created_after": "2020-01-02T13:00+01:00", "created_before": "2020-01-04T12:00"}, [2]),
        ({"filename": ".wav", "metadata.show": "news", "status": "cancelled"}, [1]),
        ({"filename": ".wav", "status": "completed"}, []),
        ({"batch_id": f"batch_{'0' * 30}"}, []),
    ],
    ids=ascii,
)
def test_filters_combine(tenant, filters, numbers):
    assert found(tenant, filters) == numbers


@pytest.mark.parametrize(
    "query",
    [
        *("filename=", "filename=%00", "metadata.show=", "metadata.=a", "metadata=a", "batch_id="),
        *("metadata.a=1&metadata.a=2", "metadata.%00=a", "meta.show=a", "filename.x=a"),
        *("created_after=", "created_before=20200101", "created_after=yesterday"),
    ],
)
def test_a_filter_that_would_be_ignored_is_refused(tenant, query):
    reply = tenant.http.get(f"/v1/jobs?{query}")
    assert (reply.status_code, reply.json()["code"]) == (422, "invalid_parameter")


def test_only_this_route_takes_metadata_filters_and_documents_them(tenant):
    assert tenant.http.get("/v1/usage?metadata.show=news").status_code == 422
    listed = tenant.http.get("/openapi.json").json()["paths"]["/v1/jobs"]["get"]["parameters"]
    assert {"status", "filename", "metadata.KEY"} <= {each["name"] for each in listed}
