"""A farm on services as they are hosted: replicated, behind PgBouncer, and with versioning on."""

import json
import socket
import subprocess
import time
from contextlib import closing, contextmanager

import boto3
import httpx2
import psutil
import psycopg
import pytest
import redis
from sqlalchemy import text

from stenofarm.client import StenofarmError
from stenofarm.errors import FarmError
from stenofarm.local.supervisor import stenofarm_command
from stenofarm.models import database as connections
from stenofarm.services.outages import OUTAGE_TYPES
from stenofarm.services.s3 import PART_BYTES, ObjectWriter, Storage
from stenofarm.settings import Settings
from stenofarm.speech.sample import SAMPLE_PATH, SAMPLE_TEXT
from tests.support import hosted_services, media, planted
from tests.support.farm import PATIENCE_SECONDS, environment, process, run, running_farm, wait_for
from tests.support.live_client import STOP, open_stream, read_until, said, send

RECOVERY_SECONDS = 30
REPEATS = 4


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with hosted_services.postgres_pair(tmp_path_factory.mktemp("postgres")) as pair:
        yield pair


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with hosted_services.valkey_pair(tmp_path_factory.mktemp("valkey")) as pair:
        yield pair


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Yield the settings of a bucket with versioning on."""
    with hosted_services.minio(tmp_path_factory.mktemp("minio")) as settings:
        storage = Storage(Settings(**settings))
        storage.create_bucket()
        versioning = {"Status": "Enabled"}
        storage.client.put_bucket_versioning(
            Bucket=storage.bucket, VersioningConfiguration=versioning
        )
        yield settings


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "talk.flac"
    return media.write_audio(path, media.speech(REPEATS, pause=22))


def versions(storage, prefix):
    listing = storage.client.list_object_versions(Bucket=storage.bucket, Prefix=prefix)
    return [item["Key"] for kind in ("Versions", "DeleteMarkers") for item in listing.get(kind, ())]


def transcribe(farm):
    job = farm.client.wait(farm.client.submit(SAMPLE_PATH).id)
    assert media.stems(farm.client.result(job.id).text) == media.stems(SAMPLE_TEXT)
    return job


def takes_a_job(farm):
    """An outage must be answered with 503, and nothing else."""
    try:
        return transcribe(farm)
    except StenofarmError as error:
        if error.code != "unavailable":
            raise


def parts_of(farm):
    return {child.pid for child in psutil.Process(farm.up.pid).children()}


@contextmanager
def surviving(farm, recording):
    """The block is a failover, which comes while a job is being transcribed."""
    before, job = parts_of(farm), farm.client.submit(recording).id
    running = "SELECT 1 FROM tasks WHERE job_id = :job AND kind = 'transcribe' AND state = :state"
    wait_for(lambda: any(farm.sql(running, job=job, state=s) for s in ("running", "done")))
    yield
    moved = time.monotonic()
    wait_for(lambda: farm.http.get("/readyz").is_success and takes_a_job(farm))
    assert time.monotonic() - moved < RECOVERY_SECONDS
    assert farm.client.wait(job).status == "completed"
    assert media.stems(farm.client.result(job).text) == media.stems(SAMPLE_TEXT) * REPEATS
    assert parts_of(farm) == before
    assert [worker.state for worker in farm.client.fleet().workers] == ["ready"]


def farm_on(data, database_url, broker, store):
    services = {"database_url": database_url, "broker_url": broker.url, **store}
    return running_farm(
        data, "--model=whisper-tiny", **services, live_idle_seconds=PATIENCE_SECONDS
    )


class TestDirectly:
    @pytest.fixture(scope="class")
    @staticmethod
    def farm(tmp_path_factory, database, broker, store):
        with farm_on(tmp_path_factory.mktemp("direct"), database.url, broker, store) as farm:
            yield farm

    def test_postgres_fails_over_while_its_name_lags(self, farm, database, recording):
        with surviving(farm, recording):
            database.fail_over(move_endpoint=False)
            assert farm.http.get("/readyz").status_code == 503
            assert farm.upload(SAMPLE_PATH.read_bytes()).status_code == 503
            database.move_endpoint()
        # The API and the dispatcher listen again. No other connection rests on these statements.
        listeners = "SELECT 1 FROM pg_stat_activity WHERE state = 'idle' AND query ~ 'LISTEN|DO '"
        wait_for(lambda: len(farm.sql(listeners)) == 2)

    def test_postgres_vanishes(self, farm, database, recording):
        with surviving(farm, recording):
            database.endpoint.vanish()
            database.fail_over()

    def test_valkey_fails_over_under_a_job_and_a_live_stream(self, farm, broker, recording):
        once = media.join(media.speech(), media.silence(1.5))
        with open_stream(farm, language="en") as stream:
            send(stream, once[:48_000])
            messages = read_until(stream, "partial")
            with surviving(farm, recording):
                broker.fail_over(move_endpoint=False)
                with redis.Redis.from_url(broker.url) as demoted:
                    wait_for(lambda: "errorstat_READONLY" in demoted.info("errorstats"))
                broker.move_endpoint()
            send(stream, once[48_000:])
            stream.send(STOP)
            messages += read_until(stream)
        assert said(messages) == media.stems(SAMPLE_TEXT)

    def test_valkey_vanishes(self, farm, broker, recording):
        with surviving(farm, recording):
            broker.endpoint.vanish()
            broker.fail_over()

    def test_no_version_outlasts_a_delete(self, farm):
        storage, job = farm.inside.storage, transcribe(farm).id
        wait_for(lambda: not versions(storage, f"jobs/{job}/chunks/"))
        # As an earlier release, or a second writer, leaves them.
        for _ in range(2):
            storage.put(f"jobs/{job}/results/old", b"words")
        storage.client.delete_object(Bucket=storage.bucket, Key=f"jobs/{job}/results/old")
        assert len(versions(storage, f"jobs/{job}/")) >= 6
        assert farm.http.delete(f"/v1/jobs/{job}").status_code == 204
        assert versions(storage, f"jobs/{job}/") == []

    def test_no_version_of_the_original_outlasts_a_redaction(self, farm, tmp_path):
        storage, path = farm.inside.storage, tmp_path / "call.wav"
        job = farm.client.submit(media.write_audio(path, planted.call()), redact="card").id
        assert "[CARD]" in farm.client.result(job).text
        left = versions(storage, f"jobs/{job}/")
        assert [key.split("/")[2] for key in left] == ["audio", "transcripts"]
        assert planted.search_objects(farm, left) == []
        farm.client.delete_audio(job)
        assert versions(storage, f"jobs/{job}/") == left[1:]

    def test_an_abandoned_upload_takes_no_more_parts(self, farm):
        upload = farm.http.post("/v1/uploads", json={"size": PART_BYTES + 4}).json()
        url = upload["missing"][1]["url"]
        assert httpx2.put(url, content=b"part", trust_env=False).status_code == 200
        assert farm.http.delete(f"/v1/uploads/{upload['id']}").status_code == 204
        assert httpx2.put(url, content=b"part", trust_env=False).status_code == 404

    def test_a_worker_that_the_broker_refuses_exits_non_zero(self, farm, broker):
        with redis.Redis.from_url(broker.url) as admin:
            admin.execute_command(
                *["ACL", "SETUSER", "barred", "on", ">hunter2", "~*", "&*", "+@all", "-brpop"]
            )
        url = f"redis://barred:hunter2@{broker.endpoint.address}/0"
        command = stenofarm_command("worker", "--stage=deliver")
        env = environment(farm.env, broker_url=url)
        with process(command, env, stderr=subprocess.PIPE, text=True) as worker:
            log = worker.communicate(timeout=PATIENCE_SECONDS)[1]
        assert worker.returncode == 70
        assert "brpop" in log
        assert "hunter2" not in log


class TestThroughPgBouncer:
    @pytest.fixture(scope="class")
    @staticmethod
    def farm(tmp_path_factory, database, broker, store):
        folder = tmp_path_factory.mktemp("pooled")
        hosted_services.sql(database.url, "CREATE DATABASE pooled")
        direct = database.url.removesuffix("postgres") + "pooled"
        with (
            hosted_services.pgbouncer(folder / "pgbouncer", direct) as url,
            farm_on(folder / "farm", url, broker, store) as farm,
        ):
            yield farm

    def test_jobs_run_and_no_setting_stays_on_the_servers_connections(self, farm):
        for job in [farm.client.submit(SAMPLE_PATH).id for _ in range(3)]:
            assert farm.client.wait(job).status == "completed"
        assert farm.sql("SELECT max(failures) FROM tasks") == [(0,)]
        setting = "SHOW idle_in_transaction_session_timeout"
        for _ in range(10):
            assert farm.sql(setting) == [("10s",)]
            assert hosted_services.sql(farm.settings.database_url, setting) == [("0",)]

    def test_changes_are_heard_without_notifications(self, farm):
        database = farm.inside.database
        with database.task_changes() as tasks, database._listen(connections.JOBS_CHANNEL) as ends:
            tasks.wait(PATIENCE_SECONDS)
            job = farm.client.submit(SAMPLE_PATH).id
            assert tasks.wait(PATIENCE_SECONDS)
            wait_for(lambda: job in ends.wait(1))

    def test_a_slow_statement_is_waited_for(self, farm, monkeypatch):
        monkeypatch.setattr(connections, "SILENCE_SECONDS", 1.5)
        with farm.inside.database.transaction() as session:
            assert session.scalar(text("SELECT 7 FROM pg_sleep(2.5)")) == 7

    def test_postgres_fails_over_behind_it(self, farm, database, recording):
        with surviving(farm, recording):
            database.fail_over(move_endpoint=False)
            # PgBouncer now connects to the demoted server, and would stay there for an hour.
            in_recovery = [farm.settings.database_url, "SELECT pg_is_in_recovery()"]
            wait_for(lambda: answer_to(*in_recovery) == [(True,)])
            assert farm.http.get("/readyz").status_code == 503
            database.move_endpoint()

    def test_the_doctor_uses_each_service_and_leaves_nothing(self, farm):
        doctor = run("doctor", env=farm.env)
        assert [line.split()[0] for line in doctor.stdout.splitlines()[:6]] == ["ok"] * 6
        assert "through a pooler" in doctor.stdout
        assert "and its versions" in doctor.stdout
        assert versions(farm.inside.storage, "jobs/doctor") == []


def test_pgbouncer_may_first_meet_a_server_before_its_promotion(database, tmp_path):
    with hosted_services.pgbouncer(tmp_path / "pgbouncer", database.replica.url) as url:
        pooled = connections.Database(url)
        with pytest.raises(OUTAGE_TYPES, match="read-only"):
            pooled.check()
        database.fail_over()
        pooled.check()
        pooled.engine.dispose()


def answer_to(url, statement):
    try:
        return hosted_services.sql(url, statement)
    except psycopg.OperationalError:
        return None


@pytest.mark.parametrize("size", [4, PART_BYTES + 4])
def test_a_discarded_upload_leaves_no_version(store, size):
    storage = Storage(Settings(**store))
    upload = ObjectWriter(storage, "discarded")
    upload.write(bytes(size))
    upload.finish()
    upload.discard()
    assert versions(storage, "discarded") == []


def test_a_bucket_is_reached_by_its_host_name(store, monkeypatch):
    asked, resolve = set(), socket.getaddrinfo

    def loopback(host, *rest, **options):
        asked.add(host)
        return resolve("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback)
    url = store["s3_url"].replace("127.0.0.1", "localhost")
    storage = Storage(Settings(**store | {"s3_url": url, "s3_addressing": "virtual"}))
    assert storage.probe()
    storage.put("hosted", b"words")
    link = storage.signer.generate_presigned_url(
        "get_object", {"Bucket": "stenofarm", "Key": "hosted"}
    )
    assert httpx2.get(link, trust_env=False).content == b"words"
    assert asked == {"stenofarm.localhost"}


def test_a_key_that_may_not_list_versions_still_deletes_and_the_doctor_objects(store, monkeypatch):
    keys = boto3.Session(store["s3_access_key"], store["s3_secret_key"], None, store["s3_region"])
    rules = [
        ("Allow", "s3:*"),
        ("Deny", "s3:ListBucketVersions"),
        ("Deny", "s3:DeleteObjectVersion"),
    ]
    statements = [{"Effect": e, "Action": [a], "Resource": ["arn:aws:s3:::*"]} for e, a in rules]
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
    with closing(keys.client("sts", endpoint_url=store["s3_url"])) as sts:
        role = sts.assume_role(
            RoleArn="arn:minio:iam:::role/farm", RoleSessionName="farm", Policy=policy
        )
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", role["Credentials"]["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", role["Credentials"]["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", role["Credentials"]["SessionToken"])
    storage = Storage(Settings(s3_url=store["s3_url"], s3_region=store["s3_region"]))
    storage.put("limited/a", b"words")
    storage.erase_under("limited/")
    assert storage.size("limited/a") is None
    with pytest.raises(FarmError, match="s3:DeleteObjectVersion"):
        storage.probe()
