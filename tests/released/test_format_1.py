"""Today's code opens the data that commit 396375f wrote, and finishes its open jobs.

capture.py made format_1/ by running that commit. Never edit it: capture a new format beside it.
"""

import hashlib
import json
import re
import sqlite3
import sys
import tarfile
from contextlib import ExitStack, closing
from pathlib import Path

import httpx2
import psutil
import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families
from standardwebhooks import Webhook

from stenofarm.client import Client, StenofarmError
from tests.released.capture import IS_OPEN, connect_to_store
from tests.released.test_public_names import PINNED, missing_members
from tests.support.archive import wait_until_indexed
from tests.support.farm import (
    PATIENCE_SECONDS,
    MockWebServer,
    environment,
    process,
    run,
    running_farm,
    wait_for,
)
from tests.support.media import stems

FOLDER = Path(__file__).with_name("format_1")
CAPTURED = json.loads((FOLDER / "answers.json").read_text())
JOBS = CAPTURED["jobs"]
# The cancelled job is retried, so the farm has work to do for each of these.
UNFINISHED = CAPTURED["spoken"]


class RestoredFarm:
    """The captured data, restored and migrated as the operations guide says, behind an API."""

    def __init__(self, services, web, stack):
        self.web, self.stack = web, stack
        self.answers = json.loads(self.read_captured("answers.json"))["answers"]
        self.store, self.bucket = connect_to_store(services.variables)
        # Garage waits for open connections when it stops.
        stack.callback(self.store.close)
        self.database_url = self.restore_database(services.variables["STENOFARM_DATABASE_URL"])
        self.restore_objects()
        # Without the key and the secret of `up`, which `migrate` would register.
        variables = {k: v for k, v in services.variables.items() if k.startswith("STENOFARM_S3_")}
        self.env = environment(
            variables,
            database_url=self.database_url,
            broker_url=services.variables["STENOFARM_BROKER_URL"].removesuffix("/0") + "/1",
            allow_hosts="127.0.0.1",
            data_disk=services.data,
            fetch_retry_seconds=0.1,
            live_slots=2,
        )
        migration = run("migrate", env=self.env)
        assert migration.returncode == 0, migration.stderr
        self.url = f"http://127.0.0.1:{wait_for_port(self.start('api', '--port=0'))}"
        self.client = stack.enter_context(Client(self.url, CAPTURED["key"]))
        headers = {"Authorization": f"Bearer {CAPTURED['key']}"}
        self.http = stack.enter_context(
            httpx2.Client(
                base_url=self.url, headers=headers, timeout=PATIENCE_SECONDS, trust_env=False
            )
        )

    def read_captured(self, name):
        """Point the URLs at our receiver, and put every date decades back, whatever today is."""
        text = (FOLDER / name).read_text().replace(CAPTURED["world_url"], self.web.url)
        return re.sub(r"\b20\d\d(?=-\d\d-\d\d[ T'\"])", "2004", text)

    def restore_database(self, server_url):
        with psycopg.connect(server_url, autocommit=True) as server:
            server.execute("CREATE DATABASE restored")
        url = server_url.rpartition("/")[0] + "/restored"
        with psycopg.connect(url) as database:
            database.execute(self.read_captured("dump.sql"))
        return url

    def restore_objects(self):
        with tarfile.open(FOLDER / "objects.tar.xz") as archive:
            for member in archive:
                content = archive.extractfile(member).read()
                self.store.put_object(Bucket=self.bucket, Key=member.name, Body=content)

    def start(self, *arguments):
        command = [sys.executable, "-P", "-m", "stenofarm", *arguments]
        return self.stack.enter_context(process(command, self.env))

    def ask_again(self, name):
        """Repeat the requests that were captured for a job."""
        responses = {path: self.http.get(path) for path in self.answers[name]}
        return {
            path: each.json() if "json" in each.headers["content-type"] else each.text
            for path, each in responses.items()
        }

    def scrape(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return {each.name: set(each.labels) for family in families for each in family.samples}

    def sql(self, query, *values):
        with psycopg.connect(self.database_url) as database:
            return database.execute(query, values).fetchall()

    def wait_for_webhook(self, name):
        """Return the headers and the verified body of the post that names a job."""
        job, posts = JOBS[name].encode(), self.web.posts
        headers, body = wait_for(lambda: [post for post in posts if job in post[1]])[0]
        return httpx2.Headers(headers), Webhook(CAPTURED["webhook_secret"]).verify(body, headers)


def wait_for_port(api):
    def ports():
        assert api.poll() is None, "the API did not start"
        sockets = psutil.Process(api.pid).net_connections()
        return [each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN]

    return wait_for(ports)[0]


def without_additions(actual, expected):
    """Drop the fields of `actual` that `expected` lacks, at any depth."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {k: without_additions(v, expected[k]) for k, v in actual.items() if k in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(without_additions, actual, expected))
    return actual


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    """`up` would migrate an empty database, so it only provides the services."""
    with ExitStack() as stack:
        web = stack.enter_context(closing(MockWebServer()))
        services = stack.enter_context(running_farm(tmp_path_factory.mktemp("up"), "--workers=0"))
        farm = RestoredFarm(services, web, stack)
        # Before any work is done, so that the open jobs are as they were.
        farm.first_answers = {name: farm.ask_again(name) for name in farm.answers}
        farm.first_metrics = farm.scrape()

        recording = farm.http.get(f"/v1/jobs/{JOBS['queued_auto']}/audio").content

        def serve_recording(request):
            if request.headers["X-Source"] != "secret":
                request.answer(403)
            else:
                # The first answer is a passing fault, so that the metrics have a retry.
                request.answer(*((200, recording) if len(web.gets) > 1 else (503,)))

        web.handlers["/short.wav"] = serve_recording
        farm.client.retry(JOBS["cancelled"])
        parts = [farm.start("worker"), farm.start("dispatcher", "--no-stages")]
        parts += [farm.start("worker", f"--stage={s}") for s in ("prepare", "reduce", "deliver")]
        yield farm
        # One after another, they would take seconds to stop.
        for part in parts:
            part.kill()


@pytest.fixture(scope="module")
def finished(farm):
    """The farm, once it has done every task that is due, the migrations' own included."""
    due = f"SELECT 1 FROM tasks WHERE {IS_OPEN} AND not_before < now() + interval '1 hour'"
    wait_for(lambda: not farm.sql(due))
    return farm


@pytest.mark.parametrize("name", CAPTURED["answers"])
def test_the_api_answers_as_the_release_did(farm, name):
    expected = farm.answers[name]
    assert without_additions(farm.first_answers[name], expected) == expected


@pytest.mark.parametrize("name", [name for name in JOBS if name not in UNFINISHED])
def test_an_ended_job_is_the_same_after_the_workers_have_run(finished, name):
    expected = finished.answers[name]
    assert without_additions(finished.ask_again(name), expected) == expected


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_job_completes_with_the_right_words(finished, name):
    assert finished.client.job(JOBS[name]).status == "completed"
    transcript = finished.client.transcript(JOBS[name])
    assert stems(transcript.text) == stems(UNFINISHED[name])
    assert transcript.model == "whisper-tiny"


def test_stored_transcripts_are_indexed_in_the_background(finished):
    name = next(n for n in JOBS if n not in UNFINISHED and finished.client.job(JOBS[n]).language)
    word = finished.client.transcript(JOBS[name]).segments[0].words[0]
    wait_until_indexed(finished.http)
    query = {"q": word.word, "job_id": JOBS[name]}
    assert finished.http.get("/v1/search", params=query).json()["hits"][0]["start"] == word.start


def test_stored_results_are_used_and_not_made_again(finished):
    job = JOBS["half_transcribed"]
    path = f"/v1/jobs/{job}/transcript"
    stored = finished.answers["half_transcribed"][f"{path}?partial=true"]["segments"]
    segments = finished.http.get(path).json()["segments"]
    assert without_additions(segments[: len(stored)], stored) == stored != []
    results = finished.store.list_objects_v2(Bucket=finished.bucket, Prefix=f"jobs/{job}/results/")
    assert results["KeyCount"] == 2


def test_an_open_job_gets_its_webhook_under_the_stored_secret(finished):
    _, event = finished.wait_for_webhook("queued")
    assert (event["type"], event["data"]["id"]) == ("job.completed", JOBS["queued"])


def test_an_open_assemblyai_job_gets_their_webhook_with_its_header(finished):
    job = JOBS["assemblyai_open"]
    headers, event = finished.wait_for_webhook("assemblyai_open")
    assert event == {"transcript_id": job, "status": "completed"}
    assert headers["X-Receiver"] == "secret of assemblyai_open"

    answer = finished.http.get(f"/v2/transcript/{job}").json()
    assert (answer["status"], answer["language_confidence_threshold"]) == ("completed", 0.5)
    assert stems(answer["text"]) == stems(UNFINISHED["assemblyai_open"])


def test_a_delivered_webhooks_header_leaves_the_database(finished):
    assert "secret of assemblyai_completed" in finished.read_captured("dump.sql")
    rows = finished.sql("SELECT jobs::text FROM jobs WHERE id = %s", JOBS["assemblyai_completed"])
    assert "secret of" not in rows[0][0]


def test_keys_still_open_only_their_own_tenants_jobs(farm):
    assert {job.id for job in farm.client.jobs()} == set(JOBS.values())
    assert farm.client.find("scripted").id == JOBS["scripted"]
    with Client(farm.url, CAPTURED["operator_key"]) as operator:
        assert list(operator.jobs()) == []


def test_keys_keep_every_right_and_jobs_are_kept_for_ever(farm):
    key = farm.http.get("/v1/key").json()
    assert (key["scope"], key["expires_at"]) == ("all", None)
    assert set(farm.http.put("/v1/retention", json={}).json().values()) == {None}
    reads = farm.http.get("/v1/audit", params={"job_id": JOBS["scripted"]}).json()["events"]
    assert ("transcript.read", key["id"]) in {(each["action"], each["key_id"]) for each in reads}


def test_repeating_a_request_from_before_the_upgrade_gives_its_job(farm):
    recording = farm.http.get(f"/v1/jobs/{JOBS['queued_auto']}/audio").content
    response = farm.http.post(
        "/v1/jobs",
        data={"model": "auto"},
        files={"file": ("queued_auto", recording)},
        headers={"Idempotency-Key": "queued_auto"},
    )
    assert response.json().get("id") == JOBS["queued_auto"], response.text


def test_a_folder_that_the_release_has_transcribed_is_left_alone(farm, tmp_path):
    """The ledger's digests cover absolute paths, so it is written here as the release wrote it."""

    def digest(*facts):
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]

    folder, state = tmp_path.resolve(), tmp_path / "state"
    recording, output = folder / "in" / "talk.wav", folder / "out" / "talk.srt"
    for path in (recording, output, state / "stenofarm" / "ledger.sqlite"):
        path.parent.mkdir(parents=True)
    recording.write_bytes(b"short")
    output.write_text("Edited by hand.")
    # Of the file's start, middle and end, each of which is all of so short a file.
    content = hashlib.sha256(3 * b"short").hexdigest()
    identity = digest(str(recording), 5, recording.stat().st_mtime_ns, content)
    options = {"model": "whisper-tiny", "language": "en", "hotwords": "a, b", "vad": False}
    note = digest(f"transcribe-{digest(identity, options)}", "srt", ["max_lines", 1])
    with closing(sqlite3.connect(state / "stenofarm" / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT)")
        ledger.execute("INSERT INTO notes VALUES (?, ?)", [digest("output", str(output)), note])

    flags = "--model=whisper-tiny", "--language=en", "--hotwords=a, b", "--no-vad", "--priority=5"
    flags += "--format=srt", "--max-lines=1", f"--output={output.parent}"
    env = environment({"XDG_STATE_HOME": str(state)}, url=farm.url, api_key="opens-nothing")
    result = run("transcribe", recording.parent, *flags, env=env)
    assert "Already written: 1 of 1" in result.stderr
    assert output.read_text() == "Edited by hand."


# The public names that only a running farm shows.


def test_the_documented_metrics_exist(finished):
    # A worker reports its speed with a heartbeat, and the backlog is gone by now.
    wait_for(lambda: any(worker.speed for worker in finished.client.fleet().workers))
    found = finished.first_metrics | finished.scrape()
    pinned = {f"stenofarm_{name}": labels for name, labels in PINNED["metrics"].items()}
    assert missing_members(pinned, found.get) == []


def test_the_documented_live_options_exist(finished):
    # These two exclude each other.
    for left_out in ("language", "languages"):
        options = {k: v for k, v in PINNED["live_options"].items() if k != left_out}
        *_, last = finished.client.live([], **options)
        assert last["type"] == "done"
    with pytest.raises(StenofarmError, match="no_such"):
        list(finished.client.live([], sample_rate=16000, no_such=1))
