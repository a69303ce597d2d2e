"""Untrusted text must not inject escape sequences or bidirectional controls into a terminal."""

import io
import json
import sys

from stenofarm.cli.batch import output
from stenofarm.cli.commands import jobs
from stenofarm.cli.terminal import print_stderr
from stenofarm.schemas.responses import Job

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
