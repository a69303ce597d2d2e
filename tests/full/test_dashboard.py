"""The dashboard in headless Chromium, against a real farm."""

import csv
import json
import re
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from urllib.parse import quote

import pysubs2
import pytest
from playwright.sync_api import expect

from stenofarm.models import tenants
from stenofarm.speech.sample import SAMPLE_PATH, SAMPLE_TEXT
from tests import voices
from tests.support import archive, media, planted
from tests.support.audio_files import SPEECH, encoded, placed
from tests.support.buckets import UserBucket
from tests.support.conversation import (
    TURNS,
    supply_weights,
    write_conversation,
)
from tests.support.dashboard import (
    DESKTOP,
    MARKUP,
    MOST_NODES,
    PHONE,
    STUCK,
    TEN_HOURS,
    audio,
    button,
    download,
    finished,
    named,
    segment,
    start_of,
    ten_hours,
    wait_for_player_at,
    word,
)
from tests.support.farm import MockWebServer, wait_for
from tests.support.scripted.workers import CHUNKS, ScriptedWorkers


def test_a_recording_is_uploaded_heard_and_subtitled(page, tenant, visit):
    visit()
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    page.get_by_text("Options").click()
    page.get_by_label("Language").fill("English")
    page.get_by_label("Hotwords").fill("river\nWet, Dry")
    page.get_by_label("Verbatim").select_option("Yes")
    with page.expect_file_chooser() as chooser:
        button(page, "Choose files").click()
    chooser.value.set_files(SAMPLE_PATH)
    expect(page.get_by_role("list", name="Jobs")).to_contain_text("Completed")
    [job] = tenant.client.jobs()
    assert (job.options["language"], job.options["hotwords"]) == ("en", ["river", "Wet, Dry"])
    assert job.options["verbatim"] is True

    page.get_by_role("link", name="sample.wav").click()
    word(page, "river").click()
    wait_for_player_at(page, start_of(tenant, job.id, "river"))
    expect(page.locator(".spoken")).to_have_text(re.compile("river"))
    button(page, "Play").click()
    wait_for(lambda: re.search("Please|call|your|mother", str(spoken_words(page))))

    subtitles = download(page, "SubRip subtitles")
    assert subtitles.suggested_filename == "sample.srt"
    cues = pysubs2.SSAFile.from_string(subtitles.path().read_text())
    assert media.stems(" ".join(cue.plaintext for cue in cues)) == media.stems(SAMPLE_TEXT)
    assert download(page, "The recording").path().read_bytes() == SAMPLE_PATH.read_bytes()


def spoken_words(page):
    return page.locator(".spoken").all_text_contents()


def test_dropped_files_are_refused_or_fail_with_a_reason(page, visit, refusals):
    refusals.append(422)
    visit()
    page.get_by_text("Options").click()
    page.get_by_label("Language").fill("Englsh")
    dragged = page.evaluate_handle("new DataTransfer()")
    dragged.evaluate("data => data.items.add(new File(['Not a sound.'], 'notes.txt'))")
    page.locator("main").dispatch_event("drop", {"dataTransfer": dragged})
    expect(page.get_by_role("list", name="Uploads")).to_contain_text("Did you mean English?")
    page.get_by_label("Language").clear()
    button(page, "Try again").click()
    expect(page.get_by_role("list", name="Jobs")).to_contain_text("Failed")
    page.get_by_role("link", name="notes.txt").click()
    expect(page.get_by_text("The job failed")).to_be_visible()
    expect(button(page, "Retry")).to_be_visible()
    button(page, "Download").click()
    expect(page.locator(".menu").get_by_role("button")).to_have_text(["The recording"])
    drop = """dataTransfer => document.body.dispatchEvent(
        new DragEvent('drop', { dataTransfer, bubbles: true, cancelable: true }))"""
    assert not dragged.evaluate(drop), "the browser would open the file"


def test_an_upload_waits_for_room_in_the_queue(page, farm, tenant, visit, refusals):
    refusals.append(429)
    farm.sql("UPDATE tenants SET queued_jobs = 1 WHERE name = :name", name=tenant.name)
    blocker = tenant.client.submit(SAMPLE_PATH, **STUCK)
    page.clock.install()
    visit()
    page.locator("input[type=file]").set_input_files(SAMPLE_PATH)
    expect(page.get_by_role("list", name="Uploads")).to_contain_text("will be sent again")
    tenant.client.delete(blocker.id)
    page.clock.fast_forward("01:00")
    expect(page.get_by_role("list", name="Jobs")).to_contain_text("Completed")


