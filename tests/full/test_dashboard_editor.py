"""The job page's corrections, video and downloads, in headless Chromium against a real farm."""

import re

import av
import numpy as np
import pysubs2
import pytest
from playwright.sync_api import expect

from stenofarm.models import tenants
from stenofarm.timebase import SAMPLE_RATE
from stenofarm.transcript.export.format_table import FORMATS
from tests.support import archive, media
from tests.support.dashboard import (
    MARKUP,
    button,
    download,
    finished,
    named,
    segment,
    start_of,
    wait_for_player_at,
    word,
)
from tests.support.farm import wait_for


@pytest.fixture
def edit(farm, tenant, page, visit):
    """Opens a job that has these segments and no audio, and gives its id."""

    def open_job(*segments, query="", **columns):
        filled = [{"channel": None, "speaker": None, **each} for each in segments]
        job = archive.plant(farm, tenant.name, filled, **columns)
        visit(f"jobs/{job}{query}")
        expect(page.locator(".word").first).to_be_attached()
        return job

    return open_job


def field(page):
    return page.get_by_role("textbox", name="Correction")


def type_and_save(page, text):
    field(page).fill(text)
    page.keyboard.press("Enter")
    expect(field(page)).to_have_count(0)


def name_speaker(page, name):
    page.get_by_label("Speaker’s name").fill(name)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)


def assert_says(page, tenant, job, *sentences):
    """Checks both the page and the farm."""
    expect(page.locator(".speech")).to_have_text(list(sentences))
    assert tuple(each.text for each in tenant.client.transcript(job).segments) == sentences


def cue_texts(page):
    cues = "video => [...video.textTracks].flatMap(track => [...track.cues].map(cue => cue.text))"
    return page.locator("video").evaluate(cues)


