"""A sandbox that uses up its disk or its processes is told so, and harms no other."""

import json

import pytest

from harness import wait_for

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.local_cluster]

# Bounded, and a little past the local cluster's podPidsLimit.
FLOOD = """python3 -c '
import os, signal
children = []
try:
    for _ in range(2100):
        children.append(os.posix_spawn("/bin/sleep", ["sleep", "60"], {}))
except OSError as error:
    print(error.strerror)
for child in children:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
'"""


def test_a_process_flood_meets_the_nodes_limit_for_one_pod(namespace, sandbox):
    hog = namespace.sandbox("hog")
    assert hog.bash(FLOOD) == "Resource temporarily unavailable"
    assert (hog.bash("echo well"), sandbox.bash("echo well")) == ("well", "well")


def test_a_writer_is_stopped_below_what_the_kubelet_counts_and_the_files_stay(namespace, sandbox):
    assert sandbox.pod["spec"]["containers"][0]["resources"]["limits"]["ephemeral-storage"] == "10Gi"
    hog = namespace.sandbox("hog", resources={"limits": {"ephemeral-storage": "200Mi"}})
    pod = hog.pod
    hog.bash("echo kept > note; head -c 50M /dev/zero > in-home")
    reply = hog.http.post("/v1/bash/exec", json={"command": "head -c 900M /dev/zero > /tmp/big"}).json()
    assert (reply["data"]["exit_code"], "(ephemeral-storage) is 200 MiB" in reply["hint"]) == (137, True)

    def counted():
        summary = namespace.cluster.kubectl(
            "get", "--raw", f"/api/v1/nodes/{pod['spec']['nodeName']}/proxy/stats/summary"
        )
        pods = json.loads(summary.stdout)["pods"]
        own = next((it for it in pods if it["podRef"]["uid"] == pod["metadata"]["uid"]), {})
        return own.get("ephemeral-storage", {}).get("usedBytes", 0)

    wait_for(lambda: 150 << 20 < counted() <= 200 << 20, "the kubelet to count the files", 120)
    assert hog.bash("rm /tmp/big; cat note") == "kept"
    assert hog.pod["metadata"]["uid"] == pod["metadata"]["uid"]