def test_markup_shows_as_text(page, show):
    show(
        [segment(["Before", MARKUP, "after."], 0, **named(MARKUP))],
        name=f"{MARKUP}.wav",
        warnings=[{"code": "any", "message": MARKUP}],
    )
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{MARKUP}.wav")
    expect(page.locator(".speech")).to_have_text(f"Before {MARKUP} after.")
    expect(page.locator(".party")).to_have_text(MARKUP)
    expect(page.locator(".notice.warning")).to_have_text(MARKUP)
    page.get_by_role("searchbox").fill("<b>")
    expect(page.locator("mark")).to_have_text("<b>")
    button(page, "Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    injected = page.locator("img[src=x], b")
    expect(injected).to_have_count(0)
    button(page, "Keep it").click()
    page.get_by_role("link", name="All jobs").click()
    expect(page.get_by_role("link", name=f"{MARKUP}.wav")).to_be_visible()
    expect(injected).to_have_count(0)


def test_a_link_signs_in_and_leaves_no_key_behind(page, tenant):
    page.goto(f"/#key={quote(tenant.key)}")
    expect(page.get_by_text(tenant.name)).to_be_visible()
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")
    assert not any(tenant.key in entry["url"] for entry in history["entries"])
    page.reload()
    button(page, "Sign out").click()
    page.reload()
    expect(page.get_by_label("API key")).to_be_focused()
    assert tenant.key not in json.dumps(page.context.storage_state())


def test_a_wrong_or_revoked_key_leads_to_sign_in(page, farm, tenant, refusals):
    refusals.append(401)
    page.goto("/#key=wrong…")
    expect(page.get_by_text("unknown or revoked")).to_be_visible()
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Could not sign in")
    page.get_by_label("API key").fill(tenant.key)
    page.keyboard.press("Enter")
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    with farm.inside.database.transaction() as session:
        tenants.revoke_key(session, tenants.get_key(session, tenant.key).id)
    page.goto("/#/fleet")
    expect(page.get_by_text("You were signed out")).to_be_visible()


def test_jobs_are_paged_and_filtered(page, tenant, visit):
    for index in range(26):
        tenant.http.post("/v1/jobs", files={"file": (f"{index}.txt", b"Not a sound.")})
    visit()
    names = page.get_by_role("list", name="Jobs").get_by_role("link")
    expect(names).to_have_count(25)
    button(page, "Older").click()
    expect(names).to_have_text(["0.txt"])
    page.get_by_label("Show").select_option("completed")
    expect(page.get_by_text("No completed jobs")).to_be_visible()


def test_jobs_are_filtered_by_name_metadata_and_date(page, farm, tenant, visit):
    for index in range(26):
        columns = {
            "filename": f"Ep {index}.wav",
            "user_metadata": {"show": "Salt, Fat", "n": index},
        }
        archive.plant(farm, tenant.name, [archive.segment(0, "Hello.")], **columns)
    archive.plant(farm, tenant.name, [archive.segment(0, "Hello.")], filename="call.wav")
    visit()
    names = page.get_by_role("list", name="Jobs").get_by_role("link")
    page.get_by_label("File name").fill("ep ")
    expect(names.first).to_have_text("Ep 25.wav")
    button(page, "Older").click()
    expect(names).to_have_text(["Ep 0.wav"])
    page.get_by_role("link", name="Fleet").click()
    page.go_back()
    expect(names).to_have_text(["Ep 0.wav"])
    page.get_by_label("Metadata").fill("show")
    expect(page.get_by_text("Give metadata as key=value")).to_be_visible()
    page.get_by_label("Metadata").fill("show=Salt, Fat, n=7")
    expect(names).to_have_text(["Ep 7.wav"])
    page.get_by_label("To", exact=True).fill("2020-01-01")
    expect(page.get_by_text("No jobs match")).to_be_visible()
    page.reload()
    expect(page.get_by_text("No jobs match")).to_be_visible()
    page.get_by_label("To", exact=True).clear()
    page.get_by_label("From", exact=True).fill("2020-01-01")
    expect(names).to_have_text(["Ep 7.wav"])
    button(page, "Clear filters").click()
    expect(names.first).to_have_text("call.wav")
    expect(page).to_have_url(re.compile("#/jobs$"))


def test_an_upload_takes_a_range_and_replacements(page, tenant, visit):
    visit()
    page.get_by_text("Options").click()
    page.get_by_label("Replacements").fill("river = Rhône")
    page.get_by_label("Start at").fill("soon")
    page.get_by_label("End at").fill("1:02,5")
    page.locator("input[type=file]").set_input_files(SAMPLE_PATH)
    expect(page.get_by_role("list", name="Uploads")).to_contain_text("Start at: give seconds")
    page.get_by_label("Start at").fill("0:02.5")
    button(page, "Try again").click()
    page.get_by_role("link", name="sample.wav").click()
    expect(word(page, "Rhône")).to_be_visible()
    [job] = tenant.client.jobs()
    assert (job.options["start"], job.options["end"]) == (2.5, 62.5)


def test_a_script_is_chosen_or_pasted_for_one_upload(page, tenant, visit, refusals):
    def choose(content):
        with page.expect_file_chooser() as chooser:
            button(page, "From a file").click()
        chooser.value.set_files({"name": "talk.txt", "mimeType": "text/plain", "buffer": content})

    refusals.append(422)
    script = SAMPLE_TEXT.replace("river", "rivér").replace(". ", ".\r\n")
    visit()
    page.get_by_text("Options").click()
    choose(script.encode("cp1252"))
    page.locator("input[type=file]").set_input_files(SAMPLE_PATH)
    expect(page.get_by_role("list", name="Uploads")).to_contain_text("not plain text in UTF-8")
    expect(page.get_by_text("The farm’s defaults")).to_be_visible()
    choose(script.encode("utf-8-sig"))
    button(page, "Try again").click()
    button(page, "Remove the script").click()
    dragged = page.evaluate_handle("new DataTransfer()")
    dragged.evaluate("data => data.items.add(new File(['Words.'], 'dropped.txt'))")
    page.get_by_role("textbox", name="Script").dispatch_event("drop", {"dataTransfer": dragged})
    expect(page.get_by_text("Script: dropped.txt")).to_be_visible()
    button(page, "Remove the script").click()
    page.get_by_role("textbox", name="Script").fill(SAMPLE_TEXT.replace("river", "Rivver"))
    page.locator("input[type=file]").set_input_files(SAMPLE_PATH)
    expect(page.locator(".job .badge")).to_have_text(["Completed"] * 2)
    heard = " ".join(tenant.client.transcript(job.id).text for job in tenant.client.jobs())
    assert "rivér" in heard
    assert "Rivver" in heard


def test_all_transcripts_are_searched(page, farm, tenant, visit, refusals):
    def search(phrase):
        page.get_by_role("searchbox", name="Search all transcripts").fill(phrase)
        page.keyboard.press("Enter")

    refusals.append(422)
    many = [archive.segment(40 * index, "Down by the river.") for index in range(30)]
    archive.plant(farm, tenant.name, many, filename=None, audio_url="s3://shows/many.mp3")
    mixed = [
        archive.segment(65, f"𠮷田 🙂 {MARKUP} River!", speaker="A", channel=1),
        archive.segment(200, "今天|天气|很好。", channel=0),
        archive.segment(300, "שלום עולם יפה", channel=0),
    ]
    job = archive.plant(farm, tenant.name, mixed, filename=f"{MARKUP}.wav")
    archive.wait_until_indexed(tenant.http)
    visit()
    page.get_by_role("link", name="Search").click()
    search("river")
    expect(page.locator(".search-tally")).to_have_text("30 hits in 2 jobs on this page")
    expect(page.locator(".hit-group h2")).to_have_text([f"{MARKUP}.wav", "many.mp3"])
    first = page.locator(".hit").first
    expect(first).to_contain_text(re.compile("1:07.*Speaker A · Channel 1"))
    expect(first.locator("mark")).to_contain_text(re.compile("^River"))
    expect(first).to_have_attribute("href", f"#/jobs/{job}?t=67&end=67.3&channel=1")
    expect(page.locator("img[src=x], b")).to_have_count(0)
    button(page, "Next").click()
    expect(page.locator(".hit-time")).to_have_text(["19:21"])
    search("天气")
    expect(page.locator("mark")).to_have_text(["天气"])
    page.go_back()
    page.reload()
    expect(page.locator(".hit-time")).to_have_text(["19:21"])
    search("עולם")
    expect(page.locator(".hit p", has_text="עולם")).to_have_css("direction", "rtl")
    search("?!")
    expect(page.get_by_text("no letter or digit")).to_be_visible()

    # Its transcript is missing, so it stays unindexed.
    with farm.inside.database.transaction() as session:
        session.add(archive.job_row(tenant.name, 9))
    search("ocean")
    expect(page.get_by_text("No hits")).to_be_visible()
    expect(page.get_by_text("1 job cannot be searched yet")).to_be_visible()
    page.get_by_role("link", name="Audit").click()
    expect(page.get_by_role("list", name="Events")).to_contain_text("in a search")


def start_batch(page, source, output):
    page.get_by_label("Source").fill(source)
    page.get_by_label("Output").fill(output)
    button(page, "Start the batch").click()


@pytest.fixture
def bucket(farm):
    """A bucket with a recording and a damaged one. Only the operator's tenant may use it."""
    made = UserBucket(farm)
    made.put({f"in/1/{MARKUP}.wav": SAMPLE_PATH.read_bytes(), "in/bad.wav": b"No."})
    return made


def test_a_batch_is_started_followed_and_retried(page, farm, tenant, visit, bucket, refusals):
    refusals.extend([403, 422])
    folders = f"{bucket.url}/in/", f"{bucket.url}/out/"
    visit("batches")
    start_batch(page, *folders)
    expect(page.get_by_text("Could not start the batch")).to_be_visible()
    tenant.key = farm.settings.api_key
    visit("batches")
    page.get_by_label("SubRip").check()
    page.locator("summary", has_text="Subtitles").click()
    page.get_by_label("Offset").fill("3600")
    page.get_by_text("Options").click()
    page.get_by_label("Replacements").fill("river = Rhône")
    page.get_by_label("Audio", exact=True).select_option("false")
    start_batch(page, *folders)
    expect(page.get_by_text("1 recording failed")).to_be_visible()
    written = bucket.get(f"out/1/{MARKUP}.srt").decode()
    assert re.search("01:00:0.*Rhône", written, re.DOTALL)

    recordings = page.get_by_role("list", name="Recordings").get_by_role("listitem")
    expect(recordings).to_contain_text([MARKUP, "bad.wav"])
    page.set_viewport_size(PHONE)
    assert page.locator("html").evaluate("html => html.scrollWidth <= html.clientWidth")
    button(page, "Failed 1").click()
    page.reload()
    expect(recordings).to_have_text([re.compile("bad.wav.*not audio")])
    bucket.put({"in/bad.wav": SAMPLE_PATH.read_bytes()})
    button(page, "Retry").click()
    button(page, "Completed 2").click()
    page.get_by_role("link", name="bad.wav").click()
    expect(word(page, "Rhône")).to_be_visible()
    page.get_by_role("link", name="Batches").click()
    expect(page.locator(".job", has_text=bucket.name)).to_contain_text("2 completed")


def test_a_batch_whose_job_was_cancelled_offers_a_retry(page, farm, tenant, visit, bucket):
    batch = farm.client.submit_batch(f"{bucket.url}/in/1/", f"{bucket.url}/out/", options=STUCK)
    farm.client.cancel(wait_for(lambda: next(farm.client.jobs(batch_id=batch.id), None)).id)
    tenant.key = farm.settings.api_key
    visit(f"batches/{batch.id}")
    expect(page.get_by_text("1 recording cancelled")).to_be_visible()
    expect(button(page, "Retry")).to_be_visible()


def test_a_batch_is_cancelled_and_deleted_by_a_key_that_may(page, farm, tenant, visit, bucket):
    body = {"source": f"{bucket.url}/in/1/", "output": f"{bucket.url}/out/", "options": STUCK}
    batch = farm.http.post("/v1/batches", json=body).json()["id"]
    tenant.key = tenants.new_key()
    with farm.inside.database.transaction() as session:
        tenants.add_key(session, "default", tenant.key, "read")
    visit("batches")
    expect(page.get_by_text("This key cannot start batches")).to_be_visible()
    page.get_by_role("link", name=bucket.name).click()
    expect(page.locator(".job-summary")).to_contain_text("1 recording")
    expect(page.locator(".job-header").get_by_role("button")).to_have_count(0)

    tenant.key = farm.settings.api_key
    visit(f"batches/{batch}")
    button(page, "Cancel").click()
    expect(button(page, "Retry")).to_be_focused()
    page.get_by_role("link", name="Audit").click()
    page.locator(".audit-event", has_text="Batch cancelled").get_by_role("link").click()
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page).to_have_url(re.compile("#/batches$"))
    assert farm.http.get(f"/v1/batches/{batch}").status_code == 404


