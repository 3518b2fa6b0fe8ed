"""The memory guard on cgroup v2, where the kernel would kill the agent together with a greedy process."""

from contextlib import closing

import pytest

from harness import BINARIES
from harness.vm import VmSandbox

LIMIT_MIB = 256
GREEDY = {
    "one process": f"dd if=/dev/zero of=/dev/null bs={2 * LIMIT_MIB}M count=1",
    # Each holds its block while it waits for a reader that never reads.
    "150 small ones": "for i in $(seq 150); do dd if=/dev/zero bs=5M count=1 | sleep 600 & done; wait",
}


@pytest.fixture(scope="module")
def vm():
    with closing(VmSandbox(BINARIES / "sandyard-agent", LIMIT_MIB << 20)) as vm:
        assert vm.bash("cat /sys/fs/cgroup/memory.oom.group") == "1"
        yield vm


@pytest.mark.parametrize("trials", [1, pytest.param(100, marks=[pytest.mark.nodes, pytest.mark.timeout(3000)])])
@pytest.mark.parametrize("greedy", GREEDY)
def test_the_guard_acts_before_the_kernel_and_a_bystander_lives_on(vm, greedy, trials):
    bystander = vm.bash("sleep 6000 >/dev/null 2>&1 & echo $!")
    for _ in range(trials):
        answer = vm.http.post("/v1/bash/exec", json={"command": GREEDY[greedy], "timeout": 110}).json()
        assert answer["data"]["exit_code"] == 137, answer
        assert "ran out of memory" in answer["hint"]
    assert "oom_kill 0" in vm.bash("cat /sys/fs/cgroup/memory.events").splitlines()
    vm.bash(f"kill {bystander}")


@pytest.mark.nodes
def test_a_command_can_use_85_percent(vm):
    vm.bash(f"dd if=/dev/zero of=/dev/null bs={LIMIT_MIB * 85 // 100}M count=1")


@pytest.mark.nodes
def test_page_cache_does_not_count(vm):
    # A disk's cache lasts while it is open.
    fill = f"exec 3</dev/vda && dd if=/dev/vda of=/dev/null bs=1M count={LIMIT_MIB + 50}"
    cached = "awk '$1 == \"file\" {print int($2 / 1048576)}' /sys/fs/cgroup/memory.stat"
    hold = f"dd if=/dev/zero of=/dev/null bs={LIMIT_MIB * 3 // 4}M count=1"
    assert int(vm.bash(f"{fill} && {cached} && {hold}")) > LIMIT_MIB * 3 // 4


@pytest.mark.nodes
def test_files_in_shared_memory_count(vm):
    command = f"dd if=/dev/zero of=/dev/shm/big bs=1M count={LIMIT_MIB}"
    answer = vm.http.post("/v1/bash/exec", json={"command": command, "timeout": 110}).json()
    vm.bash("rm /dev/shm/big")
    assert (answer["data"]["exit_code"], "/dev/shm" in answer["hint"]) == (137, True), answer
    assert "oom_kill 0" in vm.bash("cat /sys/fs/cgroup/memory.events").splitlines()
