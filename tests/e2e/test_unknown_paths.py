"""Requests that match no route, or that take a WebSocket for a plain one."""

import json

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from stenofarm.models.dialects import dialect_for_path


def refused_handshake(farm, path):
    url = str(farm.http.base_url.copy_with(scheme="ws", path=path))
    with pytest.raises(InvalidStatus) as refusal:
        connect(url, proxy=None)
    return refusal.value.response


@pytest.mark.parametrize("path", ["/v1/lvie", "/v1/live/", "/v1/jobs", "/", "/v2/ws", "/v1/models"])
def test_an_unknown_websocket_is_told_the_paths_in_its_dialects_form(farm, path):
    answer = refused_handshake(farm, path)
    body, form = json.loads(answer.body), dialect_for_path(path).format_error(404, "", "")
    assert (answer.status_code, answer.headers["Content-Type"]) == (404, form.media_type)
    assert body.keys() == form.body.keys()
    said, _, listed = answer.body.decode().partition("The paths are ")
    assert f"There is no WebSocket at {path!r}" in said
    assert "/v1/live" in listed.partition(".")[0].split(", ")


def test_a_websocket_without_a_key_is_still_unauthorized(farm):
    assert refused_handshake(farm, "/v1/live").status_code == 401


def test_a_plain_request_to_a_websocket_is_told_how_to_connect(farm):
    answer = farm.http.get("/v1/live")
    assert (answer.status_code, answer.headers["Upgrade"]) == (426, "websocket")
    assert answer.json()["code"] == "upgrade_required"
    assert "ws://" in answer.json()["detail"]
    unknown = farm.http.get("/v1/lvie").json()
    assert unknown["code"] == "not_found"
    assert "WebSocket" not in unknown["detail"]


def test_so_is_one_to_a_path_that_also_has_a_plain_route(farm):
    answer = farm.http.get("/v1/listen")
    assert (answer.status_code, answer.headers["Allow"]) == (405, "POST")
    assert "ws://" in answer.text
