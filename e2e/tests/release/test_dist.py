"""What `make dist` built, used from outside the checkout."""

import re
from contextlib import closing

import pytest

from harness import ROOT, Cluster, Namespace, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.paths import BIN
from tests.mcp_calls import tool_message

pytestmark = [pytest.mark.release, pytest.mark.timeout(1800)]

DIST = ROOT / "dist"


@pytest.fixture
def clean_cluster(no_cluster, shell):
    """It has the released images, and nothing else of ours."""
    shell(f"'{BIN}/cluster' up")
    for archive in DIST.glob("image-*.tar.gz"):
        shell(f"gunzip <'{archive}' | '{BIN}/cluster' enter ctr --namespace k8s.io images import -")
    with closing(Cluster()) as cluster:
        yield cluster


def assert_main_job_works(cluster):
    for name in ("sandyard-controller", "sandyard-ingress"):
        cluster.kubectl("rollout", "status", f"deployment/{name}", f"--namespace={SYSTEM_NAMESPACE}", "--timeout=3m")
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
    images = {f"image-{name}-{version}.tar.gz" for name in ("operator", "agent", "sandbox-slim", "sandbox")}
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


def test_the_packaged_chart_runs_the_main_job(clean_cluster, shell, version):
    shell(f"cp '{DIST}/sandyard-{version}.tgz' .")
    shell(f"helm install sandyard sandyard-{version}.tgz --namespace {SYSTEM_NAMESPACE} --create-namespace --wait")
    assert_main_job_works(clean_cluster)


def test_install_yaml_runs_the_main_job(clean_cluster, shell):
    shell(f"cp '{DIST}/install.yaml' . && kubectl apply -f install.yaml")
    assert_main_job_works(clean_cluster)
