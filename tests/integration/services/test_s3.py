"""What each kind of S3 store is sent. A stand-in answers every request before it is sent."""

import base64
import hashlib
import io
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ClientError
from urllib3 import HTTPResponse

from stenofarm.errors import FarmError
from stenofarm.services.outages import unavailable_service
from stenofarm.services.s3 import PART_BYTES, ObjectWriter, S3Config, Storage
from stenofarm.settings import Settings

LOCAL = "http://127.0.0.1:3900"
KEYS = {"s3_access_key": "key", "s3_secret_key": "secret"}


@pytest.fixture(autouse=True)
def _no_aws(monkeypatch, tmp_path):
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "absent"))
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)


@pytest.fixture
def store(monkeypatch):
    """Return a `Storage` whose requests `answer` gets, and which keeps them in `sent`."""

    def make(answer, **settings):
        def send(_, request):
            storage.sent.append(request)
            status, body, headers = answer(request)
            raw = HTTPResponse(io.BytesIO(body.encode()), preload_content=False)
            return AWSResponse(request.url, status, headers, raw)

        monkeypatch.setattr("botocore.httpsession.URLLib3Session.send", send)
        storage = Storage(Settings(**KEYS, **settings))
        storage.sent = []
        return storage

    return make


def ok(body="", **headers):
    return 200, f"<Result>{body}</Result>", headers


def refusal(status, code, **headers):
    return status, f"<Error><Code>{code}</Code><Message>No</Message></Error>", headers


def query(request):
    return parse_qs(urlsplit(request.url).query, keep_blank_values=True)


def signed_for(storage):
    url = storage.signer.generate_presigned_url("get_object", {"Bucket": "stenofarm", "Key": "k"})
    region = parse_qs(urlsplit(url).query)["X-Amz-Credential"][0].split("/")[2]
    return url.partition("?")[0], region


class Bucket:
    """A store that lists and deletes `keys`, and gives `versions` when it is asked for those."""

    def __init__(self, keys, versions=None, bulk=None, marks=False):
        self.keys, self.versions, self.bulk, self.marks = set(keys), versions, bulk, marks

    def __call__(self, request):
        asked, key = query(request), urlsplit(request.url).path.removeprefix("/stenofarm/")
        if "versions" in asked and self.versions:
            return self.versions
        if "prefix" in asked:
            found = (key for key in self.keys if key.startswith(asked["prefix"][0]))
            return ok("".join(f"<Contents><Key>{key}</Key></Contents>" for key in found))
        if "delete" in asked:
            return self.bulk or self._delete_all(request)
        if request.method == "GET":
            return 200, "probe", {}
        (self.keys.add if request.method == "PUT" else self.keys.remove)(key)
        return ok()

    def _delete_all(self, request):
        digest = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        if request.headers.get("Content-MD5") not in (digest, digest.encode()):
            return refusal(400, "MissingContentMD5")
        keys = re.findall("<Key>(.*?)</Key>", request.body.decode())
        if len(keys) > 1000:
            return refusal(400, "MalformedXML")
        self.keys -= set(keys)
        return ok("<Deleted><DeleteMarker>true</DeleteMarker></Deleted>" * self.marks)


@pytest.mark.parametrize(
    ("settings", "url", "region"),
    [
        ({}, "https://stenofarm.s3.ap-east-1.amazonaws.com/k", "ap-east-1"),
        ({"s3_region": "eu-south-2"}, "https://stenofarm.s3.eu-south-2.amazonaws.com/k", None),
        ({"s3_addressing": "path"}, "https://s3.ap-east-1.amazonaws.com/stenofarm/k", "ap-east-1"),
        ({"s3_url": LOCAL}, f"{LOCAL}/stenofarm/k", "us-east-1"),
        ({"s3_url": "http://me:hunter2@127.0.0.1:3900"}, f"{LOCAL}/stenofarm/k", "us-east-1"),
        ({"s3_url": "https://s3.test"}, "https://s3.test/stenofarm/k", "us-east-1"),
        (
            {"s3_url": LOCAL, "s3_public_url": "https://s3.test", "s3_addressing": "virtual"},
            "https://stenofarm.s3.test/k",
            "us-east-1",
        ),
        (
            {"s3_url": "https://oss-cn-hangzhou.aliyuncs.com", "s3_region": "cn-hangzhou"},
            "https://stenofarm.oss-cn-hangzhou.aliyuncs.com/k",
            None,
        ),
    ],
)
@pytest.mark.parametrize("variable", ["AWS_REGION", "AWS_DEFAULT_REGION"])
def test_urls_are_signed_for_the_right_host_and_region(
    store, monkeypatch, variable, settings, url, region
):
    monkeypatch.setenv(variable, "ap-east-1")
    assert signed_for(store(None, **settings)) == (url, region or settings["s3_region"])


