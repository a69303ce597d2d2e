"""Batches over a bucket's prefix: names, reruns, faults, limits and permissions."""

import json

import pytest
from standardwebhooks import Webhook

from stenofarm.models import tenants
from stenofarm.transcript.export.format_table import FORMATS
from tests.support import media
from tests.support.buckets import UserBucket, counts, reload_batch, start_batch, wait_for_batch
from tests.support.farm import wait_for


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "clip.wav"
    return media.write_audio(path, media.speech()).read_bytes()


@pytest.fixture(scope="module")
def network(farm):
    """A client of the tenant that the farm's settings allow two buckets."""
    key = tenants.new_key()
    with farm.inside.database.transaction() as session:
        tenants.ensure_tenant(session, "network")
        tenants.add_key(session, "network", key)
    with farm.http_as(key) as http:
        yield http


def request_for(bucket, workers, **fields):
    options = {"model": workers.model, **fields.pop("options", {})}
    return {
        "source": f"{bucket.url}/in",
        "output": f"{bucket.url}/out",
        "options": options,
    } | fields


def run_batch(farm, request):
    return wait_for_batch(farm.http, start_batch(farm.http, **request))


def jobs_of(farm, batch):
    query = "SELECT filename, id FROM jobs WHERE batch_id = :id AND deleted_at IS NULL"
    return dict(farm.sql(query, id=batch["id"]))


def retry_batch(farm, batch):
    assert farm.http.post(f"/v1/batches/{batch['id']}/retry").status_code == 202
    return wait_for_batch(farm.http, batch)


def correct(farm, job, text):
    edit = {"base": 0, "edits": [{"start": 0, "end": 60, "text": text}]}
    assert farm.http.post(f"/v1/jobs/{job}/revisions", json=edit).is_success


def test_outputs_mirror_the_keys_and_only_recordings_are_read(farm, echo, bucket, clip):
    odd = "s 1/100% + ü?#中文.x"
    recordings = ["a.mp3", "a.wav", "a.mp3.wav", f"{odd}.WAV", "bare", "b.wav", "b.podcast.wav"]
    others = {"s 1/": b"", "cover.jpg": clip, ".hidden/c.wav": clip, "out/old.wav": clip}
    bad = {"empty.mp3": b"", "broken.mp3": b"not audio" * 99, "x/../up.wav": clip, "NOTES": b"Hi"}
    objects = dict.fromkeys(recordings, clip) | others | bad
    bucket.put({f"in/{key}": content for key, content in objects.items()} | {"in2/no.wav": clip})
    request = request_for(bucket, echo, output=f"{bucket.url}/in/out/", formats=["json", "srt"])
    batch = run_batch(farm, request)
    assert (batch["status"], batch["progress"]) == ("completed", 1)
    assert counts(batch) == {"completed": 7, "failed": 3, "skipped": 1}
    names = ["a.mp3", "a.wav", "a.mp3.wav", odd, "bare", "b", "b.podcast.wav"]
    written = {name + suffix for name in names for suffix in (".json", ".srt")}
    assert bucket.keys("in/out/") == {*written, "old.wav"}

    items, jobs = bucket.manifest(batch), jobs_of(farm, batch)
    assert set(jobs) == {*recordings, "broken.mp3"}
    assert items[f"{odd}.WAV"]["outputs"]["srt"] == f"{bucket.url}/in/out/{odd}.srt"
    for format in ("json", "srt"):
        served = farm.http.get(f"/v1/jobs/{jobs['b.wav']}/transcript?format={format}")
        assert bucket.get(f"in/out/b.{format}") == served.content
    errors = {key: item["error"]["code"] for key, item in items.items() if item["error"]}
    assert errors == {
        "empty.mp3": "empty_file",
        "broken.mp3": "not_media",
        "x/../up.wav": "bad_key",
        "NOTES": "not_media",
    }
    path = f"/v1/batches/{batch['id']}"
    first = farm.http.get(f"{path}/items?status=failed&limit=2").json()
    rest = farm.http.get(f"{path}/items?status=failed&cursor={first['next_cursor']}").json()
    assert first["items"] + rest["items"] == [i for i in items.values() if i["status"] == "failed"]

    again = run_batch(farm, request)
    assert counts(again) == {"unchanged": 7, "failed": 3, "skipped": 1}
    assert not jobs_of(farm, again)

    # A job's error may quote its recording, so it goes with the job.
    farm.client.delete(jobs["broken.mp3"])
    assert items["broken.mp3"]["error"]["message"] not in farm.http.get(f"{path}/items").text
    bucket.put({"in/broken.mp3": clip})
    batch = retry_batch(farm, batch)
    assert counts(batch) == {"completed": 8, "failed": 2, "skipped": 1}
    assert jobs_of(farm, batch).items() - jobs.items() == {
        ("broken.mp3", bucket.manifest(batch)["broken.mp3"]["job_id"])
    }


