"""The cluster in KUBECONFIG: kubectl for what a user would type, and the API for what a test asks often."""

import base64
import json
import os
import subprocess
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx
from websockets.sync.client import ClientConnection, unix_connect
from websockets.typing import Subprotocol

from harness.audit import AuditLog
from harness.forward import Forwarder
from harness.paths import BIN, DAEMONS, DEPLOYED, STATE
from harness.processes import Process, processes_in
from harness.sandbox import Output
from harness.waiting import wait_for

type Object = dict[str, Any]

SYSTEM_NAMESPACE = "sandyard-system"
RESOURCES = {
    "ConfigMap": "api/v1/configmaps",
    "Deployment": "apis/apps/v1/deployments",
    "EndpointSlice": "apis/discovery.k8s.io/v1/endpointslices",
    "Event": "api/v1/events",
    "Lease": "apis/coordination.k8s.io/v1/leases",
    "Namespace": "api/v1/namespaces",
    "NetworkPolicy": "apis/networking.k8s.io/v1/networkpolicies",
    "Ingress": "apis/networking.k8s.io/v1/ingresses",
    "Node": "api/v1/nodes",
    "PersistentVolume": "api/v1/persistentvolumes",
    "PersistentVolumeClaim": "api/v1/persistentvolumeclaims",
    "Pod": "api/v1/pods",
    "ResourceQuota": "api/v1/resourcequotas",
    "Sandbox": "apis/sandyard.dev/v1alpha1/sandboxes",
    "SandboxSnapshot": "apis/sandyard.dev/v1alpha1/sandboxsnapshots",
    "SandboxTemplate": "apis/sandyard.dev/v1alpha1/sandboxtemplates",
    "Secret": "api/v1/secrets",
    "Service": "api/v1/services",
    "ServiceAccount": "api/v1/serviceaccounts",
}
STDIN, STDOUT, STDERR, STATUS, CLOSE = 0, 1, 2, 3, 255


class _ExecConnection(ClientConnection):
    def send_data(self) -> None:
        # The server hangs up right after its last frames, and a failed reply to its close would discard them.
        with suppress(BrokenPipeError, ConnectionResetError):
            super().send_data()


