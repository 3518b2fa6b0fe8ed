"""A sandbox whose container cannot go on, and files that must outlast a Sandbox."""

import threading

import pytest

from harness import wait_for
from harness.namespace import condition
from tests.admission_webhook import webhook

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture(scope="module")
def box(module_namespace):
    pod = {
        "volumes": [{"name": "outer", "emptyDir": {}}, {"name": "inner", "emptyDir": {}}],
        "volumeMounts": [{"name": "outer", "mountPath": "/data"}, {"name": "inner", "mountPath": "/data/a/b"}],
    }
    return module_namespace.sandbox("box", workspace={}, resources={"limits": {"memory": "256Mi"}}, pod=pod)


def test_filling_the_memory_volumes_gives_enospc_and_no_restart(box):
    fill = (
        "for f in /dev/shm/f /run/sandyard/f; do head -c 1100M /dev/zero 2>&1 >$f; done; rm /dev/shm/f /run/sandyard/f"
    )
    assert box.bash(fill).count("No space left on device") == 2
    assert box.pod["status"]["containerStatuses"][0]["restartCount"] == 0


def test_a_default_user_that_cannot_work_makes_it_not_ready(box):
    box.namespace.patch("Sandbox", "box", spec={"env": [{"name": "AIO_DEFAULT_USER", "value": "root"}]})
    assert "AIO_DEFAULT_USER" in condition(box.namespace.wait_condition("box", reason="InvalidEnv"))["message"]
    box.namespace.patch("Sandbox", "box", spec={"env": None})
    box.namespace.wait_condition("box", status="True")


def test_a_pod_that_cannot_restart_is_replaced_and_status_has_the_cause(box):
    old = box.pod_name
    # The runtime cannot make a mount point below a file.
    box.bash("echo kept > note; mv /data/a /data/moved && touch /data/a")
    box.run("kill 1", check=False)
    wait_for(lambda: box.resource["status"].get("podName") not in (old, None), "a new pod", 120)
    ended = box.namespace.wait_condition("box", status="True")["status"]["lastPodEnd"]
    assert (ended["podName"], ended["reason"]) == (old, "ContainerFailed")
    assert "could not restart" in ended["message"]
    assert box.bash("cat note") == "kept"


def test_a_users_claim_keeps_its_owners_and_modes(namespace):
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "100Mi"}}}
    namespace.create("PersistentVolumeClaim", "mine", spec=size)
    namespace.create("Sandbox", "home", spec={"workspace": {"existingClaim": "mine"}, "allowRoot": True})
    stuck = namespace.wait_condition("home", status="False", reason="NotWritable")
    assert "/home/gem" in condition(stuck)["message"]
    own = "sudo chown 1000:1000 ~ && chmod 700 ~ && touch ~/key && chmod 600 ~/key"
    assert namespace.cluster.execute(stuck["status"]["podName"], namespace.name, ["sh", "-c", own]).exit_code == 0
    namespace.patch("Sandbox", "home", spec={"ttl": "1d"})
    namespace.wait_condition("home", status="True")

    pod = {
        "volumes": [{"name": "mine", "persistentVolumeClaim": {"claimName": "mine"}}],
        "volumeMounts": [{"name": "mine", "mountPath": "/mine"}],
    }
    both = namespace.sandbox("both", workspace={}, pod=pod)
    assert both.bash("touch ~/new /mine/new && stat -c %a /mine /mine/key") == "700\n600"
    assert len(namespace.all("Pod")) == 2


@pytest.mark.local_cluster
def test_a_deletion_cannot_overtake_retain(namespace):
    namespace.create("Sandbox", "box", spec={"workspace": {}, "pod": {"nodeSelector": {"no": "such"}}})
    claim = namespace.wait_condition("box", reason="Unschedulable")["status"]["workspaceClaim"]
    path, has_caught_up = namespace.cluster.path("Sandbox", namespace.name, "box"), threading.Event()
    with webhook(namespace, "UPDATE", "persistentvolumeclaims", lambda _: None if has_caught_up.is_set() else "behind"):
        namespace.patch("Sandbox", "box", spec={"workspace": {"retain": True}})
        assert "retain is not in force yet" in namespace.cluster.api.delete(path).json()["message"]
        has_caught_up.set()
        wait_for(lambda: namespace.cluster.api.delete(path).is_success)
    wait_for(lambda: not namespace.all("Secret") and not namespace.all("Pod"), "the garbage collector")
    assert not namespace.get("PersistentVolumeClaim", claim)["metadata"].keys() & {
        "deletionTimestamp",
        "ownerReferences",
    }


def test_a_restored_sandbox_finds_its_key_and_its_files(cluster, namespace):
    before = namespace.sandbox("box", workspace={})
    before.bash("echo kept > note")
    # In Velero's order, and as it does: with no status, UID or owner.
    backup = {kind: namespace.all(kind)[0] for kind in ("Secret", "PersistentVolumeClaim", "Pod", "Sandbox")}
    volume = backup["PersistentVolumeClaim"]["spec"]["volumeName"]
    cluster.patch("PersistentVolume", volume, spec={"persistentVolumeReclaimPolicy": "Retain"})
    namespace.delete("Sandbox", "box")
    wait_for(lambda: not any(namespace.all(kind) for kind in backup), "everything to go")
    cluster.patch("PersistentVolume", volume, spec={"claimRef": {"uid": None, "resourceVersion": None}})

    for kind, saved in backup.items():
        about = saved["metadata"]
        annotations = {
            name: value for name, value in about.get("annotations", {}).items() if "kubernetes.io" not in name
        }
        content = {field: saved[field] for field in ("spec", "data") if field in saved}
        metadata = {"labels": about.get("labels", {}), "annotations": annotations}
        namespace.create(kind, about["name"], metadata=metadata, **content)
    wait_for(lambda: cluster.get("PersistentVolume", volume)["status"]["phase"] == "Bound")
    cluster.patch("PersistentVolume", volume, spec={"persistentVolumeReclaimPolicy": "Delete"})
    after = namespace.connect("box")
    assert (after.key, after.bash("cat note")) == (before.key, "kept")
    for kind in ("Secret", "PersistentVolumeClaim", "Pod"):
        [found] = namespace.all(kind)
        assert found["metadata"]["ownerReferences"][0]["uid"] == after.resource["metadata"]["uid"]
