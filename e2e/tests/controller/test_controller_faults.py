"""What happens when the controller, the API server or the install's secrets go away."""

import pytest

from harness import wait_for
from harness.cluster import SYSTEM_NAMESPACE

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.disruptive]
CONTROLLER = "sandyard-controller"


def leader(cluster):
    return cluster.get("Lease", CONTROLLER, SYSTEM_NAMESPACE)["spec"].get("holderIdentity")


def scale_controllers(cluster, replicas):
    cluster.patch("Deployment", CONTROLLER, SYSTEM_NAMESPACE, spec={"replicas": replicas})


def test_a_leader_that_stops_gives_way(cluster, namespace):
    old = wait_for(lambda: leader(cluster))
    cluster.delete("Pod", old, SYSTEM_NAMESPACE)
    wait_for(lambda: leader(cluster) not in (old, None))
    assert namespace.sandbox("after").bash("echo served") == "served"


def test_sandboxes_answer_and_deadlines_hold_while_no_controller_runs(cluster, namespace):
    box = namespace.sandbox("box", workspace={})
    box.bash("echo kept > note")
    pod = box.pod["metadata"]["uid"]
    replicas = cluster.get("Deployment", CONTROLLER, SYSTEM_NAMESPACE)["spec"]["replicas"]
    scale_controllers(cluster, 0)
    try:
        wait_for(lambda: not cluster.all("Pod", SYSTEM_NAMESPACE, "app.kubernetes.io/component=controller"))
        namespace.create("Sandbox", "brief", spec={"ttl": "1s"})
        box.run("kill 1", check=False)
        wait_for(lambda: box.pod["status"]["containerStatuses"][0]["restartCount"] == 1)
        assert wait_for(lambda: box.bash("cat note")) == "kept"
    finally:
        scale_controllers(cluster, replicas)
    wait_for(lambda: namespace.find("Sandbox", "brief") is None)
    assert box.bash("cat note") == "kept"
    assert box.pod["metadata"]["uid"] == pod


@pytest.mark.local_cluster
def test_without_the_api_server_sandboxes_answer_and_the_leader_steps_down(cluster, namespace):
    box = namespace.sandbox("box")
    addresses = [pod["status"]["podIP"] for pod in cluster.pods_of(CONTROLLER) if pod["status"].get("podIP")]

    def leaders():
        pages = [
            cluster.run_inside("curl", "-sS", "-m", "5", f"{address}:9090/metrics").stdout for address in addresses
        ]
        return sum("sandyard_controller_leader 1" in page.splitlines() for page in pages)

    assert leaders() == 1
    with cluster.stopped("kube-apiserver"):
        wait_for(lambda: leaders() == 0, "the leader to step down")
        assert box.bash("echo still here") == "still here"
    wait_for(lambda: leaders() == 1, "a leader")
    assert namespace.sandbox("after").bash("echo served") == "served"


def test_lost_install_secrets_are_made_anew_and_sandboxes_recover(cluster, namespace):
    box = namespace.sandbox("box", workspace={})
    box.bash("echo kept > note")
    names = ("sandyard-root-secret", "sandyard-signing-key")
    saved = {name: cluster.get("Secret", name, SYSTEM_NAMESPACE)["data"] for name in names}
    digest = box.resource["status"]["keyDigest"]
    try:
        cluster.delete("Secret", "sandyard-root-secret", SYSTEM_NAMESPACE)
        wait_for(lambda: box.resource["status"]["keyDigest"] != digest)
        assert wait_for(lambda: box.bash("cat note")) == "kept"

        cluster.delete("Secret", "sandyard-signing-key", SYSTEM_NAMESPACE)
        namespace.wait_condition("box", status="False", reason="SigningKeyChanged")
        namespace.delete("Pod", box.pod_name)
        assert namespace.connect("box").bash("cat note") == "kept"
    finally:
        for name, data in saved.items():
            wait_for(lambda name=name, data=data: cluster.patch("Secret", name, SYSTEM_NAMESPACE, data=data))