def test_a_rerun_does_only_what_is_new_or_changed(farm, echo, bucket, clip):
    names = ["changed", "corrected", "erased", "lost", "same"]
    bucket.put({f"in/{name}.wav": clip for name in names})
    request = request_for(bucket, echo, output=f"{bucket.url}/in", formats=["txt"])
    first = run_batch(farm, request)
    jobs = jobs_of(farm, first)
    bucket.put({"in/changed.wav": clip + b"\0\0", "in/same.mp3": clip})
    bucket.put({"in/same.txt": b"Mine."})
    bucket.delete("in/lost.txt")
    farm.client.delete(jobs["erased.wav"])
    correct(farm, jobs["corrected.wav"], "Mended.")
    assert farm.http.delete(f"/v1/batches/{first['id']}").status_code == 204
    assert farm.http.get(f"/v1/batches/{first['id']}").status_code == 404

    second = run_batch(farm, request)
    assert counts(second) == {"completed": 4, "unchanged": 2}
    assert set(jobs_of(farm, second)) == {"changed.wav", "same.mp3"}
    texts = [bucket.get(f"in/{name}.txt") for name in ("corrected", "lost", "same", "same.mp3")]
    assert texts == [b"Mended.\n", b"echo.\n", b"Mine.", b"echo.\n"]

    third = run_batch(farm, request | {"formats": [*FORMATS], "cues": {"offset": 3600}})
    assert counts(third) == {"completed": 6}
    assert set(jobs_of(farm, third)) == {"erased.wav"}
    assert b"\n01:00:0" in bucket.get("in/same.vtt")

    one = request | {"source": f"{bucket.url}/in/lost.wav"}
    assert counts(run_batch(farm, one)) == {"unchanged": 1}
    for change in ({"redo": True}, {"options": {"model": echo.model, "language": "de"}}):
        assert set(jobs_of(farm, run_batch(farm, one | change))) == {"lost.wav"}
    wait_for(lambda: not farm.sql("SELECT 1 FROM batch_items WHERE batch_id = :b", b=first["id"]))


def test_corrections_outlast_their_job_until_the_next_is_corrected(farm, echo, bucket, clip):
    bucket.put({"in/a.wav": clip})
    request = request_for(bucket, echo, formats=["srt", "txt"])
    job = jobs_of(farm, run_batch(farm, request))["a.wav"]
    correct(farm, job, "Mended.")
    run_batch(farm, request)
    farm.client.delete(job)
    shifted = bucket.manifest(run_batch(farm, request | {"cues": {"offset": 1}}))["a.wav"]
    assert "corrections" in shifted["error"]["message"]

    request["formats"].append("vtt")
    job = jobs_of(farm, run_batch(farm, request))["a.wav"]
    assert counts(run_batch(farm, request)) == {"unchanged": 1}
    assert (bucket.get("out/a.txt"), b"echo" in bucket.get("out/a.vtt")) == (b"Mended.\n", True)
    correct(farm, job, "Again.")
    assert run_batch(farm, request)["warning_counts"] == {}
    assert bucket.get("out/a.txt") == b"Again.\n"


