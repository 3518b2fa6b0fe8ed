"""Clients use sandboxes while the parts that serve them are killed. SOAK_SEED picks the course of events."""

import contextlib
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness import wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import condition
from harness.processes import bytes_in

pytestmark = [pytest.mark.soak, pytest.mark.disruptive, pytest.mark.local_cluster]

SECONDS = float(os.environ.get("SOAK_SECONDS", "60"))
SEED = int(os.environ.get("SOAK_SEED", "1"))
CLIENTS = 5
DEPLOYMENTS = ("sandyard-controller", "sandyard-ingress")
PATIENCE = 180
# Kubernetes' own controllers pause longer after each outage, and forget it after two minutes. With outages
# closer together their caches never fill again, and nothing replaces the pods that are killed.
BETWEEN_OUTAGES = 125


class Violation(Exception):
    """Unlike a failed assertion, it is never taken for "not yet"."""


def patiently(call, what):
    """Repeats an idempotent call until the API server takes it."""
    return wait_for(lambda: [call()], what, PATIENCE)[0]


class Tenant:
    """One sandbox, and what its user has been told."""

    def __init__(self, namespace, name, tally):
        self.namespace, self.name, self.tally = namespace, name, tally
        self.sent, self.acknowledged = 0, set()
        spec = {"template": "pool", "env": [{"name": "OWNER", "value": name}]}
        patiently(lambda: namespace.find("Sandbox", name) or namespace.create("Sandbox", name, spec=spec), name)
        self.key = patiently(lambda: namespace.cluster.secret(f"{name}-api-key", namespace.name), f"the key of {name}")

    def call(self, command):
        """What the command printed, or None if the caller cannot know whether it ran."""
        url = f"{self.namespace.cluster.url}/s/{self.namespace.name}/{self.name}/v1/bash/exec"
        try:
            body = {"command": f"echo $OWNER; {command}"}
            reply = httpx.post(url, json=body, headers={"x-api-key": self.key}, timeout=70)
        except httpx.TransportError:
            return None
        if not reply.is_success or reply.json()["data"]["exit_code"] != 0:
            return None
        owner, _, printed = reply.json()["data"]["stdout"].partition("\n")
        if owner != self.name:
            raise Violation(f"{owner} answered for {self.name}")
        return printed

    def write(self):
        self.sent += 1
        entry = f"{self.name}:{self.sent}"
        if self.call(f"echo {entry} >> log") is not None:
            self.acknowledged.add(entry)
            self.tally["acknowledged writes"] += 1

    def verify(self):
        entries = wait_for(lambda: self.call("touch log; cat log; echo end"), f"an answer from {self.name}", PATIENCE)
        counts = Counter(entries.split()[:-1])
        if lost := self.acknowledged - counts.keys():
            raise Violation(f"acknowledged and lost: {lost}")
        if wrong := [entry for entry, count in counts.items() if count > 1 or not entry.startswith(f"{self.name}:")]:
            raise Violation(f"run twice, or another's, in {self.name}: {wrong}")
        sandboxes = patiently(lambda: self.namespace.all("Sandbox"), "the sandboxes")
        pods = Counter(it["status"]["podName"] for it in sandboxes if condition(it).get("status") == "True")
        if shared := [pod for pod, count in pods.items() if count > 1]:
            raise Violation(f"two sandboxes have the pod {shared}")

    def wait_until(self, reason):
        def reached():
            return condition(self.namespace.get("Sandbox", self.name)).get("reason") == reason

        wait_for(reached, f"{self.name} to be {reason}", PATIENCE)

    def sleep(self):
        self.wait_until("Idle")

    def suspend(self):
        patiently(lambda: self.namespace.patch("Sandbox", self.name, spec={"suspended": True}), "suspending")
        self.wait_until("Suspended")
        patiently(lambda: self.namespace.patch("Sandbox", self.name, spec={"suspended": False}), "resuming")

    def rotate(self):
        self.key += "x"
        secret = f"{self.name}-api-key"
        patiently(lambda: self.namespace.patch("Secret", secret, stringData={"api-key": self.key}), "rotating")

    def delete(self):
        self.verify()
        patiently(lambda: self.namespace.delete("Sandbox", self.name), "deleting")


