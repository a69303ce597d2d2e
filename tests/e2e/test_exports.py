"""Exports through the route, from a real transcript and its correction."""

from itertools import pairwise

import pytest

from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.transcript.export.format_table import FORMATS
from tests.support.exports import read_export


@pytest.fixture(scope="module")
def corrected(farm):
    """The path of a transcript whose first word is corrected, and the machine's words."""
    files = {"file": ("Réunion 会议.wav", SAMPLE_PATH.read_bytes())}
    job_id = farm.http.post("/v1/jobs", files=files).raise_for_status().json()["id"]
    words = [word for each in farm.client.result(job_id).segments for word in each.words]
    edit = {"start": words[0].start, "end": words[0].end, "text": "R&D", "speaker": "Lee, Jo"}
    revision = {"base": 0, "edits": [edit]}
    farm.http.post(f"/v1/jobs/{job_id}/revisions", json=revision).raise_for_status()
    return f"/v1/jobs/{job_id}/transcript", words


@pytest.mark.parametrize(
    "format", ["paragraphs", "docx", "csv", "words_csv", "ttml", "ass", "podcast"]
)
def test_an_export_follows_the_revision(farm, corrected, format):
    path, words = corrected
    query = {"format": format, **({"speaker_style": "none"} if FORMATS[format].has_cues else {})}
    for first, given in (("R&D", {"partial": True}), (words[0].word, {"revision": 0})):
        reply = farm.http.get(path, params=query | given).raise_for_status()
        shown = " ".join(each.text for each in read_export(reply.content, format))
        assert shown.split() == [first, *(word.word for word in words[1:])]
    suffix = FORMATS[format].suffix
    assert reply.headers["content-type"] == FORMATS[format].media_type
    assert reply.headers["content-disposition"] == (
        f'attachment; filename="R_union __{suffix}"; '
        f"filename*=UTF-8''R%C3%A9union%20%E4%BC%9A%E8%AE%AE{suffix}"
    )


def test_subtitles_start_at_a_timecode_on_frames_with_a_gap(farm, corrected):
    query = {"format": "srt", "offset": "10:00:00:00", "frame_rate": 25, "min_gap": 0.08}
    reply = farm.http.get(corrected[0], params=query | {"speaker_style": "change"})
    cues = read_export(reply.raise_for_status().content, "srt")
    assert cues[0].text == "Lee, Jo: R&D"
    assert 36000 <= cues[0].start < 36001
    assert all((time * 25).denominator == 1 for cue in cues for time in (cue.start, cue.end))
    assert min(b.start - a.end for a, b in pairwise(cues)) * 25 == 2


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("format=docx&offset=0", "offset is for subtitles"),
        ("format=csv&speaker_style=none", "speaker_style is for subtitles"),
        ("format=srt&offset=10:00:00:00", "offset: A timecode counts frames"),
        ("format=ass&frame_rate=0&offset=10:00:00:00", "frame_rate: "),
        ("format=vtt&min_gap=nan", "min_gap: "),
    ],
)
def test_a_parameter_that_cannot_apply_is_refused(farm, corrected, query, reason):
    reply = farm.http.get(f"{corrected[0]}?{query}")
    assert (reply.status_code, reply.json()["code"]) == (422, "invalid_parameter")
    assert reason in reply.text