def test_only_redo_replaces_what_a_person_wrote(farm, echo, bucket, clip):
    bucket.put({f"in/{name}.wav": clip for name in ("edited", "made", "unrecorded")})
    bucket.put({"in/made.txt": b"Mine."})
    request = request_for(bucket, echo, output=f"{bucket.url}/in", formats=["txt"])
    first = run_batch(farm, request)
    jobs = jobs_of(farm, first)
    assert set(jobs) == {"edited.wav", "unrecorded.wav"}
    assert bucket.manifest(first)["made.wav"]["error"]["code"] == "output_exists"
    bucket.edit("in/edited.txt", b"Mine.")
    # As after a crash between a write and its record.
    farm.sql("UPDATE batch_ledger SET written = '{}' WHERE job_id = :j", j=jobs["unrecorded.wav"])
    assert counts(run_batch(farm, request)) == {"unchanged": 1, "failed": 1, "completed": 1}

    request["options"]["language"] = "de"
    assert set(jobs_of(farm, run_batch(farm, request))) == {"unrecorded.wav"}
    assert bucket.get("in/made.txt") == bucket.get("in/edited.txt") == b"Mine."
    assert counts(run_batch(farm, request | {"redo": True})) == {"completed": 3}
    assert bucket.get("in/made.txt") == bucket.get("in/edited.txt") == b"echo.\n"


def test_outputs_that_were_not_replaced_are_reported_until_they_go(farm, echo, bucket, clip):
    bucket.put({"in/a.wav": clip, "in/b.wav": clip})
    request = request_for(bucket, echo, formats=["srt", "txt"])
    run_batch(farm, request)
    bucket.put({"in/a.wav": b"not audio" * 99, "in/b.wav": clip + b"\0\0"})
    request["formats"] = ["txt"]
    batch = run_batch(farm, request)
    assert (counts(batch), batch["warning_counts"]) == (
        {"completed": 1, "failed": 1},
        {"stale_outputs": 2},
    )
    bucket.delete("out/b.srt")
    items = bucket.manifest(run_batch(farm, request))
    assert [item["warnings"] for item in items.values()] == [["stale_outputs"], []]


def test_a_retry_does_not_undo_a_newer_batch(farm, scripted, echo, bucket, clip):
    bucket.put({"in/a.wav": clip})
    old = start_batch(farm.http, **request_for(bucket, scripted, formats=["txt"]))
    wait_for(lambda: jobs_of(farm, old))
    farm.client.cancel_batch(old["id"])
    assert farm.client.wait_for_batch(old["id"]).manifest
    run_batch(farm, request_for(bucket, echo, formats=["txt"]))
    item = bucket.manifest(retry_batch(farm, old))["a.wav"]
    assert (item["status"], item["error"]["code"]) == ("skipped", "superseded")


def test_an_object_that_changes_after_its_listing_is_transcribed_again(
    farm, scripted, bucket, clip
):
    bucket.put({"in/a.wav": clip})
    request = request_for(bucket, scripted)
    batch = start_batch(farm.http, **request)
    wait_for(lambda: jobs_of(farm, batch))
    bucket.put({"in/a.wav": clip + b"\0\0"})
    scripted.worker("late")
    wait_for_batch(farm.http, batch)
    bucket.put({"in/a.wav": clip})
    assert set(jobs_of(farm, run_batch(farm, request))) == {"a.wav"}


def test_naming_the_default_model_changes_nothing(farm, echo, bucket, clip):
    bucket.put({"in/a.wav": clip})
    unnamed = request_for(bucket, echo) | {"options": {}}
    before = farm.client.fleet().default_model
    set_default = "UPDATE farm_settings SET value = :model WHERE name = 'default_model'"
    farm.sql(set_default, model=echo.model)
    try:
        assert counts(run_batch(farm, unnamed)) == {"completed": 1}
    finally:
        farm.sql(set_default, model=before)
    assert counts(run_batch(farm, request_for(bucket, echo))) == {"unchanged": 1}
    assert counts(run_batch(farm, unnamed)) == {"unchanged": 1}


