"""Snapshots, forks and restores, through the resources."""

import re

import httpx
import pytest

from harness import ROOT, wait_for
from harness.namespace import condition
from tests.snapshots.calls import full_pool, notes, take, wait_reason

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture(scope="module")
def pooled(module_namespace):
    spec = {"warm": 1, "image": module_namespace.cluster.image("sandbox-slim")}
    module_namespace.create("SandboxTemplate", "pool", spec=spec)
    return module_namespace


def test_a_fork_takes_a_warm_pod_has_its_own_key_and_outlives_snapshot_and_source(pooled):
    source = pooled.sandbox("source", template="pool", env=[{"name": "TOKEN", "value": "only-the-sources"}])
    source.bash("echo one > /tmp/state; echo home > ~/note")
    status = take(pooled, "prepared", "source", ttl="1d")["status"]
    assert status["imageId"].endswith(source.pod["status"]["containerStatuses"][0]["imageID"].rpartition("@")[2])
    assert (status["sizeBytes"] > 0, "expiresAt" in status) == (True, True)
    assert status["size"] in pooled.kubectl("get", "sbs").stdout
    source.bash("echo two > /tmp/state")
    pooled.delete("Sandbox", "source")

    full_pool(pooled)
    fork = pooled.sandbox("fork", template="pool", snapshot="prepared")
    assert fork.resource["status"]["start"] == "Warm"
    assert fork.bash('cat /tmp/state ~/note; echo "[$TOKEN]"') == "one\nhome\n[]"
    assert httpx.get(f"{fork.url}/v1/sandbox", headers=source.headers).status_code == 401
    assert "prepared" in notes(pooled, "fork", "Restored")[0]

    pooled.delete("SandboxSnapshot", "prepared")
    fork.bash("echo three >> /tmp/state")
    pooled.patch("Sandbox", "fork", spec={"idleTimeout": "5s"})
    wait_for(lambda: fork.resource["status"]["phase"] == "Suspended", "it to sleep")
    pooled.patch("Sandbox", "fork", spec={"idleTimeout": None})
    take(pooled, "asleep", "fork")
    assert condition(fork.resource)["reason"] == "Idle"
    full_pool(pooled)
    assert fork.bash("cat /tmp/state") == "one\nthree"
    assert fork.resource["status"]["start"] == "Warm"
    assert (
        pooled.sandbox("throwaway", template="pool", snapshot="asleep", keepFiles=False).bash("cat /tmp/state")
        == "one\nthree"
    )


def test_the_manuals_steps_restore_a_sandbox_with_its_workspace_as_often_as_asked(namespace):
    page = (ROOT / "docs/how-to/snapshots.md").read_text()
    snapshot, fork, *_ = re.findall(r"^```yaml\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    box = namespace.sandbox("demo", image=namespace.cluster.image("sandbox-slim"), workspace={"size": "100Mi"})
    box.bash("echo good | tee ~/note > /tmp/note")
    namespace.apply(f"{snapshot}---\n{fork}")
    assert namespace.connect("attempt-1").bash("cat ~/note /tmp/note") == "good\ngood"
    for change in ({"snapshot": "prepared"}, {"restoreCount": 1}):
        box.bash("echo bad | tee ~/note ~/new /tmp/new > /tmp/note")
        namespace.patch("Sandbox", "demo", spec=change)
        namespace.wait_condition("demo", status="True")
        assert box.bash("cat ~/note /tmp/note ~/new /tmp/new 2>/dev/null || true") == "good\ngood"


def test_a_new_image_keeps_the_home_and_leaves_the_rest_in_a_snapshot(namespace):
    box = namespace.sandbox("box", image=namespace.cluster.image("sandbox-slim"))
    box.bash("echo home > ~/note; echo rest > /tmp/note")
    pod = box.pod_name
    namespace.patch("Sandbox", "box", spec={"image": namespace.cluster.image("sandbox")})
    namespace.wait_condition("box", "UpToDate", reason="RestartNeeded")
    namespace.delete("Pod", pod)
    wait_for(lambda: box.resource["status"].get("podName") not in (pod, None))
    assert box.bash("cat ~/note /tmp/note 2>/dev/null || true") == "home"
    [backup] = (item["metadata"]["name"] for item in namespace.all("SandboxSnapshot"))
    assert backup in notes(namespace, "box", "ImageChanged")[0]
    assert namespace.sandbox("before", snapshot=backup).bash("cat /tmp/note") == "rest"


def test_what_cannot_be_taken_or_used_says_why(pooled):
    pooled.create("Sandbox", "unsaved", spec={"suspended": True, "keepFiles": False})
    assert (
        "keepFiles" in condition(pooled.wait_condition("unsaved", "FilesKept", status="False"), "FilesKept")["message"]
    )
    for name, reason in {"nobody": "SandboxNotFound", "unsaved": "FilesNotKept"}.items():
        pooled.create("SandboxSnapshot", name, spec={"sandbox": name})
        assert name in condition(wait_reason(pooled, "SandboxSnapshot", name, reason))["message"]
    for name, reason in {"absent": "SnapshotNotFound", "unsaved": "SnapshotFailed"}.items():
        pooled.create("Sandbox", f"from-{name}", spec={"snapshot": name})
        assert "podName" not in pooled.wait_condition(f"from-{name}", reason=reason)["status"]

    moved = pooled.kubectl("patch", "sbs/nobody", "--type=merge", '-p={"spec":{"sandbox":"other"}}', check=False)
    assert "cannot be changed" in moved.stderr
    # The API server takes this time, and the controller's type cannot hold it.
    damaged = condition(pooled.get("SandboxSnapshot", "nobody")) | {"lastTransitionTime": "9999-12-31T23:59:59Z"}
    pooled.patch("SandboxSnapshot", "nobody/status", status={"conditions": [damaged]})
    wait_for(lambda: condition(pooled.get("SandboxSnapshot", "nobody")) != damaged, "a readable status")
    pooled.patch("SandboxSnapshot", "nobody", spec={"ttl": "1s"})
    wait_for(lambda: pooled.find("SandboxSnapshot", "nobody") is None, "its ttl")
