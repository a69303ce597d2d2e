"""Search and corrections, through the API."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from stenofarm.errors import FarmError
from stenofarm.models import audit, corrections, jobs, search
from stenofarm.schemas.archive import RevisionRequest
from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.text.folding import search_tokens
from tests.support.archive import plant, segment, wait_until_indexed
from tests.support.farm import wait_for

SCRIPTS = [
    segment(0, "«ПРИВЕТ, Ёжик!» said Zoë’s STRASSE café."),
    segment(10, "我們|研究|人工|智能，|和|GPU。"),
    segment(20, "שָׁלוֹם עולם 서울에서 नमस्ते दुनिया"),
    # It crosses from one passage into the next.
    segment(29, "To be, or not to be: that is the whole long question here."),
    segment(3000, "Without word times.", with_words=False),
]
TALK = [
    segment(1, "Welcome to the show, Chivon.", "A"),
    segment(29.2, "Thanks for having me here.", "B"),
    segment(200, "Goodbye, Chivon.", "C"),
]
CALL = [segment(1, "How can I help?", channel=0), segment(1.2, "My bill is wrong.", channel=1)]


@pytest.fixture(scope="module")
def tenant(farm):
    return farm.tenant()


@pytest.fixture(scope="module")
def planted(farm, tenant):
    """Jobs as an earlier release left them. They are planted at once, to wait only once."""
    ids = {
        name: plant(farm, tenant.name, TALK)
        for name in ("edit", "speakers", "rules", "race", "bad")
    }
    ids["scripts"], ids["call"] = (plant(farm, tenant.name, each) for each in (SCRIPTS, CALL))
    wait_until_indexed(tenant.http)
    return ids


def hits(tenant, q, **more):
    return tenant.http.get("/v1/search", params={"q": q, **more}).raise_for_status().json()["hits"]


def starts(tenant, q, job):
    return [hit["start"] for hit in hits(tenant, q, job_id=job)]


def post(tenant, job, base, *edits, **more):
    spans = [dict(zip(("start", "end", "text"), e, strict=False)) for e in edits]
    return tenant.http.post(
        f"/v1/jobs/{job}/revisions", json={"base": base, "edits": spans, **more}
    )


def read(tenant, job, **query):
    return tenant.http.get(f"/v1/jobs/{job}/transcript", params={"format": "txt", **query}).text


@pytest.mark.parametrize(
    ("q", "start", "matched"),
    [
        ("привет ежик", 0, "«ПРИВЕТ, Ёжик!»"),
        ("zoe's Straße CAFE", 1.2, "Zoë’s STRASSE café."),
        ("人工智能", 10.8, "人工智能，"),
        ("我们", 10, "我們"),
        ("究", 10.4, "研究"),
        ("和ＧＰＵ", 11.6, "和GPU。"),
        ("שלום עולם", 20, "שָׁלוֹם עולם"),
        ("서울", 20.8, "서울에서"),
        ("दुनिया", 21.6, "दुनिया"),
        ('"to be or not to be"', 29, "To be, or not to be:"),
        ("or not to be that is the whole long question", 29.8, None),
        ("word times", 3000, "Without word times."),
    ],
)
def test_a_phrase_is_found_whatever_its_case_and_script(tenant, planted, q, start, matched):
    (hit,) = hits(tenant, q)
    assert (hit["job_id"], hit["start"]) == (planted["scripts"], start)
    assert matched in (None, hit["text"][slice(*hit["highlight"])])


@pytest.mark.parametrize("q", ["be to", "quest", "智人", "दुन", "help my", "a' OR 1=1 --", "%a\0"])
def test_what_was_not_said_is_not_found(tenant, planted, q):
    assert hits(tenant, q) == []


def test_another_tenant_finds_and_corrects_nothing(farm, planted):
    other, job = farm.tenant(), planted["scripts"]
    assert hits(other, "to be") == hits(other, "to be", cursor=f"{job}.0.0") == []
    assert other.http.get("/v1/search", params={"q": "be", "job_id": job}).status_code == 404
    assert post(other, job, 0, (0, 1, "x")).status_code == 404
    assert other.http.get(f"/v1/jobs/{job}/revisions").status_code == 404


def test_pages_have_every_hit_once_by_either_plan(farm, monkeypatch):
    tenant, chance, said = farm.tenant(), random.Random(0), []
    for _ in range(3):
        texts = [chance.choices(["a", "b", "c", "d"], [60, 30, 5, 1], k=10) for _ in range(60)]
        segments = [segment(n * 12, " ".join(each)) for n, each in enumerate(texts)]
        job = plant(farm, tenant.name, segments)
        said[:0] = [(job, w["start"], w["word"]) for each in segments for w in each["words"]]
    wait_until_indexed(tenant.http)
    monkeypatch.setattr(search, "FIRST_BUDGET", 2)
    monkeypatch.setattr(search, "MAX_FALSE_CANDIDATES", 2)
    for phrase in map(search_tokens, ("c", "d", "c b c", "b b b b b", "d d d")):
        expected = [
            said[at][:2]
            for at in range(len(said))
            if [(job, word) for job, _, word in said[at : at + len(phrase)]]
            == [(said[at][0], token) for token in phrase]
        ]
        found, start = [], None
        while True:
            with farm.inside.database.transaction() as session:
                page, start = search.find_hits(session, tenant.name, phrase, 7, start)
            found += [(hit.job_id, hit.start) for hit in page]
            if start is None:
                break
        assert found == expected
    first = tenant.http.get("/v1/search?q=a&limit=3").json()
    second = hits(tenant, "a", limit=3, cursor=first["next_cursor"])
    assert first["hits"] + second == hits(tenant, "a", limit=6)


def test_a_job_is_found_as_it_completes_and_leaves_no_words_when_deleted(farm, echo):
    tenant = farm.tenant()
    job = tenant.client.submit(SAMPLE_PATH, model=echo.model).id
    word = tenant.client.result(job).segments[0].words[0]
    assert starts(tenant, word.word, job)[0] == word.start
    assert post(tenant, job, 0, (word.start, word.end, "Typed")).status_code == 201
    events = [(event.action, event.detail) for event in tenant.client.audit(job_id=job)]
    assert events[:2] == [("transcript.corrected", "revision 1"), ("transcript.read", "search")]
    tenant.client.delete(job)
    assert hits(tenant, "typed") == []
    for table in ("passages", "revisions", "word_changes"):
        assert farm.sql(f"SELECT 1 FROM {table} WHERE job_id = :job", job=job) == []


def test_corrections_outlive_a_transcript_that_is_lost_and_built_again(farm, echo):
    tenant = farm.tenant()
    job = tenant.client.submit(SAMPLE_PATH, model=echo.model).id
    word = tenant.client.result(job).segments[0].words[0]
    post(tenant, job, 0, (word.start, word.end, "Typed")).raise_for_status()
    before = read(tenant, job)
    farm.inside.storage.delete_under(f"jobs/{job}/transcripts/")
    tenant.client.wait(tenant.client.retry(job).id)
    assert (read(tenant, job), starts(tenant, "typed", job)) == (before, [word.start])


def test_exports_search_and_dialects_follow_the_newest_revision(tenant, planted):
    job = planted["edit"]
    # The second is the first word of a passage, and the third lies where there is no passage.
    made = post(tenant, job, 0, (2.6, 2.9, "Siobhan."), (30, 30.3, "inviting"), (100, 101, "Aha."))
    assert (made.status_code, made.json()["revision"], made.json()["undo"]) == (201, 1, 0)
    assert post(tenant, job, 1, (100, 101, "Oho.")).json()["undo"] == 1
    assert "Siobhan." in read(tenant, job, format="srt")
    assert "Oho." in tenant.http.get(f"/v2/transcript/{job}").json()["text"]
    assert "Aha." in read(tenant, job, revision=1)
    assert "inviting" not in read(tenant, job, revision=0)
    queries = "siobhan", "chivon", "thanks for inviting", "for having", "oho", "aha"
    assert [starts(tenant, q, job) for q in queries] == [[2.6], [200.4], [29.2], [], [100], []]

    assert post(tenant, job, 2, restore=0).json()["undo"] == 2
    assert read(tenant, job) == read(tenant, job, revision=0)
    assert [starts(tenant, q, job) for q in queries] == [[], [2.6, 200.4], [], [29.6], [], []]
    assert post(tenant, job, 3, restore=2).json()["undo"] == 1
    assert post(tenant, job, 4, restore=1).json()["undo"] == 0
    assert post(tenant, job, 5, (1, 1.3, "Hello")).json()["undo"] == 5
    assert [starts(tenant, q, job) for q in ("hello to", "aha", "oho")] == [[1], [100], []]
    page = tenant.http.get(f"/v1/jobs/{job}/revisions?cursor=1&limit=2").json()
    assert ([r["restore"] for r in page["revisions"]], page["next_cursor"]) == ([None, 0], "3")
    assert tenant.client.job(job).revision == 6


def test_spelling_rules_replace_everywhere(tenant, planted):
    job, rules = planted["rules"], {"chivon": "Siobhan Ní", "for having me": "for having us"}
    assert post(tenant, job, 0, replacements=rules).json()["replaced"] == 3
    assert tenant.client.transcript(job).text == (
        "Welcome to the show, Siobhan Ní. Thanks for having us here. Goodbye, Siobhan Ní."
    )
    assert starts(tenant, "siobhan ni", job) == [2.6, 200.4]


def test_speakers_are_renamed_swapped_merged_and_reassigned(tenant, planted):
    job = planted["speakers"]

    def speakers_after(base, **body):
        tenant.http.post(
            f"/v1/jobs/{job}/revisions", json={"base": base, **body}
        ).raise_for_status()
        return [line.partition(":")[0] for line in read(tenant, job).splitlines()]

    assert speakers_after(0, speakers={"A": "Host", "B": "A"}) == ["Host", "Speaker A", "Speaker C"]
    assert speakers_after(1, speakers={"A": "Host", "Host": "Ann"}) == ["Ann", "Host", "Speaker C"]
    assert speakers_after(2, speakers={"C": "Ann"}) == ["Ann", "Host", "Ann"]
    edits = [{"start": 30.4, "end": 200.3, "speaker": "B"}]
    assert speakers_after(3, edits=edits) == ["Ann", "Host", "Speaker B", "Speaker B", "Ann"]
    assert speakers_after(4, speakers={"Ann": "Bo", "B": "Cy"}) == ["Bo", "Host", "Cy", "Cy", "Bo"]
    assert [hit["speaker"] for hit in hits(tenant, "goodbye", job_id=job)] == ["Cy"]


def test_an_edit_keeps_to_its_channel(tenant, planted):
    job, edit = planted["call"], {"start": 1.6, "end": 2.3, "text": "order is"}
    unsure = post(tenant, job, 0, edits=[edit])
    assert (unsure.status_code, "`channel`" in unsure.text) == (422, True)
    post(tenant, job, 0, edits=[edit | {"channel": 1}]).raise_for_status()
    assert read(tenant, job) == "Channel 0: How can I help?\nChannel 1: My order is wrong.\n"
    assert [hit["channel"] for hit in hits(tenant, "my order is wrong")] == [1]


def test_of_edits_on_one_base_only_one_is_taken(tenant, planted):
    job = planted["race"]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda n: post(tenant, job, 0, (1, 1.3, f"Try{n}")), range(4)))
    statuses = [reply.status_code for reply in replies]
    assert sorted(statuses) == [201, 409, 409, 409]
    assert replies[statuses.index(409)].json()["code"] == "stale_revision"
    assert f"Try{statuses.index(201)} to the show" in read(tenant, job)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "give `edits`"),
        ({"edits": [{"start": 2, "end": 1, "text": "x"}]}, "before `start`"),
        ({"edits": [{"start": 1, "end": 2}]}, "give `text`"),
        ({"edits": [{"start": 1, "end": 2, "txt": "x"}]}, "edits.0.txt"),
        ({"edits": [{"start": 900, "end": 901, "text": "x"}]}, "after the recording's end"),
        ({"edits": [{"start": 50, "end": 51, "text": ""}]}, "no word"),
        ({"edits": [{"start": 1, "end": 2, "text": "x", "channel": 0}]}, "downmixed"),
        ({"edits": [{"start": n, "end": 3, "text": "x"} for n in (1, 2)]}, "overlaps edits.0"),
        ({"edits": [{"start": 1, "end": 2, "text": "x"}], "speakers": {"Z": "Zoe"}}, "no speaker"),
        ({"speakers": {"A": " "}}, "blank"),
        ({"replacements": {"Chiv": "x"}}, "change no word"),
        (
            {"edits": [{"start": 1, "end": 2, "speaker": f"S{n}"} for n in range(201)]},
            "200 speakers",
        ),
        ({"restore": 1, "edits": None}, "no revision 1"),
    ],
)
def test_a_bad_correction_names_its_cause_and_changes_nothing(tenant, planted, body, cause):
    reply = post(tenant, planted["bad"], 0, **body)
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True)
    assert tenant.client.job(planted["bad"]).revision == 0


def test_a_correction_stops_at_the_limit_of_what_a_job_stores(farm, planted, monkeypatch):
    monkeypatch.setattr(corrections, "MAX_STORED_BYTES", 2000)
    with farm.inside.database.transaction() as session:
        job = jobs.find(session, planted["bad"])
    request = RevisionRequest(base=0, replacements={"chivon": "中" * 200})
    with pytest.raises(FarmError, match="may take 2000 bytes"):
        corrections.correct(farm.inside.database, job, audit.OPERATOR, request)


def test_a_transcript_that_is_missing_holds_up_no_other(farm):
    tenant = farm.tenant()
    kept, lost = plant(farm, tenant.name, TALK), plant(farm, tenant.name, TALK)
    farm.inside.storage.delete_under(f"jobs/{lost}/")
    # A correction does not wait for the job's turn.
    assert post(tenant, kept, 0, (1, 1.3, "Hello")).status_code == 201
    wait_for(lambda: farm.sql("SELECT 1 FROM tasks WHERE job_id = :job AND parked", job=lost))
    page = tenant.http.get("/v1/search?q=goodbye").json()
    assert ([hit["job_id"] for hit in page["hits"]], page["unindexed_jobs"]) == ([kept], 1)
    tenant.client.delete(lost)
