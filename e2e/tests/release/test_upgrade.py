"""From the previous release to what `make dist` built, under sandboxes that are in use."""

import json
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from harness import ROOT, Cluster, Namespace, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.paths import BIN, CACHE
from tests.mcp_calls import call_tool

pytestmark = [pytest.mark.release, pytest.mark.timeout(3600)]

PREVIOUS_RELEASE = "5534458008711982d3ef729fb78523f896d0df71"
PREVIOUS_CACHE = CACHE / "previous"
FLEET_NAMESPACE = "sandyard-fleet"
SMALL = "sandbox.resources.requests.cpu=10m,sandbox.resources.requests.memory=32Mi"


@pytest.fixture
def cluster(no_cluster, shell):
    shell(f"'{BIN}/cluster' up")
    with closing(Cluster()) as cluster:
        yield cluster


@pytest.fixture
def helm_options(cluster):
    port = urlsplit(cluster.url).port
    exposed = f"publicUrl={cluster.url},ingress.service.type=NodePort,ingress.service.nodePort={port}"
    return f"--namespace {SYSTEM_NAMESPACE} --set {exposed},{SMALL} --wait"


@pytest.fixture
def previous_release(shell, helm_options):
    # The checkout is kept, or cargo would build it again on every run.
    checkout = PREVIOUS_CACHE / PREVIOUS_RELEASE
    if not checkout.exists():
        shell(f"git clone --quiet 'file://{ROOT}' previous && git -C previous checkout --quiet {PREVIOUS_RELEASE}")
        shell(f"mkdir -p '{PREVIOUS_CACHE}' && mv previous '{checkout}'")
    script = Path(__file__).with_name("install-previous")
    shell(
        f"unset BINARIES CARGO_TARGET_DIR; cd '{checkout}' && '{script}' {helm_options} --create-namespace",
        XDG_CACHE_HOME=str(PREVIOUS_CACHE),
        PROFILE="dev",
    )


def containers(cluster, namespace):
    """What identifies the container of each pod that serves a sandbox. It changes with any restart."""
    names = [sandbox["status"].get("podName") for sandbox in cluster.all("Sandbox", namespace)]
    pods = (cluster.get("Pod", name, namespace) for name in filter(None, names))
    return {pod["status"]["containerStatuses"][0]["containerID"] for pod in pods}


def bash_at(url, command):
    return httpx.post(f"{url}/v1/bash/exec", json={"command": command}, timeout=120).json()["data"]["stdout"]


def test_an_upgrade_restarts_no_sandbox_and_keeps_all_files_keys_and_urls(
    cluster, previous_release, helm_options, load_images, shell, version
):
    key = {"x-api-key": wait_for(lambda: cluster.fleet_key, "the fleet's key")}
    with (
        closing(Namespace(cluster, "upgrade")) as namespace,
        httpx.Client(base_url=cluster.url, headers=key, timeout=120) as fleet,
        httpx.Client(base_url=cluster.url, headers=key | {"x-session-id": "Ann's task"}, timeout=120) as session,
    ):
        running = namespace.sandbox("running", workspace={"size": "1Gi"}, env=[{"name": "OWNER", "value": "me"}])
        running.bash("echo kept >notes")
        terminal = running.http.post("/v1/shell/sessions/create", json={}).json()["data"]["session_id"]
        running.http.post("/v1/shell/exec", json={"id": terminal, "command": "ANSWER=42"}).raise_for_status()
        ticket = running.http.post("/tickets", json={"expires_in": 3600}).json()["ticket"]
        bare = namespace.sandbox("no-workspace")
        bare.bash("echo kept >/tmp/notes")
        asleep = namespace.sandbox("asleep", workspace={"size": "1Gi"}, idleTimeout="5s")
        asleep.bash("echo kept >notes")

        urls = {}
        for name in ("awake", "suspended"):
            urls[name] = fleet.post("/api/sandboxes", json={"sandbox_id": name}).json()["sandbox_url"]
            bash_at(urls[name], f"echo {name} | tee notes >/tmp/notes")
        fleet.post("/api/sandboxes/suspended/suspend").raise_for_status()
        assert not call_tool(session, "shell_run", command="echo session | tee notes >/tmp/notes")[0]

        namespace.wait_condition("asleep", reason="Idle")
        wait_for(
            lambda: len(containers(cluster, namespace.name)) == len(containers(cluster, FLEET_NAMESPACE)) == 2, "rest"
        )
        before = containers(cluster, namespace.name) | containers(cluster, FLEET_NAMESPACE)

        load_images("operator", "agent", "sandbox-slim")
        slim = "images.sandbox.repository=sandyard/sandbox-slim"
        shell(f"helm upgrade sandyard '{ROOT}/dist/sandyard-{version}.tgz' {helm_options} --set {slim}")
        wait_for(
            lambda: (
                not any(
                    ":previous" in pod["spec"]["containers"][0]["image"] for pod in cluster.all("Pod", SYSTEM_NAMESPACE)
                )
            ),
            "the previous operator to end",
            120,
        )

        assert namespace.sandbox("new").pod["spec"]["containers"][0]["image"].endswith(f"sandbox-slim:{version}")
        assert running.bash("echo $OWNER; cat notes") == "me\nkept"
        reply = running.http.post("/v1/shell/exec", json={"id": terminal, "command": "echo $ANSWER"})
        assert reply.json()["data"]["output"] == "42"
        assert httpx.get(f"{running.url}/v1/sandbox", params={"ticket": ticket}).status_code == 200
        assert bare.bash("cat /tmp/notes") == "kept"
        assert asleep.bash("cat notes") == "kept"

        assert bash_at(urls["awake"], "cat notes /tmp/notes") == "awake\nawake\n"
        fleet.post("/api/sandboxes/suspended/resume").raise_for_status()
        assert bash_at(urls["suspended"], "cat notes") == "suspended\n"
        _, text = call_tool(session, "shell_run", command="cat notes /tmp/notes")
        assert json.loads(text)["stdout"] == "session\nsession\n"
        assert fleet.post("/api/sandboxes", json={"sandbox_id": "awake"}).is_success
        listed = {sandbox["sandbox_id"] for sandbox in fleet.get("/api/sandboxes").json()["sandboxes"]}
        assert listed == {"awake", "suspended", "Ann's task"}

        def answer(key):
            return httpx.get(f"{running.url}/v1/sandbox", headers={"x-api-key": key}).status_code

        namespace.patch("Secret", "running-api-key", stringData={"api-key": "rotated"})
        wait_for(lambda: (answer("rotated"), answer(running.key)) == (200, 401), "the previous agent to be bound anew")
        assert before <= containers(cluster, namespace.name) | containers(cluster, FLEET_NAMESPACE)

        # Its next start brings today's agent, which opens the old workspace and saves the other files too.
        for expected in ("awake\n", "awake\nsaved\n"):
            fleet.post("/api/sandboxes/awake/suspend").raise_for_status()
            wait_for(lambda: fleet.get("/api/sandboxes/awake").json()["status"] == "Suspended", "it to stop", 120)
            fleet.post("/api/sandboxes/awake/resume").raise_for_status()
            assert bash_at(urls["awake"], "cat notes /tmp/new; echo saved >/tmp/new") == expected