def test_a_hidden_tab_does_not_poll(page, visit):
    page.clock.install()
    visit()
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    page.evaluate("() => { window.asked = 0; window.fetch = () => new Promise(() => asked++) }")
    hide = """value => {
        Object.defineProperty(document, 'hidden', { value, configurable: true });
        document.dispatchEvent(new Event('visibilitychange'));
    }"""
    page.evaluate(hide, True)
    page.clock.fast_forward("10:00")
    assert page.evaluate("asked") == 0
    page.evaluate(hide, False)
    assert page.evaluate("asked") == 1


def test_search_ignores_case_accents_and_punctuation(page, show):
    show([segment("The Café opens, at nine.", 0), segment("Is the cafe (open)?", 3, timed=False)])
    search, tally = page.get_by_role("searchbox"), page.locator(".tally")
    search.fill("the CAFE")
    expect(tally).to_have_text("1 of 2")
    search.press("Enter")
    expect(page.locator("mark.current")).to_have_text("the cafe")
    button(page, "Next match").click()
    expect(tally).to_have_text("1 of 2")
    for phrase, outcome in (("opens at", "1 of 1"), ("(open", "1 of 1"), (".*", "No matches")):
        search.fill(phrase)
        expect(tally).to_have_text(outcome)
    expect(page.locator("mark")).to_have_count(0)


