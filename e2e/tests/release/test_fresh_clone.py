"""A newcomer's first hour: a clone, `make up`, the commands that it prints, a crash, and `make down`."""

import os
import re
import signal
from pathlib import Path

import pytest

from harness import ROOT, wait_for
from harness.paths import CACHE, DAEMONS, STATE, SUFFIX

pytestmark = [pytest.mark.release, pytest.mark.timeout(3600)]


def members(namespace):
    """The processes in a network or PID namespace, given as /proc names it."""

    def is_member(process):
        try:
            return namespace in (os.readlink(process / "ns" / "net"), os.readlink(process / "ns" / "pid"))
        except OSError:
            return False

    return list(filter(is_member, Path("/proc").glob("[0-9]*")))


def recorded_pid(name):
    return int((DAEMONS / name).read_text().split()[0])


def test_make_up_works_from_nothing_again_and_after_a_crash_and_make_down_leaves_nothing(
    no_cluster, clone, shell, assert_snapshots_and_e2b_work
):
    def make(arguments):
        return shell(f"cd sandyard && make -s {arguments}")

    def as_user(script):
        return shell(f'cd sandyard && unset KUBECONFIG SANDYARD_URL && eval "$(make -s env)" && {script}')

    def pods():
        return as_user("kubectl get pods --all-namespaces --output name")

    suggested = make("up").rpartition("  eval")
    assert "Linux sandbox" in shell(f"cd sandyard; unset KUBECONFIG SANDYARD_URL; {suggested[1]}{suggested[2]}")
    assert as_user("sandyard exec demo -- echo hello") == "hello\n"
    wait_for(lambda: "2/2" in as_user("kubectl get deployments --all-namespaces"), "the operator")
    # The first run began with the slim image, and what it started then is being replaced.
    leaving = "deletionTimestamp|sandbox-slim"
    wait_for(
        lambda: not re.search(leaving, as_user("kubectl get pods --all-namespaces --output json")), "old pods to go"
    )
    before = pods()
    make("up")
    assert set(before.split()) <= set(pods().split())
    assert_snapshots_and_e2b_work('unset KUBECONFIG SANDYARD_URL; eval "$(make -s -C sandyard env)"')

    as_user(
        "kubectl apply -f examples/workspace.yaml -o name >../made && kubectl wait --for=condition=Ready $(<../made)"
    )
    name = as_user("sed 's|.*/||' ../made").strip()
    as_user(f"sandyard exec {name} -- sh -c 'echo kept >notes'")
    for daemon in ("node", "forwarder"):
        os.kill(recorded_pid(daemon), signal.SIGKILL)
    make("up")
    assert as_user(f"sandyard exec {name} -- cat notes") == "kept\n"

    namespaces = [os.readlink(f"/proc/{recorded_pid('node')}/ns/{kind}") for kind in ("net", "pid")]
    forwarder = Path(f"/proc/{recorded_pid('forwarder')}")
    make("down")
    assert not [process for namespace in namespaces for process in members(namespace)]
    wait_for(lambda: not forwarder.exists(), "the forwarder to be reaped", 10)
    assert not STATE.exists()
    assert str(STATE) not in Path("/proc/self/mountinfo").read_text()
    assert not [*Path("/sys/fs/cgroup").glob(f"sandyard{SUFFIX}"), *Path("/sys/fs/cgroup").glob(f"*/sandyard{SUFFIX}")]
    assert shell("cd sandyard && git status --porcelain") == ""


def test_the_same_commands_use_the_cluster_in_the_users_kubeconfig(no_cluster, clone, shell):
    shell('sandyard/e2e/bin/cluster up && cp "$KUBECONFIG" mine.conf')
    external = {"CLUSTER": "external", "KUBECONFIG": str(clone.parent / "mine.conf"), "INGRESS_PORT": "18089"}

    def make(arguments):
        return shell(f"cd sandyard && unset SANDYARD_URL && make -s {arguments}", **external)

    try:
        assert "http://127.0.0.1:18089/s/default/demo" in make("up")
        assert "KUBECONFIG" not in make("env")
        assert " passed" in make("test-cluster TESTS=e2e/tests/install/test_installation.py")
    finally:
        make("down")
    assert shell("helm list --all-namespaces --short; kubectl get sandboxes --namespace default --output name") == ""
    assert "Ready" in shell("kubectl get nodes")


def test_cargo_installs_both_programs_from_the_repository(shell, version):
    options = f"--locked --debug --root . --target-dir '{CACHE}/target-install'"
    shell(f"cargo install --quiet --git 'file://{ROOT}' {options} sandyard sandyard-agent")
    assert (
        shell("bin/sandyard --version; bin/sandyard-agent --version")
        == f"sandyard {version}\nsandyard-agent {version}\n"
    )
    call = """curl --fail --silent --retry 20 --retry-connrefused --retry-delay 1 -H 'Authorization: Bearer mine' \
        http://127.0.0.1:8080/v1/bash/exec -d '{"command":"echo $((6 * 7))"}'"""
    script = f"ip link set lo up; SANDBOX_API_KEY=mine HOME=$PWD bin/sandyard-agent >&2 & {call}"
    printed = shell('unshare --net --pid --fork --kill-child --mount-proc bash -c "$SCRIPT"', SCRIPT=script)
    assert '"stdout":"42\\n"' in printed
