"""The installed store moves to an S3 server and back. In between, real sandboxes meet a bucket that is down or slow."""

from contextlib import ExitStack

import pytest

from harness import wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import condition
from harness.s3 import BUCKET, s3_server
from tests.store.calls import has_gone, kill, resume, set_suspended, suspend, wait_until_it_answers

pytestmark = [pytest.mark.reinstalls, pytest.mark.local_cluster]

URL = f"s3://{BUCKET}/sandyard"
SECRET = "test-bucket"


def write(box, version):
    box.bash(f"echo {version} > /tmp/first; echo {version} > ~/second")


def read(box):
    return box.bash("cat /tmp/first ~/second").split()


@pytest.fixture(scope="module")
def s3(cluster, tmp_path_factory):
    with s3_server(cluster, tmp_path_factory.mktemp("s3")) as server:
        cluster.create("Secret", SECRET, SYSTEM_NAMESPACE, stringData=server.credentials)
        yield server
        cluster.delete("Secret", SECRET, SYSTEM_NAMESPACE)


@pytest.fixture(scope="module")
def moved(cluster, module_namespace, s3, install):
    """Yields a sandbox that saved to the volume, and a function that moves the store back there."""
    box = module_namespace.sandbox("box", image=cluster.image("sandbox-slim"))
    write(box, "volume")
    suspend(box)
    access = [f"store.existingSecret={SECRET}", *(f"store.env.{name}={value}" for name, value in s3.settings.items())]
    with pytest.raises(AssertionError, match=r"set store\.moveFrom to volume"):
        install(*access, f"store.url={URL}")
    with ExitStack() as cleanup:
        cleanup.callback(install, *access, f"store.moveFrom={URL}")
        install(*access, f"store.url={URL}", "store.moveFrom=volume", "store.maxSandboxSize=4Mi")
        yield box, cleanup.close


@pytest.fixture
def box(moved):
    return moved[0]


def test_a_pod_that_is_killed_in_a_restore_never_serves_and_the_next_has_the_moved_files(cluster, box, s3):
    with s3.holding("GET", f"{box.namespace.name}/objects/"):
        set_suspended(box, False)
        wait_for(lambda: s3.held, "the restore to start", 120)
        assert condition(box.resource)["status"] == "False"
        pod = box.pod
        kill(cluster, pod)
        wait_for(lambda: has_gone(box.namespace, pod), "the pod to go", 120)
    wait_until_it_answers(box)
    assert read(box) == ["volume"] * 2


def test_a_slow_bucket_holds_up_no_command_and_a_pod_that_is_killed_in_a_save_leaves_the_last_one(cluster, box, s3):
    with s3.holding("PUT", f"{box.namespace.name}/objects/"):
        write(box, "unsaved")
        box.namespace.create("SandboxSnapshot", "starts-a-save", spec={"sandbox": box.name})
        wait_for(lambda: s3.held, "the save to start")
        assert read(box) == ["unsaved"] * 2
        box.namespace.delete("SandboxSnapshot", "starts-a-save")
        pod = box.pod
        kill(cluster, pod)
        wait_for(lambda: box.resource["status"].get("podName") != pod["metadata"]["name"], "another pod", 120)
    wait_until_it_answers(box)
    assert read(box) == ["volume"] * 2


def test_while_the_bucket_is_down_new_sandboxes_start_and_none_loses_its_pod(cluster, box, s3):
    write(box, "bucket")
    pod = box.pod_name
    with s3.down():
        set_suspended(box, True)
        new = box.namespace.sandbox("new", image=cluster.image("sandbox-slim"))
        assert wait_for(lambda: new.bash("echo works")) == "works"
        box.namespace.wait_condition(box.name, reason="SaveFailed")
        assert "deletionTimestamp" not in box.namespace.get("Pod", pod)["metadata"]
    box.namespace.wait_condition(box.name, reason="Suspended")


def test_a_sandbox_over_its_limit_is_told_so_and_saves_once_it_has_deleted_something(box):
    greedy = box.namespace.connect("new")
    greedy.bash("head -c 6M /dev/urandom > /tmp/large")
    set_suspended(greedy, True)
    refused = box.namespace.wait_condition(greedy.name, reason="SaveFailed")
    assert "limit of 4Mi" in condition(refused)["message"]
    greedy.run("rm /tmp/large")
    box.namespace.wait_condition(greedy.name, reason="Suspended")


def test_what_was_saved_in_the_bucket_moves_back_to_the_volume(moved):
    box, move_back = moved
    move_back()
    resume(box)
    assert read(box) == ["bucket"] * 2