def test_scripts_parties_doubts_and_gaps_are_shown(page, show):
    show(
        [
            segment(["今天", "天气", "很好。"], 0, joint="", language="zh", channel=0),
            segment("مرحبا بالعالم", 0.3, language="ar", channel=1, **named("Layla")),
            segment("Perhaps so.", 1.5, doubtful=["so."], channel=0),
            segment("No words are timed.", 7.5, timed=False, channel=0),
        ],
        gaps=[
            {"start": 2.3, "end": 4.3, "reason": "undecodable"},
            {"start": 4.3, "end": 7.5, "reason": "no_speech"},
        ],
    )
    speech = page.locator(".speech")
    expect(speech.first).to_have_text("今天天气很好。")
    expect(speech.nth(1)).to_have_css("direction", "rtl")
    expect(page.locator(".party")).to_have_text(["Channel 0", "Layla · Channel 1", "Channel 0"])
    expect(page.locator(".word.doubtful")).to_have_text(["so."])
    expect(page.locator(".word.doubtful")).to_have_css("text-decoration-style", "dotted")
    expect(page.locator(".gap")).to_have_text(["The recording is damaged · 2 s", "No speech · 3 s"])
    word(page, "天气").click()
    expect(page.locator(".spoken")).to_have_text(["天气", "مرحبا"])
    word(page, "No words are timed.").click()
    wait_for_player_at(page, 7.5)


def test_a_warning_of_both_the_job_and_its_transcript_shows_once(page, tenant, visit):
    script = f"{SAMPLE_TEXT} {'Nobody ever read this aloud. ' * 10}"
    job_id = tenant.client.submit(SAMPLE_PATH, script=script).id
    messages = [warning.message for warning in tenant.client.result(job_id).warnings]
    assert messages
    assert [warning.message for warning in tenant.client.job(job_id).warnings] == messages
    visit(f"jobs/{job_id}")
    expect(word(page, "river")).to_be_visible()
    expect(page.locator(".notice.warning")).to_have_text(messages)


def test_speakers_are_asked_for_retried_and_enrolled(page, tenant, visit, speaker_folder, tmp_path):
    visit()
    page.get_by_text("Options").click()
    count = page.get_by_label("Number of speakers")
    expect(count).to_be_hidden()
    page.get_by_label("Speakers", exact=True).select_option("Label them")
    count.fill("2")
    page.locator("input[type=file]").set_input_files(write_conversation(tmp_path / "talk.wav"))
    expect(page.get_by_role("list", name="Jobs")).to_contain_text("Speaker labels failed")
    page.get_by_role("link", name="talk.wav").click()
    expect(word(page, "river").first).to_be_visible()
    expect(page.locator(".notice.warning")).to_have_text([re.compile("could not be told apart")])
    expect(page.locator(".facts")).to_contain_text("2, as given")
    expect(page.locator(".party")).to_have_count(0)

    supply_weights(speaker_folder)
    button(page, "Retry speakers").click()
    expect(page.locator(".party")).to_have_text([f"Speaker {name}" for name in TURNS])
    expect(page.locator(".notice.warning")).to_have_count(0)
    expect(button(page, "Retry speakers")).to_be_hidden()
    assert download(page, "Plain text").path().read_text().startswith("Speaker A: The ")

    button(page, "Rename or merge Speaker A").click()
    page.get_by_label("Speaker’s name").fill("Ada")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.get_by_label("Speaker", exact=True).select_option("Ada")
    page.get_by_label("Name").fill("Host")
    button(page, "Enrol").click()
    expect(page.get_by_text("Host is enrolled")).to_be_visible()
    page.get_by_role("link", name="known voices").click()
    expect(page.get_by_role("list", name="Voices")).to_contain_text("Host")


def test_channels_are_named(page, visit):
    visit()
    page.get_by_text("Options").click()
    expect(page.get_by_label("Channel names")).to_be_hidden()
    page.get_by_label("Channels").select_option("Keep them separate")
    page.get_by_label("Channel names").fill("HR, لیلا")
    call = encoded([placed(SPEECH, 0, 19), placed(SPEECH, 10, 19)])
    file = {"name": "call.wav", "mimeType": "audio/wav", "buffer": call}
    page.locator("input[type=file]").set_input_files(file)
    page.get_by_role("list", name="Jobs").get_by_role("link").click()
    expect(page.locator(".party")).to_have_text(["HR · Channel 0", "لیلا · Channel 1"])


def test_voices_are_enrolled_and_erased(page, tenant, visit, speaker_folder, tmp_path, refusals):
    refusals.append(422)
    supply_weights(speaker_folder)
    visit("voices")
    expect(page.get_by_text("No voices yet")).to_be_visible()
    page.get_by_label("Name").fill(MARKUP)
    dragged = page.evaluate_handle("new DataTransfer()")
    dragged.evaluate("data => data.items.add(new File(['Not a sound.'], 'notes.txt'))")
    page.locator("main").dispatch_event("drop", {"dataTransfer": dragged})
    button(page, "Enrol").click()
    expect(page.get_by_text("The clip is not audio")).to_be_visible()
    page.get_by_label("Clip").set_input_files(
        media.write_audio(tmp_path / "clip.wav", voices.speech("de"))
    )
    button(page, "Enrol").click()
    names = page.get_by_role("list", name="Voices").locator(".name")
    expect(names).to_have_text([MARKUP])

    button(page, f"Erase {MARKUP}").click()
    button(page, "Keep it").click()
    assert [voice.name for voice in tenant.client.voices()] == [MARKUP]
    button(page, f"Erase {MARKUP}").click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    expect(page.locator("img[src=x], b")).to_have_count(0)
    button(page.get_by_role("dialog"), "Erase").click()
    expect(page.get_by_text("No voices yet")).to_be_visible()
    assert tenant.client.voices() == []


