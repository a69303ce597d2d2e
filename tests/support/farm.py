"""Real farms for tests, and a web server that plays the rest of the world."""

import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import httpx2
import psutil
from sqlalchemy import text

from stenofarm.client import Client
from stenofarm.farm import Farm
from stenofarm.local.supervisor import parent_death_hook, stenofarm_command
from stenofarm.local.temporary_farm import read_env
from stenofarm.models import tenants
from stenofarm.settings import PREFIX, Settings, variable

PATIENCE_SECONDS = 180


def wait_for(condition, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def environment(base=None, **settings):
    """A worker has one live slot, however fast this machine is."""
    given = {variable(name): str(value) for name, value in settings.items()}
    return {variable("live_slots"): "1", **os.environ, **(base or {}), **given}


def run(*arguments, env=None, **options):
    command = stenofarm_command(*map(str, arguments))
    return subprocess.run(command, env=env, capture_output=True, text=True, **options)


@contextmanager
def process(command, env, **options):
    child = subprocess.Popen(
        command, env=env, preexec_fn=parent_death_hook(signal.SIGINT), **options
    )
    try:
        yield child
    finally:
        child.send_signal(signal.SIGCONT)
        child.send_signal(signal.SIGINT)
        child.wait(PATIENCE_SECONDS)


def is_gone(child: psutil.Process):
    try:
        return not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class RunningFarm:
    def __init__(self, up: subprocess.Popen, data: Path, base_env):
        self.up, self.data = up, data
        self.variables = read_env(data / "env")
        self.env = {**base_env, **self.variables}
        self.settings = Settings(
            **{name.removeprefix(PREFIX).lower(): value for name, value in self.variables.items()}
        )
        self.inside = Farm(self.settings)
        self.client = Client(self.settings.url, self.settings.api_key)
        self.http = self.http_as(self.settings.api_key)

    def http_as(self, key):
        return httpx2.Client(
            base_url=self.settings.url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=PATIENCE_SECONDS,
            trust_env=False,
        )

    def tenant(self):
        """A new tenant, with its `name`, `key`, `secret` and an `http` client."""
        name, key = f"t{uuid4().hex}", tenants.new_key()
        with self.inside.database.transaction() as session:
            secret = tenants.ensure_tenant(session, name).webhook_secret
            tenants.add_key(session, name, key)
        client = Client(self.settings.url, key)
        return SimpleNamespace(
            name=name, key=key, secret=secret, http=self.http_as(key), client=client
        )

    def sql(self, statement, **values):
        with self.inside.database.transaction() as session:
            result = session.execute(text(statement), values)
            return result.all() if result.returns_rows else None

    def unfinished_objects(self, prefix="jobs/"):
        storage = self.inside.storage
        listing = storage.client.list_multipart_uploads(Bucket=storage.bucket, Prefix=prefix)
        return [item["Key"] for item in listing.get("Uploads", [])]

    def upload(self, content: bytes, name="talk.wav", headers=None, **fields):
        files = {"file": (name, content)}
        return self.http.post("/v1/jobs", data=fields, files=files, headers=headers)

    def objects(self, prefix="jobs/"):
        storage = self.inside.storage
        listing = storage.client.list_objects_v2(Bucket=storage.bucket, Prefix=prefix)
        return [item["Key"] for item in listing.get("Contents", [])]

    def descendants(self):
        return psutil.Process(self.up.pid).children(recursive=True)

    def child(self, *words):
        """The supervised process whose command has these words."""
        children = psutil.Process(self.up.pid).children()
        return next(c for c in children if all(word in " ".join(c.cmdline()) for word in words))

    def close(self):
        self.http.close()
        self.client.close()
        self.inside.close()


@contextmanager
def running_farm(data: Path, *options, **settings):
    env = environment(**settings)
    command = stenofarm_command("up", "--data", str(data), "--port", "0", *options)
    # A farm that was killed leaves its file behind.
    (data / "env").unlink(missing_ok=True)
    with process(command, env) as up:
        wait_for(lambda: (data / "env").exists() or up.poll() is not None)
        assert up.poll() is None, "the farm did not start"
        farm = RunningFarm(up, data, env)
        try:
            yield farm
        finally:
            farm.close()


class MockWebServer:
    """Serves `pages`, follows `redirects`, and records posts after refusing `refusals` of them.

    A path in `handlers` is answered by its function, which gets the request's handler.
    """

    def __init__(self):
        self.pages, self.redirects, self.gets, self.posts, self.refusals = {}, {}, [], [], 0
        self.handlers, self.puts, self.closed = {}, [], threading.Event()
        web = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                web.gets.append(self.path)
                if self.path in web.handlers:
                    web.handlers[self.path](self)
                elif self.path in web.redirects:
                    self.answer(302, Location=web.redirects[self.path])
                elif self.path in web.pages:
                    self.answer(200, web.pages[self.path])
                else:
                    self.answer(404)

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if self.path in web.handlers:
                    web.handlers[self.path](self)
                    return
                web.posts.append((dict(self.headers), body))
                self.answer(500 if len(web.posts) <= web.refusals else 204)

            def do_PUT(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                web.puts.append((dict(self.headers), body))
                self.answer(204)

            def answer(self, status, body=b"", **headers):
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, *_):
                """The farm hangs up on some answers, as it should."""

        self.server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def drip(self, request, start=b"HTTP/1.1 200 OK\r\nX-Slow: "):
        """A handler that sends a byte now and then, and never ends."""
        request.wfile.write(start)
        while not self.closed.wait(0.1):
            request.wfile.write(b"z")

    def close(self):
        self.closed.set()
        self.server.shutdown()
        self.server.server_close()
