"""What `make dist` built, used from outside the checkout."""

import re
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from harness import ROOT, Cluster, Namespace, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.paths import BIN
from tests.mcp_calls import tool_message

pytestmark = [pytest.mark.release, pytest.mark.timeout(1800)]

DIST = ROOT / "dist"


@pytest.fixture
def clean_cluster(no_cluster, shell, load_images):
    """It has the released images, and nothing else of ours."""
    shell(f"'{BIN}/cluster' up")
    load_images("operator", "agent", "sandbox", "e2b-base")
    with closing(Cluster()) as cluster:
        yield cluster


def assert_main_job_works(cluster):
    cluster.kubectl("rollout", "status", "deployments", f"--namespace={SYSTEM_NAMESPACE}", "--timeout=3m")
    with (
        closing(Namespace(cluster, "release")) as namespace,
        cluster.port_forward("service/sandyard-ingress", SYSTEM_NAMESPACE, 80) as url,
    ):
        sandbox = namespace.sandbox("mine")
        sandbox.url = f"{url}/s/{namespace.name}/mine"
        assert sandbox.sdk.bash.exec(command="uname").data.stdout == "Linux\n"
        reply = sandbox.http.post("/mcp", json=tool_message("execute_python", code="print(6 * 7)"))
        assert "42" in reply.json()["result"]["content"][0]["text"]
        assert "<html" in sandbox.http.get("/vnc/index.html").text
        assert sandbox.http.get("/v1/browser/screenshot").content.startswith(b"\x89PNG")
    wait_for(lambda: cluster.fleet_key, "the fleet's key")


def test_every_file_is_there_with_its_checksum(shell, version):
    checked = shell(f"cd '{DIST}' && sha256sum --check SHA256SUMS")
    names = {re.sub("-(amd|arm)64", "", line.removesuffix(": OK")) for line in checked.splitlines()}
    built = ("operator", "agent", "sandbox-slim", "sandbox", "e2b-base", "e2b-code-interpreter", "e2b-desktop")
    images = {f"image-{name}-{version}.tar.gz" for name in built}
    programs = {f"{name}-{version}-linux.tar.gz" for name in ("sandyard", "sandyard-agent")}
    assert names == {"LICENSE", "NOTICES.txt", "install.yaml", f"sandyard-{version}.tgz", *images, *programs}
    assert len(list(DIST.iterdir())) == len(names) + 1


@pytest.mark.parametrize("name", ["sandyard", "sandyard-agent"])
def test_a_program_is_static_and_comes_with_its_notices(shell, tmp_path, version, name):
    shell(f"tar --extract --file '{DIST}'/{name}-{version}-linux-*.tar.gz")
    assert shell(f"./{name} --version") == f"{name} {version}\n"
    assert "INTERP" not in shell(f"readelf --program-headers {name}")
    notices = (tmp_path / "NOTICES.txt").read_text()
    for part in ("The GNU C Library", "= novnc", "= xterm.js", "= tokio ", "= ring ", "Mozilla Public License"):
        assert part in notices


def test_the_packaged_chart_and_command_run_the_main_job_a_snapshot_and_an_e2b_program(
    clean_cluster, shell, version, assert_snapshots_and_e2b_work
):
    shell(f"cp '{DIST}/sandyard-{version}.tgz' . && tar --extract --file '{DIST}'/sandyard-{version}-linux-*.tar.gz")
    port = urlsplit(clean_cluster.url).port
    exposed = f"publicUrl={clean_cluster.url},ingress.service.type=NodePort,ingress.service.nodePort={port}"
    options = f"--namespace {SYSTEM_NAMESPACE} --create-namespace --set {exposed} --wait"
    shell(f"helm install sandyard sandyard-{version}.tgz {options}")
    assert_main_job_works(clean_cluster)
    assert_snapshots_and_e2b_work('PATH="$PWD:$PATH"')


def test_install_yaml_runs_the_main_job(clean_cluster, shell):
    shell(f"cp '{DIST}/install.yaml' . && kubectl apply -f install.yaml")
    assert_main_job_works(clean_cluster)