def test_a_batch_and_its_twin_outlast_killed_parts(farm, scripted, bucket, clip, web):
    names = [f"{n // 10}/{n}" for n in range(30)]
    bucket.put({f"in/{name}.wav": clip for name in names})
    doomed = scripted.worker("doomed", held=True)
    request = request_for(bucket, scripted, formats=["json", "txt"])
    web.refusals = 1
    batch = start_batch(farm.http, **request, webhook_url=f"{web.url}/hook?token=secret")
    twin = start_batch(farm.http, **request)
    scripted.wait_until_busy("doomed")
    for part in (doomed, farm.child("dispatch"), farm.child("worker", "prepare")):
        part.kill()
    scripted.worker("heir", slots=4)
    batch, twin = wait_for_batch(farm.http, batch), wait_for_batch(farm.http, twin)
    assert set(counts(batch)) | set(counts(twin)) <= {"completed", "unchanged"}
    assert bucket.keys("out/") == {name + suffix for name in names for suffix in (".json", ".txt")}
    assert {bucket.get(f"out/{name}.txt") for name in names} == {b"heir.\n"}
    assert counts(run_batch(farm, request)) == {"unchanged": 30}
    assert farm.sql("SELECT count(*) FROM jobs WHERE audio_url ^@ :u", u=bucket.url) == [(30,)]

    wait_for(lambda: len(web.posts) == 2)
    assert len({headers["webhook-id"] for headers, _ in web.posts}) == 1
    headers, body = web.posts[1]
    event = Webhook(farm.settings.webhook_secret).verify(body, headers)
    assert (event["type"], event["data"]) == ("batch.completed", batch)
    assert "secret" not in batch["webhook_url"]


def test_a_batch_leaves_its_tenant_room_and_resumes_after_a_cancel(farm, scripted, network, clip):
    audio, text = UserBucket(farm, "network-audio"), UserBucket(farm, "network-text")
    audio.put({f"in/{n}.wav": clip for n in range(3)})
    farm.sql("UPDATE tenants SET queued_jobs = 4 WHERE name = 'network'")
    scripted.worker("held", held=True)
    batch = start_batch(network, **request_for(audio, scripted, output=text.url))
    wait_for(lambda: "4 queued jobs" in (reload_batch(network, batch)["message"] or ""))
    assert counts(reload_batch(network, batch)) == {"processing": 2, "queued": 1}
    other = network.post("/v1/jobs", data={"model": scripted.model}, files={"file": clip}).json()
    listed = network.get("/v1/jobs").json()["jobs"]
    assert [job["options"]["priority"] for job in listed] == [0, -1, -1]

    path = f"/v1/batches/{batch['id']}"
    assert farm.http.post(f"{path}/cancel").status_code == 404
    assert network.get(f"/v1/jobs/{batch['id']}").status_code == 404
    assert network.post(f"{path}/cancel").json()["status"] == "cancelled"
    assert counts(wait_for_batch(network, batch)) == {"cancelled": 2, "queued": 1}
    scripted.signal("held", "go")
    assert network.get(f"/v1/jobs/{other['id']}?wait=99").json()["status"] == "completed"
    network.post(f"{path}/retry")
    assert counts(wait_for_batch(network, batch)) == {"completed": 3}
    assert text.keys() == {"0.json", "1.json", "2.json"}
    for action in ("cancel", "retry"):
        assert network.post(f"{path}/{action}").json()["code"] == "batch_ended"
    events = farm.sql(
        "SELECT action FROM audit_log WHERE target_id = :b AND job_id IS NULL ORDER BY at",
        b=batch["id"],
    )
    assert events == [("batch.submitted",), ("batch.cancelled",), ("batch.retried",)]


@pytest.mark.parametrize(
    ("source", "output", "way_out"),
    [
        ("network-audio", "network-audio", "network:network-audio to STENOFARM_OUTPUT_BUCKETS"),
        ("network-text", "network-text", "network:network-text to STENOFARM_SOURCE_BUCKETS"),
        ("rival-audio", "network-text", "network:rival-audio to STENOFARM_SOURCE_BUCKETS"),
        ("stenofarm", "network-text", "the farm's own bucket"),
        ("network-audio", "stenofarm", "the farm's own bucket"),
    ],
)
def test_a_tenant_uses_only_the_buckets_that_it_is_allowed(network, source, output, way_out):
    fields = {"source": f"s3://{source}/", "output": f"s3://{output}/"}
    refusal = network.post("/v1/batches", json=fields).json()
    assert refusal["code"] == "bucket_refused"
    assert way_out in refusal["detail"]


