"""A job's options, as the API and the commands read them."""

import pytest

from stenofarm.api.jobs.form import FormReader
from stenofarm.api.jobs.submit import request_digest
from stenofarm.cli.values import read_terms
from stenofarm.errors import FarmError
from stenofarm.schemas.request import parse_request

WITH_COMMAS = ["Acme Tools, Ltd.", "2,400 Miles", "Eat, Pray, Love", "N,N-DMT", "TL;DR", "Zoë"]


@pytest.fixture(params=["command", "form file", "text"])
def hotwords(request, tmp_path):
    def read(saved):
        if request.param == "command":
            (tmp_path / "terms").write_bytes(saved.encode())
            return parse_request({"hotwords": read_terms(tmp_path / "terms")}).hotwords
        name = '; filename="terms"' if request.param == "form file" else ""
        header = f'Content-Disposition: form-data; name="hotwords"{name}'
        form = FormReader(b"edge", None)
        form.feed(f"--edge\r\n{header}\r\n\r\n{saved}\r\n--edge--\r\n".encode())
        return parse_request(form.fields).hotwords

    return read


@pytest.mark.parametrize(
    ("saved", "terms"),
    [
        ("\n".join(WITH_COMMAS), WITH_COMMAS),
        ("\ufeff# Terms\r\n" + "".join(f"- {each}\r\n" for each in WITH_COMMAS), WITH_COMMAS),
        (
            "".join(f"{each};;\n" for each in WITH_COMMAS if ";" not in each),
            [*WITH_COMMAS[:4], "Zoë"],
        ),
        ("".join(f'"{each}",\n' for each in WITH_COMMAS), WITH_COMMAS),
        ("Acme Tools, Ltd.\n2,400 Miles\n", WITH_COMMAS[:2]),
        ("Doe, Jane\nRoe, Richard\nPoe, Ed", ["Doe, Jane", "Roe, Richard", "Poe, Ed"]),
        ('"Doe, Jane"\n', ["Doe, Jane"]),
        ('"New\nYork"\nZoë', ["New York", "Zoë"]),
        ("你好，李焕英\n长津湖", ["你好，李焕英", "长津湖"]),
        ("“Zoë”\tNew York\nO’Brien", ["Zoë", "New York", "O'Brien"]),
        ("Ann, 1,250,000 Days; 737,747", ["Ann", "1,250,000 Days", "737", "747"]),
        ("a, b,\nc, d,\ne", list("abcde")),
        ("a, b, c\nd, e, f, g", list("abcdefg")),
        ("甲、乙\n丙、丁\n戊", list("甲乙丙丁戊")),
    ],
)
def test_a_list_of_hotwords_gives_the_same_terms_however_it_is_sent(hotwords, saved, terms):
    assert hotwords(saved) == terms


@pytest.mark.parametrize("hotwords", ["command", "form file"], indirect=True)
@pytest.mark.parametrize(
    ("saved", "named"),
    [
        ("Acme, Ltd.\t5\nBob\t2\nCy\t1", "only the column of terms"),
        ("Ann;1,5\nBob;2\nCy;0,5", "only the column of terms"),
        ("['Ann', 'Bob']", "JSON array"),
        ("Cast list\r\n\r\nAnn\r\nBob\r\nCy", "may be a title"),
    ],
)
def test_a_file_that_may_not_be_a_list_of_hotwords_is_refused(hotwords, saved, named):
    with pytest.raises(FarmError, match=named):
        hotwords(saved)


def test_verbatim_is_refused_for_a_translation():
    with pytest.raises(FarmError, match=r"verbatim: .*task=translate"):
        parse_request({"verbatim": "true", "task": "translate"})


def test_a_request_from_before_verbatim_keeps_its_digest():
    released = "8303f062229a934e9f653355fd5edc836c31cd3365467bae2282a5f5401d1c8e"
    assert request_digest(parse_request({"language": "en", "verbatim": False}), None) == released
    assert request_digest(parse_request({"language": "en", "verbatim": True}), None) != released
