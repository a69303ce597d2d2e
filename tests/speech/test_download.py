"""The real hub client, against a small hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import huggingface_hub
import pytest
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

from stenofarm.errors import PermanentError
from stenofarm.speech.download import _reporting_to, fetch_checkpoint

REPOSITORY = "someone/tuned"
SHARDS = {"a.safetensors": b"a" * 300_000, "b.safetensors": b"b" * 200_000}
NEEDED = {
    "config.json": b'{"model_type": "whisper"}',
    "generation_config.json": b"{}",
    "tokenizer.json": b"{ }",
    "model.safetensors.index.json": json.dumps({"weight_map": {s: s for s in SHARDS}}).encode(),
    **SHARDS,
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        files, path = self.server.files, self.path.partition("?")[0]
        self.server.asked.append(path)
        status, body = 404, b""
        if path == f"/api/models/{REPOSITORY}/tree/main":
            tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": n} for n in files]
            status, body = 200, json.dumps(tree).encode()
        elif path.startswith(f"/{REPOSITORY}/resolve/"):
            status, body = 200, files[path.rpartition("/")[2]]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest())
        self.send_header("X-Repo-Commit", "1" * 40)
        if status == 404:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {**NEEDED, "pytorch_model.bin": b"pickle", "vocab.json": b"{}"}
        server.asked = []
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_only_what_is_needed_is_fetched_and_only_once(hub):
    progress = []
    folder = fetch_checkpoint(REPOSITORY, lambda done, total: progress.append((done, total)))
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == NEEDED
    total = sum(map(len, NEEDED.values()))
    assert progress == sorted(progress)
    assert progress[-1] == (total, total)

    hub.asked.clear()
    assert fetch_checkpoint(REPOSITORY, None) == folder
    assert hub.asked == []


def test_an_unfinished_download_is_completed(hub):
    shard = fetch_checkpoint(REPOSITORY, None) / "b.safetensors"
    shard.resolve().unlink()
    shard.unlink()
    fetch_checkpoint(REPOSITORY, None)
    assert shard.read_bytes() == SHARDS[shard.name]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({**NEEDED, "config.json": b'{"model_type": "llama"}'}, "'llama'"),
        ({"config.json": b"{}", "tokenizer.json": b"{}", "model.bin": b""}, "no model.safetensors"),
    ],
)
def test_another_kind_of_model_is_refused_before_its_weights_are_fetched(hub, files, cause):
    hub.files = files
    with pytest.raises(PermanentError, match=cause) as refusal:
        fetch_checkpoint(REPOSITORY, None)
    assert refusal.value.code == "bad_checkpoint"
    assert not any(path.endswith((".safetensors", ".bin")) for path in hub.asked)


def test_an_unknown_name_is_unavailable(hub):
    with pytest.raises(PermanentError, match="HF_TOKEN") as refusal:
        fetch_checkpoint("someone/misspelt", None)
    assert refusal.value.code == "model_unavailable"


def test_a_hub_that_is_switched_off_is_unavailable(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(PermanentError, match="could not be downloaded") as refusal:
        fetch_checkpoint(REPOSITORY, None)
    assert refusal.value.code == "model_unavailable"


@pytest.mark.parametrize(
    "error",
    [RuntimeError("CAS Client Error: 403"), json.JSONDecodeError("Expecting value", "<html>", 0)],
    ids=["xet", "sign-in page"],
)
def test_any_failure_of_the_client_is_one_message(hub, monkeypatch, error):
    monkeypatch.setattr(huggingface_hub.HfApi, "hf_hub_download", Mock(side_effect=error))
    with pytest.raises(PermanentError, match=f"could not be downloaded: {str(error)[:15]}"):
        fetch_checkpoint(REPOSITORY, None)


def test_a_xet_transfer_reports_its_bytes_once():
    """The public hub serves weights this way, and the small hub here cannot."""
    counts = []
    rates = {"total_bytes_completion_rate": 1.0, "total_transfer_bytes_completion_rate": 1.0}
    with XetDownloadProgressReporter(
        reconstruction_desc="", total=9, log_level=0, tqdm_class=_reporting_to(counts.append)
    ) as reporter:
        for done in (4, 9):
            sizes = {"total_bytes_completed": done, "total_transfer_bytes_completed": done}
            reporter.update_progress(Mock(total_bytes=9, **sizes, **rates))
    assert counts == [4, 9]
