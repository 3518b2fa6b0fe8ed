"""Imitations of what other clusters do to a pod: GKE Autopilot, OpenShift and policy engines."""

import threading

import pytest

from harness import wait_for
from harness.namespace import condition
from tests.admission_webhook import webhook

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.local_cluster]


def resources(pod):
    return pod["spec"]["containers"][0]["resources"]


def test_a_pool_and_its_sandbox_live_with_a_cluster_that_changes_resources(namespace):
    def like_autopilot(pod):
        wanted = resources(pod)
        wanted["limits"] |= {"ephemeral-storage": wanted["requests"]["ephemeral-storage"], "cpu": "1"}
        wanted["requests"]["cpu"] = "33m"

    limits = {"ephemeral-storage": "200Mi", "memory": "512Mi"}
    with webhook(namespace, "CREATE", "pods", like_autopilot):
        namespace.create("SandboxTemplate", "pool", spec={"warm": 1, "resources": {"limits": limits}})
        wait_for(lambda: namespace.get("SandboxTemplate", "pool").get("status", {}).get("ready"), "the pool", 120)
        [warm] = [pod for pod in namespace.all("Pod") if "deletionTimestamp" not in pod["metadata"]]
        box = namespace.sandbox("box", template="pool")
    namespace.patch("SandboxTemplate", "pool", spec={"warm": 0})

    assert box.pod_name == warm["metadata"]["name"]
    assert resources(box.pod)["limits"]["ephemeral-storage"] == "200Mi"
    assert condition(box.resource, "UpToDate")["message"] == "the cluster lowered the pod's cpu limit from 2 to 1"
    marks = ("karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/safe-to-evict")
    assert [warm["metadata"]["annotations"].get(mark) for mark in marks] == [None, "true"]
    assert [box.pod["metadata"]["annotations"].get(mark) for mark in marks] == ["true", "false"]

    namespace.patch("Sandbox", "box", spec={"resources": {"limits": limits | {"memory": "600Mi"}}})
    wait_for(lambda: resources(box.pod)["limits"]["memory"] == "600Mi")
    assert (resources(box.pod)["requests"]["cpu"], resources(box.pod)["limits"]["cpu"]) == ("33m", "1")


def test_a_denial_is_retried_and_the_sandbox_runs_under_an_assigned_uid(namespace):
    allowed = threading.Event()

    def like_openshift(pod):
        pod["spec"]["securityContext"] |= {"runAsUser": 54321, "runAsGroup": 0, "fsGroup": 54321}
        if pod["spec"]["securityContext"].get("sysctls"):
            return "Sysctls are not allowed"
        return None if allowed.is_set() else "not today"

    with webhook(namespace, "CREATE", "pods", like_openshift):
        namespace.create("Sandbox", "box", spec={"workspace": {}})
        refused = namespace.wait_condition("box", reason="Forbidden")
        assert "not today" in condition(refused)["message"]
        assert refused["status"]["phase"] == "Pending"
        allowed.set()
        box = namespace.connect("box")
    assert box.bash("echo hello > ~/note; id -u; pwd") == "54321\n/home/gem"
    assert box.sdk.file.read_file(file="/home/gem/note").data.content == "hello\n"
    assert box.sdk.code.execute_code(language="python", code="print(6 * 7)").data.stdout == "42\n"


def test_in_a_restricted_namespace_a_sandbox_that_only_prefers_root_starts_without(namespace):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace.cluster.patch("Namespace", namespace.name, metadata={"labels": labels})
    image = namespace.cluster.image("sandbox-slim")
    namespace.create("Sandbox", "needs", spec={"image": image, "allowRoot": True})
    assert "PodSecurity" in condition(namespace.wait_condition("needs", reason="Forbidden"))["message"]
    assert namespace.sandbox("prefers", image=image, preferRoot=True).resource["status"]["root"] == "None"
