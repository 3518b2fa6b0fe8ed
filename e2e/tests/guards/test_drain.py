"""SIGTERM in a pod: no new work, and the grace period for what is running."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect

from harness import wait_for
from tests.guards.calls import cell, command, open_terminal, terminal
from tests.server.test_server_binding import binding

pytestmark = pytest.mark.local_cluster


def stop(pod):
    os.kill(pod.pid, signal.SIGTERM)


def wait_until_gone(pod):
    wait_for(lambda: not os.path.exists(f"/proc/{pod.pid}/cwd"), "the agent to exit", timeout=30)


def test_a_running_command_finishes_while_new_work_is_refused_as_if_asleep(start_pod):
    pod = start_pod(gracePeriodSeconds=600, env={"RUN_HOOK_SHUTDOWN": "touch hook"})
    with ThreadPoolExecutor() as pool:
        running = pool.submit(command, pod, "mkfifo go; cat go; ls hook 2>/dev/null")
        wait_for(lambda: pod.run("test -e go"))
        stop(pod)
        wait_for(lambda: "x-sandyard-asleep" in pod.http.get("/v1/capabilities").headers)
        pod.control.put("/binding", content=binding(2)).raise_for_status()
        refused = pod.http.post("/v2/commands", json={"command": "true"})
        assert (refused.status_code, "x-sandyard-asleep" in refused.headers) == (503, True)
        pod.run("echo finished >go", check=False)
        assert (running.result()["stdout"], running.result()["hint"]) == ("finished\n", "")
    wait_until_gone(pod)


def test_what_outlasts_the_grace_period_is_answered_with_its_output_and_the_cause(start_pod):
    pod = start_pod(image="sandbox", gracePeriodSeconds=2)
    shell = open_terminal(pod)
    with ThreadPoolExecutor() as pool:
        calls = {
            "stdout": pool.submit(command, pod, "trap '' TERM; echo so far; touch a; sleep 600"),
            "output": pool.submit(terminal, pod, shell, "echo so far; touch b; sleep 600; echo too late"),
        }
        code = "import time; print('so far', flush=True); time.sleep(0.1); open('c', 'w'); time.sleep(600)"
        running_cell = pool.submit(cell, pod, code, timeout=200)
        wait_for(lambda: pod.run("ls a b c"))
        stop(pod)
        for field, call in calls.items():
            assert call.result()[field].strip() == "so far"
            assert "sandbox is stopping" in call.result()["hint"]
        assert running_cell.result()["stdout"] == "so far\n"
        assert "sandbox is stopping" in str(running_cell.result())
    wait_until_gone(pod)


def test_an_idle_sandbox_does_not_wait_for_a_socket_or_a_background_server(start_pod):
    pod = start_pod(gracePeriodSeconds=600)
    pod.bash("sleep 600 >/dev/null 2>&1 &")
    with connect(f"{pod.ws_url}/v2/pty/ws", additional_headers=pod.headers, proxy=None):
        stop(pod)
        wait_until_gone(pod)