def use(namespace, label, until, tally):
    dice = random.Random(f"{SEED} {label}")
    for life in range(10_000):
        tenant = Tenant(namespace, f"{label}-{life}", tally)
        actions = ["write", "verify", "rotate", "suspend", "sleep"]
        for action in dice.choices(actions, weights=[12, 3, 2, 1, 1], k=dice.randint(3, 20)):
            if time.monotonic() < until:
                getattr(tenant, action)()
                tally[action] += 1
        tenant.delete()
        tally["sandboxes"] += 1
        if time.monotonic() > until:
            return


def break_things(cluster, namespace, done, tally):
    dice = random.Random(SEED)
    faults, next_outage = [], 0
    while not done.wait(dice.uniform(2, 6)):
        faults = faults or dice.sample([*DEPLOYMENTS, "sandbox", "sandbox", "kube-apiserver"], 5)
        fault = faults.pop()
        if fault == "kube-apiserver" and time.monotonic() < next_outage:
            continue
        tally[f"killed {fault}"] += 1
        if fault == "kube-apiserver":
            next_outage = time.monotonic() + BETWEEN_OUTAGES
            with cluster.stopped(fault):
                continue
        if fault == "sandbox":
            pods = patiently(lambda: namespace.all("Pod"), "the pods")
        else:
            pods = patiently(lambda fault=fault: cluster.pods_of(fault), "the pods")
        for pod in dice.sample(pods, min(len(pods), 2 if fault == DEPLOYMENTS[0] else 1)):
            kill(cluster, pod)


def kill(cluster, pod):
    """With no warning. The pod is deleted too, so that the kubelet's growing pauses do not stall the run."""
    with contextlib.suppress(KeyError, ProcessLookupError):
        for process in cluster.processes(pod):
            os.kill(int(process.folder.name), signal.SIGKILL)
    patiently(lambda: cluster.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"]), "deleting a pod")


def run_clients(namespace, phase, seconds, tally):
    until = time.monotonic() + seconds
    with ThreadPoolExecutor(CLIENTS) as threads:
        list(threads.map(lambda index: use(namespace, f"{phase}{index}", until, tally), range(CLIENTS)))


def footprint(cluster):
    """Private memory and open files of each operator pod, once all are back."""
    for name in DEPLOYMENTS:
        cluster.kubectl("rollout", "status", f"deployment/{name}", f"--namespace={SYSTEM_NAMESPACE}")
    pods = [pod for name in DEPLOYMENTS for pod in cluster.pods_of(name)]
    processes = {pod["metadata"]["name"]: cluster.processes(pod)[0] for pod in pods}
    return {name: (bytes_in(it.folder / "status", "RssAnon"), it.open_files) for name, it in processes.items()}


@pytest.mark.timeout(SECONDS + 900)
def test_nothing_is_lost_mixed_up_repeated_or_left_behind(cluster, namespace):
    namespace.create("SandboxTemplate", "pool", spec={"warm": 2, "workspace": {"size": "1Gi"}, "idleTimeout": "5s"})
    wait_for(lambda: condition(namespace.get("SandboxTemplate", "pool")).get("status") == "True", "the pool", PATIENCE)
    tally, done = Counter(), threading.Event()
    with ThreadPoolExecutor(1) as background:
        chaos = background.submit(break_things, cluster, namespace, done, tally)
        threading.Timer(SECONDS * 0.7, done.set).start()
        try:
            run_clients(namespace, "rough", SECONDS * 0.7, tally)
        finally:
            done.set()
        chaos.result()

    # Growth can be seen only in processes that live, so the last part has no faults.
    before = wait_for(lambda: footprint(cluster), "the operator", PATIENCE)
    run_clients(namespace, "calm", SECONDS * 0.3, tally)
    namespace.delete("SandboxTemplate", "pool")
    kinds = ("Sandbox", "Pod", "Secret", "PersistentVolumeClaim", "NetworkPolicy")
    wait_for(lambda: not any(namespace.all(kind) for kind in kinds), "everything to be gone", PATIENCE)

    def has_not_grown():
        for name, (memory, files) in footprint(cluster).items():
            assert memory <= before[name][0] + (8 << 20), name
            assert files <= before[name][1] + 16, name
        return True

    wait_for(has_not_grown, "memory and open files to be back where they were", 120)
    print(f"seed {SEED}: {dict(sorted(tally.items()))}")
    assert tally["acknowledged writes"] > tally["write"] / 2 > 0
