"""What code in a sandbox can reach, on a cluster that enforces NetworkPolicy."""

from contextlib import ExitStack

import pytest

from harness import wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.network import outside_host, reachable, server_pod, wait_reachable

pytestmark = pytest.mark.local_cluster

# The last is from the range kept for documentation, which stands in for the Internet. All are hosts of the test's own.
HOSTS = {"private": "192.168.77.5", "private-too": "192.168.77.6", "public": "203.0.113.5"}
PORTS = [80, 5432]
LOOK_UP = "timeout 2 getent hosts kubernetes.default.svc.cluster.local. || true"


def start(namespace, name, **spec):
    return namespace.sandbox(name, image=namespace.cluster.image("sandbox-slim"), **spec)


@pytest.fixture(scope="module")
def targets(cluster, module_namespace):
    databases = {app: server_pod(module_namespace, app, {"app": app}, PORTS) for app in ("postgres", "billing")}
    neighbour = start(module_namespace, "neighbour")
    neighbour.start("python -m http.server 3000")
    wait_for(lambda: neighbour.run("curl -s localhost:3000", check=False).exit_code == 0, "the neighbour's server")
    with ExitStack() as cleanup:
        servers = {name: cleanup.enter_context(outside_host(cluster, at, PORTS)) for name, at in HOSTS.items()}
        servers |= {name: ready() for name, ready in databases.items()}
        found = {f"{name}:{port}": (server.address, port) for name, server in servers.items() for port in PORTS}
        found |= {f"neighbour:{port}": (neighbour.pod["status"]["podIP"], port) for port in (3000, 8079, 8080)}
        found["api-server"] = (cluster.get("Service", "kubernetes", "default")["spec"]["clusterIP"], 443)
        found["kubelet"] = (neighbour.pod["status"]["hostIP"], 10250)
        found["ingress"] = (cluster.get("Service", "sandyard-ingress", SYSTEM_NAMESPACE)["spec"]["clusterIP"], 80)
        # So that a closed way below is closed by a policy, and not by a server that is down.
        wait_reachable(lambda script: cluster.run_inside("sh", "-c", script).stdout, found, set(found))
        yield found


def test_by_default_a_sandbox_resolves_names_and_reaches_only_public_addresses(module_namespace, targets):
    sandbox = start(module_namespace, "default")
    assert reachable(sandbox.bash, targets) <= {"public:80", "public:5432"}
    wait_reachable(sandbox.bash, targets, {"public:80", "public:5432"})
    wait_for(lambda: targets["api-server"][0] in sandbox.bash(LOOK_UP), "a name to resolve")


def test_none_closes_everything_from_the_first_command_and_allow_opens_exactly_what_it_names(module_namespace, targets):
    sandbox = start(module_namespace, "closed", network={"egress": "None"})
    assert reachable(sandbox.bash, targets) == set()
    assert sandbox.bash(LOOK_UP) == ""

    by_labels = {"namespace": module_namespace.name, "podLabels": {"app": "postgres"}, "ports": [5432]}
    allow = [{"cidr": HOSTS["private"], "ports": [80]}, by_labels]
    module_namespace.patch("Sandbox", "closed", spec={"network": {"allow": allow}})
    wait_reachable(sandbox.bash, targets, {"private:80", "postgres:5432"})

    module_namespace.patch("Sandbox", "closed", spec={"network": {"allow": None}})
    wait_reachable(sandbox.bash, targets, set())
