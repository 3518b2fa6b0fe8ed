"""Templates whose pool starts from the result of their own commands."""

import pytest

from harness import wait_for
from harness.namespace import condition
from tests.snapshots.calls import full_pool, wait_reason

pytestmark = pytest.mark.usefixtures("cluster")


def test_setup_runs_once_fills_the_pool_and_a_failed_edit_leaves_it_serving(namespace):
    setup = ["mkdir /tmp/tool && cat /proc/sys/kernel/random/uuid > /tmp/tool/build", 'echo "$WHO" > ~/made-by']
    env = [{"name": "WHO", "value": "the template's env"}]
    spec = {"warm": 1, "image": namespace.cluster.image("sandbox-slim"), "setup": setup, "env": env}
    namespace.create("SandboxTemplate", "pool", spec=spec)
    early = namespace.sandbox("early", template="pool")
    build = early.bash("cat /tmp/tool/build")
    assert early.bash("cat ~/made-by") == "the template's env"

    snapshot = full_pool(namespace)["status"]["snapshot"]
    [warm] = (pod["metadata"]["name"] for pod in namespace.all("Pod", "sandyard.dev/pool"))
    assert namespace.cluster.execute(warm, namespace.name, ["cat", "/tmp/tool/build"]).stdout.strip() == build

    namespace.patch("SandboxTemplate", "pool", spec={"setup": [*setup, "echo no such package >&2; exit 3"]})
    failed = wait_reason(namespace, "SandboxTemplate", "pool", "SetupFailed")
    assert "no such package" in condition(failed)["message"]
    assert "step 3" in condition(failed)["message"]
    assert failed["status"]["snapshot"] == snapshot
    late = namespace.sandbox("late", template="pool")
    assert (late.pod_name, late.bash("cat /tmp/tool/build")) == (warm, build)
    wait_for(lambda: len(namespace.all("Sandbox")) == 2, "the Sandboxes that ran the commands to go")

    namespace.patch("SandboxTemplate", "pool", spec={"setup": None, "warm": 0})
    wait_for(lambda: not namespace.all("SandboxSnapshot"), "the unused snapshot to go")
