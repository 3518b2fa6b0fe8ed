"""What later bindings do to a pod's processes: a pause, and a changed start command."""

import os
import signal

import pytest

from harness import wait_for
from tests.guards.calls import command, open_terminal, terminal
from tests.guards.test_drain import wait_until_gone
from tests.server.test_server_binding import binding

pytestmark = pytest.mark.local_cluster

COUNT = "sh -c 'while ! test -e end; do date +%N >>count; done; echo finished'"


def test_a_pause_stops_every_process_and_its_end_goes_unnoticed(start_pod):
    pod = start_pod()
    shell = open_terminal(pod)
    terminal(pod, shell, COUNT, async_mode=True)
    pod.bash("setsid sleep 600 >/dev/null 2>&1 &")
    wait_for(lambda: pod.run("test -s count && pgrep -x sleep"))

    pod.control.put("/binding", content=binding(2, paused=True)).raise_for_status()
    states = [line.split() for line in pod.run("ps -o state=,comm= -C sh,sleep,date").stdout.splitlines()]
    assert {name for state, name in states if state != "Z"} >= {"sh", "sleep"}
    assert {state for state, _ in states} <= {"T", "Z"}
    assert pod.http.post("/v2/commands", json={"command": "true"}).status_code == 503

    pod.control.put("/binding", content=binding(3)).raise_for_status()
    pod.bash("touch end")
    pod.http.post("/v1/shell/wait", json={"id": shell, "seconds": 60}).raise_for_status()
    ended = pod.http.post("/v1/shell/view", json={"id": shell}).json()["data"]
    assert (ended["output"], ended["exit_code"]) == ("finished", 0)


def test_a_paused_pod_stops_without_waiting_for_its_commands(start_pod):
    pod = start_pod(gracePeriodSeconds=600)
    command(pod, "sleep 600", mode="async")
    pod.control.put("/binding", content=binding(2, paused=True)).raise_for_status()
    os.kill(pod.pid, signal.SIGTERM)
    wait_until_gone(pod)


def test_a_changed_start_command_replaces_the_running_one(start_pod):
    pod = start_pod()
    assert pod.http.get("/v2/sandbox/start-command").json()["data"] is None
    report = pod.control.put("/binding", content=binding(2, startCommand="sleep 601 & sleep 602")).json()
    assert report["startCommandRunning"]
    wait_for(lambda: pod.run("pgrep -fx 'sleep 601'"))

    pod.control.put("/binding", content=binding(3, startCommand="touch /etc/mine")).raise_for_status()
    hint = wait_for(lambda: command(pod, "true")["hint"])
    assert hint.startswith("The sandbox's startCommand failed with exit code 1.")
    assert "allowRoot" in hint
    assert pod.run("pgrep -x sleep", check=False).stdout == ""
    report = pod.control.put("/binding", content=binding(4, startCommand="touch /etc/mine")).json()
    assert "startCommandRunning" not in report
    assert report["startCommandFailure"].endswith("Permission denied")
