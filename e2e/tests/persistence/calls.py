"""Making a sandbox save, and reading what its agent says of that."""

import json
from pathlib import Path

from harness import wait_for
from harness.namespace import condition

PROGRAMS = Path(__file__).parent / "programs"
# On a mount of its own, which is neither saved nor described.
DESCRIPTION = "/dev/shm/tree.json"


def slim(namespace, name, **spec):
    return namespace.sandbox(name, image=namespace.cluster.image("sandbox-slim"), **spec)


def run_program(sandbox, name, *arguments):
    """As the default user, or as root in a sandbox that has it."""
    output = sandbox.execute(["python3", "-", *arguments], (PROGRAMS / f"{name}.py").read_bytes())
    assert output.exit_code == 0, output.stderr
    return output.stdout


def tree(sandbox):
    run_program(sandbox, "describe", DESCRIPTION)
    return json.loads(sandbox.read(DESCRIPTION))


def differences(before, after):
    paths = before.keys() | after.keys()
    return {path: (before.get(path), after.get(path)) for path in paths if before.get(path) != after.get(path)}


def saves(sandbox):
    lines = (json.loads(line) for line in sandbox.logs().splitlines() if line.startswith("{"))
    return [line for line in lines if line["message"] == "saved files"]


def snapshot(sandbox, name):
    namespace = sandbox.namespace
    namespace.create("SandboxSnapshot", name, spec={"sandbox": sandbox.name})

    def ready():
        resource = namespace.get("SandboxSnapshot", name)
        assert condition(resource).get("status") == "True", resource.get("status")
        return resource

    return wait_for(ready, f"the snapshot {name}")


def wait_for_another_pod(sandbox, earlier):
    def is_replaced():
        resource = sandbox.resource
        pod = sandbox.namespace.find("Pod", resource["status"].get("podName", "none"))
        return pod and pod["metadata"]["uid"] != earlier["metadata"]["uid"] and condition(resource)["status"] == "True"

    wait_for(is_replaced, "another pod to be ready", 120)
    wait_for(lambda: sandbox.http.get("/v1/ping").is_success, "the ingress to reach the sandbox")


def hint(sandbox):
    """That of the next call that is answered."""
    call = {"command": "true"}
    reply = wait_for(lambda: [it for it in [sandbox.http.post("/v1/bash/exec", json=call)] if it.is_success], "a call")
    return reply[0].json()["hint"]
