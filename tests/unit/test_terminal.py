"""Untrusted text must not inject escape sequences or bidirectional controls into a terminal."""

import io
import json
import sys

import pytest

from stenofarm.cli.commands import jobs, search
from stenofarm.cli.runs import output
from stenofarm.cli.terminal import print_stderr
from stenofarm.client import Hit, Job
from stenofarm.errors import FarmError
from stenofarm.transcript.export.subtitles.limits import CueLimits

NAME = "Zoë 字\x1b[2J\x9b2J\u202evaw.exe"
SHOWN = "Zoë 字\\u001b[2J\\u009b2J\\u202evaw.exe"


def test_a_job_is_shown_as_json_that_means_the_same(monkeypatch, capsys):
    monkeypatch.setenv("STENOFARM_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("STENOFARM_API_KEY", "key")
    monkeypatch.setattr(jobs.Client, "job", lambda *_: Job.model_construct(filename=NAME))
    jobs.show("job_0")
    printed = capsys.readouterr().out
    assert (SHOWN in printed, json.loads(printed)["filename"]) == (True, NAME)


def test_messages_are_escaped(capsys):
    print_stderr(f"{NAME}\nmore")
    assert capsys.readouterr().err == f"{SHOWN}\nmore\n"


def test_a_transcript_is_escaped_only_for_a_terminal(monkeypatch, capsys):
    transcript = io.BytesIO(NAME.encode())
    output.write(transcript, None)
    assert capsys.readouterr().out == NAME
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.write(transcript, None)
    assert capsys.readouterr().out == SHOWN


def test_a_hit_has_no_escapes_but_those_that_mark_its_match(monkeypatch, capsys):
    monkeypatch.setenv("STENOFARM_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("STENOFARM_API_KEY", "key")
    texts = {"filename": NAME, "speaker": NAME, "text": f"{NAME}\nfound"}
    hit = Hit(job_id="job_0", start=0, end=1, channel=None, highlight=(len(NAME) + 1, 99), **texts)
    monkeypatch.setattr(search.Client, "search", lambda *_, **__: iter([hit]))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    search.search(["found"])
    heading, line = capsys.readouterr().out.splitlines()
    assert heading.isprintable()
    assert line == f"  0:00.00-0:01.00  {SHOWN}: {SHOWN} \x1b[7mfound\x1b[0m"


def test_a_word_document_goes_to_a_pipe_but_not_to_a_terminal(monkeypatch, capsys):
    output.check_stdout(["docx"])
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    with pytest.raises(FarmError, match="Give -o a file"):
        jobs.transcript(job_id="job_0", format="docx", **dict.fromkeys(CueLimits.model_fields))
