"""How much one tenant's costly requests slow another tenant's poll. It needs no model or data.

    python -m benchmarks.isolation

It starts a farm without workers. One tenant polls a queued job from a process of its own, while
another makes each kind of load. A ratio is of the poll's 99th percentile to that on an idle farm.
"""

import argparse
import asyncio
import http.client
import json
import multiprocessing
import resource
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median, quantiles
from urllib.parse import urlsplit

from stenofarm.models import jobs
from stenofarm.services import objects
from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkResult, ChunkWord
from stenofarm.transcript.export.document import write_json
from stenofarm.transcript.stitching.stitcher import Stitcher
from stenofarm.transcript.types import Media
from tests.support.farm import RunningFarm, running_farm
from tests.support.load.instant import SENTENCE, WORD

LONG_POLLS = 2000
OPENAI_STREAMS = 200
EXPORTS = 8
STALLED_UPLOADS = 100
STALL_SECONDS = 10
# Between two polls. It keeps the polling tenant within the default rate limit.
PAUSE_SECONDS = 0.015
CHUNK = to_samples(30)
JSON = "Content-Type: application/json"
FORM = "Content-Type: multipart/form-data; boundary=b"
FILE_PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'


def poll(url: str, key: str, job_id: str, orders: Connection) -> None:
    """Poll from each order until the next, and answer with the seconds that each poll took."""
    orders.send("ready")
    while orders.recv():
        api, seconds = http.client.HTTPConnection(urlsplit(url).netloc), []
        while not orders.poll(PAUSE_SECONDS) or len(seconds) < 2:
            start = time.perf_counter()
            api.request("GET", f"/v1/jobs/{job_id}", headers={"Authorization": f"Bearer {key}"})
            (reply := api.getresponse()).read()
            seconds.append(time.perf_counter() - start)
            assert reply.status == 200, reply.status
        orders.recv()
        orders.send(seconds)
        api.close()


class Sender:
    """Plain sockets, so that making the load takes little of the machine."""

    def __init__(self, url: str, key: str) -> None:
        self._address, self._key = urlsplit(url), key

    async def begin(self, line: str, body: bytes = b"", *headers: str, missing: int = 0):
        """Send a request, less its last `missing` bytes. Return the connection."""
        reader, writer = await asyncio.open_connection(self._address.hostname, self._address.port)
        usual = [f"Authorization: Bearer {self._key}", f"Content-Length: {len(body) + missing}"]
        head = "\r\n".join([f"{line} HTTP/1.1", "Host: farm", *usual, *headers, "", ""])
        writer.write(head.encode())
        for start in range(0, len(body), 2**18):
            writer.write(body[start : start + 2**18])
            await writer.drain()
        return reader, writer

    async def ask(self, line: str, body: bytes = b"", *headers: str) -> str:
        return await answer(await self.begin(line, body, *headers))


async def answer(connection) -> str:
    """Read a whole answer, and return its status."""
    reader, writer = connection
    try:
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        if "content-length: " in head:
            await reader.readexactly(int(head.partition("content-length: ")[2].split()[0]))
        else:
            while size := int(await reader.readline(), 16):
                await reader.readexactly(size + 2)
        return head.split()[1]
    finally:
        writer.close()


