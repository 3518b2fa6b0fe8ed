"""A second node that is drained, or lost, while a sandbox on it takes writes."""

import itertools
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from harness import BINARIES, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import condition
from harness.network import reachable, server_pod, wait_reachable

pytestmark = [pytest.mark.nodes, pytest.mark.timeout(900), pytest.mark.usefixtures("second_node")]

FIRST, SECOND = "sandyard", "sandyard-2"
TOLERATIONS = [{"key": "sandyard.dev/second", "operator": "Exists"}]
ON_SECOND = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [SECOND]}]}
PREFERRED = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": ON_SECOND}]}
DEPLOYMENTS = ["sandyard-controller", "sandyard-ingress"]
MAX_WRITES = 5000
# Signs the workspace with its pod's address for as long as the pod runs, whoever can reach it.
HEARTBEAT = "(flock -n 9 && while :; do hostname -i >>beats; sleep 0.05; done) 9>/tmp/heart >/dev/null 2>&1 &"


@pytest.fixture
def sandbox(cluster, namespace):
    sandbox = namespace.sandbox(
        "writer",
        image=cluster.image("sandbox-slim"),
        workspace={"size": "1Gi", "storageClassName": "shared"},
        pod={"tolerations": TOLERATIONS, "affinity": {"nodeAffinity": PREFERRED}},
    )
    assert sandbox.pod["spec"]["nodeName"] == SECOND
    return sandbox


@pytest.fixture
def operator_on_both_nodes(cluster):
    def tolerate(tolerations):
        for name in DEPLOYMENTS:
            template = {"spec": {"tolerations": tolerations}}
            cluster.patch("Deployment", name, SYSTEM_NAMESPACE, spec={"template": template})
        for name in DEPLOYMENTS:
            cluster.kubectl("rollout", "status", f"--namespace={SYSTEM_NAMESPACE}", f"deployment/{name}")

    tolerate(TOLERATIONS)
    yield
    tolerate(None)


class Writes:
    def __init__(self):
        self.acknowledged, self.failed = [], []

    def wait_for_more(self):
        wanted = len(self.acknowledged) + 20
        wait_for(lambda: len(self.acknowledged) >= wanted, "more writes to be acknowledged", 300)


@contextmanager
def writing(sandbox):
    writes, numbers, stop = Writes(), itertools.count(), threading.Event()

    def write():
        while not stop.is_set() and (number := next(numbers)) < MAX_WRITES:
            try:
                sandbox.bash(f"{HEARTBEAT} sleep 0.2; echo {number} >>log")
                writes.acknowledged.append(number)
            except (AssertionError, httpx.TransportError) as error:
                writes.failed.append(error)

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write) for _ in range(3)]
        try:
            writes.wait_for_more()
            yield writes
            writes.wait_for_more()
        finally:
            stop.set()
        for writer in writers:
            writer.result()


def check_workspace(sandbox, writes):
    assert sandbox.pod["spec"]["nodeName"] == FIRST
    logged = [int(line) for line in sandbox.bash("cat log").split()]
    assert set(writes.acknowledged) <= set(logged)
    assert len(logged) == len(set(logged)), "a request ran twice"
    turns = sandbox.bash("uniq beats").split()
    assert len(turns) == 2, f"the two pods wrote at the same time: {turns}"


def doctor_says(check):
    done = subprocess.run([BINARIES / "sandyard", "doctor", "-o", "json"], capture_output=True, check=False)
    return next((it["result"], it["detail"]) for it in json.loads(done.stdout) if it["check"] == check)


def test_doctor_warns_of_an_operator_on_one_of_two_nodes():
    assert doctor_says("spread") == ("warning", "the ingress runs on one node only")


def test_policies_hold_between_nodes(namespace, sandbox):
    server = server_pod(namespace, "server", {"app": "server"}, [80, 81])()
    targets = {str(port): (server.address, port) for port in (80, 81)}
    assert reachable(sandbox.bash, targets) == set()
    assert reachable(server.shell, {"api": (sandbox.pod["status"]["podIP"], 8080)}) == set()
    namespace.patch("Sandbox", sandbox.name, spec={"network": {"allow": [{"cidr": server.address, "ports": [80]}]}})
    wait_reachable(sandbox.bash, targets, {"80"})


def test_a_drain_under_load_fails_no_request_and_loses_no_write(cluster, operator_on_both_nodes, namespace, sandbox):
    for name in DEPLOYMENTS:
        assert {pod["spec"]["nodeName"] for pod in cluster.pods_of(name)} == {FIRST, SECOND}
    assert doctor_says("spread")[0] == "ok"
    with writing(sandbox) as writes:
        cluster.kubectl("drain", SECOND, "--delete-emptydir-data", "--timeout=5m")
    assert writes.failed == []
    check_workspace(sandbox, writes)
    wait_for(lambda: "Evicted" in [event["reason"] for event in namespace.events(sandbox.name)], "the Event")


def test_a_lost_node_loses_no_write_and_the_sandbox_moves_only_once_it_is_surely_gone(
    cluster, namespace, sandbox, second_node
):
    pod = sandbox.pod_name
    with writing(sandbox) as writes:
        second_node("partition")
        # What Kubernetes does after a silence of some minutes. The pod runs on, and cannot be told.
        lost = '{"status": {"conditions": [{"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}]}}'
        cluster.kubectl("patch", "node", SECOND, "--subresource=status", f"--patch={lost}")
        assert doctor_says("nodes")[1].startswith(f"not ready: {SECOND};")
        namespace.kubectl("delete", "pod", pod, "--wait=false", "--grace-period=1")
        wait_for(lambda: condition(sandbox.resource)["status"] == "False", "the sandbox not to be Ready")
        wait_for(lambda: writes.failed, "a caller to be told", 300)
        assert [found["metadata"]["name"] for found in namespace.all("Pod")] == [pod]
        second_node("leave")
    check_workspace(sandbox, writes)
