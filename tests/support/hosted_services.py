"""Real services as a hosting provider runs them: replicated, behind an address that moves.

    with postgres_pair(folder / "postgres") as database, valkey_pair(folder / "valkey") as broker:
        with running_farm(data, database_url=database.url, broker_url=broker.url):
            database.fail_over()

A pair has `url`, `primary_pid`, `fail_over()`, and `restart()` for a primary that was killed.
"""

import os
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

import httpx2
import psutil
import psycopg
import redis

from stenofarm.local import services
from stenofarm.local.data_dir import DataDir
from stenofarm.local.services import Postgres, Valkey
from stenofarm.local.supervisor import stop_all
from stenofarm.services import paths
from stenofarm.settings import Settings
from tests.support.farm import is_gone, process, wait_for


def installed(packages=services.CONDA_PACKAGES):
    return services.install_programs(paths.cache_dir(Settings()), packages)


class Endpoint:
    """A port that forwards to `target`. As with a DNS name, only new connections follow a move."""

    def __init__(self, target):
        self.target = target
        self._vanished = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def vanish(self):
        """The connections so far fall silent and stay open, as if their server had lost power."""
        self._vanished.set()
        self._vanished = threading.Event()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        target, vanished = ("127.0.0.1", self.target), self._vanished
        with suppress(OSError), client, socket.create_connection(target) as server:
            replies = threading.Thread(target=_copy, args=[server, client, vanished], daemon=True)
            replies.start()
            _copy(client, server, vanished)
            replies.join()


