"""The agent is back at once after anything kills it, and says once what is gone."""

import pytest

from harness import wait_for
from tests.guards.calls import call_that_is_dropped, cell, command, open_terminal


@pytest.fixture(scope="module")
def box(make_module_sandbox):
    return make_module_sandbox()


def test_after_kill_9_of_everything_the_files_stay_and_one_notice_says_the_rest(box):
    box.bash("echo kept | tee ~/note /tmp/note /dev/shm/note")
    shell = open_terminal(box)
    cell(box, "x = 1")
    box.http.get("/v1/browser/screenshot").raise_for_status()
    call_that_is_dropped(box, "kill -9 -1")

    first = command(box, "cat ~/note /tmp/note /dev/shm/note")
    assert first["stdout"] == "kept\n" * 3
    for words in ("SIGKILL", "processes", "variables", "tabs", "working folder"):
        assert words in first["hint"]
    assert command(box, "true")["hint"] == ""
    assert box.http.post("/v1/shell/exec", json={"id": shell, "command": "true"}).status_code == 404
    assert cell(box, "print('x' in dir())")["stdout"] == "False\n"
    box.http.get("/v1/browser/screenshot").raise_for_status()


def test_it_comes_back_however_often_and_leaves_nothing_running(box):
    for signal in ["KILL"] * 8 + ["USR1"]:
        box.bash("setsid sleep 601 >/dev/null 2>&1 &")
        call_that_is_dropped(box, f"kill -{signal} $PPID; sleep 602")
        assert "restarted" in command(box, "! pgrep -x sleep")["hint"]
        box.bash("! pgrep -x sleep")


@pytest.mark.parametrize("signal", ["TERM", "HUP", "INT", "STOP"])
def test_other_signals_to_everything_leave_it_running(box, signal):
    server = box.bash("echo $PPID")
    command(box, f"kill -{signal} -1")
    assert box.bash("echo $PPID") == server


@pytest.mark.local_cluster
def test_the_binding_outlasts_the_server_even_if_its_file_does_not(start_pod):
    pod = start_pod(env={"GREETING": "hello"})
    call_that_is_dropped(pod, "rm /tmp/binding; kill -9 -1")
    assert pod.bash("echo $GREETING") == "hello"


def test_a_container_that_restarts_says_so_and_frees_its_memory_volumes(namespace):
    box = namespace.sandbox("box", image=namespace.cluster.image("sandbox-slim"))
    call_that_is_dropped(box, "kill -9 -1")
    box.bash("echo kept >note; touch /dev/shm/file; head -c 40M /dev/zero >/run/sandyard/junk || true")
    assert box.pod["status"]["containerStatuses"][0]["restartCount"] == 0

    box.run("kill 1", check=False)
    ended = wait_for(lambda: box.pod["status"]["containerStatuses"][0]["lastState"].get("terminated"))
    assert ended["message"] == "a process in the sandbox told the agent to stop"
    wait_for(lambda: box.run("true"))
    listing = {"command": "cat note; ls /dev/shm /run/sandyard/junk"}
    reply = wait_for(lambda: (reply := box.http.post("/v2/commands", json=listing)).is_success and reply.json())
    assert reply["data"]["stdout"] == "kept\n/dev/shm:\n"
    assert "container restarted" in reply["hint"]
