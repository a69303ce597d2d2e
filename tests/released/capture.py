"""Run a release's own farm, and save its data and its answers as a fixture for upgrade tests.

    python -m tests.released.capture TREE FOLDER

TREE is a checkout of the release with its engine built. STENOFARM_SPEAKER_MODELS may name the
speaker networks. FOLDER gets:

- `dump.sql`: the database. Only the host's name, in the workers' ids, is replaced.
- `objects.tar.xz`: the bucket. The recordings repeat the same samples, so that it stays small.
- `answers.json`: the keys, each job's id, what the open jobs say, and what the API answered.
"""

import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import boto3

from stenofarm.speech.sample import SAMPLE_PAUSES, SAMPLE_TEXT
from tests import voices
from tests.support import media
from tests.support.farm import MockWebServer, is_gone, process, run, running_farm, wait_for

OPERATOR_KEY = "the-operators-key-in-a-test-fixture"
TENANT = "newsroom"
CHUNKS_PER_TASK = 8
IS_OPEN = "state IN ('ready', 'sent', 'running')"
FIRST, _, LAST = re.split(r"(?<=\.) ", SAMPLE_TEXT)


def main(tree: Path, folder: Path):
    os.environ["PYTHONPATH"] = str(tree.resolve())
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"allow_hosts": "127.0.0.1", "accelerator": "cpu", "api_key": OPERATOR_KEY}
    options = "--model=whisper-tiny", "--workers=0"
    with (
        TemporaryDirectory() as scratch,
        closing(MockWebServer()) as web,
        running_farm(Path(scratch, "farm"), *options, **settings) as farm,
    ):
        tenant = Tenant(farm, web, Path(scratch))
        tenant.fill_farm()
        answers = json.dumps(tenant.read_answers(), indent=1, ensure_ascii=False)
        (folder / "answers.json").write_text(answers + "\n")
        (folder / "dump.sql").write_text(dump_database(farm))
        save_objects(farm.variables, folder / "objects.tar.xz")


