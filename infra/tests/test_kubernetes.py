import json
from contextlib import closing, contextmanager, suppress
from typing import get_args

import httpx2
import yaml

from stenofarm.hardware.devices import Accelerator
from stenofarm.local.address import LOOPBACK
from tests.support.farm import MockWebServer, process, wait_for

KINDS = get_args(Accelerator)
# The models drop unknown fields, so their output is compared with the input.
THROUGH_KEDA_MODELS = """
import json, sys
from cloudcoil.models.keda.v1alpha1 import ScaledObject
scalers = map(ScaledObject.model_validate, json.load(sys.stdin))
json.dump([s.spec.model_dump(by_alias=True, exclude_unset=True) for s in scalers], sys.stdout)
"""


def test_manifests_fit_their_schemas(tool, manifests, tmp_path):
    scalers = [each for each in manifests if each["kind"] == "ScaledObject"]
    path = tmp_path / "built-in.yaml"
    path.write_text(yaml.safe_dump_all(each for each in manifests if each not in scalers))
    report = tool("kubernetes-validate", "--strict", path)
    assert report.count("INFO") == len(manifests) - len(scalers)
    parsed = tool("python", "-c", THROUGH_KEDA_MODELS, input=json.dumps(scalers))
    assert json.loads(parsed) == [each["spec"] for each in scalers]


def test_every_kind_has_a_worker_on_its_own_devices(pods, queries):
    assert set(queries) <= set(pods)
    for kind in KINDS:
        pod = pods[f"stenofarm-worker-{kind}"]
        (container,) = pod["containers"]
        assert container["image"].startswith(f"stenofarm-{kind}:")
        assert container["args"][:3] == ["worker", "--accelerator", kind]
        assert ("limits" in container["resources"]) == (kind != "cpu")
        # Labels differ between clusters, and a pool that has scaled to zero has no node to label.
        assert "nodeSelector" not in pod


def test_no_pod_is_root_or_without_the_settings(pods):
    for pod in pods.values():
        assert pod["securityContext"]["runAsNonRoot"]
        assert all(container["envFrom"] for container in pod["containers"])


@contextmanager
def prometheus_scraping_twice(series, folder):
    """Scrape `series` as from two replicas of the API. Yield a function that runs a query."""
    with LOOPBACK.listen(0) as probe:
        address = f"{LOOPBACK.host}:{probe.getsockname()[1]}"

    def run_query(query, **options):
        with suppress(httpx2.HTTPError):
            url, params = f"http://{address}/api/v1/query", {"query": query, **options}
            reply = httpx2.get(url, params=params, trust_env=False).raise_for_status()
            return [float(each["value"][1]) for each in reply.json()["data"]["result"]]

    with closing(MockWebServer()) as api:
        api.pages["/metrics"] = "".join(f"{k} {v}\n" for k, v in series.items()).encode()
        target = [api.url.removeprefix("http://")]
        replicas = [{"targets": target, "labels": {"instance": name}} for name in "ab"]
        job = {"job_name": "api", "scrape_interval": "1s", "static_configs": replicas}
        (folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
        with process(["prometheus", f"--web.listen-address={address}"], None, cwd=folder):
            wait_for(lambda: run_query("sum(up)") == [2])
            yield run_query


def test_the_autoscalers_count_their_own_backlog_once(manifests, queries, tmp_path):
    (settings,) = (each["data"] for each in manifests if each["kind"] == "ConfigMap")
    model = settings["STENOFARM_MODEL"]
    # No two sums of these are equal.
    backlog = {pin: 2**n for n, pin in enumerate(("any", "gpu", *KINDS))}
    scales = {model: 1, "another": 1, settings["STENOFARM_FALLBACK_MODEL"]: 1000}
    series = {
        f'stenofarm_backlog_audio_seconds{{queue="{name}",model="{name}",accelerator="{pin}"}}': (
            scale * seconds
        )
        for name, scale in scales.items()
        for pin, seconds in backlog.items()
    } | {
        f'stenofarm_tasks{{kind="{kind}",state="{state}"}}': count
        for kind in ("prepare", "extract", "diarize", "enrol", "reduce")
        for state, count in {"ready": 100, "sent": 4, "running": 8}.items()
    }
    expected = {"stenofarm-prepare": 24, "stenofarm-diarize": 224} | {
        f"stenofarm-worker-{kind}": backlog["any"]
        + backlog[kind]
        + backlog["gpu"] * (kind != "cpu")
        + 1000 * (backlog["any"] + backlog["cpu"])
        for kind in KINDS
    }
    assert set(expected) == set(queries)

    with prometheus_scraping_twice(series, tmp_path) as run_query:
        for name, query in queries.items():
            assert run_query(query) == [expected[name]]
            # Before the first scrape there is no series, as on an idle farm.
            assert run_query(query, time=1) == [0]