def _copy(source, sink, vanished):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(2**16):
            if not vanished.is_set():
                sink.sendall(data)
    if not vanished.is_set():
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class Server:
    """One of the local farm's services, in a folder of its own."""

    # A child is stopped when the thread that started it ends, and a test's thread may end early.
    _starter = ThreadPoolExecutor(1)

    def __init__(self, kind, folder, identity=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.home, self.child = DataDir(folder), None
        if identity:
            self.home.identity = identity.model_copy(update={"ports": {}, "endpoints": {}})
        self._service = kind(self.home)

    @property
    def port(self):
        return self.home.identity.ports[self._service.name]

    @property
    def settings(self):
        return self._service.settings(f"127.0.0.1:{self.port}")

    @property
    def url(self):
        return self.settings[self._service.setting]

    def url_at(self, address):
        return self._service.settings(address)[self._service.setting]

    @property
    def is_serving(self):
        is_running = self.child is not None and self.child.running
        return is_running and psutil.Process(self.child.process.pid).status() != "stopped"

    def start(self):
        self.child = self._starter.submit(self._service.start, installed()).result()
        self._service.wait_ready(installed(), self.child)
        return self

    def processes(self):
        """Also those that outlive a killed parent, as PostgreSQL's do for a moment."""
        found = []
        for each in psutil.process_iter(["name"]):
            with suppress(psutil.Error):
                is_service = each.info["name"].startswith(self._service.name)
                if is_service and each.cwd().startswith(f"{self.home.path.resolve()}/"):
                    found.append(each)
        return found

    def kill(self):
        while living := [each for each in self.processes() if not is_gone(each)]:
            for each in living:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        if self.child:
            self.child.process.wait()

    def close(self):
        if self.is_serving:
            stop_all([self.child])
        self.kill()


class _Pair:
    def __init__(self, kind, folder):
        self.primary = Server(kind, folder / "first")
        self.replica = Server(kind, folder / "second", self.primary.home.identity)
        self.endpoint = Endpoint(None)
        self.url = self.primary.url_at(self.endpoint.address)

    @property
    def primary_pid(self):
        return self.primary.child.process.pid

    def restart(self):
        """Start the primary again with its own data, killing it first if it still runs."""
        self.primary.kill()
        self.primary.start()
        self.move_endpoint()

    def fail_over(self, move_endpoint=True):
        """Promote the replica, and return when the old primary has become its replica.

        Without `move_endpoint`, the URL leads to the demoted server until that method is called.
        """
        self._promote()
        self.primary, self.replica = self.replica, self.primary
        if move_endpoint:
            self.move_endpoint()
        self._replicate()

    def move_endpoint(self):
        self.endpoint.target = self.primary.port

    def close(self):
        self.endpoint.close()
        self.primary.close()
        self.replica.close()


class PostgresPair(_Pair):
    """The replica is synchronous, so commits wait while there is none. A failover is a crash."""

    def _promote(self):
        self.primary.kill()
        assert sql(self.replica.url, "SELECT pg_promote()") == [(True,)]

    def _replicate(self):
        url, data = self.primary.url, self.replica.home.path / "postgres"
        sql(url, "ALTER SYSTEM SET synchronous_standby_names = '*'")
        sql(url, "ALTER SYSTEM SET wal_keep_size = '256MB'")
        sql(url, "ALTER SYSTEM SET wal_retrieve_retry_interval = '100ms'")
        # The processes are killed, and not the machine.
        sql(url, "ALTER SYSTEM SET fsync = off")
        sql(url, "SELECT pg_reload_conf()")
        shutil.rmtree(data, ignore_errors=True)
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        subprocess.run([installed() / "pg_basebackup", "-d", url, "-D", data, *options], check=True)
        self.replica.start()
        wait_for(lambda: sql(url, "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))


class ValkeyPair(_Pair):
    """A primary that still serves is demoted, and keeps its clients. A frozen one is killed."""

    def _promote(self):
        if not self.primary.is_serving:
            self.primary.kill()
        with redis.Redis.from_url(self.replica.url) as replica:
            replica.replicaof("NO", "ONE")

    def _replicate(self):
        if not self.replica.is_serving:
            self.replica.start()
        with (
            redis.Redis.from_url(self.primary.url) as primary,
            redis.Redis.from_url(self.replica.url) as replica,
        ):
            primary.config_set("repl-diskless-sync-delay", 0)
            replica.config_set("masterauth", self.primary.home.identity.broker_password)
            replica.replicaof("127.0.0.1", self.primary.port)
            wait_for(lambda: replica.info("replication")["master_link_status"] == "up")


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def _running(pair):
    with closing(pair):
        pair.restart()
        pair._replicate()
        yield pair


def postgres_pair(folder):
    return _running(PostgresPair(Postgres, folder))


def valkey_pair(folder):
    return _running(ValkeyPair(Valkey, folder))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, env=None, **options):
    """Run a server, once it listens on `port`."""

    def listens():
        assert child.poll() is None, f"{command[0]} did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with process(command, env, **options) as child:
        try:
            wait_for(listens)
            yield child
        finally:
            child.send_signal(signal.SIGKILL)


@contextmanager
def pgbouncer(folder, url):
    """Return the URL of a transaction pooler before `url`. It is Debian's package pgbouncer."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "install PgBouncer: apt-get install pgbouncer"
    parts, port = urlsplit(url), free_port()
    folder.mkdir()
    (folder / "users").write_text(f'"{parts.username}" "{parts.password}"\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={parts.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
        # Each transaction gets another server connection, so that any session state goes astray.
        "server_round_robin = 1\nmin_pool_size = 3\nserver_login_retry = 1\n"
        "log_connections = 0\nlog_disconnections = 0\n"
    )
    # It refuses to run as root.
    user = {"user": "nobody"} if paths.is_root() else {}
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)
    with serving([program, "pgbouncer.ini"], port, cwd=folder, **user):
        yield url.replace(f":{parts.port}/", f":{port}/")


@contextmanager
def minio(folder):
    """Return the `settings` of a MinIO outside us-east-1, from a release that wants Content-MD5."""
    port, region, key, secret = free_port(), "eu-west-2", "stenofarm", "stenofarm-secret"
    env = {
        "PATH": os.defpath,
        "HOME": str(folder),
        "MINIO_ROOT_USER": key,
        "MINIO_ROOT_PASSWORD": secret,
        "MINIO_SITE_REGION": region,
        "MINIO_DOMAIN": "localhost",
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    program, url = installed(("minio-server 2024.12.18.*",)) / "minio", f"http://127.0.0.1:{port}"
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "objects"]
    with serving(command, port, env):
        wait_for(lambda: httpx2.get(f"{url}/minio/health/cluster", trust_env=False).is_success)
        yield {"s3_url": url, "s3_region": region, "s3_access_key": key, "s3_secret_key": secret}
