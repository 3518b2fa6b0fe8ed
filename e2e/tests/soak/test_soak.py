"""Clients use sandboxes while the parts that serve them are killed. SOAK_SEED picks the course of events."""

import functools
import os
import random
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness import wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import condition
from harness.processes import bytes_in
from tests.store.calls import has_gone, kill, volume_folder

pytestmark = [pytest.mark.soak, pytest.mark.disruptive, pytest.mark.local_cluster]

SECONDS = float(os.environ.get("SOAK_SECONDS", "60"))
SEED = int(os.environ.get("SOAK_SEED", "1"))
# A run as long as `make soak` also waits out the time for which the store keeps deleted files.
LONG_RUN_SECONDS = 300
CLIENTS = 5
DEPLOYMENTS = ("sandyard-controller", "sandyard-ingress", "sandyard-store")
TEMPLATES = {"workspace": {"workspace": {"size": "1Gi"}}, "saved": {}}
WAIT_TIMEOUT = 180
# Kubernetes' own controllers pause longer after each outage, and forget it after two minutes. With outages
# closer together their caches never fill again, and nothing replaces the pods that are killed.
BETWEEN_OUTAGES = 125


class Violation(Exception):
    """Unlike a failed assertion, it is never taken for "not yet"."""


def patiently(call, what):
    """Repeats an idempotent call until the API server takes it."""
    return wait_for(lambda: [call()], what, WAIT_TIMEOUT)[0]


class Crashes:
    """Counts the faults after which a sandbox with no workspace may lack what it had not saved."""

    begun = ended = 0


class Tenant:
    """One sandbox, and what its user has been told."""

    def __init__(self, namespace, name, template, tally, **spec):
        self.namespace, self.name, self.template, self.tally = namespace, name, template, tally
        self.sent, self.acknowledged, self.authors = 0, set(), {name}
        self.unsaved = {}
        """Acknowledged writes that a crash may undo, each with the number of crashes before it."""
        spec |= {"template": template, "env": [{"name": "OWNER", "value": name}]}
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
        entry, crashes = f"{self.name}:{self.sent}", Crashes.ended
        if self.call(f"echo {entry} >> log") is not None:
            self.acknowledged.add(entry)
            if self.template == "saved":
                self.unsaved[entry] = crashes
            self.tally["acknowledged writes"] += 1

    def at_risk(self):
        return {entry for entry, crashes in self.unsaved.items() if crashes != Crashes.begun}

    def note_save(self):
        self.unsaved = {entry: self.unsaved[entry] for entry in self.at_risk()}

    def verify(self):
        crashes = Crashes.ended
        entries = wait_for(
            lambda: self.call("touch log; cat log; echo end"), f"an answer from {self.name}", WAIT_TIMEOUT
        )
        counts = Counter(entries.split()[:-1])
        if lost := self.acknowledged - self.at_risk() - counts.keys():
            raise Violation(f"acknowledged and lost: {lost}")
        self.acknowledged &= counts.keys()
        self.unsaved = dict.fromkeys(self.unsaved.keys() & counts.keys(), crashes)
        if wrong := [entry for entry, count in counts.items() if count > 1 or entry.split(":")[0] not in self.authors]:
            raise Violation(f"run twice, or another's, in {self.name}: {wrong}")
        sandboxes = patiently(lambda: self.namespace.all("Sandbox"), "the sandboxes")
        pods = Counter(it["status"]["podName"] for it in sandboxes if condition(it).get("status") == "True")
        if shared := [pod for pod, count in pods.items() if count > 1]:
            raise Violation(f"two sandboxes have the pod {shared}")

    def wait_until(self, reason):
        def reached():
            return condition(self.namespace.get("Sandbox", self.name)).get("reason") == reason

        wait_for(reached, f"{self.name} to be {reason}", WAIT_TIMEOUT)

    def sleep(self):
        self.wait_until("Idle")

    def suspend(self):
        patiently(lambda: self.namespace.patch("Sandbox", self.name, spec={"suspended": True}), "suspending")
        self.wait_until("Suspended")
        self.note_save()
        patiently(lambda: self.namespace.patch("Sandbox", self.name, spec={"suspended": False}), "resuming")

    def fork(self):
        """The snapshot is deleted as soon as the fork has taken it, which may be before the fork has a pod."""
        namespace, name = self.namespace, f"{self.name}-{uuid.uuid4().hex[:6]}"
        create = functools.partial(namespace.create, "SandboxSnapshot", name, spec={"sandbox": self.name})
        patiently(lambda: namespace.find("SandboxSnapshot", name) or create(), "a snapshot")
        fork = Tenant(namespace, name, self.template, self.tally, snapshot=name)

        def has_taken_it():
            return namespace.get("Sandbox", name).get("status", {}).get("files", {}).get("snapshot")

        wait_for(has_taken_it, f"{name} to take its snapshot", WAIT_TIMEOUT)
        patiently(lambda: namespace.delete("SandboxSnapshot", name), "deleting a snapshot")
        fork.acknowledged, fork.authors = self.acknowledged - self.at_risk(), {name, self.name}
        fork.write()
        fork.delete()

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
        tenant = Tenant(namespace, f"{label}-{life}", dice.choice(list(TEMPLATES)), tally)
        actions = ["write", "verify", "rotate", "suspend", "sleep", "fork"]
        for action in dice.choices(actions, weights=[12, 3, 2, 1, 1, 1], k=dice.randint(3, 20)):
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
        faults = faults or dice.sample([*DEPLOYMENTS, "sandbox", "sandbox", "kube-apiserver"], 6)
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
        Crashes.begun += fault == "sandbox"
        for pod in dice.sample(pods, min(len(pods), 2 if fault == DEPLOYMENTS[0] else 1)):
            kill(cluster, pod)
            # One that was still starting can run on for a moment, and take writes that it will never save.
            if fault == "sandbox":
                wait_for(lambda pod=pod: has_gone(namespace, pod), "the killed pod to go", WAIT_TIMEOUT)
        Crashes.ended = Crashes.begun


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
    for name, spec in TEMPLATES.items():
        namespace.create("SandboxTemplate", name, spec={"warm": 1, "idleTimeout": "5s", **spec})

    def pools_are_ready():
        return all(condition(it).get("status") == "True" for it in namespace.all("SandboxTemplate"))

    wait_for(pools_are_ready, "the pools", WAIT_TIMEOUT)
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
    before = wait_for(lambda: footprint(cluster), "the operator", WAIT_TIMEOUT)
    run_clients(namespace, "calm", SECONDS * 0.3, tally)
    for name in TEMPLATES:
        namespace.delete("SandboxTemplate", name)
    kinds = ("Sandbox", "SandboxSnapshot", "Pod", "Secret", "PersistentVolumeClaim", "NetworkPolicy")
    wait_for(lambda: not any(namespace.all(kind) for kind in kinds), "everything to be gone", WAIT_TIMEOUT)

    def has_not_grown():
        for name, (memory, files) in footprint(cluster).items():
            assert memory <= before[name][0] + (8 << 20), name
            assert files <= before[name][1] + 16, name
        return True

    wait_for(has_not_grown, "memory and open files to be back where they were", 120)
    if SECONDS >= LONG_RUN_SECONDS:
        folder = volume_folder(cluster, namespace.name)
        wait_for(lambda: not folder.exists(), "the store to delete the namespace's files", 300)
    print(f"seed {SEED}: {dict(sorted(tally.items()))}")
    assert tally["acknowledged writes"] > tally["write"] / 2 > 0
