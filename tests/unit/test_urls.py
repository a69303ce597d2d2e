import pytest

from stenofarm.services.urls import masked

UUID = "0b0e4c0e-6f0a-4c6e-9d57-1f2f3a4b5c6d"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("http://me:p%40ss@host:81/a.wav", "http://me:***@host:81/a.wav"),
        ("http://me:p@ss@host/a@b", "http://me:***@host/a@b"),
        ("https://ghp_token@host", "https://***@host"),
        ("https://token:@[::1]/", "https://***@[::1]/"),
        (" HTTPS://:pw@host?a=1", " HTTPS://:***@host?a=1"),
        (
            "https://h/a?X-Amz-Date=20260101&X-Amz-Credential=A%2FB&X-Amz-SignedHeaders=host"
            "&X-Amz-Security-Token=t&X-Amz-Signature=f0",
            "https://h/a?X-Amz-Date=20260101&X-Amz-Credential=***&X-Amz-SignedHeaders=host"
            "&X-Amz-Security-Token=***&X-Amz-Signature=***",
        ),
        ("https://h/a?sv=2024&sig=a%2Bb==", "https://h/a?sv=2024&sig=***"),
        ("https://h/a?dl=1;rlkey=x#access_token=y", "https://h/a?dl=1;rlkey=***#access_token=***"),
        ("https://h/a?%74oken=x&code=y", "https://h/a?%74oken=***&code=***"),
        (f"https://h/a?t={'x' * 40}&{'y' * 40}", "https://h/a?t=***&***"),
    ],
)
def test_credentials_are_masked(given, shown):
    assert masked(given) == masked(shown) == shown


@pytest.mark.parametrize(
    "url",
    [
        None,
        "/v1/jobs/job_1/audio",
        f"https://host/hook?episode={UUID}&author=me&token=#t=10",
        "https://host/me@home/token=1.wav",
        "s3://bucket/what?key=1.wav",
    ],
)
def test_any_other_url_stays_as_it_is(url):
    assert masked(url) == url
