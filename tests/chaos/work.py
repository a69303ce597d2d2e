"""The jobs of a chaos run, sent in each of the three ways by a caller who keeps trying.

Live streams run beside them.
"""

import hashlib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

import httpx2
from rapidfuzz.distance import Levenshtein
from websockets.exceptions import ConnectionClosed, WebSocketException

from stenofarm.timebase import to_samples, to_seconds
from tests.support import live_client, media
from tests.support.farm import wait_for

SUFFIXES = (".wav", ".flac", ".mp3", ".m4a")
# Every so many recordings, one is long enough for two tasks.
LONG_EVERY, LONG_CHUNKS = 8, 9
PATIENCE_SECONDS = 300
# The options of a job that is redacted, and of one that is not.
REDACTION = {True: {"redact": "card,phone", "language": "en"}, False: {}}


def make_recordings(folder, count, random):
    """Each chunk is another piece of the sample, so that a chunk out of place shows."""
    speech = media.speech()

    def chunk():
        start = to_samples(random.uniform(0, 4))
        piece = speech[start : start + to_samples(random.uniform(3, 5))]
        return media.join(piece, media.silence(random.uniform(9, 12)))

    def recording(number):
        chunks = LONG_CHUNKS if number % LONG_EVERY == 0 else random.choice((1, 1, 2))
        path = folder / f"{number}{SUFFIXES[number % len(SUFFIXES)]}"
        return media.write_audio(path, media.join(*(chunk() for _ in range(chunks))))

    return [recording(number) for number in range(count)]


class RetryingClient:
    def __init__(self, urls, key, web):
        headers = {"Authorization": f"Bearer {key}"}
        self.apis = [
            httpx2.Client(base_url=url, headers=headers, timeout=30, trust_env=False)
            for url in urls
        ]
        self.web = web

    def submit(self, number, path, diarize, redact):
        """Return the job's id. It is accepted once this returns."""
        content = path.read_bytes()
        options = {"webhook_url": f"{self.web.url}/hook", "diarize": diarize, **REDACTION[redact]}
        headers = {"Idempotency-Key": str(number)}

        def by_form(api):
            return api.post("/v1/jobs", data=options, files={"file": content}, headers=headers)

        def by_url(api):
            self.web.pages[f"/{path.name}"] = content
            body = {"audio_url": f"{self.web.url}/{path.name}", **options}
            return api.post("/v1/jobs", json=body, headers=headers)

        def by_parts(api):
            wanted = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
            upload = api.post("/v1/uploads", json=wanted).raise_for_status().json()
            for part in upload["missing"]:
                data = content[part["offset"] : part["offset"] + part["size"]]
                httpx2.put(part["url"], content=data, trust_env=False).raise_for_status()
            return api.post(
                "/v1/jobs", json={"upload_id": upload["id"], **options}, headers=headers
            )

        return self.persist((by_form, by_url, by_parts)[number % 3], number)["id"]

    def get(self, path):
        return self.persist(lambda api: api.get(path))

    def persist(self, request, turn=0):
        """Try the APIs in turn through any outage. A 500 is a fault of the farm's."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return request(self.apis[turn % len(self.apis)]).raise_for_status().json()
            except httpx2.HTTPError as error:
                if isinstance(error, httpx2.HTTPStatusError):
                    reply = error.response
                    # The store's own answer to a part, on a full disk.
                    is_stores = reply.request.method == "PUT" and reply.is_server_error
                    # Two jobs of one recording may meet in one upload.
                    assert is_stores or reply.status_code in (404, 409, 503, 507), reply.text
                if time.monotonic() > deadline:
                    raise
            turn += 1
            time.sleep(0.3)


class LiveStreamer:
    """Streams the sample again and again, at its own pace, until it is closed.

    A fault may end a stream, with an error or with its connection. One that is done must be whole.
    """

    def __init__(self, farm):
        self.farm, self.key, self.endings = farm, farm.tenant().key, Counter()
        self.expected = live_client.said(self._stream())
        assert len(self.expected) > 10
        self._stop, self._pool = threading.Event(), ThreadPoolExecutor(1)
        self._streaming = self._pool.submit(self._keep_streaming)

    def close(self):
        self._stop.set()
        self._pool.shutdown()

    def check(self):
        self.close()
        self._streaming.result()
        wait_for(lambda: self._try() == "done")

    def _keep_streaming(self):
        while not self._stop.wait(1):
            self.endings[self._try()] += 1

    def _try(self):
        try:
            messages = self._stream()
        except (OSError, WebSocketException):
            return "dropped"
        ending, finals = messages[-1].get("code", "done"), live_client.finals(messages)
        assert ending != "internal_error"
        assert all(one["end"] <= other["start"] for one, other in pairwise(finals)), finals
        if ending == "done":
            # Another worker takes over at another sample, and may get a word or two different.
            assert Levenshtein.distance(live_client.said(messages), self.expected) <= 3, finals
        return ending

    def _stream(self):
        with live_client.open_stream(self.farm, self.key, language="en") as socket:
            with suppress(ConnectionClosed):
                for frame in live_client.frames(media.speech()):
                    socket.send(frame)
                    time.sleep(to_seconds(len(frame) // 2))
                socket.send(live_client.STOP)
            try:
                return live_client.read_until(socket)
            except TimeoutError:
                raise AssertionError("a stream hung") from None
