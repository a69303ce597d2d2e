import re
import shutil
import stat
import subprocess
from pathlib import Path

from stenofarm.settings import PREFIX, Settings


def test_secrets_are_made_once_and_kept_private(compose_up, services):
    assert compose_up() == services
    secrets = Path(services["store"]["build"]["context"]).parent / ".env"
    assert stat.S_IMODE(secrets.stat().st_mode) == 0o600
    given = services["migrate"]["environment"].items()
    settings = Settings(**{k.removeprefix(PREFIX).lower(): v for k, v in given if PREFIX in k})
    assert services["postgres"]["environment"]["POSTGRES_PASSWORD"] in settings.database_url
    assert services["valkey"]["command"][-1] in settings.broker_url
    assert services["store"]["environment"]["SECRET_KEY"] == settings.s3_secret_key


def test_there_are_no_default_secrets(infra, tmp_path):
    shutil.copy(infra / "compose/compose.yaml", tmp_path)
    (tmp_path / ".env").touch()
    command = [shutil.which("docker-compose"), "config"]
    outcome = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)
    assert (outcome.returncode, "run ./up" in outcome.stderr) == (1, True)


def test_only_the_api_and_the_store_are_published_and_on_loopback(services):
    ports = {(name, p["host_ip"]) for name, each in services.items() for p in each.get("ports", [])}
    assert ports == {("api", "127.0.0.1"), ("store", "127.0.0.1")}


def test_what_is_built_exists(services):
    for build in (each["build"] for each in services.values() if "build" in each):
        text = Path(build["context"], build["dockerfile"]).read_text()
        assert build.get("target") in (None, *re.findall(r"^FROM \S+ AS (\w+)", text, re.M))
        assert all(f"ARG {name}" in text for name in build.get("args", {}))