def test_silence_and_a_missing_job_are_explained(page, tenant, visit, tmp_path, refusals):
    refusals.append(404)
    job = finished(tenant, media.write_audio(tmp_path / "quiet.wav", media.silence(4)))
    visit(f"jobs/{job}")
    expect(page.get_by_text("No speech was found")).to_be_visible()
    tenant.client.delete(job)
    page.reload()
    expect(page.get_by_text("There is no such job")).to_be_visible()


def test_a_job_is_cancelled_retried_and_deleted(page, tenant, visit):
    job = tenant.client.submit(SAMPLE_PATH, **STUCK).id
    visit(f"jobs/{job}")
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    button(page, "Cancel").click()
    expect(button(page, "Retry")).to_be_focused()
    assert tenant.client.job(job).status == "cancelled"
    page.keyboard.press("Enter")
    expect(button(page, "Cancel")).to_be_focused()
    assert not tenant.client.job(job).ended
    button(page, "Delete").click()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert [each.id for each in tenant.client.jobs()] == [job]
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_text("No jobs yet")).to_be_visible()


def test_a_running_job_shows_its_words_and_loads_the_fleet(page, farm, tenant, visit, tmp_path):
    recording = media.write_audio(tmp_path / "long.flac", media.speech(CHUNKS, pause=22))
    with ExitStack() as stack:
        scripted = ScriptedWorkers(farm, tmp_path, stack)
        scripted.worker("first", held=True)
        job = tenant.client.submit(recording, model=scripted.model).id
        scripted.wait_until_busy("first")
        scripted.worker("second", held=True)
        scripted.wait_until_busy("second")
        scripted.worker("idle", on="amd", model="scripted/other")

        visit("fleet")
        cpus = page.get_by_role("region", name="CPU")
        expect(cpus).to_contain_text("whisper-tiny")
        expect(cpus.locator("li", has_text=scripted.model)).to_contain_text(["1 of 1 busy"] * 2)
        expect(page.get_by_role("region", name="AMD")).to_contain_text("0 of 1 busy")
        expect(page.get_by_role("region", name="Backlog")).to_contain_text(scripted.model)
        expect(page.locator(".figure", has_text="Throughput")).to_contain_text(re.compile(r"\d×"))

        scripted.signal("first", "go")
        wait_for(lambda: tenant.client.job(job).progress > 0.5)
        page.goto(f"/#/jobs/{job}")
        expect(word(page, "first")).to_have_count(8)
        expect(page.get_by_role("progressbar", name="Progress")).to_be_visible()
        assert download(page, "Plain text").suggested_filename == "long.partial.txt"
        scripted.signal("second", "go")
        expect(word(page, "second")).to_have_count(2)
        expect(page.locator(".job-summary")).to_contain_text("Completed")


def test_a_call_is_redacted_and_its_audio_deleted(page, farm, tenant, visit, tmp_path):
    visit()
    page.get_by_text("Options").click()
    expect(page.get_by_label("Masked audio")).to_be_hidden()
    page.get_by_label("All", exact=True).check()
    for policy in ("Names", "Postal addresses", "E-mail addresses", "Birth dates"):
        page.get_by_label(policy, exact=True).uncheck()
    page.get_by_label("Masked audio").select_option("Silence")
    own_key, tenant.key = tenant.key, farm.tenant().key
    visit()
    expect(page.locator("#tenant")).not_to_have_text(re.compile(f"^({tenant.name})?$"))
    expect(page.get_by_text("The farm’s defaults")).to_be_visible()
    tenant.key = own_key
    visit()
    # The file is dropped before the page knows whose options to restore.
    page.route("**/v1/key", lambda route: route.fulfill(body="null"))
    with page.expect_request("**/v1/key"):
        page.reload()
    call = media.write_audio(tmp_path / "call.wav", planted.call())
    page.locator("input[type=file]").set_input_files(call)
    page.unroute("**/v1/key")
    expect(page.get_by_label("Cards")).to_be_checked()
    page.get_by_role("link", name="call.wav").click()
    expect(page.locator(".word.masked").first).to_have_attribute("title", re.compile("^Masked: a"))
    [job] = tenant.client.jobs()
    assert job.options["redact"] == ["card", "phone", "account"]
    assert job.options["redact_audio"] == "silence"
    word(page, "river").click()
    wait_for_player_at(page, start_of(tenant, job.id, "river"))
    masked = download(page, "The masked audio")
    assert masked.suggested_filename == "call.redacted.flac"
    assert not planted.reveals(masked.path().read_bytes())

    button(page, "Play").click()
    button(page, "Delete audio").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_text("The audio has been erased")).to_be_visible()
    expect(page.get_by_role("list", name="History")).to_contain_text("Audio deleted")
    assert (audio(page, "paused"), tenant.client.job(job.id).audio_state) == (True, "erased")
    page.reload()
    page.get_by_role("searchbox").fill("river")
    expect(page.locator(".tally")).to_have_text("1 of 1")
    expect(button(page, "Play")).to_be_hidden()


