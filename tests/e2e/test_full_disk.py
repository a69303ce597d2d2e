"""A farm on a small disk of its own, which its users and then another program fill."""

import os

import pytest

from tests.support.disks import MEBIBYTE, fill, free, small_disk
from tests.support.farm import run, running_farm, wait_for

# How long a task waits before it looks for room on the disk again.
RETRY_DELAY_SECONDS = 10


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", 128 * MEBIBYTE) as folder:
        if folder is None:
            pytest.skip("it takes root to mount a file system")
        yield folder


def gauge(farm, name):
    (line,) = (n for n in farm.http.get("/metrics").text.splitlines() if n.startswith(name))
    return float(line.split()[1])


def test_reading_deleting_and_restarting_outlast_a_full_disk(disk, sample, capfd, web):
    def send():
        return farm.upload(sample + os.urandom(14 * MEBIBYTE), language="en")

    options = (disk / "farm", "--model=whisper-tiny")
    with running_farm(*options, self_check="false", allow_hosts="127.0.0.1") as farm:
        assert gauge(farm, "stenofarm_disk_low") == 0
        fill(disk / "another program's", leaving=72 * MEBIBYTE)
        jobs, warned = [], []
        while (answer := send()).is_success:
            jobs.append(farm.client.wait(answer.json()["id"]).id)
            warned.append(gauge(farm, "stenofarm_disk_low"))
        assert (answer.status_code, answer.json()["code"]) == (507, "disk_full")
        assert warned[-2:] == [1, 1]
        in_parts = farm.http.post("/v1/uploads", json={"size": 20 * MEBIBYTE})
        streamed = farm.http.post("/v2/upload", content=(os.urandom(MEBIBYTE) for _ in range(20)))
        assert in_parts.status_code == streamed.status_code == 507
        reserve = int(gauge(farm, "stenofarm_disk_reserve_bytes"))
        assert free(disk) > reserve - MEBIBYTE
        transcript = farm.client.result(jobs[0])

        # It is accepted while there is room for the file, and there is none for its decoded audio.
        (disk / "another program's").unlink()
        fill(disk / "another program's", leaving=reserve + 4 * MEBIBYTE)
        raw = {"encoding": "mulaw", "sample_rate": 4000, "vad": False, "accelerator": "nvidia"}
        waiting = farm.upload(os.urandom(3 * MEBIBYTE), **raw).raise_for_status().json()["id"]
        wait_for(lambda: "disk" in (farm.client.job(waiting).message or ""))
        by_url = farm.http.post("/v1/jobs", json={"audio_url": f"{web.url}/a.wav"})
        assert by_url.json()["code"] == "disk_full"
    stderr = capfd.readouterr().err
    assert "New recordings will be refused" in stderr
    assert farm.settings.api_key not in stderr

    fill(disk / "another program's")
    assert free(disk) == 0
    with running_farm(*options, self_check="false") as farm:
        assert farm.client.result(jobs[0]) == transcript
        before = free(disk)
        for job in jobs[1:]:
            farm.client.delete(job)

        def is_freed():
            # Also while the store restarts for that.
            assert farm.client.result(jobs[0]) == transcript
            return free(disk) > before + 10 * MEBIBYTE * len(jobs[1:])

        wait_for(is_freed, seconds=60)
        assert farm.client.result(jobs[0]) == transcript
        assert len(farm.http.get(f"/v1/jobs/{jobs[0]}/audio").content) > 14 * MEBIBYTE
        (disk / "another program's").unlink()

        def is_decoded():
            # Skip the wait for a retry that is no further off than it should be.
            farm.sql(
                "UPDATE tasks SET not_before = now() WHERE job_id = :job AND kind = 'prepare' "
                "AND not_before BETWEEN now() AND now() + make_interval(secs => :delay)",
                job=waiting,
                delay=RETRY_DELAY_SECONDS,
            )
            return farm.client.job(waiting).duration

        wait_for(is_decoded)


def test_a_start_on_a_disk_with_nothing_to_free_names_the_disk(disk):
    (disk / "farm").mkdir()
    (disk / "farm" / "identity.json").write_text("{}")
    fill(disk / "another program's")
    refused = run("up", "--data", disk / "farm", "--port=0")
    assert refused.returncode != 0
    assert f"The disk that holds {disk / 'farm'} is full" in refused.stderr