class Bench:
    def __init__(self, farm: RunningFarm, orders: Connection, seconds: float) -> None:
        self.farm, self.seconds, self._orders = farm, seconds, orders
        self.tenant = farm.tenant()
        self.sender = Sender(farm.settings.url, self.tenant.key)
        self._idle: float | None = None

    @asynccontextmanager
    async def measuring(self, load: str) -> AsyncIterator[Counter[str]]:
        """Print a row for the block. The first block is the idle one. It counts its answers."""
        answers: Counter[str] = Counter()
        self._orders.send(True)
        yield answers
        self._orders.send(False)
        seconds = self._orders.recv()
        p99 = quantiles(seconds, n=100, method="inclusive")[-1]
        self._idle = self._idle or p99
        times = " | ".join(f"{1000 * each:.1f}" for each in (median(seconds), p99, max(seconds)))
        got = ", ".join(f"{count} × {status}" for status, count in sorted(answers.items()))
        print(f"| {load} | {got} | {len(seconds)} | {times} | {p99 / self._idle:.1f} |", flush=True)

    async def repeat(self, load: str, *request, at_once: int = 1, longer: float = 1) -> None:
        """Send a request over and over, and hang up on those that are left when the time is up."""

        async def keep_asking() -> None:
            while True:
                answers[await self.sender.ask(*request)] += 1

        async with self.measuring(load) as answers:
            with suppress(TimeoutError):
                async with asyncio.timeout(longer * self.seconds):
                    await asyncio.gather(*(keep_asking() for _ in range(at_once)))

    def completed_job(self, seconds: int, script: str | None = None) -> str:
        """Return a job of brisk speech on one labelled channel, or with a script."""
        job_id = self.tenant.client.submit(SAMPLE_PATH).id
        # Its prepare task would otherwise overwrite the length.
        while self.tenant.client.job(job_id).duration is None:
            time.sleep(0.05)
        length, key = to_samples(seconds), objects.transcript_key(job_id, "made-up")
        media = Media(channels=None if script else 1)
        stitching = Stitcher(
            chunks(length, None if script else 0),
            length=length,
            damaged=[],
            model="made-up",
            media=media,
            script=script,
        )
        objects.write_whole(self.farm.inside.storage, key, write_json(stitching))
        with self.farm.inside.database.transaction() as session:
            job = jobs.find(session, job_id, lock=True)
            job.length, job.media = length, media.model_dump(mode="json")
            jobs.complete(session, job, key)
        return job_id


