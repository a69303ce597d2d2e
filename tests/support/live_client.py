"""A bare client of /v1/live, which can also misbehave."""

import json
from urllib.parse import urlencode

from websockets.sync.client import connect

from tests.support import media
from tests.support.farm import PATIENCE_SECONDS

STOP = json.dumps({"type": "stop"})
FRAME_BYTES = 6400


def open_stream(farm, key=None, **options):
    key = farm.settings.api_key if key is None else key
    return connect(
        f"{farm.settings.url.replace('http', 'ws', 1)}/v1/live?{urlencode(options)}",
        additional_headers={"Authorization": f"Bearer {key}"} if key else {},
        proxy=None,
        max_queue=None,
    )


def frames(samples):
    data = samples.tobytes()
    return [data[at : at + FRAME_BYTES] for at in range(0, len(data), FRAME_BYTES)]


def send(socket, samples):
    for frame in frames(samples):
        socket.send(frame)


def read_until(socket, *kinds):
    """Return the messages up to one of those kinds, or to the stream's end."""
    messages = []
    while not messages or messages[-1]["type"] not in (*kinds, "done", "error"):
        messages.append(json.loads(socket.recv(PATIENCE_SECONDS)))
    return messages


def finals(messages):
    return [message for message in messages if message["type"] == "final"]


def said(messages):
    return media.stems(" ".join(final["text"] for final in finals(messages)))
