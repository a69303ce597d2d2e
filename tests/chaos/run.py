"""Runs jobs through faults, and checks that nothing was lost, changed or left undelivered.

The seed fixes the recordings, the jobs and the order of the faults, but not what they interrupt.
"""

import argparse
import json
import os
import shutil
import socket
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from unittest.mock import patch

import psutil
from standardwebhooks import Webhook

from stenofarm.local.supervisor import ChildProcess, stenofarm_command, stop_all
from tests.chaos.faults import LEASE_SECONDS, POSTGRES, VALKEY, Faults
from tests.chaos.work import (
    PATIENCE_SECONDS,
    REDACTION,
    LiveStreamer,
    RetryingClient,
    make_recordings,
)
from tests.full.speaker_weights import speaker_weights
from tests.support.disks import MEBIBYTE, small_disk
from tests.support.farm import MockWebServer, running_farm, wait_for
from tests.support.hosted_services import postgres_pair, valkey_pair

# No more are submitted while so many are open, so that the faults meet work in every stage.
MAX_OPEN = 6
JOBS_PER_RECORDING = 8
DIARIZED_EVERY = 5
REDACTED_EVERY = 3


class Replicas:
    """A second API and a second dispatcher."""

    def __init__(self, farm):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        commands = {"api": [f"--port={port}"], "dispatcher": ["--no-stages"]}
        self.children = [
            ChildProcess(
                name,
                stenofarm_command(name, *options),
                farm.data / "logs" / f"second-{name}.log",
                farm.env,
            ).start()
            for name, options in commands.items()
        ]

    def processes(self):
        """Those that have died are started again."""
        return [
            psutil.Process((child if child.running else child.start()).process.pid)
            for child in self.children
        ]

    def close(self):
        stop_all(self.children)