def test_urls_are_signed_for_the_region_that_aws_redirects_to(store):
    def answer(request):
        if "eu-north-1" in request.url:
            return ok("<UploadId>1</UploadId>")
        return refusal(301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-north-1"})

    storage = store(answer)
    storage.client.create_multipart_upload(Bucket=storage.bucket, Key="k")
    assert signed_for(storage) == ("https://stenofarm.s3.eu-north-1.amazonaws.com/k", "eu-north-1")


@pytest.mark.parametrize(
    ("settings", "location"),
    [({}, None), ({"s3_region": "eu-west-2"}, "eu-west-2"), ({"s3_region": "auto"}, None)],
)
def test_a_bucket_is_created_in_its_region(store, settings, location):
    def location_in(request):
        found = re.search(rb"<LocationConstraint>(.*?)<", request.body or b"")
        return found and found[1].decode()

    def answer(request):
        if request.method == "HEAD":
            return 404, "", {}
        return ok() if location_in(request) == location else refusal(400, "InvalidLocation")

    storage = store(answer, **settings)
    storage.create_bucket()
    assert (storage.sent[-1].method, location_in(storage.sent[-1])) == ("PUT", location)


@pytest.mark.parametrize(
    ("status", "code", "passes"),
    [
        (503, "SlowDown", True),
        (429, "TooManyRequests", True),
        (408, "Timeout", True),
        (400, "RequestTimeout", True),
        (501, "NotImplemented", False),
        (403, "AccessDenied", False),
    ],
)
def test_throttling_is_an_outage_and_a_refusal_is_not(store, status, code, passes):
    with pytest.raises(ClientError) as raised:
        store(lambda _: refusal(status, code), s3_url=LOCAL).put("k", b"")
    assert bool(unavailable_service(raised.value)) == passes


@pytest.mark.parametrize(
    "quirks",
    [
        {"versions": refusal(501, "NotImplemented")},
        {"versions": refusal(403, "AccessDenied")},
        {"versions": None},
        {"bulk": refusal(400, "NotImplemented")},
    ],
    ids=["no versions", "versions denied", "versions ignored", "no bulk delete"],
)
def test_objects_are_deleted_whatever_the_store_lacks(store, quirks):
    count = 3 if "bulk" in quirks else 1001
    bucket = Bucket(["b/1", *(f"a/{n}" for n in range(count))], **quirks)
    store(bucket, s3_url=LOCAL).erase_under("a/")
    assert bucket.keys == {"b/1"}


@pytest.mark.parametrize(
    "quirks",
    [
        {"versions": refusal(503, "SlowDown")},
        {"bulk": ok("<Error><Key>a/1</Key><Code>SlowDown</Code></Error>")},
    ],
)
def test_a_throttled_delete_is_to_be_repeated(store, quirks):
    bucket = Bucket(["a/1"], **quirks)
    with pytest.raises(ClientError) as raised:
        store(bucket, s3_url=LOCAL).delete_under("a/")
    assert unavailable_service(raised.value)
    assert bucket.keys == {"a/1"}


def test_a_discarded_upload_takes_no_other_object_with_it(store):
    bucket = Bucket(["a/1", "a/12"])
    ObjectWriter(store(bucket, s3_url=LOCAL), "a/1").discard()
    assert bucket.keys == {"a/12"}


def test_the_doctor_fails_a_store_that_does_not_delete(store):
    assert store(Bucket([]), s3_url=LOCAL).probe() is False
    for quirks in ({"versions": refusal(403, "AccessDenied"), "marks": True}, {"bulk": ok()}):
        with pytest.raises(FarmError, match="What is deleted stays"):
            store(Bucket([], **quirks), s3_url=LOCAL).probe()


def test_a_large_object_is_copied_in_one_request(store):
    storage = store(lambda _: ok(**{"Content-Length": str(3 * PART_BYTES)}), s3_url=LOCAL)
    storage.copy("a", "b")
    assert [(each.method, query(each)) for each in storage.sent] == [("HEAD", {}), ("PUT", {})]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"access_key": "a", "secret_key": "s"}, (LOCAL, "garage", "auto", "a", "s")),
        ({"region": "far"}, (LOCAL, "far", "auto", "key", "secret")),
        ({"url": "https://s3.test"}, ("https://s3.test", "garage", "auto", "key", "secret")),
        ({"addressing": "virtual"}, (LOCAL, "garage", "virtual", "key", "secret")),
        (
            {"url": "https://s3.amazonaws.com"},
            ("https://s3.amazonaws.com", None, "auto", None, None),
        ),
    ],
)
def test_each_setting_for_sources_falls_back_by_itself(given, expected):
    sources = {f"source_s3_{name}": value for name, value in given.items()}
    settings = Settings(s3_url=LOCAL, s3_region="garage", **KEYS, **sources)
    assert S3Config.for_sources(settings) == S3Config(*expected)
