import pytest

from stenofarm.errors import FarmError
from stenofarm.settings import load_settings


@pytest.mark.parametrize(
    ("typed", "origins"),
    [
        ("", []),
        ("*", ["*"]),
        ("HTTPS://App.Example.com/", ["https://app.example.com"]),
        ("https://a.example:443, http://a.example:80/", ["https://a.example", "http://a.example"]),
        ("https://a.example:80 http://[::1]:3000", ["https://a.example:80", "http://[::1]:3000"]),
        ("https://Bücher.example", ["https://xn--bcher-kva.example"]),
    ],
)
def test_origins_become_what_a_browser_sends(monkeypatch, typed, origins):
    monkeypatch.setenv("STENOFARM_CORS_ORIGINS", typed)
    assert load_settings().cors_origins == origins


@pytest.mark.parametrize(
    ("typed", "way_out"),
    [
        ("localhost:3000", "http://localhost:3000"),
        ("example.com", "https://example.com"),
        ("null", "http://localhost:3000"),
        ("file:///page.html", "http://localhost:3000"),
        ("https://a.example:port", "https://example.com"),
        ('["https://a.example"]', "https://example.com"),
        ('https://a.example"', "https://example.com"),
        ("https://*.a.example", "list each subdomain"),
        ("https://a.example/app/", "write only https://a.example."),
        ("https://me:secret@a.example", "write only https://a.example."),
    ],
)
def test_a_bad_origin_is_refused_with_the_way_out(monkeypatch, typed, way_out):
    monkeypatch.setenv("STENOFARM_CORS_ORIGINS", f"https://good.example,{typed}")
    with pytest.raises(FarmError, match=r"^STENOFARM_CORS_ORIGINS: ") as refusal:
        load_settings()
    assert way_out in refusal.value.message
    assert "secret" not in refusal.value.message
