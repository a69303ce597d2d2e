"""infra/ as Compose and kustomize read it. `.ci/infra` puts the tools on the PATH."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

INFRA = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def tool():
    def run(*command, **options):
        outcome = subprocess.run(command, capture_output=True, text=True, **options)
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
        return outcome.stdout

    return run


@pytest.fixture(scope="session")
def infra():
    return INFRA


@pytest.fixture(scope="session")
def compose_up(tool, tmp_path_factory):
    """Runs `up` in a copy of infra/, with a `docker` that prints the farm and starts nothing."""
    root = tmp_path_factory.mktemp("compose")
    shutil.copytree(INFRA, root / "infra", ignore=shutil.ignore_patterns(".env"))
    docker = root / "docker"
    docker.write_text("#!/bin/sh\nexec docker-compose --profile gpu config --format json\n")
    docker.chmod(0o755)
    env = {"PATH": f"{root}:{os.environ['PATH']}"}
    return lambda: json.loads(tool(root / "infra/compose/up", env=env))["services"]


@pytest.fixture(scope="session")
def services(compose_up):
    return compose_up()


@pytest.fixture(scope="session")
def manifests(tool):
    return list(yaml.safe_load_all(tool("kustomize", "build", INFRA / "kubernetes")))


@pytest.fixture(scope="session")
def pods(manifests):
    owners = [each for each in manifests if each["kind"] in ("Deployment", "Job")]
    return {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in owners}


@pytest.fixture(scope="session")
def queries(manifests):
    """The autoscalers' queries, by the name of the Deployment that each scales."""
    specs = [each["spec"] for each in manifests if each["kind"] == "ScaledObject"]
    return {s["scaleTargetRef"]["name"]: s["triggers"][0]["metadata"]["query"] for s in specs}
