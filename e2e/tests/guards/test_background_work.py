"""Computing in the background keeps a sandbox awake. Waiting does not, and the guards rest while nothing runs."""

from pathlib import Path

import pytest

from harness import wait_for
from tests.guards.calls import cell, open_terminal

pytestmark = pytest.mark.local_cluster


@pytest.mark.parametrize("step", [":", "/bin/true"], ids=["one-process", "short-processes"])
def test_a_job_that_computes_is_activity_until_it_ends(start_pod, step):
    pod = start_pod()
    pod.bash(f"nohup bash -c 'while ((SECONDS < 4)); do {step}; done; touch done' >/dev/null 2>&1 &")
    wait_for(lambda: pod.run("test -e done"))
    assert pod.idle_ms() < 3000
    wait_for(lambda: pod.idle_ms() > 1000)


def test_an_idle_server_a_kernel_and_a_browser_with_a_busy_page_are_not(start_pod):
    pod = start_pod(image="sandbox")
    pod.bash("python3 -m http.server --bind 127.0.0.1 8000 >/dev/null 2>&1 &")
    cell(pod, "1")
    spin = "setInterval(() => { const end = Date.now() + 20; while (Date.now() < end); }, 60)"
    pod.http.post("/v1/browser/page/evaluate", json={"expression": spin}).raise_for_status()
    wait_for(lambda: pod.idle_ms() > 3000, timeout=30)


def test_the_guards_do_not_wake_while_only_a_shell_waits(start_pod):
    pod = start_pod(diskLimitBytes=100 << 20)
    open_terminal(pod)
    [server] = Path(f"/proc/{pod.pid}/task/{pod.pid}/children").read_text().split()
    guards = [it for it in Path(f"/proc/{server}/task").iterdir() if (it / "comm").read_text().endswith("-guard\n")]
    assert len(guards) >= 3

    def wakes():
        return [line for it in guards for line in (it / "status").read_text().splitlines() if "ctxt_switches" in line]

    def stay_asleep():
        before, idle = wakes(), pod.idle_ms()
        wait_for(lambda: pod.idle_ms() > idle + 1500)
        return wakes() == before

    wait_for(stay_asleep, timeout=20)
