"""The agent bounds its sandbox's processes and threads, and names a limit that refuses a new one."""

import pytest

from harness import wait_for
from tests.guards.calls import command, open_terminal, terminal

TOLD = "limit of 100 processes and threads"
# Each is bounded, and well past the limit.
FLOODS = {
    "processes": "for i in $(seq 400); do sleep 100 & done; wait",
    "tree": "split() { if (($1)); then split $(($1 - 1)) & split $(($1 - 1)) & wait; else sleep 100; fi; }; split 8",
    "threads": "python3 -c 'import threading as t\nfor _ in range(400): t.Timer(100, print).start()'",
}


@pytest.fixture(scope="module")
def box(make_module_sandbox):
    return make_module_sandbox(image="sandbox-slim", env={"SANDBOX_MAX_PROCESSES": "100"})


def count(box):
    return int(box.bash("ps -eL | wc -l"))


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_is_killed_and_told_the_limit(box, flood):
    shell = open_terminal(box)
    terminal(box, shell, "sleep 600 & job=$!")
    result = command(box, FLOODS[flood])
    assert (result["exit_code"], TOLD in result["hint"]) == (137, True)
    assert TOLD in terminal(box, shell, f"({FLOODS[flood]})")["hint"]
    assert terminal(box, shell, "kill $job")["exit_code"] == 0
    wait_for(lambda: count(box) < 100)


def test_many_short_processes_in_turn_are_not_a_flood(box):
    box.bash("for i in $(seq 300); do /bin/true; done")


def test_a_start_that_the_kernel_refuses_names_the_limit(make_sandbox):
    box = make_sandbox(image="sandbox-slim")
    box.run(f"prlimit --pid {box.bash('echo $PPID')} --nproc=3")
    for path in ("/v2/commands", "/v1/shell/exec"):
        reply = box.http.post(path, json={"command": "true"})
        assert (reply.status_code, "at its limit of 3 processes and threads" in reply.text) == (400, True)
