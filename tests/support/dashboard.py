"""Transcripts to show in the dashboard, and ways to work its pages in a browser."""

from itertools import cycle, islice

import pytest

from stenofarm.speech.sample import SAMPLE_PATH, SAMPLE_TEXT
from tests.support.farm import wait_for

PATIENCE_MS = 60_000
DESKTOP = {"width": 1280, "height": 720}
PHONE = {"width": 375, "height": 700}
MARKUP = "<img src=x onerror=alert(1)><b>&amp;"
TEN_HOURS = 36_000
MOST_NODES = 3000
# No worker of this kind ever comes, so such a job waits.
STUCK = {"accelerator": "metax"}


def segment(words, start, *, joint=" ", pace=0.36, doubtful=(), timed=True, **fields):
    words = words.split() if isinstance(words, str) else words
    times = [round(start + index * pace, 3) for index in range(len(words) + 1)]
    listed = [
        {"word": word, "start": begin, "end": end, "confidence": 0.2 if word in doubtful else 0.9}
        for word, begin, end in zip(words, times, times[1:], strict=False)
    ]
    return {
        **{"start": start, "end": times[-1], "text": joint.join(words), "language": "en"},
        **{"avg_logprob": -0.1, "no_speech_prob": 0, "words": listed if timed else [], **fields},
    }


def named(name):
    return {"speaker": name, "speaker_named": True}


def ten_hours():
    said = cycle(SAMPLE_TEXT.split())
    segments = [segment(list(islice(said, 10)), index * 3.6) for index in range(9999)]
    return [*segments, segment("And that is the café closed.", TEN_HOURS - 3.6)]


def finished(tenant, path=SAMPLE_PATH, **options):
    return tenant.client.wait(tenant.client.submit(path, **options).id).id


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def word(page, text):
    return page.locator(".word", has_text=text)


def audio(page, name):
    return page.locator("audio").evaluate("(audio, name) => audio[name]", name)


def wait_for_player_at(page, seconds):
    def is_there():
        is_settled = audio(page, "readyState") > 1 and not audio(page, "seeking")
        return is_settled and audio(page, "currentTime") == pytest.approx(seconds, abs=0.002)

    wait_for(is_there, PATIENCE_MS / 1000)


def start_of(tenant, job, text):
    words = [each for part in tenant.client.transcript(job).segments for each in part.words]
    return [each.start for each in words if text in each.word][-1]


def download(page, item):
    button(page, "Download").click()
    with page.expect_download() as event:
        page.get_by_role("button", name=item).click()
    return event.value
