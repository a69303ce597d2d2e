"""Checks a batch at full size. It is not part of CI.

python -m tests.chaos.batch faults    2,000 objects on the real store, with parts killed
python -m tests.chaos.batch listing   a million objects in a mock store, for memory and speed
"""

import argparse
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tests.support import media
from tests.support.buckets import UserBucket, counts, reload_batch, start_batch, wait_for_batch
from tests.support.farm import MockWebServer, running_farm, wait_for
from tests.support.scripted.workers import ScriptedWorkers

SETTINGS = {"lease_seconds": 5, "allow_hosts": "127.0.0.1"}
CLIP_SAMPLES = 24_000


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=["faults", "listing"])
    parser.add_argument("--objects", type=int)
    options = parser.parse_args()
    check, usual = (faults, 2000) if options.check == "faults" else (listing, 10**6)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        web = stack.enter_context(closing(MockWebServer()))
        check(stack, folder, web, options.objects or usual)


def faults(stack, folder, web, objects):
    farm = stack.enter_context(running_farm(folder / "data", "--workers=0", **SETTINGS))
    scripted, bucket = ScriptedWorkers(farm, folder, stack), UserBucket(farm)
    clip = media.write_audio(folder / "clip.flac", media.speech()[:CLIP_SAMPLES]).read_bytes()
    names = [f"season {n // 100}/{n}" for n in range(objects)]
    bucket.put({f"audio/{name}.flac": clip for name in names})
    request = {
        "source": f"{bucket.url}/audio",
        "output": f"{bucket.url}/audio/text",
        "formats": ["json", "srt"],
        "options": {"model": scripted.model},
    }
    worker = scripted.worker("first", slots=4)

    def replace_model_worker():
        worker.kill()
        scripted.worker("second", slots=4)

    kills = [
        ("the dispatcher", lambda: farm.child("dispatch").kill()),
        ("the model worker", replace_model_worker),
        ("the prepare worker", lambda: farm.child("worker", "prepare").kill()),
        ("the reduce worker", lambda: farm.child("worker", "reduce").kill()),
    ]
    start, killed = time.monotonic(), 0
    batch = start_batch(farm.http, **request, webhook_url=web.url)
    while not batch["ended_at"]:
        before, batch = batch, reload_batch(farm.http, batch, wait=1)
        assert batch["progress"] >= before["progress"]
        if killed < len(kills) and batch["progress"] > (killed + 1) / (len(kills) + 2):
            name, kill = kills[killed]
            kill()
            killed += 1
            print(f"Killed {name} at {counts(batch)}", flush=True)
    print(f"The first run took {time.monotonic() - start:.0f} s: {counts(batch)}", flush=True)
    assert (killed, counts(batch)) == (len(kills), {"completed": objects})
    outputs = {name + suffix for name in names for suffix in (".json", ".srt")}
    assert bucket.keys("audio/text/") == outputs
    assert all(b" --> " in bucket.get(f"audio/text/{name}.srt") for name in names)
    assert len({item["job_id"] for item in bucket.manifest(batch).values()}) == objects
    wait_for(lambda: web.posts)

    start = time.monotonic()
    again = wait_for_batch(farm.http, start_batch(farm.http, **request))
    print(f"The second run took {time.monotonic() - start:.0f} s: {counts(again)}")
    assert counts(again) == {"unchanged": objects}
    assert farm.sql("SELECT count(*) FROM jobs WHERE batch_id IS NOT NULL") == [(objects,)]
    assert (farm.http.get("/v1/usage").json()["jobs"], len(web.posts)) == (objects, 1)
    print(f"There are {len(outputs)} outputs of {objects} jobs, and one webhook was sent")


def listing(stack, folder, web, objects):
    _serve_store(web, objects)
    settings = SETTINGS | {"source_s3_url": web.url}
    farm = stack.enter_context(running_farm(folder / "data", "--workers=0", **settings))
    worker = farm.child("worker", "prepare")
    batch = start_batch(farm.http, source="s3://mock/", output="s3://mock/text/")

    def report(what, since):
        memory = worker.memory_info().rss / 1e6
        print(f"{what} in {time.monotonic() - since:.0f} s, with {memory:.0f} MB", flush=True)

    for fifth in range(1, 6):
        start = time.monotonic()
        while batch["counts"]["total"] < objects * fifth // 5:
            batch = reload_batch(farm.http, batch, wait=1)
        report(f"Listed up to {batch['counts']['total']}", start)
    wait_for(lambda: reload_batch(farm.http, batch)["counts"]["processing"])
    start = time.monotonic()
    farm.http.post(f"/v1/batches/{batch['id']}/cancel").raise_for_status()
    wait_for(lambda: reload_batch(farm.http, batch)["manifest"], seconds=3600)
    report("Cancelled it, and wrote the manifest", start)


def _serve_store(web, objects):
    """Make the server a bucket that lists numbered keys, has none to read, and drops uploads."""

    def answer_get(request):
        query = {name: v for name, (v,) in parse_qs(urlsplit(request.path).query).items()}
        if "list-type" not in query:
            request.answer(404)
            return
        first = int(query.get("start-after", "-1.mp3").removesuffix(".mp3")) + 1
        last = min(first + int(query["max-keys"]), objects)
        keys = "".join(
            f"<Contents><Key>{n:09}.mp3</Key><Size>9</Size><ETag>e</ETag></Contents>"
            for n in range(first, last)
        )
        is_truncated = str(last < objects).lower()
        request.answer(200, f"<R><IsTruncated>{is_truncated}</IsTruncated>{keys}</R>".encode())

    def answer_upload(request):
        if request.headers.get("Expect"):
            request.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.rfile.read(int(request.headers.get("Content-Length", 0)))
        request.answer(200, b"<R><UploadId>u</UploadId></R>", ETag="e")

    handler = web.server.RequestHandlerClass
    handler.do_GET = handler.do_HEAD = answer_get
    handler.do_POST = handler.do_PUT = handler.do_DELETE = answer_upload


if __name__ == "__main__":
    main()