class Cluster:
    """A `kind` is a key of RESOURCES. With no `namespace`, a call is about the whole cluster."""

    def __init__(self) -> None:
        self.url = os.environ["SANDYARD_URL"]
        self.is_local = os.environ["CLUSTER"] == "local"
        self._folder = tempfile.TemporaryDirectory()
        self._socket = f"{self._folder.name}/api"
        # kubectl knows every way to sign in to a cluster.
        proxy = ["kubectl", "proxy", f"--unix-socket={self._socket}", "--reject-paths=^$"]
        command = ["setpriv", "--pdeathsig", "TERM", *proxy]
        self._proxy = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.api = httpx.Client(
            transport=httpx.HTTPTransport(uds=self._socket), base_url="http://localhost", timeout=60
        )
        wait_for(lambda: self.api.get("/readyz").is_success, "the cluster (has `make up` run?)", 30)

    def close(self) -> None:
        self.api.close()
        self._proxy.terminate()
        self._proxy.wait()
        self._folder.cleanup()

    def kubectl(self, *arguments: str, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
        return _run(["kubectl", *arguments], stdin, check)

    def helm(self, *arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        return _run(["helm", *arguments], "", check)

    def path(self, kind: str, namespace: str | None = None, name: str | None = None) -> str:
        group, _, plural = RESOURCES[kind].rpartition("/")
        return "/".join(filter(None, [f"/{group}", namespace and f"namespaces/{namespace}", plural, name]))

    def find(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        reply = self.api.get(self.path(kind, namespace, name))
        return None if reply.status_code == 404 else _body(reply)

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object:
        return _body(self.api.get(self.path(kind, namespace, name)))

    def all(self, kind: str, namespace: str | None = None, labels: str = "") -> list[Object]:
        return list(_body(self.api.get(self.path(kind, namespace), params={"labelSelector": labels}))["items"])

    def create(self, kind: str, name: str, namespace: str | None = None, **fields: Any) -> Object:
        version = RESOURCES[kind].split("/", 1)[1].rpartition("/")[0]
        metadata = {"name": name, **fields.pop("metadata", {})}
        body = {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}
        return _body(self.api.post(self.path(kind, namespace), json=body, params={"fieldValidation": "Strict"}))

    def patch(self, kind: str, name: str, namespace: str | None = None, **fields: Any) -> Object:
        """A JSON merge patch: `None` removes a field."""
        headers = {"Content-Type": "application/merge-patch+json"}
        return _body(self.api.patch(self.path(kind, namespace, name), json=fields, headers=headers))

    def delete(self, kind: str, name: str, namespace: str | None = None) -> None:
        """Asks for the deletion, and does not wait for it."""
        reply = self.api.delete(self.path(kind, namespace, name))
        if reply.status_code != 404:
            _body(reply)

    def watch(self, kind: str, namespace: str | None = None, name: str | None = None) -> Generator[Object]:
        """Yields what exists, and then each object again as it is made or changed, for at most ten minutes."""
        query = {"watch": "true", "resourceVersion": "0", "timeoutSeconds": "600"}
        query |= {"fieldSelector": f"metadata.name={name}"} if name else {}
        with self.api.stream("GET", self.path(kind, namespace), params=query, timeout=None) as reply:
            reply.raise_for_status()
            for event in map(json.loads, reply.iter_lines()):
                if event["type"] in ("ADDED", "MODIFIED"):
                    yield event["object"]

    def secret(self, name: str, namespace: str, entry: str = "api-key") -> str:
        return base64.b64decode(self.get("Secret", name, namespace)["data"][entry]).decode()

    @property
    def fleet_key(self) -> str:
        return self.secret("sandyard-fleet-key", SYSTEM_NAMESPACE)

    def pods_of(self, deployment: str, namespace: str = SYSTEM_NAMESPACE) -> list[Object]:
        """The pods of a Deployment such as `sandyard-ingress`, apart from those on their way out."""
        labels = self.get("Deployment", deployment, namespace)["spec"]["selector"]["matchLabels"]
        pods = self.all("Pod", namespace, ",".join(f"{name}={value}" for name, value in labels.items()))
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def logs(self, pod: str, namespace: str, **options: str | int) -> str:
        return self.api.get(self.path("Pod", namespace, pod) + "/log", params=options).text

    def metrics(self, pod: Object) -> dict[str, float]:
        """The samples of a controller's or an ingress's pod, by name and labels as they are written."""
        metadata = pod["metadata"]
        reply = self.api.get(self.path("Pod", metadata["namespace"], f"{metadata['name']}:9090/proxy/metrics"))
        assert reply.is_success, reply.text
        samples = (line.rpartition(" ") for line in reply.text.splitlines() if not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    def execute(
        self, pod: str, namespace: str, command: list[str], stdin: bytes = b"", timeout: float = 120, until: bytes = b""
    ) -> Output:
        """What `kubectl exec` does, without the cost of starting kubectl.

        With `until`, the command's input stays open until its output ends with that.
        """
        options = {"command": command, "stdout": "true", "stderr": "true", "stdin": bool(stdin or until)}
        query = urlencode(options, doseq=True)
        address = f"ws://localhost{self.path('Pod', namespace, pod)}/exec?{query}"
        streams = {STDOUT: bytearray(), STDERR: bytearray(), STATUS: bytearray()}
        with unix_connect(
            self._socket,
            address,
            subprotocols=[Subprotocol("v5.channel.k8s.io")],
            open_timeout=60,
            ping_interval=None,
            create_connection=_ExecConnection,
        ) as link:
            if stdin:
                for start in range(0, len(stdin), 1 << 15):
                    link.send(bytes([STDIN]) + stdin[start : start + (1 << 15)])
                link.send(bytes([CLOSE, STDIN]))
            while not streams[STATUS]:
                frame = link.recv(timeout, decode=False)
                streams[frame[0]] += frame[1:]
                if until and streams[STDOUT].endswith(until):
                    link.send(bytes([CLOSE, STDIN]))
                    until = b""
        status = json.loads(streams[STATUS])
        assert status["status"] == "Success" or status.get("reason") == "NonZeroExitCode", status
        exit_code = 0 if status["status"] == "Success" else int(status["details"]["causes"][0]["message"])
        return Output(exit_code, bytes(streams[STDOUT]), streams[STDERR].decode(errors="replace"))

    @contextmanager
    def port_forward(self, target: str, namespace: str, port: int) -> Iterator[str]:
        """Yields a loopback URL for a port of `pod/NAME` or `service/NAME`."""
        command = ["kubectl", "port-forward", "--address=127.0.0.1", f"--namespace={namespace}", target, f":{port}"]
        with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                lines = wait_for(lambda: Path(log.name).read_text().splitlines(), f"a port of {target}")
                assert lines[0].startswith("Forwarding from"), lines
                yield f"http://{lines[0].split()[2]}"
            finally:
                process.terminate()

    def run_inside(self, *command: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs a program of this machine in the local cluster's network, where pod and Service addresses work."""
        return _run([str(BIN / "cluster"), "run", *map(str, command)], "", check)

    @property
    def network(self) -> str:
        """The file that names the local cluster's network namespace, for `in_network` and `Forwarder`."""
        return f"/proc/{(DAEMONS / 'node').read_text().split()[0]}/ns/net"

    @contextmanager
    def forward(self, address: str, port: int, scheme: str = "http") -> Iterator[str]:
        """Yields a loopback URL for a pod's or a Service's address in the local cluster."""
        with closing(Forwarder(self.network, (address, port))) as forwarder:
            yield f"{scheme}://127.0.0.1:{forwarder.port}"

    @contextmanager
    def stopped(self, component: str = "kube-apiserver") -> Iterator[None]:
        """Kills a part of the local cluster, such as `etcd` or `kubelet`, and holds it back until the block ends."""
        _run([str(BIN / "cluster"), "stop", component], "", True)
        try:
            yield
        finally:
            _run([str(BIN / "cluster"), "start", component], "", True)
            wait_for(lambda: self.api.get("/readyz").is_success, "the API server to come back", 180)

    @contextmanager
    def without_policies(self) -> Iterator[None]:
        """The local cluster accepts NetworkPolicy and enforces none. `stopped("policies")` only makes it lag."""
        _run([str(BIN / "cluster"), "policies", "off"], "", True)
        try:
            yield
        finally:
            _run([str(BIN / "cluster"), "policies", "on"], "", True)

    def processes(self, pod: Object) -> list[Process]:
        """The processes of a pod in the local cluster, as this machine sees them, without its pause container."""

        def container_ids(pod: Object) -> list[str]:
            ids = [status.get("containerID", "").rpartition("/")[2] for status in pod["status"]["containerStatuses"]]
            return ids if all(ids) else []

        # Behind init containers, a sandbox answers before the kubelet has reported its container.
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        return processes_in(container_ids(pod) or wait_for(lambda: container_ids(self.get("Pod", name, namespace))))

    def audit(self) -> AuditLog:
        """What the controller and the ingress ask of the local cluster's API server from now on."""
        return AuditLog(STATE / "log" / "audit.jsonl")

    @cached_property
    def _images(self) -> dict[str, str]:
        lines = (DEPLOYED / "images").read_text().splitlines()
        return dict(line.split() for line in lines)

    def image(self, name: str) -> str:
        """The deployed reference of `sandbox`, `sandbox-slim`, `agent`, `operator` or an image in e2e/images."""
        return self._images[name]


def _body(reply: httpx.Response) -> Object:
    assert reply.is_success, f"{reply.request.method} {reply.request.url.path}: {reply.status_code} {reply.text}"
    return dict(reply.json())


def _run(command: list[str], stdin: str, check: bool) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=600, check=False)
    assert not check or done.returncode == 0, f"{' '.join(command)} exited {done.returncode}: {done.stderr}"
    return done