def run(folder, jobs, faults, seed, workers=2, longest_fault=12, own_services=False):
    random = Random(seed)
    recordings = make_recordings(folder, max(jobs // JOBS_PER_RECORDING, 3), random)
    requests = [
        (path, n % DIARIZED_EVERY == 0, n % REDACTED_EVERY == 0)
        for n, path in enumerate(recordings)
    ]
    with ExitStack() as stack:
        sizes = {"scratch": 4 * MEBIBYTE, "data": (200 + 2 * jobs) * MEBIBYTE}
        disks = {n: stack.enter_context(small_disk(folder / n, size)) for n, size in sizes.items()}
        disks = {name: disk for name, disk in disks.items() if disk}
        pairs = {} if own_services else _replicated_services(folder, stack)
        # Their download would not fit on the scratch disk.
        speakers = speaker_weights()
        with patch.dict(os.environ, {"TMPDIR": str(folder / "scratch")}):
            farm = stack.enter_context(_farm(folder, workers, pairs, speakers))
        replicas = stack.enter_context(closing(Replicas(farm)))
        web = stack.enter_context(closing(MockWebServer()))
        calm = {
            each: farm.client.submit(each[0], diarize=each[1], **REDACTION[each[2]]).id
            for each in requests
        }
        expected = {r: farm.client.result(job).model_dump(mode="json") for r, job in calm.items()}
        for (_, diarize, _), transcript in expected.items():
            assert {bool(each["speaker"]) for each in transcript["segments"]} == {diarize}

        tenant = farm.tenant()
        client = RetryingClient([farm.settings.url, replicas.url], tenant.key, web)
        streamer = stack.enter_context(closing(LiveStreamer(farm)))
        work = random.sample((requests * jobs)[:jobs], jobs)
        plan = Faults(farm, replicas, pairs, disks, random, longest_fault).draw(faults)
        accepted = _inject_faults(client, replicas, work, plan)
        _check(client, web, tenant, {job: expected[each] for job, each in accepted.items()})
        streamer.check()
        # A redacted job's sweeps for late writers are parked for up to a day.
        farm.sql("UPDATE tasks SET not_before = now() WHERE kind = 'cleanup' AND parked")
        open_tasks = "SELECT kind FROM tasks WHERE state IN ('ready', 'sent', 'running')"
        wait_for(lambda: not farm.sql(open_tasks))
        redacted = [job for job, (_, _, redact) in accepted.items() if redact]
        _check_erased(farm, client, redacted)
        print(f"{jobs} jobs came through {Counter(name.split()[0] for name, _ in plan)}")
        print("Diarized:", sum(diarize for _, diarize, _ in work), "Redacted:", len(redacted))
        print("Streams:", dict(streamer.endings))
        retries = "SELECT labels, value FROM counters WHERE name = 'retries' ORDER BY labels"
        print("Tasks sent again:", dict(farm.sql(retries)))


def _replicated_services(folder, stack):
    return {
        POSTGRES: stack.enter_context(postgres_pair(folder / "postgres")),
        VALKEY: stack.enter_context(valkey_pair(folder / "valkey")),
    }


def _farm(folder, workers, pairs, speakers):
    data = folder / "data" / "farm"
    data.mkdir()
    # They outlast the disk.
    (folder / "logs").mkdir()
    (data / "logs").symlink_to(folder / "logs")
    urls = {"database_url": pairs[POSTGRES].url, "broker_url": pairs[VALKEY].url} if pairs else {}
    return running_farm(
        data,
        "--model=whisper-tiny",
        f"--workers={workers}",
        lease_seconds=LEASE_SECONDS,
        allow_hosts="127.0.0.1",
        self_check="false",
        speaker_models=speakers,
        data_disk=data,
        **urls,
    )


def _open_jobs(client):
    listed = client.get("/v1/jobs?limit=1000")["jobs"]
    return [job["id"] for job in listed if job["status"] in ("queued", "processing")]


def _wait_until_open(client, replicas, most):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while replicas.processes() and len(still_open := _open_jobs(client)) > most:
        assert time.monotonic() < deadline, f"stuck: {still_open}"
        time.sleep(0.5)


def _inject_faults(client, replicas, work, plan):
    """Each fault strikes while its share of the jobs is being submitted. Return the jobs by id."""
    accepted, start = {}, time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        for turn, (name, strike) in enumerate(plan):
            numbers = range(len(work) * turn // len(plan), len(work) * (turn + 1) // len(plan))
            sending = {n: pool.submit(client.submit, n, *work[n]) for n in numbers}
            print(f"{time.monotonic() - start:4.0f} s, {len(accepted)} jobs: {name}", flush=True)
            strike()
            replicas.processes()
            accepted |= {job.result(): work[n] for n, job in sending.items()}
            _wait_until_open(client, replicas, MAX_OPEN)
    _wait_until_open(client, replicas, 0)
    assert len(accepted) == len(work)
    return accepted


def _check(client, web, tenant, expected):
    listed = client.get("/v1/jobs?limit=1000")["jobs"]
    outcomes = {job["id"]: job["error"] or job["status"] for job in listed}
    assert outcomes == dict.fromkeys(expected, "completed"), outcomes
    for job, transcript in expected.items():
        assert client.get(f"/v1/jobs/{job}/transcript") == transcript, job

    event_ids, receiver = defaultdict(set), Webhook(tenant.secret)

    def all_delivered():
        for headers, body in web.posts.copy():
            signed = headers["webhook-id"], int(headers["webhook-timestamp"]), body.decode()
            assert headers["webhook-signature"] == _signature(receiver, *signed)
            event_ids[json.loads(body)["data"]["id"]].add(headers["webhook-id"])
        return event_ids.keys() == expected.keys()

    wait_for(all_delivered)
    assert {len(ids) for ids in event_ids.values()} == {1}
    usage = client.get("/v1/usage")
    seconds = sum(transcript["duration"] for transcript in expected.values())
    assert usage["jobs"] == len(expected)
    assert abs(usage["audio_seconds"] - seconds) < 0.001 * len(expected)


def _check_erased(farm, client, redacted):
    for job in redacted:
        assert client.get(f"/v1/jobs/{job}")["audio_state"] == "masked", job
        left = farm.objects(f"jobs/{job}/") + farm.unfinished_objects(f"jobs/{job}/")
        assert [key.split("/")[2] for key in left] == ["audio", "transcripts"], left


def _signature(receiver, event_id, timestamp, body):
    """`verify` would refuse the events of more than five minutes ago."""
    return receiver.sign(event_id, datetime.fromtimestamp(timestamp, UTC), body)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=500, help="up to 1000")
    parser.add_argument("--faults", type=int, default=150)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--own-services", action="store_true", help="let `up` run them, with no failover"
    )
    options = parser.parse_args()
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", ORT_DISABLE_TELEMETRY="1", STENOFARM_ACCELERATOR="cpu"
    )
    kept = Path(tempfile.mkdtemp(prefix="stenofarm-chaos-"))
    print(f"If the run fails, its logs stay in {kept}")
    run(kept, **vars(options))
    shutil.rmtree(kept)
