"""The store of the default install, on its volume, with real sandboxes."""

import json
import subprocess
from datetime import datetime

import pytest

from harness import BINARIES, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import condition
from harness.network import server_pod, wait_reachable
from tests.store.calls import (
    Caller,
    has_gone,
    outcome,
    resume,
    set_suspended,
    sign,
    suspend,
    volume_folder,
    wait_until_it_answers,
)

pytestmark = pytest.mark.local_cluster


@pytest.fixture(scope="module")
def address(cluster):
    return cluster.get("Service", "sandyard-store", SYSTEM_NAMESPACE)["spec"]["clusterIP"]


@pytest.fixture(scope="module")
def box(cluster, module_namespace):
    """It has saved, and is in its second pod. It may reach nothing but the store."""
    box = module_namespace.sandbox("box", image=cluster.image("sandbox-slim"), network={"egress": "None"})
    box.bash("echo kept > /tmp/notes")
    suspend(box)
    resume(box)
    return box


def test_only_sandboxes_reach_the_store_and_only_on_its_own_port(cluster, module_namespace, box, address):
    (pod,) = cluster.pods_of("sandyard-store")
    targets = {"store": (address, 8078), "metrics": (pod["status"]["podIP"], 9090)}
    stranger = server_pod(module_namespace, "stranger", {}, [])
    wait_reachable(lambda script: box.run(script).stdout, targets, {"store"})
    wait_reachable(stranger().shell, targets, {"metrics"})


def test_a_replaced_pod_cannot_save_and_another_sandbox_cannot_read(cluster, box, address):
    resource = box.resource
    created = int(datetime.fromisoformat(resource["metadata"]["creationTimestamp"]).timestamp())
    first_pod = {"namespace": box.namespace.name, "epoch": {"created": created, "start": 1}}
    with cluster.forward(address, 8078, "https") as url:
        replaced = Caller(url, sign(cluster, **first_pod, sandbox=box.name, id=resource["status"]["files"]["id"]))
        replies = [replaced.open(), replaced.upload(b"late"), replaced.commit(b"late")]
        assert set(map(outcome, replies)) == {"Replaced"}

        manifest = replaced.call("GET", "save").json()["manifest"]
        neighbour = Caller(url, sign(cluster, **first_pod, sandbox="neighbour", id="neighbour"))
        assert neighbour.open().json()["save"] is None
        exists, absent = (neighbour.call("GET", f"objects/{name}") for name in (manifest, "0" * 64))
        assert exists.status_code == 404
        assert exists.text.replace(manifest, "0" * 64) == absent.text
    assert box.bash("cat /tmp/notes") == "kept"


def test_a_deleted_sandbox_may_not_save(cluster, module_namespace, address):
    about = module_namespace.create("Sandbox", "doomed", spec={"suspended": True})["metadata"]
    epoch = {"created": int(datetime.fromisoformat(about["creationTimestamp"]).timestamp()), "start": 1}
    module_namespace.delete("Sandbox", "doomed")
    with cluster.forward(address, 8078, "https") as url:
        pod = Caller(url, sign(cluster, namespace=about["namespace"], sandbox="doomed", id=about["uid"], epoch=epoch))
        wait_for(lambda: outcome(pod.open()) == "Replaced", "the store to hear of the deletion")


@pytest.mark.disruptive
def test_a_drain_of_the_stores_own_node_loses_no_write(cluster, namespace):
    box = namespace.sandbox("box", image=cluster.image("sandbox-slim"))
    (store,), pod = cluster.pods_of("sandyard-store"), box.pod
    box.bash("echo last > /tmp/notes")
    cluster.delete("Pod", store["metadata"]["name"], SYSTEM_NAMESPACE)
    namespace.delete("Pod", pod["metadata"]["name"])
    wait_for(lambda: has_gone(namespace, pod), "the pod to go")
    wait_until_it_answers(box)
    assert box.bash("cat /tmp/notes") == "last"
    cluster.kubectl("rollout", "status", f"--namespace={SYSTEM_NAMESPACE}", "deployment/sandyard-store")


def test_doctor_reports_the_store():
    done = subprocess.run([BINARIES / "sandyard", "doctor", "-o", "json"], capture_output=True, check=False)
    (finding,) = (it for it in json.loads(done.stdout) if it["check"] == "store")
    # The node's disk may be nearly full, and the next test may have run against this store before.
    assert finding["result"] in ("ok", "warning"), finding
    assert "its volume" in finding["detail"], finding


def test_a_damaged_object_is_an_error_and_the_sandbox_is_whole_once_that_is_put_back(cluster, box):
    suspend(box)
    folder = volume_folder(cluster, box.namespace.name)
    record = json.loads((folder / "sandboxes" / box.resource["status"]["files"]["id"]).read_text())
    listed = [
        folder / "objects" / batch / name for batch, names in record["files"]["objects"].items() for name in names
    ]
    originals = {path: path.read_bytes() for path in listed}
    for path, content in originals.items():
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    try:
        set_suspended(box, False)
        failed = box.namespace.wait_condition(box.name, reason="RestoreFailed", status="False")
        assert "damaged" in condition(failed)["message"]
        (pod,) = cluster.pods_of("sandyard-store")
        assert cluster.metrics(pod)['sandyard_store_requests_total{call="download",outcome="Damaged"}'] > 0
        assert box.namespace.name in cluster.logs(pod["metadata"]["name"], SYSTEM_NAMESPACE)
    finally:
        for path, content in originals.items():
            path.write_bytes(content)
    wait_until_it_answers(box)
    assert box.bash("cat /tmp/notes") == "kept"


def test_a_sandbox_and_a_snapshot_from_a_backup_find_their_files(box):
    """As Velero restores them: with their annotations, a new UID and no status."""
    namespace = box.namespace

    def back_up_and_restore(kind, name):
        def annotated():
            found = namespace.get(kind, name)
            assert "sandyard.dev/files" in found["metadata"].get("annotations", {})
            return found

        backup = wait_for(annotated, f"the annotation of the {kind}")
        namespace.delete(kind, name)
        wait_for(lambda: not namespace.find(kind, name), f"the {kind} to go")
        namespace.create(kind, name, metadata={"annotations": backup["metadata"]["annotations"]}, spec=backup["spec"])

    def snapshot_is_ready():
        return condition(namespace.get("SandboxSnapshot", "early")).get("status") == "True"

    namespace.create("SandboxSnapshot", "early", spec={"sandbox": box.name})
    wait_for(snapshot_is_ready, "the snapshot")
    box.bash("echo later >> /tmp/notes")
    suspend(box)
    back_up_and_restore("SandboxSnapshot", "early")
    back_up_and_restore("Sandbox", box.name)

    wait_for(snapshot_is_ready, "the restored snapshot")
    namespace.create("Sandbox", "fork", spec={"snapshot": "early"})
    set_suspended(box, False)
    for name, notes in [(box.name, "kept\nlater"), ("fork", "kept")]:
        restored = namespace.connect(name)
        assert wait_for(lambda restored=restored: restored.bash("cat /tmp/notes")) == notes
