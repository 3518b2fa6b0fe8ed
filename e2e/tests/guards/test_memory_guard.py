"""Whatever takes the last of the memory is killed by the agent, and never by the kernel. MEMORY_TRIALS repeats it."""

import os

import pytest

from harness import wait_for
from harness.namespace import RUNTIME_CLASS
from tests.guards.calls import cell, command, open_terminal, terminal, wait_for_notice

LIMIT_MIB = 512
# What the guard sets aside for gVisor itself, once it has run 150 processes.
RUNTIME_MIB = 102 if RUNTIME_CLASS else 0
TRIALS = int(os.environ.get("MEMORY_TRIALS", "2"))
ONE = f"python3 -c 'b\"x\" * ({2 * LIMIT_MIB} << 20)'"
SMALL = "python3 -c 'import time; held = b\"x\" * (5 << 20); time.sleep(100)'"
CROWD = f"for i in $(seq 150); do {SMALL} & done; wait"
# All 150 start to allocate at the same instant.
STAMPEDE = """python3 -c '
import os, time
reader, writer = os.pipe()
for _ in range(150):
    if os.fork() == 0:
        os.close(writer)
        os.read(reader, 1)
        held = b"x" * (5 << 20)
        time.sleep(100)
os.close(writer)
os.wait()
'"""


@pytest.fixture(scope="module")
def limited(module_namespace):
    return module_namespace.sandbox("limited", resources={"limits": {"memory": f"{LIMIT_MIB}Mi"}})


@pytest.fixture
def box(limited):
    yield limited
    limited.http.delete("/v2/code/sessions")
    limited.http.delete("/v1/shell/sessions")
    # gVisor counts no kills, and the kernel can only end the whole pod.
    assert (restarts(limited) if RUNTIME_CLASS else kernel_kills(limited)) == 0


def restarts(box):
    return box.pod["status"]["containerStatuses"][0]["restartCount"] + ("lastPodEnd" in box.resource["status"])


def kernel_kills(box):
    return box.http.get("/v1/sandbox/observe/live").json()["data"]["cgroup"]["oom_kill"]


def hold(mebibytes):
    return f"python3 -c 'print(len(b\"x\" * ({mebibytes} << 20)) >> 20)'"


@pytest.mark.parametrize(
    "greedy", [ONE, CROWD, pytest.param(STAMPEDE, marks=pytest.mark.nodes)], ids=["one", "crowd", "stampede"]
)
def test_a_greedy_command_is_killed_and_told_why(box, greedy):
    for _ in range(TRIALS):
        result = command(box, greedy)
        assert result["exit_code"] == 137
        assert "ran out of memory" in result["hint"]
        assert f"Its limit is {LIMIT_MIB} MiB" in result["hint"]


@pytest.mark.native_kernel
def test_a_command_can_use_85_percent(box):
    assert box.bash(hold(LIMIT_MIB * 85 // 100)) == str(LIMIT_MIB * 85 // 100)


def test_page_cache_does_not_count(box):
    cached = f"head -c {LIMIT_MIB + 50}M /dev/zero >big && cat big >/dev/null"
    held = LIMIT_MIB * 3 // 4 - RUNTIME_MIB
    assert box.bash(f"{cached} && {hold(held)}; rm big") == str(held)


def test_shells_larger_kernels_and_other_commands_live_on(box):
    shell = open_terminal(box)
    terminal(box, shell, "kept=yes; python3 -c 'import time; time.sleep(600)' & job=$!")
    cell(box, f"held = b'x' * ({LIMIT_MIB // 2} << 20)")
    other = command(box, "read line; echo $line", mode="async")["command_id"]

    result = terminal(box, shell, ONE)
    assert (result["exit_code"], result["hint"].count("ran out of memory")) == (137, 1)
    assert "ran out of memory" in terminal(box, shell, f"({CROWD})")["hint"]

    assert terminal(box, shell, "kill -0 $job && echo $kept")["output"].splitlines()[-1] == "yes"
    assert cell(box, "print(len(held) >> 20)")["stdout"] == f"{LIMIT_MIB // 2}\n"
    box.http.post(f"/v2/commands/{other}/stdin", json={"input": "alive\n"}).raise_for_status()
    wait_for(lambda: box.http.get(f"/v2/commands/{other}").json()["data"]["stdout"] == "alive\n")


def test_a_greedy_cell_is_told_why(box):
    assert "ran out of memory" in str(cell(box, f"b'x' * ({2 * LIMIT_MIB} << 20)"))


def test_the_next_answer_tells_of_a_greedy_background_job(box):
    command(box, f"(sleep 0.2; {ONE}) >/dev/null 2>&1 &")
    wait_for_notice(box, "ran out of memory, so `python3` was killed")


def test_files_in_shared_memory_count_and_their_writer_is_the_one_killed(box):
    cell(box, f"held = b'x' * ({LIMIT_MIB // 2} << 20)")
    result = command(box, f"head -c {LIMIT_MIB}M /dev/zero >/dev/shm/big")
    assert result["exit_code"] == 137
    assert "/dev/shm" in result["hint"]
    box.bash("rm /dev/shm/big")
    assert cell(box, "print(len(held) >> 20)")["stdout"] == f"{LIMIT_MIB // 2}\n"


@pytest.mark.native_kernel
def test_a_writer_of_little_shared_memory_is_killed_in_place_of_a_kernel_near_the_limit(namespace):
    box = namespace.sandbox("nearly-full", resources={"limits": {"memory": "2Gi"}})
    # This leaves less than the guard's reserve of 205 MiB, and more than the 102 MiB between two of its looks.
    own = "int(open('/proc/self/statm').read().split()[1]) // 256"
    assert cell(box, f"held = b'x' * (({2048 * 9 // 10} - {own} - 185) << 20); print('held')")["stdout"] == "held\n"
    assert command(box, "head -c 1G /dev/zero >/dev/shm/big")["exit_code"] == 137
    box.bash("rm /dev/shm/big")
    assert cell(box, "print(held[:1])")["stdout"] == "b'x'\n"


@pytest.mark.native_kernel
def test_it_follows_a_resize(box):
    box.namespace.patch("Sandbox", box.name, spec={"resources": {"limits": {"memory": "1Gi"}}})
    wait_for(lambda: command(box, hold(700))["exit_code"] == 0, "the new limit")
    assert "Its limit is 1 GiB" in command(box, hold(2000))["hint"]


def test_the_browser_lives_on(namespace):
    box = namespace.sandbox("browsing", resources={"limits": {"memory": "1Gi"}})
    page = "/v1/browser/page/evaluate"
    box.http.post(page, json={"expression": "window.kept = 'yes'"}).raise_for_status()
    assert "Its limit is 1 GiB" in command(box, hold(2000))["hint"]
    assert box.http.post(page, json={"expression": "window.kept"}).json()["data"] == "yes"
