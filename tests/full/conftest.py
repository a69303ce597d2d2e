"""The farm and the headless Chromium that the dashboard's tests share."""

import re
import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.transcript.types import Transcript
from tests.support import media
from tests.support.conversation import without_embedding_network
from tests.support.dashboard import PATIENCE_MS
from tests.support.farm import running_farm


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Runs the browser's tests last. Playwright keeps an event loop running until the end."""
    items.sort(key=lambda item: "browser" in item.fixturenames)


@pytest.fixture(scope="session")
def speaker_folder(tmp_path_factory):
    return without_embedding_network(tmp_path_factory.mktemp("speakers"))


@pytest.fixture(scope="session")
def farm(tmp_path_factory, speaker_folder):
    settings = {"allow_hosts": "127.0.0.1", "webhook_retry_seconds": "0.1 0.1 0.1"}
    settings |= {"speaker_models": speaker_folder, "allowed_models": "scripted/* whisper-*"}
    with running_farm(tmp_path_factory.mktemp("farm"), "--model=whisper-tiny", **settings) as up:
        yield up


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    chromium = shutil.which("chromium")
    assert chromium, "Install Chromium, such as Debian's package `chromium`."
    expect.set_options(timeout=PATIENCE_MS)
    flags = ["--no-sandbox", "--disable-background-networking", "--no-proxy-server"]
    spoken = tmp_path_factory.mktemp("microphone") / "spoken.wav"
    media.write_audio(spoken, media.join(media.silence(0.5), media.speech(), media.silence(2)))
    flags += ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={spoken}"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def tenant(farm):
    return farm.tenant()


@pytest.fixture
def refusals():
    """The statuses that a test expects. The browser logs each as an error."""
    return []


@pytest.fixture
def page(browser, farm, refusals):
    """Fails its test on an error in the console, or on a request to another host."""
    context = browser.new_context(base_url=farm.settings.url, reduced_motion="reduce")
    context.set_default_timeout(PATIENCE_MS)
    errors, urls = [], []
    context.on("console", lambda line: line.type == "error" and errors.append(line.text))
    context.on("weberror", lambda event: errors.append(str(event.error)))
    context.on("request", lambda request: urls.append(request.url))
    yield context.new_page()
    context.close()
    assert [e for e in errors if not any(f"status of {status}" in e for status in refusals)] == []
    assert [u for u in urls if not u.removeprefix("blob:").startswith(farm.settings.url)] == []


@pytest.fixture
def visit(page, tenant):
    def open_signed_in(route="jobs"):
        page.goto(f"/#key={quote(tenant.key)}")
        expect(page).to_have_url(re.compile("#/jobs$"))
        page.goto(f"/#/{route}")

    return open_signed_in


@pytest.fixture
def show(farm, tenant, visit):
    """Opens a job of the sample, whose stored transcript has been replaced."""

    def open_job(segments, name="talk.wav", duration=9, **fields):
        answer = tenant.http.post("/v1/jobs", files={"file": (name, SAMPLE_PATH.read_bytes())})
        job = tenant.client.wait(answer.json()["id"])
        real = tenant.client.transcript(job.id).model_dump()
        made = {**real, "segments": segments, "gaps": [], "duration": duration, **fields}
        [(key,)] = farm.sql("SELECT transcript_key FROM jobs WHERE id = :id", id=job.id)
        farm.inside.storage.put(key, Transcript(**made).model_dump_json().encode())
        visit(f"jobs/{job.id}")

    return open_job
