"""A cluster whose network plugin is slow to enforce a NetworkPolicy, or enforces none."""

import json
import subprocess
from contextlib import closing

import pytest

from harness import BINARIES, wait_for
from harness.namespace import condition
from tests.fleet.teams import Team

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.disruptive, pytest.mark.local_cluster]
NOT_ENFORCED = "NetworkPolicyNotEnforced"


def doctor_says():
    done = subprocess.run([BINARIES / "sandyard", "doctor", "-o", "json"], capture_output=True, check=False)
    return next(finding["result"] for finding in json.loads(done.stdout) if finding["check"] == "isolation")


def unenforced(cluster):
    name = 'sandyard_network_policy_unenforced{kind="sandbox"}'
    return sum(cluster.metrics(pod)[name] for pod in cluster.pods_of("sandyard-controller"))


def log_of(namespace, name):
    return namespace.cluster.logs(namespace.get("Sandbox", name)["status"]["podName"], namespace.name)


def test_a_pod_gets_no_tenant_until_its_policy_is_in_force(cluster, namespace):
    with cluster.stopped("policies"):
        namespace.create("Sandbox", "box", spec={"network": {"egress": "None"}})
        wait_for(lambda: namespace.all("Pod")[:1] and namespace.all("Pod")[0]["status"]["phase"] == "Running")
        wait_for(lambda: "listening" in log_of(namespace, "box"))
        # Once this edit is answered, the controller has had its chance to bind.
        namespace.patch("Sandbox", "box", spec={"ttl": "1d"})
        namespace.wait_condition("box", status="False")
        assert '"bound"' not in log_of(namespace, "box")
    assert condition(namespace.connect("box").resource, "Isolated")["status"] == "True"
    assert '"bound"' in log_of(namespace, "box")


def test_a_warm_pod_starts_no_program_until_its_policy_is_in_force(cluster, namespace):
    def kernels():
        pod = namespace.all("Pod")[0]["metadata"]["name"]
        return int(cluster.execute(pod, namespace.name, ["pgrep", "--count", "--full", "ipykernel"]).stdout)

    def pool():
        return namespace.get("SandboxTemplate", "pool")

    with cluster.stopped("policies"):
        spec = {"warm": 1, "prestart": ["python"], "network": {"egress": "None"}}
        namespace.create("SandboxTemplate", "pool", spec=spec)
        wait_for(lambda: condition(pool(), "Isolated").get("reason") == NOT_ENFORCED, "the verdict")
        assert kernels() == 0
    wait_for(kernels, "the kernel")


def test_without_enforcement_only_a_sandbox_that_does_not_rely_on_it_starts(cluster, namespace):
    with cluster.without_policies():
        namespace.create("Sandbox", "closed", spec={"network": {"egress": "None"}})
        plain = namespace.sandbox("plain")
        assert condition(plain.resource, "Isolated")["reason"] == NOT_ENFORCED
        assert plain.bash("echo works") == "works"
        refused = namespace.wait_condition("closed", status="False", reason=NOT_ENFORCED)
        assert "networkPolicy.acceptUnenforced" in condition(refused)["message"]
        assert '"bound"' not in log_of(namespace, "closed")
        wait_for(lambda: NOT_ENFORCED in {event["reason"] for event in namespace.events("plain")})
        assert unenforced(cluster) >= 2
        assert doctor_says() == "failed"
        with closing(Team(cluster)) as team:
            team.create(sandbox_id="running", image=cluster.image("task-musl"))
            wait_for(lambda: condition(team.resources()[0], "Isolated").get("status") == "False", "the verdict")
            change = team.http.patch("/api/sandboxes/running", json={"network": {"egress": "None"}})
            assert (change.status_code, "would have no effect" in change.json()["message"]) == (409, True)
            assert "network" not in team.resources()[0]["spec"]
    namespace.connect("closed")
    wait_for(lambda: unenforced(cluster) == 0 and doctor_says() == "ok")


def test_a_sandbox_does_not_start_while_only_its_incoming_traffic_is_blocked(namespace):
    """Another policy that opens all egress has the effect of a plugin that ignores egress rules."""
    opening = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]}
    namespace.create("NetworkPolicy", "opening", spec=opening)
    namespace.create("Sandbox", "closed", spec={"network": {"egress": "None"}})
    namespace.create("Sandbox", "wide", spec={"network": {"allow": [{"cidr": "10.0.0.0/8"}]}})
    refused = namespace.wait_condition("closed", status="False", reason=NOT_ENFORCED)
    assert "no other policy that opens this pod" in condition(refused)["message"]
    assert '"bound"' not in log_of(namespace, "closed")
    assert condition(namespace.connect("wide").resource, "Isolated")["status"] == "True"
    namespace.delete("NetworkPolicy", "opening")
    assert condition(namespace.connect("closed").resource, "Isolated")["status"] == "True"
