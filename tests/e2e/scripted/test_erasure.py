"""Delete and retention leave no object and no row."""

from stenofarm.services.s3 import PART_BYTES
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.farm import wait_for


def rows(farm, job):
    return farm.sql("SELECT id FROM jobs WHERE id = :job", job=job)


def test_retention_erases_old_jobs_once_their_webhooks_have_ended(farm, echo, web):
    web.handlers["/slow"] = lambda _: web.closed.wait()
    owing = echo.submit(SAMPLE_PATH, webhook_url=f"{web.url}/slow")
    old, young = echo.submit(SAMPLE_PATH), echo.submit(SAMPLE_PATH)
    for job, days in ((owing, 32), (old, 31), (young, 29)):
        farm.client.wait(job)
        aged = "UPDATE jobs SET ended_at = now() - make_interval(days => :days) WHERE id = :job"
        farm.sql(aged, job=job, days=days)
    wait_for(lambda: not rows(farm, old))
    assert farm.objects(f"jobs/{old}/") == []
    assert echo.said(owing) == echo.said(young) == ["echo"]


def test_deleting_a_job_in_mid_download_leaves_no_part(farm, echo, web):
    start = b"HTTP/1.1 200 OK\r\n\r\n" + bytes(PART_BYTES + 1)
    web.handlers["/long"] = lambda request: web.drip(request, start)
    job = echo.submit(f"{web.url}/long")
    wait_for(lambda: farm.unfinished_objects(f"jobs/{job}/"))
    farm.client.delete(job)
    assert farm.unfinished_objects(f"jobs/{job}/") == farm.objects(f"jobs/{job}/") == []


def test_what_a_dying_worker_writes_after_the_erasure_is_swept(farm, echo):
    job = farm.client.wait(echo.submit(SAMPLE_PATH)).id
    farm.client.delete(job)
    wait_for(lambda: not rows(farm, job))
    farm.inside.storage.put(f"jobs/{job}/results/late", b"words")
    farm.sql("UPDATE leftovers SET erase_at = now() WHERE job_id = :job", job=job)
    wait_for(lambda: not farm.objects(f"jobs/{job}/"))


def test_a_job_whose_objects_are_gone_says_so(farm, echo):
    job = farm.client.wait(echo.submit(SAMPLE_PATH)).id
    farm.inside.storage.erase_under(f"jobs/{job}/")
    for part, code in (("audio", "not_found"), ("transcript", "transcript_lost")):
        assert farm.http.get(f"/v1/jobs/{job}/{part}").json()["code"] == code
