"""Stores of the tests' own, which are the real binary: two replicas on an S3 server, and one on a small volume."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from harness import BINARIES, in_network, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.own_ingress import ENDS_WITH_CALLER, free_port
from harness.s3 import BUCKET, s3_server
from tests.store.calls import Caller, outcome, sign

pytestmark = pytest.mark.local_cluster

MIB = 1 << 20


@contextmanager
def own_store(cluster, log, *flags, env=None, wrapper=()):
    """Yields its URL."""
    with ExitStack() as cleanup:
        with in_network(cluster.network), log.open("wb") as output:
            port, operations = free_port(), free_port()
            command = [*ENDS_WITH_CALLER, *wrapper, BINARIES / "sandyard-operator", "store", *flags]
            command += [f"--listen=127.0.0.1:{port}", f"--metrics-listen=127.0.0.1:{operations}"]
            command += [f"--namespace={SYSTEM_NAMESPACE}", "--collect-every=1", "--keep-deleted=5"]
            environment = {"PATH": os.environ["PATH"], "KUBECONFIG": os.environ["KUBECONFIG"], **(env or {})}
            process = cleanup.enter_context(subprocess.Popen(command, env=environment, stdout=output, stderr=output))
            cleanup.callback(process.kill)

            def is_ready():
                if process.poll() is not None:
                    raise RuntimeError(log.read_text())
                return httpx.get(f"http://127.0.0.1:{operations}/readyz", trust_env=False).is_success

            wait_for(is_ready, "the store")
        yield cleanup.enter_context(cluster.forward("127.0.0.1", port, "https"))


@pytest.fixture(scope="module")
def s3(cluster, tmp_path_factory):
    with s3_server(cluster, tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="module")
def replicas(cluster, module_namespace, s3, tmp_path_factory):
    flags = [f"--url=s3://{BUCKET}/prefix", f"--watch-namespaces={module_namespace.name}"]
    logs, env = tmp_path_factory.mktemp("logs"), s3.settings | s3.credentials
    with own_store(cluster, logs / "a", *flags, env=env) as a, own_store(cluster, logs / "b", *flags, env=env) as b:
        yield a, b


def declare(namespace, name):
    """Makes a Sandbox, with no pod, that refers to the files with its own name as their id."""
    annotations = {"sandyard.dev/files": json.dumps({"name": name, "files": {"id": name}})}
    namespace.create("Sandbox", name, metadata={"annotations": annotations}, spec={"suspended": True})


def caller(url, namespace, name, /, pod=1, **more):
    grant = {"namespace": namespace.name, "sandbox": name, "id": name, "epoch": {"created": 1, "start": pod}}
    return Caller(url, sign(namespace.cluster, **grant | more))


def test_no_save_lands_after_a_later_pod_has_opened_through_another_replica(module_namespace, replicas):
    declare(module_namespace, "raced")
    with ThreadPoolExecutor() as threads:
        for pod in range(1, 9):
            old = caller(replicas[pod % 2], module_namespace, "raced", pod)
            new = caller(replicas[1 - pod % 2], module_namespace, "raced", pod + 1)
            before, late = f"before {pod}".encode(), f"late {pod}".encode()
            assert (old.save(before), outcome(old.upload(late))) == ("Ok", "Ok")
            commit, restore = threads.submit(old.commit, late), threads.submit(new.restore)
            assert (outcome(commit.result()), restore.result()) in [("Ok", late), ("Replaced", before)]
            assert new.restore() == restore.result()


def test_the_bucket_keeps_exactly_what_resources_refer_to(module_namespace, replicas, s3):
    namespace, (first, second) = module_namespace, replicas

    def stored(what, where=namespace.name):
        return {key.rpartition("/")[2] for key in s3.keys(f"prefix/v1/namespaces/{where}/{what}")}

    unwatched = caller(first, namespace, "elsewhere", namespace="unwatched")
    assert unwatched.save(b"not ours to delete") == "Ok"
    declare(namespace, "source")
    snapshot = namespace.create("SandboxSnapshot", "taken", spec={"sandbox": "absent"})["metadata"]["uid"]
    source = caller(first, namespace, "source", snapshot=snapshot)
    assert source.save(b"manifest", os.urandom(6 * MIB)) == "Ok"
    assert source.call("PUT", "snapshot").json()["bytes"] == 6 * MIB + 8
    declare(namespace, "fork")
    fork = caller(second, namespace, "fork", **{"from": snapshot})
    assert fork.restore() == b"manifest"

    namespace.delete("Sandbox", "source")
    namespace.delete("SandboxSnapshot", "taken")
    wait_for(lambda: "source" not in stored("sandboxes") and not stored("snapshots"), "their records to go")
    assert fork.restore() == b"manifest"
    for name in ("fork", "raced"):
        namespace.delete("Sandbox", name)
    wait_for(lambda: not stored(""), "the namespace's files to go")
    assert unwatched.restore() == b"not ours to delete"


def test_a_bucket_that_is_down_gives_a_clear_error_and_loses_nothing(module_namespace, replicas, s3):
    pod = caller(replicas[0], module_namespace, "outage", namespace="unwatched")
    assert (pod.save(b"before"), outcome(pod.upload(b"during"))) == ("Ok", "Ok")
    with s3.down():
        refused = pod.commit(b"during")
        assert (refused.status_code, outcome(refused), outcome(pod.open())) == (503, "Unavailable", "Unavailable")
        assert BUCKET + "/" not in refused.text
    assert outcome(pod.commit(b"during")) == "Ok"
    assert pod.restore() == b"during"


@pytest.mark.parametrize(
    ("url", "password", "cause"),
    [("s3://absent", None, "NoSuchBucket"), (f"s3://{BUCKET}/other", "wrong-password", "SignatureDoesNotMatch")],
)
def test_a_store_that_cannot_use_its_bucket_says_why_and_does_not_start(cluster, s3, tmp_path, url, password, cause):
    env = s3.settings | s3.credentials | ({"AWS_SECRET_ACCESS_KEY": password} if password else {})
    with pytest.raises(RuntimeError, match=cause), own_store(cluster, tmp_path / "log", f"--url={url}", env=env):
        pass


def test_a_volume_that_is_really_full_keeps_the_last_save_and_recovers(cluster, namespace, tmp_path):
    volume = tmp_path / "volume"
    volume.mkdir()
    small = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs -o size=8m tmpfs {volume} && exec "$@"', "-"]
    # It is told of more room than there is, as on a disk that it shares.
    flags = [f"--url=file://{volume}", "--capacity=20Mi"]
    declare(namespace, "greedy")
    with own_store(cluster, tmp_path / "log", *flags, wrapper=small) as url:
        pod = caller(url, namespace, "greedy")
        assert pod.save(b"small") == "Ok"
        assert pod.save(b"large", *(os.urandom(3 * MIB) for _ in range(3))) == "Full"
        assert pod.restore() == b"small"
        wait_for(lambda: pod.save(b"medium", os.urandom(5 * MIB)) == "Ok", "the failed save's objects to be deleted")
