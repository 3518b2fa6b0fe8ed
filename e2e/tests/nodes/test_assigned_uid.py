"""The operator under a uid that the platform assigns, as OpenShift does."""

import pytest

from harness.cluster import SYSTEM_NAMESPACE
from tests.store.calls import resume, suspend

pytestmark = pytest.mark.nodes

UID = 1000680000
DEPLOYMENTS = [f"sandyard-{name}" for name in ("controller", "ingress", "store", "egress")]


@pytest.fixture
def assigned_uid(cluster):
    def run_with(contexts):
        for name, context in contexts.items():
            cluster.patch(
                "Deployment", name, SYSTEM_NAMESPACE, spec={"template": {"spec": {"securityContext": context}}}
            )
        for name in contexts:
            cluster.kubectl("rollout", "status", f"--namespace={SYSTEM_NAMESPACE}", f"deployment/{name}")

    assigned = {"runAsUser": UID, "runAsGroup": 0, "fsGroup": UID}
    pods = {name: cluster.get("Deployment", name, SYSTEM_NAMESPACE)["spec"]["template"]["spec"] for name in DEPLOYMENTS}
    run_with(dict.fromkeys(DEPLOYMENTS, assigned))
    yield
    run_with({name: {field: pod["securityContext"].get(field) for field in assigned} for name, pod in pods.items()})


@pytest.mark.usefixtures("assigned_uid")
def test_it_starts_serves_saves_and_restores_a_sandbox(cluster, namespace):
    for name in DEPLOYMENTS:
        pods = [pod for pod in cluster.pods_of(name) if "deletionTimestamp" not in pod["metadata"]]
        assert {process.folder.stat().st_uid for pod in pods for process in cluster.processes(pod)} == {UID}
    box = namespace.sandbox("box", image=cluster.image("sandbox-slim"))
    box.bash("echo kept > /tmp/notes")
    suspend(box)
    resume(box)
    assert box.bash("cat /tmp/notes") == "kept"
