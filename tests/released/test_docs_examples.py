"""Runs the fenced examples of the Markdown files against a real farm, and follows their links.

Every example is run and must succeed, unless `NOT_RUN` or `SET_UP` lists it. The tables name an
example by its page and a piece of its text.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from stenofarm.speech.sample import SAMPLE_PATH
from tests.released.capture import connect_to_store
from tests.support.conversation import without_embedding_network
from tests.support.farm import PATIENCE_SECONDS, process, wait_for

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
RECORDINGS = {
    "stenofarm/speech/sample.wav": SAMPLE_PATH,
    "talk.wav": SAMPLE_PATH,
    "tests/voices/de.ogg": ROOT / "tests/voices/de.ogg",
}
# A server on loopback stands in for this host. An example that names any other is refused.
EXAMPLE_HOST = "https://example.com"
EXAMPLES_AT_ONCE = 4
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@dataclass(frozen=True)
class Example:
    page: Path
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"

    def matches(self, page, text):
        return self.page.name == page and text in self.code

    def lookup(self, table):
        return next((value for key, value in table.items() if self.matches(*key)), None)


@dataclass(frozen=True)
class Expect:
    """A pattern for stdout, the exit status, and code to run before and after the example."""

    prints: str = ""
    status: int = 0
    before: str = ""
    after: str = ""


@cache
def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


EXAMPLES = [
    Example(page, token.map[0] + 1, token.info, token.content)
    for page in PAGES
    for token in parse(page)
    if token.type == "fence"
]


def find(page, text):
    found = [example for example in EXAMPLES if example.matches(page, text)]
    assert len(found) == 1, f"{page} has {len(found)} examples with {text!r}, and should have one"
    return found[0]


NOT_RUN = {
    ("README.md", "make demo"): "it installs, and runs these tests",
    ("README.md", ". .venv/bin/activate"): "it needs a clone's .venv, and starts a second farm",
    ("CONTRIBUTING.md", "pre-commit install"): "it installs",
    ("tutorial.md", "make build"): "it installs",
    ("running.md", "--model whisper-base\n"): "a second farm. The tutorial's command starts ours",
    ("running.md", "--listen 0.0.0.0"): "it listens beyond loopback",
    ("running.md", "stenofarm worker"): "it needs a second machine",
    ("operations.md", "docker build"): "it needs Docker",
    ("operations.md", "infra/compose/up"): "it needs Docker",
    ("operations.md", "kubectl apply"): "it needs a cluster",
    ("operations.md", "pg_dump"): "it needs rclone and PostgreSQL's client to be installed",
    ("operations.md", "pg_restore"): "it needs those, and a second, empty deployment",
    ("gpu.md", "Quadro P400"): "it is a message, which needs that GPU",
    ("voices.md", "voices add"): "it needs the speaker networks, which the full tier has",
    ("performance.md", "benchmarks.default"): "a benchmark",
    ("performance.md", '--language en"\n'): "a benchmark",
    ("performance.md", "--accelerator nvidia"): "a benchmark on a GPU",
    ("performance.md", "benchmarks.qwen3"): "a benchmark",
    ("performance.md", "[--take-turns]"): "a benchmark",
    ("performance.md", "whisper-base --whole"): "a benchmark",
    ("performance.md", "accuracy --digits"): "a benchmark",
    ("performance.md", "--ablate"): "a benchmark",
    ("performance.md", "benchmarks.hotwords"): "a benchmark",
    ("performance.md", "benchmarks.speakers"): "a benchmark",
    ("performance.md", "benchmarks.redaction_calls"): "a benchmark",
    ("performance.md", "benchmarks.redaction_text"): "a benchmark",
    ("performance.md", "benchmarks.script"): "a benchmark",
    ("performance.md", "benchmarks.live"): "a benchmark",
    ("performance.md", "benchmarks.throughput"): "a benchmark",
    ("performance.md", "benchmarks.long"): "a benchmark",
    ("performance.md", "tests.chaos.batch"): "a benchmark",
    ("performance.md", "benchmarks.archive"): "a benchmark",
    ("performance.md", "benchmarks.isolation"): "a benchmark",
}

# The fixtures run these, and the other examples depend on their effect.
SET_UP = {
    "start": ("tutorial.md", "stenofarm up"),
    "load env": ("tutorial.md", ". farm/env"),
    "entry point": ("hotwords-and-filters.md", "[project.entry-points"),
    "filter": ("hotwords-and-filters.md", "def begin_with"),
}

CUES = r"(?s)\d --> \d.*morning train"
# `doctor` would rightly fail the farm's folder, which lacks the embedding network.
NO_SPEAKER_FOLDER = "export STENOFARM_SPEAKER_MODELS=absent"
EXPECTED = {
    ("tutorial.md", "segments[0]"): Expect(r'(?s)^completed\n.*"word":"train"'),
    ("tutorial.md", "class Receiver"): Expect(r"verified job\.completed\nThe morning train"),
    ("running.md", "-o sample.srt"): Expect(CUES, after="cat sample.srt"),
    ("running.md", "--save-audio"): Expect(
        r"(?s)morning train.*sample\.redacted\.flac", after="cat redacted/*.txt; ls redacted"
    ),
    ("running.md", "jobs list"): Expect(r"(?s)^WEBVTT.*morning train.*completed"),
    ("compatible.md", "import assemblyai"): Expect(r"morning train.* \d+$"),
    ("compatible.md", "redact_pii=True"): Expect(
        r"morning train.* http.*/audio\?ticket=\w+$",
        before=find("compatible.md", "import assemblyai").code,
    ),
    ("compatible.md", "import OpenAI"): Expect(CUES),
    ("streaming-clients.md", "import OpenAI"): Expect("morning train"),
    ("streaming-clients.md", "assemblyai.streaming"): Expect("morning train"),
    # The farm has no embedding network, so these three show what the docs say of that failure.
    # The full tier has the networks.
    ("compatible.md", "diarized_json"): Expect(
        r"unknown [\d.]+ +The morning train", before=find("compatible.md", "import OpenAI").code
    ),
    ("diarization.md", "--diarize"): Expect("morning train", status=3),
    ("diarization.md", "jobs retry"): Expect(
        before="""JOB=$(curl -s -H "$AUTH" -F file=@talk.wav -F diarize=true \
            "$STENOFARM_URL/v1/jobs" | jq -r .id)
        curl -s -H "$AUTH" "$STENOFARM_URL/v1/jobs/$JOB?wait=60" | grep diarization_failed"""
    ),
    ("forced-alignment.md", "--script"): Expect(CUES + r"(?!.*river).*Please call your mother\."),
    ("hotwords-and-filters.md", "--hotwords"): Expect("morning train"),
    ("hotwords-and-filters.md", '"suppress"'): Expect(r"(?s)^(?!.*again today).*the whether"),
    ("hotwords-and-filters.md", "no_token_twice"): Expect("morning train"),
    ("hotwords-and-filters.md", "This morning"): Expect("^This morning"),
    ("languages.md", "--language ger"): Expect(r"\b(der|die|das|und)\b"),
    ("languages.md", "--task translate"): Expect(r"\b(the|and)\b"),
    ("redaction.md", "--redact all"): Expect("morning train"),
    ("batches.md", "/v1/batches"): Expect(r'(?s)"status": "completed".*"failed": 0'),
    ("search.md", "stenofarm search"): Expect(r'(?s)sample\.wav.*morning train.*"highlight"'),
    ("corrections.md", "/revisions"): Expect("The evening train"),
    ("live.md", "stenofarm live"): Expect(r"(?s)(morning train.*){2}"),
    ("live.md", "client.live"): Expect(r"^[\d.]+ The morning train"),
    ("streaming-clients.md", "DeepgramClient"): Expect("morning train"),
    ("subtitles.md", "--max-line-width"): Expect(r"(?s)^WEBVTT.*,\d+ -->", after="cat talk.srt"),
    ("guards.md", "--verbatim"): Expect("morning train"),
    ("fleet.md", "/v1/workers"): Expect('"accelerator":"cpu"'),
    ("monitoring.md", "/metrics"): Expect("stenofarm_jobs_ended_total"),
    ("monitoring.md", "farm/logs"): Expect('"transcribe"'),
    ("services.md", "doctor"): Expect("ok +object store", before=NO_SPEAKER_FOLDER),
    ("tenants.md", "keys create"): Expect(
        r"(?s)Quality review.*newsroom\t.*\t600\t5000\t500000000000\t30\t365\n.*key\.created"
    ),
    ("tenants.md", "/v1/audit"): Expect(r"^id,at,.*\n.*,job\.submitted,key,key_"),
    ("api.md", "created_after"): Expect('"filename":"sample.wav"'),
    ("subtitles.md", "format=ttml"): Expect('begin="10:00:00'),
    ("api.md", "/v1/retention"): Expect('"audio_days":90'),
    ("api.md", "format=srt"): Expect(CUES),
    ("api.md", "audio_url"): Expect("^completed$"),
    ("api.md", "/v1/uploads"): Expect('"status":"(queued|processing)"'),
    ("api.md", "client.result"): Expect(r"[\d.]+ [\d.]+ train [\d.]+"),
    ("models.md", "doctor"): Expect("ok +model", before=NO_SPEAKER_FOLDER),
}

LISTED = [example for example in EXAMPLES if example.lookup(NOT_RUN)]
RUN = [
    example
    for example in EXAMPLES
    if example.language != "json"
    and example not in LISTED
    and not any(example.matches(*key) for key in SET_UP.values())
]


def run(language, code, **options):
    interpreters = {"sh": ["bash", "-euo", "pipefail"], "python": [sys.executable, "-P"]}
    assert language in interpreters, f"{language!r} cannot be run. List the example in NOT_RUN"
    return subprocess.run(
        [*interpreters[language], "-c", code],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
        **options,
    )


def install_filter(site):
    """Install the docs' logits filter for any process that has `site` on its path."""
    project = tomllib.loads(find(*SET_UP["entry point"]).code)["project"]
    ((group, entries),) = project["entry-points"].items()
    ((name, target),) = entries.items()
    package = site / "docs_filter-0.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: docs-filter\nVersion: 0\n")
    (package / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    (site / f"{target.partition(':')[0]}.py").write_text(find(*SET_UP["filter"]).code)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The reader's working directory."""
    folder = tmp_path_factory.mktemp("docs")
    for name, recording in RECORDINGS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(recording, folder / name)
    # By default, curl exits with 0 after an error's status.
    (folder / ".curlrc").write_text("fail-with-body\nshow-error\n")
    install_filter(folder / "site")
    return folder


@pytest.fixture(scope="module")
def web_url(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def reader_env(folder):
    """Start the tutorial's farm, and yield the variables of a shell that has run one job on it."""
    if not (shutil.which("curl") and shutil.which("jq")):
        pytest.skip("the examples need curl and jq")
    python_path = filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")])
    env = os.environ | {
        "PATH": PATH,
        "PYTHONPATH": os.pathsep.join(python_path),
        "CURL_HOME": str(folder),
        "no_proxy": "127.0.0.1",
        "STENOFARM_LIVE_SLOTS": str(EXAMPLES_AT_ONCE),
        "STENOFARM_SPEAKER_MODELS": str(without_embedding_network(folder / "speaker-networks")),
    }
    start = f"exec env {find(*SET_UP['start']).code.strip()} --port 0"
    with process(["bash", "-c", start], env, cwd=folder) as up:
        wait_for(lambda: (folder / "farm/env").exists() or up.poll() is not None)
        assert up.poll() is None, "the farm did not start"
        first_job = f"""{find(*SET_UP["load env"]).code}
            export AUTH="Authorization: Bearer $STENOFARM_API_KEY"
            JOB=$(curl -s -H "$AUTH" -F file=@talk.wav "$STENOFARM_URL/v1/jobs" | jq -r .id)
            curl -s -H "$AUTH" "$STENOFARM_URL/v1/jobs/$JOB?wait=150" >&2
            JOB=$JOB jq -n env"""
        result = run("sh", first_job, cwd=folder, env=env)
        assert result.returncode == 0, result.stderr
        variables = json.loads(result.stdout)
        make_bucket(variables)
        yield variables


def make_bucket(variables):
    """Put a recording where the examples of batches look, on the farm's own store."""
    store, _ = connect_to_store(variables)
    store.create_bucket(Bucket="shows")
    store.put_object(Bucket="shows", Key="audio/ep01.wav", Body=SAMPLE_PATH.read_bytes())


@pytest.fixture(scope="module")
def results(request, folder, reader_env, web_url):
    """Start the selected examples, a few at a time, since each spends much of its time waiting."""

    def run_example(example):
        expect = example.lookup(EXPECTED) or Expect()
        code = "\n".join([expect.before, example.code, expect.after])
        code = re.sub("whisper-(base|small)", "whisper-tiny", code).replace(EXAMPLE_HOST, web_url)
        hosts = set(re.findall(r"\w(?<!s3)://([\w.-]+)", code))
        assert hosts <= {"127.0.0.1"}, f"name {EXAMPLE_HOST}, or list the example in NOT_RUN"
        return run(example.language, code, cwd=folder, env=reader_env)

    selected = [
        item.callspec.params["example"]
        for item in request.session.items
        if item.function is test_example_does_what_its_page_says
    ]
    with ThreadPoolExecutor(EXAMPLES_AT_ONCE) as pool:
        yield {example: pool.submit(run_example, example) for example in selected}
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("example", RUN, ids=str)
def test_example_does_what_its_page_says(example, results):
    expect = example.lookup(EXPECTED) or Expect()
    result = results[example].result()
    assert result.returncode == expect.status, result.stdout + result.stderr
    assert re.search(expect.prints, result.stdout), result.stdout + result.stderr


def test_each_table_entry_names_one_example_that_is_treated_as_it_says():
    assert len({find(*key) for key in NOT_RUN}) == len(NOT_RUN)
    assert {find(*key) for key in EXPECTED} <= set(RUN)


def test_commands_in_examples_that_are_not_run_still_parse():
    """A command's flags are parsed before `--help` ends it, so an unknown one fails."""
    pattern = r"(?m)^(?:\w+=\S+ )*(stenofarm [^#\n]*)"
    commands = {line for example in LISTED for line in re.findall(pattern, example.code)}
    assert commands
    for command in sorted(commands):
        result = run("sh", f"{command} --help", env=os.environ | {"PATH": PATH})
        assert result.returncode == 0, f"{command}\n{result.stderr}"


@pytest.mark.parametrize("example", [each for each in EXAMPLES if each.language == "json"], ids=str)
def test_json_example_has_the_fields_of_a_real_transcript(example, real_fields):
    assert field_names(json.loads(example.code)) <= real_fields


@pytest.fixture(scope="module")
def real_fields(folder, reader_env):
    """The field names of a transcript that has token alternatives and a gap."""
    padded = """{ tail -c +45 talk.wav; head -c 96000 /dev/zero; } >padded.pcm
        stenofarm transcribe padded.pcm --encoding pcm_s16le --sample-rate 16000 \
            --channel-count 1 --top-logprobs 2 --format json"""
    result = run("sh", padded, cwd=folder, env=reader_env)
    assert result.returncode == 0, result.stderr
    return field_names(json.loads(result.stdout))


def field_names(value):
    if isinstance(value, dict):
        return set(value) | field_names(list(value.values()))
    return set().union(*map(field_names, value)) if isinstance(value, list) else set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_and_anchors_resolve(page):
    links = [
        child.attrs.get("href") or child.attrs["src"]
        for token in parse(page)
        for child in token.children or ()
        if child.type in ("link_open", "image")
    ]
    assert [link for link in links if not resolves(page, urlsplit(link))] == []


def resolves(page, url):
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    return target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))


def anchors(page):
    """Return the anchors that GitHub makes of a page's headings."""
    tokens = parse(page)
    titles = [
        "".join(child.content for child in tokens[index + 1].children)
        for index, token in enumerate(tokens)
        if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
