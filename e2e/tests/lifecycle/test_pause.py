"""Freezing a sandbox's processes, and getting them or only its files back."""

import pytest

from harness import wait_for

pytestmark = pytest.mark.usefixtures("cluster")


def test_a_pause_keeps_processes_for_an_early_resume_and_then_only_files(namespace):
    start = "echo started >> /tmp/starts; while :; do echo >> /tmp/ticks; sleep 0.05; done"
    box = namespace.sandbox("box", image=namespace.cluster.image("sandbox-slim"), startCommand=start)
    wait_for(lambda: box.bash("wc -l < /tmp/ticks") != "0")
    pod = box.pod_name

    namespace.patch("Sandbox", "box", spec={"pause": {}})
    assert namespace.wait_condition("box", reason="Paused")["status"]["pauseMode"] == "Full"
    ticks = box.read("/tmp/ticks")
    wait_for(lambda: box.http.get("/v1/sandbox").status_code == 409)
    assert box.read("/tmp/ticks") == ticks
    namespace.patch("Sandbox", "box", spec={"pause": None})
    namespace.wait_condition("box", status="True")
    wait_for(lambda: box.read("/tmp/ticks") != ticks, "the loop to go on")
    assert (box.pod_name, box.bash("cat /tmp/starts")) == (pod, "started")

    namespace.patch("Sandbox", "box", spec={"pause": {"keepProcesses": False}})
    assert namespace.wait_condition("box", reason="Paused")["status"]["pauseMode"] == "Filesystem"
    wait_for(lambda: not namespace.all("Pod"), "the frozen pod to go")
    namespace.patch("Sandbox", "box", spec={"pause": None})
    namespace.wait_condition("box", status="True")
    wait_for(lambda: box.bash("cat /tmp/starts") == "started\nstarted", "the start command to run again")
