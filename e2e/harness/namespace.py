"""A namespace of a test's own, the sandboxes in it, and what to show when the test fails."""

import os
import re
import secrets
import subprocess
import textwrap
from typing import Any

import yaml

from harness.cluster import SYSTEM_NAMESPACE, Cluster, Object
from harness.sandbox import CALL_TIMEOUT, Output, Sandbox
from harness.waiting import wait_for

READY_TIMEOUT = 120
TEST_LABEL = "sandyard.dev/test"
LOG_LINES = 30
# Such as `gvisor`: the class of every Sandbox and template that names no template or class of its own.
RUNTIME_CLASS = os.environ.get("RUNTIME_CLASS")


def condition(resource: Object, kind: str = "Ready") -> Object:
    """A resource's condition of that type, or an empty one."""
    return next((entry for entry in resource.get("status", {}).get("conditions", []) if entry["type"] == kind), {})


class Namespace:
    def __init__(self, cluster: Cluster, purpose: str, labels: dict[str, str] | None = None) -> None:
        self.cluster = cluster
        stem = re.sub("[^a-z0-9]+", "-", purpose.lower())[:40].strip("-")
        self.name = f"{stem}-{secrets.token_hex(3)}"
        self._sandboxes: list[Sandbox] = []
        cluster.create("Namespace", self.name, metadata={"labels": {TEST_LABEL: "true", **(labels or {})}})
        wait_for(lambda: self.find("ServiceAccount", "default"), "the namespace's service account")

    def close(self, wait: bool = False) -> None:
        for sandbox in self._sandboxes:
            sandbox.close()
        self.cluster.delete("Namespace", self.name)
        if wait:
            wait_for(lambda: not self.cluster.find("Namespace", self.name), "the namespace to go", 600)

    def kubectl(self, *arguments: str, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
        return self.cluster.kubectl(f"--namespace={self.name}", *arguments, stdin=stdin, check=check)

    def apply(self, manifest: str | Object, *, check: bool = True) -> subprocess.CompletedProcess[str]:
        """`kubectl apply`. With `check=False`, a refusal is in the result's `stderr`."""
        text = textwrap.dedent(manifest) if isinstance(manifest, str) else yaml.safe_dump(manifest)
        return self.kubectl("apply", "--filename=-", stdin=text, check=check)

    def create(self, kind: str, name: str, **fields: Any) -> Object:
        spec = fields.get("spec", {})
        if RUNTIME_CLASS and kind in ("Sandbox", "SandboxTemplate") and "template" not in spec:
            fields["spec"] = {"runtimeClassName": RUNTIME_CLASS, **spec}
        return self.cluster.create(kind, name, self.name, **fields)

    def find(self, kind: str, name: str) -> Object | None:
        return self.cluster.find(kind, name, self.name)

    def get(self, kind: str, name: str) -> Object:
        return self.cluster.get(kind, name, self.name)

    def all(self, kind: str, labels: str = "") -> list[Object]:
        return self.cluster.all(kind, self.name, labels)

    def patch(self, kind: str, name: str, **fields: Any) -> Object:
        return self.cluster.patch(kind, name, self.name, **fields)

    def delete(self, kind: str, name: str) -> None:
        self.cluster.delete(kind, name, self.name)

    def events(self, name: str, kind: str = "Sandbox") -> list[Object]:
        subjects = ((event, event["involvedObject"]) for event in self.all("Event"))
        return [event for event, about in subjects if (about.get("kind"), about.get("name")) == (kind, name)]

    def wait_condition(self, name: str, kind: str = "Ready", timeout: float = READY_TIMEOUT, **wanted: str) -> Object:
        """Returns the Sandbox once the condition is about its present spec and has the wanted fields."""

        def matches() -> Object:
            sandbox = self.get("Sandbox", name)
            found = condition(sandbox, kind)
            assert found.get("observedGeneration") == sandbox["metadata"]["generation"], found
            assert wanted.items() <= found.items(), found
            return sandbox

        return wait_for(matches, f"{kind} of sandbox {name} to have {wanted}", timeout)

    def connect(self, name: str) -> "ClusterSandbox":
        """Waits until an existing Sandbox is Ready."""
        sandbox = ClusterSandbox(self, self.wait_condition(name, status="True"))
        self._sandboxes.append(sandbox)
        return sandbox

    def sandbox(self, name: str, **spec: Any) -> "ClusterSandbox":
        """Creates a Sandbox and waits until it is Ready."""
        self.create("Sandbox", name, spec=spec)
        return self.connect(name)

    def explain(self) -> str:
        """The state of everything here, and what the operator has logged about it."""
        parts = [self.kubectl("get", "sandboxes,sandboxtemplates,pods,pvc", "--output=wide", check=False).stdout]
        parts += [yaml.safe_dump({s["metadata"]["name"]: s.get("status")}) for s in self.all("Sandbox")]
        parts.append(self.kubectl("events", check=False).stdout)
        for pod in self.all("Pod"):
            name = pod["metadata"]["name"]
            parts.append(f"Log of {name}:\n{self.cluster.logs(name, self.name, tailLines=LOG_LINES)}")
        for pod in self.cluster.all("Pod", SYSTEM_NAMESPACE):
            name = pod["metadata"]["name"]
            log = self.cluster.logs(name, SYSTEM_NAMESPACE, tailLines=5000).splitlines()
            parts.append("\n".join([f"Log of {name}:", *[line for line in log if self.name in line][-LOG_LINES:]]))
        return "\n".join(parts)


class ClusterSandbox(Sandbox):
    """A Sandbox resource, reached through the ingress."""

    def __init__(self, namespace: Namespace, resource: Object) -> None:
        status = resource["status"]
        reference = status["apiKeySecretRef"]
        key = namespace.cluster.secret(reference["name"], namespace.name, reference["key"])
        super().__init__(status["url"], status["hostUrl"], key.strip())
        self.namespace = namespace
        self.name: str = resource["metadata"]["name"]

    @property
    def resource(self) -> Object:
        return self.namespace.get("Sandbox", self.name)

    @property
    def pod_name(self) -> str:
        return str(self.resource["status"]["podName"])

    @property
    def pod(self) -> Object:
        return self.namespace.get("Pod", self.pod_name)

    def execute(self, command: list[str], stdin: bytes = b"", timeout: float = CALL_TIMEOUT) -> Output:
        return self.namespace.cluster.execute(self.pod_name, self.namespace.name, command, stdin, timeout)

    def capture(self, script: str) -> bytes:
        # When a command ends, Kubernetes can drop the output that is still on its way, and reports success.
        end = secrets.token_hex()
        held = ["bash", "-c", f"( {script}\n) </dev/null; code=$?; printf {end}; read -r; exit $code"]
        output = self.namespace.cluster.execute(self.pod_name, self.namespace.name, held, until=end.encode())
        assert output.exit_code == 0, f"{script!r} exited {output.exit_code}: {output.stderr}"
        return output.raw.removesuffix(end.encode())

    def logs(self) -> str:
        return self.namespace.cluster.logs(self.pod_name, self.namespace.name)
