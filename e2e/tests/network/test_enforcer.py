"""The local cluster's NetworkPolicy enforcer, against the examples in Kubernetes' documentation of the concept."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from harness import Namespace
from harness.network import outside_host, server_pod, wait_reachable

pytestmark = pytest.mark.local_cluster

PORTS = [6379, 5978, 32000, 32768, 32769]
HOSTS = {"in-block": "172.17.0.5", "excepted": "172.17.1.5", "service": "10.0.0.5"}
DB = {"matchLabels": {"role": "db"}}
PROJECT = {"namespaceSelector": {"matchLabels": {"project": "myproject"}}}
FRONTEND = {"podSelector": {"matchLabels": {"role": "frontend"}}}
CLIENTS = {"frontend", "other", "project-frontend", "project-other", "in-block", "excepted"}


def tcp(port, **more):
    return [{"protocol": "TCP", "port": port, **more}]


@pytest.fixture(scope="module")
def world(cluster, module_namespace):
    with ExitStack() as cleanup:
        project = cleanup.enter_context(closing(Namespace(cluster, "project", {"project": "myproject"})))
        starting = {"db": server_pod(module_namespace, "db", {"role": "db"}, PORTS)}
        for role in ("frontend", "other"):
            starting[role] = server_pod(module_namespace, role, {"role": role}, PORTS)
            starting[f"project-{role}"] = server_pod(project, role, {"role": role}, PORTS)
        hosts = {name: cleanup.enter_context(outside_host(cluster, at, PORTS)) for name, at in HOSTS.items()}
        yield hosts | {name: ready() for name, ready in starting.items()}


@pytest.fixture
def apply(module_namespace):
    yield lambda name="policy", **spec: module_namespace.create("NetworkPolicy", name, spec=spec)
    module_namespace.kubectl("delete", "networkpolicies", "--all")


def expect_callers(world, allowed, ports=(6379, 5978)):
    """Only `allowed` reach the database, and only on `ports`."""
    targets = {str(port): (world["db"].address, port) for port in (6379, 5978)}

    def check(name):
        wait_reachable(world[name].shell, targets, set(map(str, ports)) if name in allowed else set())

    with ThreadPoolExecutor() as pool:
        list(pool.map(check, CLIENTS))


def expect_targets(world, expected):
    names = ("service", "frontend", "project-other")
    targets = {f"{name}:{port}": (world[name].address, port) for name in names for port in PORTS}
    wait_reachable(world["db"].shell, targets, set(targets) if expected == "all" else expected)


def test_pods_are_open_until_a_policy_selects_them(world, apply):
    apply(podSelector={"matchLabels": {"role": "nobody"}}, policyTypes=["Ingress", "Egress"])
    expect_callers(world, CLIENTS)
    expect_targets(world, "all")


def test_the_main_example(world, apply):
    block = {"ipBlock": {"cidr": "172.17.0.0/16", "except": ["172.17.1.0/24"]}}
    ingress = [{"from": [block, PROJECT, FRONTEND], "ports": tcp(6379)}]
    egress = [{"to": [{"ipBlock": {"cidr": "10.0.0.0/24"}}], "ports": tcp(5978)}]
    apply(podSelector=DB, policyTypes=["Ingress", "Egress"], ingress=ingress, egress=egress)
    expect_callers(world, CLIENTS - {"other", "excepted"}, [6379])
    expect_targets(world, {"service:5978"})


def test_two_selectors_in_one_peer_must_both_hold_and_a_port_can_be_named(world, apply):
    apply(podSelector=DB, ingress=[{"from": [PROJECT | FRONTEND], "ports": tcp("port-5978")}])
    expect_callers(world, {"project-frontend"}, [5978])
    expect_targets(world, "all")


def test_default_deny_closes_everything_and_policies_add_up(world, apply):
    apply("deny", podSelector={}, policyTypes=["Ingress", "Egress"])
    expect_callers(world, set())
    expect_targets(world, set())
    apply("allow-ingress", podSelector={}, policyTypes=["Ingress"], ingress=[{}])
    # A connection needs both ends, and the pods of this namespace still may not call out.
    expect_callers(world, CLIENTS - {"frontend", "other"})
    apply("allow-egress", podSelector={}, policyTypes=["Egress"], egress=[{}])
    expect_callers(world, CLIENTS)
    expect_targets(world, "all")


def test_a_range_of_ports_and_namespaces_chosen_by_expression(world, apply):
    among = {"namespaceSelector": {"matchExpressions": [{"key": "project", "operator": "In", "values": ["myproject"]}]}}
    ranged = {"to": [{"ipBlock": {"cidr": "10.0.0.0/24"}}], "ports": tcp(32000, endPort=32768)}
    apply(podSelector=DB, policyTypes=["Egress"], egress=[ranged, {"to": [among], "ports": tcp(6379)}])
    expect_targets(world, {"service:32000", "service:32768", "project-other:6379"})
