"""Templates and their warm pools."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_for
from harness.namespace import condition

pytestmark = pytest.mark.usefixtures("cluster")


def full_pool(namespace, name="pool"):
    """Waits for the pool, and returns the names of its pods."""

    def is_full():
        template = namespace.get("SandboxTemplate", name)
        ready = condition(template)
        return ready.get("status") == "True" and ready["observedGeneration"] == template["metadata"]["generation"]

    wait_for(is_full, "a full pool", 120)
    pods = namespace.all("Pod", namespace.get("SandboxTemplate", name)["status"]["selector"])
    return {pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"]}


def notes(namespace, name, reason):
    return wait_for(lambda: [event["message"] for event in namespace.events(name) if event["reason"] == reason])


def test_a_warm_pod_gets_its_own_key_variables_and_volume(namespace):
    namespace.create("Secret", "gh", stringData={"token": "s3cret"})
    shared = [{"name": "SHARED", "value": "template"}, {"name": "MODE", "value": "template"}]
    spec = {"warm": 1, "prestart": ["python"], "workspace": {"size": "1Gi"}, "env": shared}
    namespace.create("SandboxTemplate", "pool", spec=spec)
    [warm] = full_pool(namespace)
    wait_for(lambda: namespace.cluster.execute(warm, namespace.name, ["pgrep", "-f", "ipykernel"]).exit_code == 0)

    token = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "gh", "key": "token"}}}
    box = namespace.sandbox("box", template="pool", env=[token, {"name": "MODE", "value": "own"}])
    assert (box.pod_name, box.resource["status"]["start"]) == (warm, "Warm")
    code = "import os; print(*(os.environ[name] for name in ('TOKEN', 'SHARED', 'MODE')))"
    assert box.sdk.code.execute_code(language="python", code=code).data.stdout.strip() == "s3cret template own"
    assert warm in notes(namespace, "box", "WarmStart")[0]

    # The volume came with the pod, and outlives both the pod and the template.
    box.bash("echo kept > note")
    namespace.delete("SandboxTemplate", "pool")
    namespace.delete("Pod", warm)
    wait_for(lambda: box.resource["status"].get("podName") not in (warm, None))
    assert box.bash("cat note; echo $SHARED") == "kept\ntemplate"
    wait_for(lambda: len(namespace.all("PersistentVolumeClaim")) == 1, "the pool's volumes to go")


def test_twenty_claims_on_a_pool_of_five_never_share_a_pod(namespace):
    namespace.create("SandboxTemplate", "pool", spec={"warm": 5})
    warm = full_pool(namespace)
    names = [f"box-{index}" for index in range(20)]
    with ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(lambda name: namespace.create("Sandbox", name, spec={"template": "pool"}), names))
    boxes = [namespace.connect(name) for name in names]
    for box in boxes:
        box.bash(f"echo {box.name} >> tenants")
    assert [box.bash("cat tenants") for box in boxes] == names
    assert warm <= {box.pod_name for box in boxes}
    wait_for(lambda: len(namespace.all("Pod", "sandyard.dev/sandbox")) == len(names))

    namespace.delete("SandboxTemplate", "pool")
    wait_for(lambda: not namespace.all("Pod", "sandyard.dev/pool"), "the pool to go", 120)
    assert boxes[0].bash("echo alive") == "alive"
    namespace.kubectl("delete", "sandboxes", "--all", "--wait=false")
    wait_for(lambda: not namespace.all("Pod"), "every pod to go", 180)


@pytest.mark.local_cluster
def test_a_claim_costs_four_writes(namespace):
    namespace.create("SandboxTemplate", "pool", spec={"warm": 1})
    full_pool(namespace)
    audit = namespace.cluster.audit()
    namespace.sandbox("box", template="pool")

    def writes():
        calls = [(call.verb, call.resource) for call in audit.writes(namespace.name)]
        return [call for call in calls if call[1] not in ("events", "sandboxtemplates/status")]

    wait_for(lambda: ("create", "pods") in writes(), "the refill")
    claim = [("create", "secrets"), ("patch", "pods"), ("update", "sandboxes/status"), ("update", "sandboxes/status")]
    assert sorted(writes()) == sorted([*claim, ("create", "pods")])


def test_a_pool_follows_its_template_and_spares_running_sandboxes(namespace):
    namespace.create("SandboxTemplate", "pool")
    cold = namespace.sandbox("cold", template="pool")
    assert "has no ready pod" in notes(namespace, "cold", "ColdStart")[0]

    namespace.kubectl("scale", "sbt/pool", "--replicas=2")
    first = full_pool(namespace)
    assert len(first) == 2
    namespace.sandbox("other", template="pool", resources={"limits": {"memory": "300Mi"}})
    assert "pod settings differ" in notes(namespace, "other", "ColdStart")[0]

    pod = cold.pod_name
    edit = {"warm": 1, "image": namespace.cluster.image("sandbox-slim"), "pod": {"labels": {"edited": "true"}}}
    namespace.patch("SandboxTemplate", "pool", spec=edit)
    [second] = full_pool(namespace)
    assert second not in first
    namespace.wait_condition("cold", "UpToDate", status="False", reason="RestartNeeded")
    assert (cold.bash("echo alive"), cold.pod_name) == ("alive", pod)


def test_a_pool_that_cannot_start_says_why_and_recovers(namespace):
    namespace.create("ResourceQuota", "none", spec={"hard": {"pods": "0"}})
    wait_for(lambda: namespace.get("ResourceQuota", "none").get("status"))
    namespace.create("SandboxTemplate", "pool", spec={"warm": 50, "resources": {"requests": {"cpu": 10_000}}})

    def reason():
        return condition(namespace.get("SandboxTemplate", "pool")).get("reason")

    wait_for(lambda: reason() == "QuotaExceeded")
    namespace.delete("ResourceQuota", "none")
    wait_for(lambda: reason() == "Unschedulable")
    assert len(namespace.all("Pod")) <= 8
    wait_for(lambda: "Unschedulable" in {event["reason"] for event in namespace.events("pool", "SandboxTemplate")})
    namespace.patch("SandboxTemplate", "pool", spec={"warm": 1, "resources": None})
    assert len(full_pool(namespace)) == 1