def test_an_unfinished_redacting_job_asks_for_no_text_or_audio(page, farm, tenant, visit):
    job = tenant.client.submit(SAMPLE_PATH, redact="card", **STUCK).id
    visit(f"jobs/{job}")
    expect(page.get_by_text("Withheld until it is redacted")).to_be_visible()
    button(page, "Cancel").click()
    expect(page.get_by_text("Nothing was redacted")).to_be_visible()
    expect(button(page, "Download")).to_be_disabled()
    expect(button(page, "Retry")).to_be_visible()
    failed = "status = 'failed', error_code = 'redaction_language', error_message = 'German.'"
    farm.sql(f"UPDATE jobs SET {failed} WHERE id = :id", id=job)
    page.reload()
    expect(page.get_by_text("The job failed")).to_be_visible()
    expect(button(page, "Retry")).to_be_hidden()
    button(page, "Delete audio").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_text("submit it again")).to_be_visible()
    expect(button(page, "Retry")).to_be_hidden()


@pytest.mark.parametrize(("scope", "offered"), [("read", []), ("submit", ["Cancel"])])
def test_a_key_sees_only_what_it_may_do_until_it_expires(
    page, farm, tenant, visit, refusals, scope, offered
):
    refusals.append(401)
    job = tenant.client.submit(SAMPLE_PATH, **STUCK).id
    tenant.key, expiry = tenants.new_key(), datetime(2100, 6, 15, tzinfo=UTC)
    with farm.inside.database.transaction() as session:
        key_id = tenants.add_key(session, tenant.name, tenant.key, scope, MARKUP, expiry).id
    visit("account")
    facts = page.get_by_role("region", name="This key")
    expect(facts).to_contain_text(re.compile(f"{re.escape(MARKUP)}.*{scope}: .*2100"))
    expect(page.get_by_text("This key cannot change retention")).to_be_visible()
    expect(button(page, "Save")).to_be_hidden()
    page.goto("/#/jobs")
    expect(button(page, "Choose files")).to_be_visible(visible=scope == "submit")
    for route, title, advice, needed in (
        ("voices", "No voices yet", "Enrol one", "all"),
        ("live", "Your words appear here", "Start the microphone, and", "submit"),
    ):
        page.goto(f"/#/{route}")
        expect(page.get_by_text(title)).to_be_visible()
        expect(page.get_by_text(advice)).to_be_visible(visible=scope == needed)
    page.goto(f"/#/jobs/{job}")
    expect(page.locator(".job-header").get_by_role("button")).to_have_text(["Download", *offered])
    farm.sql("UPDATE api_keys SET expires_at = now() WHERE id = :id", id=key_id)
    expect(page.get_by_text("This key has expired")).to_be_visible()


def download_csv(page):
    with page.expect_download() as event:
        button(page, "Download CSV").click()
    return list(csv.DictReader(event.value.path().read_text().splitlines()))


def test_retention_is_changed_and_usage_has_a_range(page, tenant, visit):
    finished(tenant)
    visit("account")
    expect(page.get_by_role("region", name="Usage")).to_contain_text("1 job done")
    assert [row["jobs"] for row in download_csv(page)] == ["1"]
    page.get_by_label("From").fill("2100-01-01")
    expect(page.get_by_role("region", name="Usage")).to_contain_text("0 jobs done")
    assert download_csv(page) == []

    page.get_by_label("Days to keep audio").fill("7")
    button(page, "Save").click()
    button(page, "Keep it").click()
    assert tenant.client.retention().audio_days is None
    button(page, "Save").click()
    button(page, "Shorten").click()
    expect(page.get_by_text("Erased after 7 days")).to_be_visible()
    page.get_by_label("Days to keep audio").clear()
    button(page, "Save").click()
    expect(page.get_by_text("Kept for ever")).to_have_count(2)


def test_the_audit_log_is_paged_filtered_and_downloaded(page, tenant, visit):
    job = tenant.client.submit(SAMPLE_PATH, **STUCK).id
    for days in range(1, 51):
        tenant.client.set_retention(audio_days=days)
    visit("audit")
    events = page.get_by_role("list", name="Events").locator(".name")
    expect(events).to_have_text(["Retention changed"] * 50)
    button(page, "Older").click()
    page.get_by_role("link", name=job).click()
    page.get_by_role("link", name="All of this job’s events").click()
    expect(page.get_by_label("Job ID")).to_have_value(job)
    page.get_by_label("Action").select_option("Job submitted")
    expect(events).to_have_text(["Job submitted"])
    assert [row["job_id"] for row in download_csv(page)] == [job]
    page.get_by_label("To", exact=True).fill("2020-01-01")
    expect(page.get_by_text("No events")).to_be_visible()


def test_webhook_attempts_are_listed_and_repeated(page, tenant, visit):
    with closing(MockWebServer()) as web:
        web.refusals = 1
        visit(f"jobs/{finished(tenant, webhook_url=f'{web.url}/hook')}")
        attempts = page.get_by_role("list", name="Attempts").get_by_role("listitem")
        expect(attempts).to_contain_text(["500", "Accepted with 204"])
        expect(page.get_by_text("Delivered")).to_be_visible()
        button(page, "Send again").click()
        expect(attempts).to_have_count(3)


