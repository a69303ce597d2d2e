"""Metrics and logs."""

import json
import logging
import shutil

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stenofarm import logs
from stenofarm.services.disk import Disk
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.farm import wait_for


def metric(farm, name, **labels):
    families = text_string_to_metric_families(farm.http.get("/metrics").text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"stenofarm_{name}" and labels.items() <= sample.labels.items()
    )


def test_the_metrics_follow_a_job(farm, scripted, web):
    crashes = metric(farm, "retries_total", kind="transcribe", cause="crash")
    delivered = metric(farm, "webhook_delay_seconds_count")
    scripted.worker("gpu", held=True, on="amd")
    job = scripted.submit(SAMPLE_PATH, accelerator="gpu", webhook_url=f"{web.url}/hook")
    scripted.wait_until_busy("gpu")
    backlog = metric(farm, "backlog_audio_seconds", model=scripted.model, accelerator="gpu")
    assert backlog == pytest.approx(wait_for(lambda: farm.client.job(job).duration), abs=0.5)

    lag = []
    web.handlers["/hook"] = lambda request: (
        lag.append(metric(farm, "webhook_lag_seconds")),
        request.answer(204),
    )
    scripted.signal("gpu", "crash")
    scripted.signal("gpu", "go")
    wait_for(lambda: metric(farm, "retries_total", kind="transcribe", cause="crash") > crashes)
    (scripted.folder / "gpu" / "crash").unlink()
    wait_for(lambda: lag and metric(farm, "webhook_delay_seconds_count") > delivered)
    assert lag[0] > 0
    assert metric(farm, "backlog_audio_seconds", model=scripted.model) == 0
    wait_for(lambda: metric(farm, "worker_speed", model=scripted.model, accelerator="amd") > 0)


def test_the_metrics_have_the_data_disk(farm):
    free, reserve = (metric(farm, f"disk_{name}_bytes") for name in ("free", "reserve"))
    assert free == pytest.approx(shutil.disk_usage(farm.data).free, rel=0.2)
    assert reserve == Disk.at(farm.data, farm.settings).reserve_bytes
    assert metric(farm, "disk_low") == Disk.at(farm.data, farm.settings).is_low()


def test_the_parts_log_json_with_the_jobs_id_and_no_secret(farm, echo, web, sample):
    web.pages["/a?token=hunter2"], web.refusals = sample, 1
    hook = f"{web.url}/hook?token=hunter2"
    job = echo.submit(f"{web.url}/a?token=hunter2", webhook_url=hook, prompt="hunter2")
    wait_for(lambda: len(web.posts) == 2)
    secrets = ["hunter2", "echo.", farm.settings.api_key, farm.settings.webhook_secret]
    for part in ("api", "prepare", "reduce", "deliver"):
        text = (farm.data / "logs" / f"{part}.log").read_text()
        assert job in {json.loads(line).get("job_id") for line in text.splitlines()}
        assert not any(secret in text for secret in secrets)


@pytest.mark.parametrize("format", ["json", "text"])
@pytest.mark.parametrize("errors", ["stack", "full"])
def test_an_exceptions_message_is_logged_only_on_request(monkeypatch, format, errors):
    monkeypatch.setenv("STENOFARM_LOG_FORMAT", format)
    monkeypatch.setenv("STENOFARM_LOG_ERRORS", errors)
    error = ValueError("private words")
    record = logging.makeLogRecord({"msg": "Crashed", "exc_info": (ValueError, error, None)})
    with logs.context(job_id="job_1"):
        line = logs.Formatter(structured=True).format(record)
    assert all(part in line for part in ("job_1", "ValueError"))
    assert ("private words" in line) == (errors == "full")