def chunks(length: int, channel: int | None) -> Iterator[tuple[Span, ChunkResult]]:
    words = [
        ChunkWord(text=f" {text}", start=n * WORD, end=(n + 1) * WORD - WORD // 5, logprob=-0.12)
        for n, text in enumerate(SENTENCE * 5)
    ]
    scores = {"language": "en", "language_probabilities": {"en": 0.99}, "no_speech_prob": 0.01}
    result = ChunkResult(words=words, channel=channel, **scores)
    return ((Span(start, start + CHUNK), result) for start in range(0, length, CHUNK))


def form(**fields: str) -> bytes:
    part = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
    return "".join(part.format(*field) for field in fields.items()).encode()


async def stalled_uploads(bench: Bench) -> str:
    """They are the operator's, whose uploads have no limit."""
    api = bench.farm.child("api", "--fd")
    sender = Sender(bench.farm.settings.url, bench.farm.settings.api_key)
    idle, start = api.memory_info().rss, FILE_PART + bytes(7 * 2**20)
    async with bench.measuring(f"{STALLED_UPLOADS} uploads that stall after 7 MiB") as answers:
        begin = ("POST /v1/jobs", start, FORM)
        stalled = [await sender.begin(*begin, missing=2**20) for _ in range(STALLED_UPLOADS)]
        held = api.memory_info().rss
        answers.update(await asyncio.gather(*map(answer, stalled)))
    after = api.memory_info().rss
    return (
        f"The API took {idle / 1e6:.0f} MB idle, {held / 1e6:.0f} MB with the stalled uploads, and "
        f"{after / 1e6:.0f} MB once they had timed out: {after / idle:.2f} times its idle memory."
    )


async def long_polls(bench: Bench) -> None:
    job_id, sender = bench.tenant.client.submit(SAMPLE_PATH).id, bench.sender
    async with bench.measuring(f"{LONG_POLLS:,} long polls, as they arrive"):
        polls = [await sender.begin(f"GET /v1/jobs/{job_id}?wait=600") for _ in range(LONG_POLLS)]
        # One key's requests begin in order.
        await sender.ask(f"GET /v1/jobs/{job_id}")
    async with bench.measuring(f"{LONG_POLLS:,} long polls, waiting"):
        await asyncio.sleep(2 * bench.seconds)
    async with bench.measuring(f"{LONG_POLLS:,} long polls, as they all wake") as answers:
        await sender.ask(f"POST /v1/jobs/{job_id}/cancel")
        answers.update(await asyncio.gather(*map(answer, polls)))
        await asyncio.sleep(1)


async def openai_streams(bench: Bench) -> None:
    """They have one idempotency key, and so one job."""
    body = form(stream="true") + FILE_PART + SAMPLE_PATH.read_bytes()[:32000] + b"\r\n--b--\r\n"
    request = ("POST /v1/audio/transcriptions", body, FORM, "Idempotency-Key: streams")
    sender, load = bench.sender, f"{OPENAI_STREAMS} OpenAI streams that arrive, wait and wake"
    async with bench.measuring(load) as answers:
        streams = []
        for _ in range(OPENAI_STREAMS):
            streams.append(await sender.begin(*request))
            await asyncio.sleep(0.05)
        await asyncio.sleep(bench.seconds)
        await sender.ask(f"POST /v1/jobs/{bench.tenant.client.find('streams').id}/cancel")
        answers.update(await asyncio.gather(*map(answer, streams)))


async def exports(bench: Bench) -> None:
    long, short = bench.completed_job(10 * 3600), bench.completed_job(300)
    spoken = " ".join(SENTENCE)
    marked = bench.completed_job(30, f"{spoken} a{'<' * 80_000}b {spoken}")
    for load, path, longer in (
        ("ten hours as SRT", f"/v1/jobs/{long}/transcript?format=srt", 3),
        ("ten hours as JSON", f"/v1/jobs/{long}/transcript", 1),
        ("ten hours as AssemblyAI's JSON", f"/v2/transcript/{long}", 2),
        ("five minutes as SRT", f"/v1/jobs/{short}/transcript?format=srt", 1),
    ):
        load = f"{EXPORTS} exports of {load}"
        await bench.repeat(load, f"GET {path}", at_once=EXPORTS, longer=longer)
    phrases = ",".join(f"every+word+{n}" for n in range(3000))
    search = f"GET /v2/transcript/{long}/word-search?words={phrases}"
    await bench.repeat("A search of ten hours for 3,000 phrases", search)
    srt = f"GET /v1/jobs/{marked}/transcript?format=srt"
    await bench.repeat("SRT of a script with 80,000 `<`", srt)


async def costly_options(bench: Bench) -> None:
    """None has a recording, so each is refused, at the latest once its options are checked."""
    cue = "1\n00:00:01,000 --> 00:00:02,000\n<i>Every word</i>\n\n"
    phrases = [f"customer {n:091}" for n in range(1000)]
    for load, options in {
        "A script of 80,000 combining marks": {"script": "a" + "\u0301\u0316" * 40_000},
        "A script of 2,000,000 combining marks": {"script": "a" + "\u0301\u0316" * 999_999},
        "A script of 2,000,000 characters of SRT": {"script": cue * (2_000_000 // len(cue))},
        "250,000 numbers as hotwords": {"hotwords": [1] * 250_000},
        "8 MiB of empty JSON arrays": {"metadata": {"a": [[]] * 2_700_000}},
        "`suppress` with 1,000 phrases of 100 characters": {
            "logits_filters": [{"name": "suppress", "arguments": {"phrases": phrases}}]
        },
    }.items():
        body = json.dumps(options, ensure_ascii=False, separators=(",", ":")).encode()
        await bench.repeat(load, "POST /v1/jobs", body, JSON)
    parts = form(**{f"f{n}": "" for n in range(100_000)}) + b"--b--\r\n"
    await bench.repeat("A form of 100,000 parts", "POST /v1/jobs", parts, FORM)


LOADS = {each.__name__: each for each in (long_polls, openai_streams, exports, costly_options)}


async def run(bench: Bench, loads: list[str]) -> None:
    print("| Beside | Its answers | Polls | Median, ms | p99, ms | Slowest, ms | Ratio |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    async with bench.measuring("Nothing"):
        await asyncio.sleep(3 * bench.seconds)
    memory = await stalled_uploads(bench)
    for load in loads:
        await LOADS[load](bench)
    print(f"\n{memory}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=5, help="Of most loads.")
    parser.add_argument("--loads", nargs="*", choices=LOADS, default=list(LOADS))
    arguments = parser.parse_args()
    seconds = arguments.seconds
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    options = ("--workers=0", "--model=whisper-tiny")
    with (
        tempfile.TemporaryDirectory() as data,
        running_farm(Path(data), *options, request_idle_seconds=STALL_SECONDS) as farm,
    ):
        other = farm.tenant()
        polled = (farm.settings.url, other.key, other.client.submit(SAMPLE_PATH).id)
        orders, theirs = multiprocessing.Pipe()
        poller = multiprocessing.get_context("spawn").Process(
            target=poll, args=(*polled, theirs), daemon=True
        )
        poller.start()
        theirs.close()
        orders.recv()
        # The idle figure must not include the rest of the farm's start.
        while other.client.job(polled[-1]).duration is None:
            time.sleep(0.05)
        time.sleep(seconds)
        asyncio.run(run(Bench(farm, orders, seconds), arguments.loads))
        orders.send(False)


if __name__ == "__main__":
    main()
