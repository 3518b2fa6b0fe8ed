"""Waiting for templates and snapshots."""

from harness import wait_for
from harness.namespace import condition


def wait_reason(namespace, kind, name, reason, timeout=180):
    """Returns the resource once `Ready` is about its present spec and has that reason."""

    def matches():
        resource = namespace.get(kind, name)
        ready = condition(resource)
        assert (ready.get("reason"), ready.get("observedGeneration")) == (reason, resource["metadata"]["generation"]), (
            ready
        )
        return resource

    return wait_for(matches, f"{kind} {name} to have the reason {reason}", timeout)


def full_pool(namespace, name="pool"):
    """Returns the template once its pool has been refilled."""

    def is_full():
        template = wait_reason(namespace, "SandboxTemplate", name, "PoolReady")
        pods = namespace.all("Pod", f"sandyard.dev/pool={name}")
        ready = [
            pod for pod in pods if condition(pod).get("status") == "True" and "deletionTimestamp" not in pod["metadata"]
        ]
        return len(ready) == template["spec"]["warm"] and template

    return wait_for(is_full, "a full pool", 180)


def take(namespace, name, sandbox, **spec):
    namespace.create("SandboxSnapshot", name, spec={"sandbox": sandbox, **spec})
    return wait_reason(namespace, "SandboxSnapshot", name, "SnapshotReady")


def notes(namespace, name, reason, kind="Sandbox"):
    return wait_for(lambda: [event["message"] for event in namespace.events(name, kind) if event["reason"] == reason])