def test_the_keyboard_reaches_every_word(page, tenant, visit):
    job = finished(tenant)
    visit(f"jobs/{job}")
    expect(word(page, "river")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("along")
    for key in ("Tab", "Tab", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_role("group", name="Transcript")).to_be_focused()
    for key, text in (("ArrowRight", "the"), ("End", "home"), ("ArrowUp", "We"), ("Home", "The")):
        page.keyboard.press(key)
        expect(page.locator(".cursor")).to_contain_text(text)
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    start = start_of(tenant, job, "walk")
    wait_for_player_at(page, start)
    page.get_by_role("slider").press("ArrowRight")
    wait_for_player_at(page, start + 5)
    page.keyboard.press("Home")
    page.get_by_role("group", name="Transcript").press("Space")
    expect(button(page, "Pause")).to_be_visible()
    assert not audio(page, "paused")


def test_no_page_scrolls_sideways_on_a_phone(page, show):
    def assert_fits(locator):
        expect(locator).to_be_visible()
        assert page.locator("html").evaluate("html => html.scrollWidth <= html.clientWidth")

    page.set_viewport_size(PHONE)
    page.goto("/")
    assert_fits(page.get_by_label("API key"))
    show([segment(["x" * 200], 0, **named("W" * 64))], name=f"{'long' * 50}.wav")
    page.get_by_role("heading", name="Details").click()
    page.get_by_role("heading", name="Enrol a speaker").click()
    button(page, "Download").click()
    assert_fits(page.locator(".word"))
    page.set_viewport_size(DESKTOP)
    # Until a frame is drawn, the page has not heard of its new width.
    page.evaluate("new Promise(requestAnimationFrame)")
    page.set_viewport_size(PHONE)
    expect(page.locator(".facts")).to_be_hidden()
    page.get_by_role("link", name="All jobs").click()
    page.get_by_text("Options").click()
    page.get_by_label("Hotwords").fill("term, " * 50)
    assert_fits(page.get_by_role("link", name="longlong"))
    page.get_by_role("link", name="Fleet").click()
    assert_fits(page.get_by_role("region", name="CPU"))
    page.get_by_role("link", name="Search").click()
    assert_fits(page.get_by_role("searchbox"))
    page.get_by_role("link", name="Batches").click()
    assert_fits(page.get_by_text("No batches yet"))
    page.get_by_role("link", name="Voices").click()
    assert_fits(page.get_by_text("No voices yet"))
    page.get_by_role("link", name="Audit").click()
    assert_fits(page.locator(".audit-event").first)
    page.get_by_role("link", name="Account").click()
    assert_fits(page.get_by_role("table"))


def test_ten_hours_need_few_nodes(page, show):
    def assert_light():
        assert page.locator("*").count() < MOST_NODES

    show(ten_hours(), duration=TEN_HOURS)
    expect(page.locator(".legend")).to_contain_text("99,996 words")
    assert_light()
    page.evaluate("scrollTo(0, document.body.scrollHeight / 2)")
    expect(page.locator(".stamp", has_text=re.compile("^(4:5|5:0).:..$")).first).to_be_attached()
    assert_light()
    page.get_by_role("searchbox").fill("the")
    expect(page.locator(".tally")).to_have_text(re.compile(r"1 of \d\d,\d\d\d"))
    assert_light()
    page.get_by_role("searchbox").fill("cafe closed")
    expect(page.locator("mark.current").first).to_be_in_viewport()
    expect(page.locator(".stamp").last).to_have_text("9:59:56")
    page.get_by_role("group", name="Transcript").press("Home")
    expect(page.locator("#word-0.cursor")).to_be_in_viewport()
    assert_light()


def test_a_ticket_that_runs_out_is_replaced(page, farm, tenant, visit, tmp_path, refusals):
    refusals.append(401)
    # So large that the browser has not fetched its end.
    sound = media.join(media.silence(200), media.speech())
    path = media.write_audio(tmp_path / "late.wav", sound, rate=96_000, layout="stereo")
    job, issued = finished(tenant, path), []

    def shorten(route):
        """The page is told the usual expiry, as it would be if its clock were wrong."""
        with farm.inside.database.transaction() as session:
            key_id = tenants.get_key(session, tenant.key).id
            issued.append(tenants.issue_ticket(session, key_id, job, 4))
        route.fulfill(json={"ticket": issued[0][0], "expires_at": "2100-01-01T00:00:00Z"})

    page.route("**/v1/tickets", shorten, times=1)
    visit(f"jobs/{job}")
    button(page, "Play").click()
    wait_for(lambda: audio(page, "currentTime") > 0)
    first = audio(page, "src")
    assert issued[0][0] in first
    wait_for(lambda: tenant.http.head(first).status_code == 401)
    word(page, "river").click()
    wait_for(lambda: audio(page, "src") != first)
    start = start_of(tenant, job, "river")
    wait_for(lambda: audio(page, "currentTime") > start + 0.2)
    assert page.locator("audio").evaluate("a => a.played.start(a.played.length - 1)") == (
        pytest.approx(start, abs=0.1)
    )

    # With a clock that is right, the ticket is replaced before it is refused.
    button(page, "Pause").click()
    page.clock.set_fixed_time("2100-01-01T00:00:00Z")
    with page.expect_request("**/v1/tickets"):
        word(page, "morning").click()
    wait_for_player_at(page, start_of(tenant, job, "morning"))
    assert audio(page, "paused")


def test_a_transcript_is_usable_without_its_sound(page, tenant, visit, tmp_path):
    path = tmp_path / "call.raw"
    path.write_bytes(media.speech().tobytes())
    visit(f"jobs/{finished(tenant, path, encoding='pcm_s16le', sample_rate=16000)}")
    expect(page.get_by_text("This browser cannot play the recording")).to_be_visible()
    expect(button(page, "Play")).to_be_disabled()
    word(page, "river").click()
    expect(page.locator(".spoken")).to_have_text(re.compile("river"))


@pytest.fixture
def microphone(page):
    """Allows it, and gives a function that tells whether the page holds it."""
    page.context.grant_permissions(["microphone"])
    page.add_init_script("""{
        const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        window.tracks = [];
        navigator.mediaDevices.getUserMedia = async (wanted) => {
            const media = await open(wanted);
            tracks.push(...media.getTracks());
            return media;
        };
    }""")
    return lambda: page.evaluate("tracks.some(track => track.readyState === 'live')")


@pytest.fixture
def scripted_stream(page, visit, microphone):
    """Starts the microphone, and gives the farm's end of its WebSocket."""
    sockets = []
    page.route_web_socket(re.compile("/v1/live"), lambda socket: sockets.append(socket))
    visit("live")

    def start():
        button(page, "Start the microphone").click()
        expect(page.get_by_text("Listening")).to_be_visible()
        return sockets[-1]

    return start


def tell(socket, type, **fields):
    socket.send(json.dumps({"type": type, **fields}))


def test_the_microphone_is_transcribed_by_keyboard(page, visit, microphone):
    visit("live")
    page.get_by_text("Options").click()
    page.get_by_label("Language").fill("English")
    with page.expect_websocket() as opened:
        button(page, "Start the microphone").press("Enter")
    assert re.search(r"/v1/live\?language=English&sample_rate=16000&ticket=", opened.value.url)
    expect(page.locator("span.tentative")).to_contain_text(re.compile(r"\w"))
    assert microphone()
    # Where the steps fall, and so how the model writes a word, varies with the machine's load.
    expect(page.locator(".captions")).to_contain_text("river", ignore_case=True)
    page.keyboard.press("Space")
    expect(button(page, "Start the microphone")).to_be_focused()
    assert not microphone()
    expect(page.get_by_role("log")).to_contain_text("river", ignore_case=True)
    expect(page.locator(".tentative:visible, .notice:visible")).to_have_count(0)


def test_live_text_settles_stays_text_and_outlasts_a_break(page, scripted_stream, microphone):
    page.set_viewport_size(PHONE)
    socket, closed = scripted_stream(), page.get_by_role("log").locator(".speech")
    tell(socket, "partial", settled=MARKUP, tentative=f" {MARKUP}{'x' * 200}")
    expect(page.locator(".speech .settled")).to_have_text(MARKUP)
    expect(page.locator(".speech .tentative")).to_have_css("font-style", "italic")
    assert page.locator("html").evaluate("html => html.scrollWidth <= html.clientWidth")
    lines = [MARKUP, *(f"Line {number}." for number in range(1, 30))]
    for start, text in enumerate(lines):
        tell(socket, "final", start=start, end=start + 1, text=text, language="en")
    tell(socket, "gap", start=30, end=32, reason="unreliable")
    tell(socket, "partial", settled="Half a", tentative=" thought")
    expect(closed).to_have_text(lines)
    expect(page.locator(".gap")).to_have_text("Speech that could not be made out · 2 s")
    expect(page.get_by_text("thought")).to_be_in_viewport()
    expect(button(page, "Stop the microphone")).to_be_in_viewport()
    expect(page.locator("img[src=x], b")).to_have_count(0)

    socket.close(code=1011)
    expect(page.get_by_text("The connection to the farm broke")).to_be_in_viewport()
    assert not microphone()
    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name="Live").click()
    with page.expect_download() as saved:
        button(page, "Download").click()
    assert saved.value.path().read_text().splitlines() == [*lines, "Half a thought"]
    button(page, "Clear").click()
    button(page.get_by_role("dialog"), "Clear").click()
    expect(page.get_by_text("Your words appear here")).to_be_visible()


