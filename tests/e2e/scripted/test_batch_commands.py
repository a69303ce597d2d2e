"""`transcribe -o s3://...` and `stenofarm batches`, on a real store."""

import json
import signal
import subprocess

from stenofarm.local.supervisor import stenofarm_command
from tests.support.farm import process, wait_for


def test_a_prefix_is_transcribed_into_another_and_its_failure_retried(echo, bucket, run, sample):
    bucket.put({"in/s1/a.wav": sample, "in/b.mp3": b"not audio" * 99})
    command = ["transcribe", f"{bucket.url}/in", "-o", f"{bucket.url}/out", f"--model={echo.model}"]
    flags = ["--format=srt,txt", "--offset=1:00:00", "--replacements=echo=Echo", "--metadata=n=1"]
    outcome = run(*command, *flags, status=1)
    batch = outcome.stdout.split()[0]
    assert outcome.stdout.startswith(f"{batch} completed: 1 completed, 1 failed.\nManifest: s3:")
    assert "stenofarm: b.mp3: " in outcome.stderr
    assert bucket.keys("out/") == {"s1/a.srt", "s1/a.txt"}
    assert (bucket.get("out/s1/a.srt")[:7], bucket.get("out/s1/a.txt")) == (b"1\n01:00", b"Echo.\n")
    assert run("batches", "list", "--limit=1").stdout.endswith("/out/  (1 failed)\n")
    (failed,) = json.loads(run("batches", "items", batch, "--status=failed", "--json").stdout)
    assert failed["job_id"] in run("jobs", "list", f"--batch={batch}", "--metadata=n=1").stdout

    bucket.put({"in/b.mp3": sample})
    run("batches", "retry", batch)
    assert ": 2 completed." in run("batches", "wait", batch).stdout
    assert ": 2 unchanged." in run(*command, *flags).stdout
    assert "out of date or unmasked: 2." in run(*command, "--format=txt").stderr
    run("batches", "delete", batch)
    assert batch not in run("batches", "list").stdout


def test_one_object_is_written_to_a_key_of_its_own_name(echo, bucket, run, sample):
    bucket.put({"ep01.wav": sample})
    command = ["transcribe", f"{bucket.url}/ep01.wav", "-o", f"{bucket.url}/texts/ep01.vtt"]
    assert f"Output: {command[-1]}\n" in run(*command, f"--model={echo.model}").stdout
    assert bucket.keys() == {"ep01.wav", "texts/ep01.vtt"}
    assert ": 1 completed." in run(*command, f"--model={echo.model}", "--redo").stdout


def test_a_batch_outlasts_ctrl_c_and_can_be_cancelled(farm, scripted, bucket, run, sample, web):
    bucket.put({"in/a.wav": sample})
    arguments = [f"{bucket.url}/in/", "-o", f"{bucket.url}/out/", f"--model={scripted.model}"]
    scripted.worker("voice", held=True)
    command = stenofarm_command("transcribe", *arguments)
    with process(command, farm.env, stderr=subprocess.PIPE, text=True) as first:
        assert any("0 of 1" in line for line in first.stderr)
        first.send_signal(signal.SIGINT)
        *_, verb, batch = first.communicate()[1].split()
    assert (first.returncode, verb, farm.client.batch(batch).ended) == (130, "cancel", False)
    run("batches", "cancel", batch)
    assert f"batches retry {batch}" in run("batches", "wait", batch, status=1).stderr

    scripted.signal("voice", "go")
    batch = run("batches", "submit", *arguments, f"--webhook-url={web.url}").stdout.strip()
    wait_for(lambda: " s  204" in run("batches", "webhooks", batch).stdout)
    assert bucket.get("out/a.txt") == b"voice.\n"