def test_what_is_sure_to_fail_is_refused_at_once(farm, echo, bucket, clip):
    bucket.put({"in/a.wav": clip, "in/a.txt": b"Text."})
    request = request_for(bucket, echo)
    for change, code, cause in [
        ({"source": "s3://no-such-bucket/"}, "bucket_unusable", "NoSuchBucket"),
        ({"output": "s3://no-such-bucket/"}, "bucket_unusable", "NoSuchBucket"),
        ({"source": f"{bucket.url}/i"}, "no_recording", "nothing at"),
        ({"source": f"{bucket.url}/in/a.txt"}, "invalid_option", "overwritten"),
        ({"output": f"{bucket.url}/../stenofarm"}, "invalid_option", "output"),
        ({"output": f"{bucket.url}/\ud800"}, "invalid_option", "output"),
        ({"output": f"{bucket.url}/\uffff"}, "invalid_option", "U+FFFF"),
        ({"output": "/tmp/out"}, "invalid_option", "s3://bucket/prefix"),
        ({"formats": ["pdf"]}, "invalid_option", "'srt'"),
        ({"formats": []}, "invalid_option", "formats"),
        ({"format": "srt"}, "unknown_option", "Did you mean formats?"),
        ({"cues": {"max_lines": 1}}, "invalid_option", "subtitles"),
        ({"options": {"diarise": True}}, "unknown_option", "diarize"),
        ({"options": {"language": "klingon"}}, "unknown_language", "klingon"),
        ({"options": {"script": "Hello."}}, "invalid_option", "one recording"),
    ]:
        body, headers = json.dumps(request | change), {"Content-Type": "application/json"}
        refusal = farm.http.post("/v1/batches", content=body, headers=headers).json()
        assert (refusal["status"], refusal["code"]) == (422, code), change
        assert cause in refusal["detail"]

    def post(fields):
        return farm.http.post("/v1/batches", json=fields, headers={"Idempotency-Key": bucket.name})

    assert post(request).json()["id"] == post(request).json()["id"]
    assert post(request | {"formats": ["srt"]}).json()["code"] == "idempotency_conflict"
    listed = farm.http.get("/v1/batches").json()["batches"]
    assert sum(batch["source"] == f"{bucket.url}/in/" for batch in listed) == 1


def test_a_batch_waits_for_storage_and_stops_if_its_output_goes(
    farm, echo, scripted, network, clip
):
    audio, text = UserBucket(farm, "network-audio"), UserBucket(farm, "network-text")
    audio.put({"big/a.wav": clip})
    kept = network.post("/v1/jobs", data={"model": echo.model}, files={"file": clip}).json()
    limit = "UPDATE tenants SET stored_bytes = :size WHERE name = 'network'"
    farm.sql(limit, size=len(clip))
    batch = start_batch(
        network, **request_for(audio, scripted, source=f"{audio.url}/big", output=f"{text.url}/big")
    )
    wait_for(lambda: "keep_audio=false" in (reload_batch(network, batch)["message"] or ""))
    assert network.get("/v1/jobs").json()["jobs"][0]["id"] == kept["id"]

    farm.sql(limit, size=None)
    wait_for(lambda: jobs_of(farm, batch))
    text.remove()
    scripted.worker("late")
    failed = wait_for_batch(network, batch)
    assert (failed["status"], failed["error"]["code"]) == ("failed", "bucket_unusable")
    assert counts(failed) == {"failed": 1}
    jobs, text = jobs_of(farm, batch), UserBucket(farm, "network-text")
    network.post(f"/v1/batches/{batch['id']}/retry")
    assert counts(wait_for_batch(network, batch)) == {"completed": 1}
    assert (text.keys(), jobs_of(farm, batch)) == ({"big/a.json"}, jobs)
