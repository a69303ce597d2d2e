"""The times, rules, metadata and corrections that the commands read from their flags."""

import pytest
from typer.testing import CliRunner

from stenofarm.cli.main import app
from stenofarm.cli.values import format_time, parse_metadata, parse_time, read_rules
from stenofarm.errors import FarmError
from stenofarm.speech.sample import SAMPLE_PATH

TRANSCRIBE, CORRECT = ["transcribe", str(SAMPLE_PATH)], ["jobs", "correct", "job_1"]


@pytest.mark.parametrize(
    ("text", "seconds", "shown"),
    [
        ("90.5", 90.5, "1:30.50"),
        ("90:05", 5405, "1:30:05.00"),
        ("01:02:03.25", 3723.25, "1:02:03.25"),
        ("59.999", 59.999, "1:00.00"),
    ],
)
def test_a_time_is_read_in_seconds_or_with_colons(text, seconds, shown):
    assert (parse_time("--start", text), format_time(seconds)) == (seconds, shown)
    assert parse_time("--start", shown) == round(seconds, 2)


@pytest.mark.parametrize("text", ["1:75", "1:5", "1:300", "1:60:00", "10:00:00:00", "1,5", "nan"])
def test_a_time_that_may_mean_something_else_is_refused(text):
    with pytest.raises(FarmError, match="is not a time"):
        parse_time("--start", text)


def test_rules_add_up_from_flags_and_files(tmp_path):
    (path := tmp_path / "a=b.txt").write_bytes("\ufeff# Names\r\nZoe = Zoë\r\n\r\n".encode())
    many = "\n".join(f"old{n}=new" for n in range(100))
    rules = read_rules("--replace", [str(path), '{"ada": "Ada"}', many])
    assert rules[:2] == [{"from": ["Zoe"], "to": "Zoë"}, {"from": ["ada"], "to": "Ada"}]
    assert len(rules) == 102


def test_metadata_is_text_unless_it_is_given_as_json():
    assert parse_metadata(["ep=1", "q=a=b", '{"n": 2}']) == {"ep": "1", "q": "a=b", "n": 2}


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([*TRANSCRIBE, "--start=3:00", "--end=120"], "later than --start"),
        ([*TRANSCRIBE, "--replacements=rules.txt"], "no file 'rules.txt'"),
        ([*TRANSCRIBE, "--replacements=a=b", "--replacements=a=c"], "both 'b' and 'c'"),
        ([*TRANSCRIBE, "--replacements=/dev/null"], "has no rules"),
        ([*TRANSCRIBE, "--metadata=show"], "KEY=VALUE"),
        ([*TRANSCRIBE, "--format=srt", "--offset=10:00:00:00"], "--offset: .*frame rate"),
        (CORRECT, "Give changes"),
        ([*CORRECT, "--undo", "--speaker=A=Host"], "alone"),
        ([*CORRECT, "--edit=12.3=Ada"], "START-END=TEXT"),
        ([*CORRECT, "--speaker=A=Host", "--speaker=A=Guest"], "two values"),
        ([*CORRECT, "--replace=a=b", "--channel=1"], "--channel is for"),
        ([*CORRECT, "--edits-file=absent.json"], "Cannot read absent.json"),
    ],
)
def test_a_mistake_is_named_before_the_farm_is_asked(arguments, named):
    with pytest.raises(FarmError, match=named):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