def write_playable_video(path):
    """Writes the sample under a picture, in codecs that every build of Chromium has."""
    samples = media.speech()
    with av.open(path, "w") as container:
        video = container.add_stream("libvpx", rate=2, width=160, height=90)
        track = container.add_stream("libopus", SAMPLE_RATE, layout="mono")
        grey = av.VideoFrame.from_ndarray(np.full((90, 160, 3), 90, np.uint8), format="rgb24")
        for index in range(2 * len(samples) // SAMPLE_RATE):
            grey.pts = index
            container.mux(video.encode(grey))
        container.mux([*video.encode(None), *media.audio_packets(track, samples, 0)])
    return path


def test_a_hit_is_opened_corrected_named_and_subtitled(page, tenant, visit):
    job = finished(tenant)
    start = start_of(tenant, job, "river")
    visit("search")
    page.get_by_role("searchbox", name="Search all transcripts").fill("river")
    page.keyboard.press("Enter")
    page.locator("a.hit").click()
    expect(page.locator(".word.selected")).to_have_text(re.compile("river"))
    wait_for_player_at(page, start)

    button(page, "Edit word").click()
    type_and_save(page, "Thames")
    button(page, "Set speaker").click()
    page.get_by_label("The whole recording").check()
    name_speaker(page, "Ada")
    expect(page.locator(".party")).to_have_text(["Ada"])
    wait_for_player_at(page, start)
    assert start_of(tenant, job, "Thames") == start

    subtitles = download(page, "SubRip subtitles").path().read_text()
    cues = [cue.plaintext for cue in pysubs2.SSAFile.from_string(subtitles)]
    assert [cue for cue in cues if "Thames" in cue and cue.startswith("Ada: ")]
    assert "river" not in subtitles


def test_words_and_sentences_are_corrected_and_undone(page, tenant, edit):
    job = edit(segment("We um walk home.", 0), segment("It is late.", 3))
    word(page, "walk").dblclick()
    field(page).fill("ran")
    page.keyboard.press("Escape")
    word(page, "walk").dblclick()
    type_and_save(page, MARKUP)
    expect(page.get_by_role("group", name="Transcript")).to_be_focused()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Delete")
    assert_says(page, tenant, job, f"We {MARKUP} home.", "It is late.")
    word(page, "late").click()
    button(page, "Edit sentence").click()
    type_and_save(page, "It is very late!")
    assert_says(page, tenant, job, f"We {MARKUP} home.", "It is very late!")
    revisions = page.get_by_role("list", name="Revisions").get_by_role("listitem")
    expect(revisions).to_contain_text(["very late!", "Deleted", MARKUP, "machine’s"])
    expect(page.locator("img[src=x], b")).to_have_count(0)

    page.reload()
    button(page, "Undo").click()
    assert_says(page, tenant, job, f"We {MARKUP} home.", "It is late.")
    page.keyboard.press("Control+z")
    page.keyboard.press("Control+z")
    assert_says(page, tenant, job, "We um walk home.", "It is late.")
    expect(button(page, "Undo")).to_be_disabled()
    button(page, "Restore revision 3").click()
    assert_says(page, tenant, job, f"We {MARKUP} home.", "It is very late!")


def test_other_scripts_are_corrected_on_their_own_channel(page, tenant, edit):
    job = edit(
        segment(list("今天天气好"), 0, joint="", language="zh", channel=0),
        segment("שלום עולם", 0.1, language="he", channel=1),
        query="?t=0.46&end=0.82&channel=1",
    )
    expect(page.locator(".selected")).to_have_text(["עולם"])
    page.keyboard.press("e")
    type_and_save(page, "לכולם")
    word(page, "好").dblclick()
    field(page).fill("很好")
    for key in ("Enter", "Escape"):
        field(page).dispatch_event("keydown", {"key": key, "isComposing": True})
    expect(field(page)).to_be_editable()
    type_and_save(page, "很不错")
    word(page, "今").dblclick()
    type_and_save(page, "明")
    assert_says(page, tenant, job, "明天天气很不错", "שלום לכולם")


def test_a_sentence_without_word_times_is_corrected(page, tenant, edit):
    untimed = [segment("No word is timed.", 0, timed=False), segment("Nor here.", 3, timed=False)]
    job = edit(*untimed, stored_options={"word_timestamps": False}, query="?t=3&end=3.72")
    expect(page.locator(".selected")).to_have_text(["Nor here."])
    for text in ("Nor over here.", "Or there."):
        page.keyboard.press("e")
        type_and_save(page, text)
        assert_says(page, tenant, job, "No word is timed.", text)


def test_matches_are_replaced_everywhere(page, tenant, edit):
    job = edit(segment("Jon met Jonas and jon.", 0), segment("Gonna see Jon, Jon said.", 3))
    button(page, "Replace").click()
    page.keyboard.type("jon")
    page.get_by_label("Replace with").fill("John")
    button(page, "Replace one").click()
    button(page, "Replace all 3").click()
    assert_says(page, tenant, job, "John met Jonas and John.", "Gonna see John, John said.")
    page.get_by_role("searchbox").fill("gonna")
    page.get_by_label("Replace with").fill("going to")
    page.keyboard.press("Enter")
    assert_says(page, tenant, job, "John met Jonas and John.", "Going to see John, John said.")
    page.get_by_role("searchbox").fill("jon")
    page.get_by_label("Whole words").uncheck()
    expect(button(page, "Replace all 1")).to_be_enabled()


def test_doubtful_words_are_heard_and_corrected_by_keyboard(page, farm, tenant, edit):
    [stored] = farm.sql(
        "SELECT audio_key, audio_bytes FROM jobs WHERE id = :id", id=finished(tenant)
    )
    edit(segment("One too three for five.", 1, doubtful=["too", "for"]), **stored._asdict())
    button(page, "Next doubtful").click()
    expect(page.locator(".editing")).to_contain_text("1 of 2")
    wait_for(lambda: page.locator("audio").evaluate("a => a.played.length && a.paused"))
    wait_for_player_at(page, 1.36)
    for key, text in (("n", "for"), ("n", "too"), ("Shift+N", "for")):
        page.keyboard.press(key)
        expect(page.locator(".cursor")).to_have_text(text)
    page.keyboard.press("e")
    page.keyboard.type("four")
    page.keyboard.press("Enter")
    expect(page.locator(".word.edited")).to_have_text(["four"])
    expect(page.locator(".word.doubtful")).to_have_text(["too"])


def test_speakers_are_reassigned_renamed_and_merged(page, tenant, edit):
    def assert_parties(*parties):
        expect(page.locator(".party")).to_have_text(list(parties))

    job = edit(segment("Hello there. Hi.", 0, speaker="A"), segment("Good day.", 3, speaker="B"))
    word(page, "there").click()
    page.keyboard.press("Shift+ArrowRight")
    page.keyboard.press("s")
    expect(page.get_by_label("The 2 selected words")).to_be_checked()
    name_speaker(page, MARKUP)
    assert_parties("Speaker A", MARKUP, "Speaker B")
    page.locator(".party").last.click()
    name_speaker(page, "Guest")
    button(page, "Rename or merge Speaker A").click()
    button(page, "Guest").click()
    button(page, "Merge").click()
    assert_parties("Guest", MARKUP, "Guest")
    expect(page.locator("img[src=x], b")).to_have_count(0)
    speakers = [each.speaker for each in tenant.client.transcript(job).segments]
    assert speakers == ["Guest", MARKUP, "Guest"]


def test_a_conflict_keeps_what_was_typed(page, tenant, edit, refusals):
    refusals.append(409)
    job = edit(segment("We walk home.", 0))
    word(page, "walk").dblclick()
    field(page).fill("run")
    rival = {"base": 0, "edits": [{"start": 0, "end": 0.7, "text": "They stroll"}]}
    tenant.http.post(f"/v1/jobs/{job}/revisions", json=rival).raise_for_status()
    page.keyboard.press("Enter")
    expect(page.locator(".correction-controls")).to_contain_text("Here it says stroll")
    expect(field(page)).to_have_value("run")
    page.keyboard.press("Enter")
    assert_says(page, tenant, job, "They run home.")


def test_a_long_transcript_stays_in_place_and_is_not_read_again(page, tenant, edit):
    sentences = [segment(f"This is sentence s{n} of many.", 3 * n) for n in range(1000)]
    job = edit(*sentences, query="?t=1501.08&end=1501.44")
    expect(word(page, "s500")).to_be_in_viewport()
    reads = []
    page.on("request", lambda request: "/transcript" in request.url and reads.append(request))
    page.keyboard.press("e")
    page.evaluate("scrollBy(0, 9000)")
    expect(word(page, "s450")).to_have_count(0)
    page.evaluate("scrollBy(0, -9000)")
    top = word(page, "s499").bounding_box()["y"]
    for text, downloads in (("single", 0), ("many more words " * 20, 1)):
        type_and_save(page, text)
        assert text.strip() in tenant.client.transcript(job).segments[500].text
        expect(page.locator(".speech", has_text=text.strip())).to_be_in_viewport()
        assert word(page, "s499").bounding_box()["y"] == pytest.approx(top, abs=1)
        assert len(reads) == downloads
        page.keyboard.press("e")


def test_a_key_that_only_reads_cannot_edit(page, farm, tenant, edit):
    tenant.key = tenants.new_key()
    with farm.inside.database.transaction() as session:
        tenants.add_key(session, tenant.name, tenant.key, "read")
    edit(segment("We walk home.", 0, **named("Ada")))
    expect(page.locator("main").get_by_role("button")).to_have_text(["Download", "", ""])
    word(page, "walk").dblclick()
    page.locator(".party").click()
    for key in ("e", "s", "Delete"):
        page.get_by_role("group", name="Transcript").press(key)
    expect(page.locator("textarea, dialog")).to_have_count(0)


def test_a_video_shows_its_cues_as_they_are_corrected(page, tenant, visit, tmp_path):
    visit(f"jobs/{finished(tenant, write_playable_video(tmp_path / 'talk.webm'))}")
    expect(page.locator("video")).to_be_visible()
    wait_for(lambda: "river" in str(cue_texts(page)))
    word(page, "river").dblclick()
    type_and_save(page, "Thames")
    wait_for(lambda: "Thames" in str(cue_texts(page)))
    button(page, "Download").click()
    button(page, "Subtitle settings…").click()
    page.get_by_label("Line width").fill("12")
    button(page, "Close").click()
    wait_for(lambda: max(map(len, "\n".join(cue_texts(page)).split("\n"))) in range(1, 13))


def test_a_picture_that_cannot_be_shown_leaves_the_sound(page, tenant, visit, tmp_path):
    job = finished(tenant, media.write_video(tmp_path / "old.mp4", media.speech()), start=1.5)
    visit(f"jobs/{job}")
    button(page, "Play").click()
    wait_for(lambda: page.locator("video").evaluate("video => video.currentTime > 0"))
    expect(page.locator("video")).to_be_hidden()
    expect(page.locator(".facts")).to_contain_text("From 0:01.5 to the end")
    expect(page.locator(".gap:not(.loss)").first).to_contain_text("outside the chosen range")


def test_every_format_is_offered_and_cue_settings_are_remembered(page, edit, refusals):
    refusals.append(422)
    edit(segment("We walk home.", 1, **named("Ada")))
    button(page, "Download").click()
    labels = page.locator(".formats button:has(code)").all_text_contents()
    page.keyboard.press("Escape")
    names = {download(page, label.rsplit(".")[0]).suggested_filename for label in labels}
    assert names == {f"talk{format.suffix}" for format in FORMATS.values()}

    button(page, "Download").click()
    button(page, "Subtitle settings…").click()
    page.get_by_label("Line width").fill("1")
    button(page, "Download subtitles").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Line width")
    page.get_by_label("Line width").clear()
    page.get_by_label("Offset").fill("3600")
    page.get_by_label("Speakers").select_option("Never")
    page.reload()
    [cue] = pysubs2.SSAFile.from_string(download(page, "SubRip").path().read_text())
    assert (cue.plaintext, cue.start // 60_000) == ("We walk home.", 60)
    assert download(page, "Plain text").path().read_text() == "Ada: We walk home.\n"
