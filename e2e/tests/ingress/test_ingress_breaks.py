"""Calls to a sandbox whose pod is going, or has broken."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_for


@pytest.fixture(scope="module")
def fragile(cluster, module_namespace):
    return module_namespace.sandbox("fragile", image=cluster.image("sandbox-slim"), workspace={"size": "100Mi"})


def run(sandbox, command, padding=0):
    return sandbox.http.post("/v1/bash/exec", json={"command": f"{command} #{'x' * padding}"})


def test_calls_during_a_drain_are_held_for_the_new_pod_and_each_runs_once(fragile):
    numbers, done, sent = itertools.count(), threading.Event(), []

    def call_until_done():
        for number in itertools.islice(numbers, 5000):
            reply = run(fragile, f"echo {number} >> ~/calls")
            assert reply.status_code == 200, reply.text
            sent.append(number)
            if done.is_set():
                return

    old_pod = fragile.pod_name
    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call_until_done) for _ in range(3)]
        try:
            wait_for(lambda: len(sent) > 10, "the first calls")
            # As on a node that shuts down, the pod is told before the controller can take its address away.
            fragile.run("kill -TERM 1", check=False)
            fragile.namespace.delete("Pod", old_pod)
            wait_for(lambda: fragile.resource["status"]["starts"] == 2, "a new pod")
            assert run(fragile, "true", padding=70_000).is_success
        finally:
            done.set()
        for caller in callers:
            caller.result()
    assert sorted(map(int, fragile.bash("cat ~/calls").split())) == sorted(sent)


def test_a_call_that_a_broken_sandbox_never_answers_is_told_the_cause(fragile):
    reply = run(fragile, "kill -9 -1")
    assert reply.status_code == 502
    assert any(cause in reply.json()["message"] for cause in ("SIGKILL", "137")), reply.text
    assert fragile.bash("echo back") == "back"
