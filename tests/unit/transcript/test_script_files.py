"""Scripts and hotwords as people save them, through the command line and through a form."""

import re
import unicodedata

import pytest

from stenofarm.api.jobs.form import FormReader
from stenofarm.cli.values import read_terms, read_text
from stenofarm.errors import FarmError
from stenofarm.schemas.request import parse_request
from stenofarm.transcript.script_alignment.paragraphs import find_paragraphs

PARAGRAPHS = ["Zoë walked along the river.", "1984", "Tom & Ann <3 went home."]
CLEAN = "\n\n".join(PARAGRAPHS)
SUBRIP = """1
00:00:01,000 --> 00:00:03,000
{\\an8}Zoë walked
<i>along</i> the <font color="red">river.</font>

2
00:00:04,000 --> 00:00:05,000
1984
3
00:00:06,000 --> 00:00:07,000
Tom & Ann <3 went home.
"""
WEBVTT = """WEBVTT - A walk
Language: en

NOTE checked
twice

STYLE
::cue { color: red }

opening
00:01.000 --> 00:03.000 align:start
<v Ann>Zoë <00:02.000><c.loud>walked</c>
along the river.

00:04.000 --> 00:05.000
1984

00:06.000 --> 00:07.000
Tom &amp; Ann &lt;3 went home.
"""
TERMS = ["Zoë", "New York", "O'Brien"]


@pytest.fixture(params=["command", "form"])
def read(request, tmp_path):
    def by_command(name, content):
        (path := tmp_path / "saved.txt").write_bytes(content)
        return {name: (read_terms if name == "hotwords" else read_text)(path)}

    def by_form(name, content):
        form = FormReader(b"edge", None)
        header = f'Content-Disposition: form-data; name="{name}"; filename="saved.txt"'
        form.feed(b"--edge\r\n%b\r\n\r\n%b\r\n--edge--\r\n" % (header.encode(), content))
        return form.fields

    def read(name, content):
        content = content.encode() if isinstance(content, str) else content
        fields = (by_command if request.param == "command" else by_form)(name, content)
        return getattr(parse_request(fields), name)

    return read


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", " \r\n") + "\r\n\x1a",
        CLEAN.replace("\n\n", "\r"),
        unicodedata.normalize("NFD", CLEAN).replace(" ", "\xa0\t"),
        CLEAN.replace("along", "a\xadlo\u200bng").replace(" the", "\nthe"),
        f"```text\n\x1b[32m{CLEAN}\x1b[0m\n```",
        SUBRIP,
        "\ufeff" + WEBVTT.replace("\n", "\r\n"),
    ],
)
def test_a_script_gives_the_same_paragraphs_however_it_was_saved(read, saved):
    assert list(find_paragraphs(read("script", saved))) == PARAGRAPHS


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffZoë, New\xa0York; O'Bri\xaden\r\n",
        'sep=,\r\n"Zoë",\r\n"",\r\n"New York",\r\n"O\'Brien",\r\n',
        "# People\n- Zoë\n* New York\n\n• O'Brien\nZoë",
        "1. Zoë\n2. New York\n3. O'Brien",
        '```json\n// People\n[\n  "Zoë",\n  "New York", "O\'Brien",\n]\n```',
    ],
)
def test_hotwords_are_the_same_however_they_were_saved(read, saved):
    assert read("hotwords", saved) == TERMS


def test_hotwords_keep_the_marks_that_belong_to_them(read):
    terms = ["10,000 Maniacs", "C#", "#MeToo", "[laughter]", "1. FC Köln", '12" single']
    saved = "\n".join(['"Smith, John"', *terms, '"The ""Boss"""'])
    assert read("hotwords", saved) == ["Smith, John", *terms, 'The "Boss"']


@pytest.mark.parametrize(
    "given",
    [
        "Ann,Bob\nCy,Di\nEd,Flo",
        "Ann\n[\n{'Bob'}\n[]",
        '["Ann", Bob',
        "Ann\n[1]",
        "# 1 Fan, 737,747; 1. FC Köln",
        "O'Brien，Bob Lee、New York",
        "A\0B\0C",
        r"{\rtf1 Ann}",
    ],
)
def test_the_api_takes_any_text_as_the_terms_between_its_separators(given):
    terms = [" ".join(term.replace("\0", " ").split()) for term in re.split("[,;，、\n]", given)]
    assert parse_request({"hotwords": given}).hotwords == terms


def test_a_list_that_is_quoted_whole_is_still_a_list():
    assert parse_request({"hotwords": '"Ann, Bob"'}).hotwords == ["Ann", "Bob"]


def test_a_hotwords_file_may_have_comments_tabs_and_curly_quotes(read):
    assert read("hotwords", "# People\n“Zoë”\tNew York\n// More\nO’Brien") == TERMS


@pytest.mark.parametrize(
    "saved",
    ['["Zoë" "Ann"]', "['Zoë']", '{"terms": ["Zoë"]}', pytest.param("[" * 10**5, id="deep")],
)
def test_a_hotwords_file_of_broken_json_is_refused(read, saved):
    with pytest.raises(FarmError, match="JSON array"):
        read("hotwords", saved)


def test_what_may_be_a_title_is_refused(read):
    terms = "\n".join(TERMS)
    with pytest.raises(FarmError, match="'Cast list' may be a title"):
        read("hotwords", f"Cast list\n\n{terms}\n")
    assert read("hotwords", f"# Cast list\n\n{terms}\n") == TERMS
    assert read("hotwords", f"Ann\n\n{terms}\n") == ["Ann", *TERMS]


def test_a_file_of_hotwords_and_weights_is_refused(read):
    with pytest.raises(FarmError, match="only the column of terms"):
        read("hotwords", 'Zoë,5\n"Smith, John",2\nAnn,\n')


@pytest.mark.parametrize("name", ["script", "hotwords"])
@pytest.mark.parametrize("saved", ["Zoë".encode("cp1252"), "Ann".encode("utf-16")])
def test_what_is_not_utf8_is_refused_with_the_way_out(read, name, saved):
    with pytest.raises(FarmError, match=r"UTF-8\. Save it as that"):
        read(name, saved)


@pytest.mark.parametrize("name", ["script", "hotwords"])
@pytest.mark.parametrize("saved", [b"A\0n\0n\0", rb"{\rtf1 Ann}"])
def test_what_only_passes_for_plain_text_is_refused(read, name, saved):
    with pytest.raises(FarmError, match=r"UTF-8\. Save it as that"):
        read(name, saved)


def test_a_script_without_words_is_refused(read):
    with pytest.raises(FarmError, match="no words"):
        read("script", "* * *\n")