class Tenant:
    """A tenant with limits, whose jobs end up in every state."""

    def __init__(self, farm, web, scratch):
        self.farm, self.web, self.scratch = farm, web, scratch
        self.jobs, self.spoken = {}, {}
        created = self.command("keys", "create", TENANT)
        self.key, self.secret = re.findall(r"^STENOFARM_\w+=(\S+)$", created, re.M)
        self.command("tenants", "limit", TENANT, "--requests-per-minute=60000", "--queued-jobs=50")
        self.http = farm.http_as(self.key)

    def fill_farm(self):
        sample = media.speech()
        first = sample[: int(SAMPLE_PAUSES[0] * 16000)]
        last = sample[int(SAMPLE_PAUSES[1] * 16000) :]
        short = self.encode("short.wav", first)
        both = self.encode("both.wav", first, last)
        two_voices = self.encode("two.ogg", first, voices.speech("de")[:40000], last)
        # Each sentence is a chunk, so the last one has a task to itself.
        long = self.encode("long.wav", *[first, media.silence(30)] * CHUNKS_PER_TASK, last)
        hook = f"{self.web.url}/hook"

        worker_command = [sys.executable, "-P", "-m", "stenofarm", "worker", "--slots=1"]
        with process(worker_command, self.farm.env) as worker:
            self.submit("completed", both, webhook_url=hook, metadata='{"desk": "travel"}')
            self.submit("diarized", two_voices, diarize="true", speakers="2", language="en")
            self.submit("scripted", both, script=f"{FIRST} Nobody says this sentence. {LAST}")
            self.submit_to_assemblyai("assemblyai_completed", short)
            self.submit("failed", b"This is not a recording.\n")
            wait_for(lambda: not self.count_tasks(IS_OPEN))

            self.submit("half_transcribed", long, " ".join([FIRST] * CHUNKS_PER_TASK + [LAST]))
            wait_for(lambda: self.count_tasks("kind = 'transcribe' AND state = 'running'"))
            # The worker finishes the task that it has, and takes no other.
            worker.terminate()
            worker.wait()
        assert self.count_tasks(f"kind = 'transcribe' AND {IS_OPEN}") == 1

        self.submit("cancelled", short, FIRST)
        self.submit_to_assemblyai("assemblyai_open", short, FIRST)
        wait_for(lambda: not self.count_tasks(f"kind = 'prepare' AND {IS_OPEN}"))
        self.http.post(f"/v1/jobs/{self.jobs['cancelled']}/cancel").raise_for_status()

        self.stop_dispatcher()
        self.submit("queued", both, f"{FIRST} {LAST}", webhook_url=hook, hotwords="train, mother")
        self.submit("queued_auto", short, FIRST, model="auto")
        url = {"audio_url": f"{self.web.url}/short.wav", "audio_headers": {"X-Source": "secret"}}
        self.remember("queued_url", self.http.post("/v1/jobs", json=url), FIRST)

    def read_answers(self):
        """Return the answer to each GET, by its job's name. Only JSON is parsed."""
        answers = {"tenant": self.get("/v1/usage")}
        for name, id in self.jobs.items():
            job = f"/v1/jobs/{id}"
            paths = [job, f"{job}/webhooks"]
            if self.http.get(job).json()["status"] == "completed":
                paths += [f"{job}/transcript?format={each}" for each in ("json", "srt", "txt")]
            if name == "half_transcribed":
                paths += [f"{job}/transcript?partial=true"]
            if name.startswith("assemblyai") or name in ("diarized", "failed"):
                paths += [f"/v2/transcript/{id}"]
            answers[name] = self.get(*paths)
        return {
            "operator_key": OPERATOR_KEY,
            "key": self.key,
            "webhook_secret": self.secret,
            "world_url": self.web.url,
            "jobs": self.jobs,
            "spoken": self.spoken,
            "answers": answers,
        }

    def get(self, *paths):
        responses = {path: self.http.get(path).raise_for_status() for path in paths}
        return {
            path: each.json() if "json" in each.headers["content-type"] else each.text
            for path, each in responses.items()
        }

    def command(self, *arguments):
        return run(*arguments, env=self.farm.env, check=True).stdout

    def encode(self, name, *parts):
        return media.write_audio(self.scratch / name, media.join(*parts)).read_bytes()

    def submit(self, name, recording, spoken=None, **options):
        files, headers = {"file": (name, recording)}, {"Idempotency-Key": name}
        response = self.http.post("/v1/jobs", data=options, files=files, headers=headers)
        self.remember(name, response, spoken)

    def submit_to_assemblyai(self, name, recording, spoken=None):
        request = {
            "audio_url": self.http.post("/v2/upload", content=recording).json()["upload_url"],
            "language_code": "en_us",
            "language_confidence_threshold": 0.5,
            "webhook_url": f"{self.web.url}/hook",
            "webhook_auth_header_name": "X-Receiver",
            "webhook_auth_header_value": f"secret of {name}",
        }
        self.remember(name, self.http.post("/v2/transcript", json=request), spoken)

    def remember(self, name, response, spoken):
        assert response.is_success, response.text
        self.jobs[name] = response.json()["id"]
        if spoken:
            self.spoken[name] = spoken

    def count_tasks(self, condition):
        return self.farm.sql(f"SELECT count(*) FROM tasks WHERE {condition}")[0][0]

    def stop_dispatcher(self):
        """Freeze `up` first, as it would start another."""
        dispatcher = self.farm.child("dispatcher")
        self.farm.up.send_signal(signal.SIGSTOP)
        dispatcher.terminate()
        wait_for(lambda: is_gone(dispatcher))


def dump_database(farm):
    """Return plain SQL, without comments or psql's own commands."""
    pg_dump = Path(farm.child("bin/postgres").cmdline()[0]).with_name("pg_dump")
    options = "--no-owner", "--no-privileges", "--inserts"
    command = [pg_dump, *options, farm.variables["STENOFARM_DATABASE_URL"]]
    dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    dump = re.sub(r"^(--.*|\\(un)?restrict .*|)\n", "", dump, flags=re.M)
    return dump.replace(f"'{socket.gethostname()}:", "'host:")


def connect_to_store(variables):
    """Return an S3 client for the farm with this `env` file, and its bucket."""
    client = boto3.client(
        "s3",
        endpoint_url=variables["STENOFARM_S3_URL"],
        region_name=variables["STENOFARM_S3_REGION"],
        aws_access_key_id=variables["STENOFARM_S3_ACCESS_KEY"],
        aws_secret_access_key=variables["STENOFARM_S3_SECRET_KEY"],
        config=boto3.session.Config(proxies={}, request_checksum_calculation="when_required"),
    )
    return client, variables["STENOFARM_S3_BUCKET"]


def save_objects(variables, path):
    store, bucket = connect_to_store(variables)
    with closing(store), tarfile.open(path, "w:xz", preset=9) as archive:
        for item in store.list_objects_v2(Bucket=bucket)["Contents"]:
            content = store.get_object(Bucket=bucket, Key=item["Key"])["Body"].read()
            member = tarfile.TarInfo(item["Key"])
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
