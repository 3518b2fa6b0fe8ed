"""A writer is stopped below the disk limit, and the files stay. test_hogs.py shows that the kubelet agrees."""

import pytest

from harness import wait_for
from tests.guards.calls import command, open_terminal, terminal, wait_for_notice

pytestmark = pytest.mark.local_cluster

LIMIT = 100 << 20
TOLD = "its limit (ephemeral-storage) is 100 MiB"


@pytest.fixture(scope="module")
def limited(start_module_pod):
    return start_module_pod(diskLimitBytes=LIMIT)


@pytest.fixture
def box(limited):
    limited.bash("mkdir ~/fill /tmp/fill; echo kept >~/note")
    yield limited
    wait_for(lambda: used(limited) <= LIMIT, "the use to be within the limit")
    assert limited.bash("rm -r ~/fill /tmp/fill; cat ~/note") == "kept"


def used(box):
    return int(box.run("du -scB1 ~/fill /tmp/fill | tail -1 | cut -f1").stdout)


@pytest.mark.parametrize("folder", ["~/fill", "/tmp/fill"])
def test_a_large_write_is_stopped_and_told_the_limit(box, folder):
    result = command(box, f"head -c 600M /dev/zero >{folder}/big")
    assert (result["exit_code"], TOLD in result["hint"]) == (137, True)
    assert used(box) > LIMIT * 3 // 4


def test_many_small_files_are_stopped_too(box):
    script = "for n in range(4000): open(f'fill/{n}', 'wb').write(bytes(100_000)); __import__('time').sleep(0.001)"
    result = command(box, f'python3 -c "{script}"')
    assert (result["exit_code"], TOLD in result["hint"]) == (137, True)


def test_a_terminal_outlives_its_writer(box):
    shell = open_terminal(box)
    assert TOLD in terminal(box, shell, "kept=yes; head -c 600M /dev/zero >fill/big")["hint"]
    assert terminal(box, shell, "echo $kept")["output"] == "yes"


def test_a_file_that_is_made_too_large_at_once_is_cut_short(box):
    box.run("fallocate -l 300M fill/big")
    assert "/home/gem/fill/big" in wait_for_notice(box, "was cut short")


def test_an_upload_past_the_limit_fails_and_leaves_nothing(box):
    reply = box.http.post("/v1/file/upload", data={"path": "/tmp/fill/up"}, files={"file": bytes(LIMIT * 3 // 2)})
    assert not reply.json()["success"]
    assert TOLD in reply.text + command(box, "true")["hint"]
    assert box.bash("ls -A /tmp/fill") == ""


def test_writing_and_deleting_below_the_limit_goes_on(box):
    box.bash("for i in 1 2 3 4; do head -c 70M /dev/zero >fill/big; ln fill/big fill/link; rm fill/*; done")


def test_a_workspace_does_not_count(start_pod):
    start_pod(diskLimitBytes=LIMIT // 4, hasWorkspace=True).bash(f"head -c {2 * LIMIT} /dev/zero >big")