def test_leaving_frees_the_microphone_and_signing_out_drops_the_text(
    page, tenant, scripted_stream, microphone
):
    socket, sent = scripted_stream(), []
    socket.on_message(lambda message: sent.append(message))
    page.get_by_role("link", name="Fleet").click()
    wait_for(lambda: not microphone() and '{"type":"stop"}' in sent)
    page.get_by_role("link", name="Live").click()
    expect(page.get_by_text("Finishing the last words")).to_be_visible()
    tell(socket, "final", start=0, end=1, text="Last words.", language="en")
    expect(page.get_by_role("log")).to_contain_text("Last words.")
    button(page, "Sign out").click()
    tell(socket, "final", start=1, end=2, text="And more.", language="en")
    tell(socket, "done", duration=2)
    page.get_by_label("API key").fill(tenant.key)
    page.keyboard.press("Enter")
    expect(page.get_by_text("The microphone is off")).to_be_visible()
    expect(page.get_by_role("log")).to_be_empty()


def test_a_microphone_that_is_unplugged_ends_the_stream(page, scripted_stream):
    socket = scripted_stream()
    page.evaluate("tracks[0].dispatchEvent(new Event('ended'))")
    expect(page.get_by_text("Finishing the last words")).to_be_visible()
    tell(socket, "done", duration=1)
    expect(page.get_by_role("alert")).to_contain_text("unplugged")


def test_a_farm_without_room_says_so(page, visit, microphone):
    visit("live")
    page.get_by_text("Options").click()
    page.get_by_label("Model").fill("whisper-small")
    button(page, "Start the microphone").click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("no room.*whisper-small"))
    assert not microphone()


def test_a_microphone_that_cannot_be_had_is_explained(page, visit):
    page.context.grant_permissions([])
    visit("live")
    button(page, "Start the microphone").click()
    expect(page.get_by_role("alert")).to_contain_text("The microphone is blocked")
    # The farm is on loopback, which browsers count as secure.
    page.add_init_script("Object.defineProperty(window, 'isSecureContext', { value: false })")
    page.reload()
    expect(page.get_by_text("needs a secure address")).to_be_visible()
    expect(button(page, "Start the microphone")).to_be_disabled()


@pytest.fixture
def explorer(page, tenant):
    """The API explorer, authorised, with POST /v1/jobs ready to try."""
    page.goto("/docs")
    page.get_by_role("button", name="Authorize").click()
    bearer = page.locator(".auth-container", has_text="HTTPBearer")
    bearer.get_by_role("textbox").fill(tenant.key)
    bearer.get_by_role("button", name="Apply credentials").click()
    bearer.get_by_role("button", name="Close").click()
    page.locator('.opblock-post [data-path="/v1/jobs"]').click()
    page.get_by_role("button", name="Try it out").click()
    return page


def execute(explorer):
    with explorer.expect_response("**/v1/jobs") as sent:
        explorer.get_by_role("button", name="Execute").click()
    job = sent.value.json()
    assert sent.value.status == 202, job
    expect(explorer.locator(".live-responses-table")).to_contain_text(job["id"])
    return job


def test_the_api_explorer_submits_a_file_with_no_field_to_clear(explorer, tenant):
    explorer.get_by_label("Request content type").select_option("multipart/form-data")
    explorer.locator("input[type=file]").set_input_files(SAMPLE_PATH)
    job = execute(explorer)
    assert job["options"] == tenant.client.submit(SAMPLE_PATH).options
    assert tenant.client.wait(job["id"]).status == "completed"


def test_the_api_explorers_json_needs_only_a_url(explorer, farm):
    body = explorer.locator("textarea.body-param__text")
    assert json.loads(body.input_value()).keys() == {"audio_url"}
    url = f"{farm.settings.url}/healthz"
    body.fill(json.dumps({"audio_url": url}))
    assert execute(explorer)["audio_url"] == url
