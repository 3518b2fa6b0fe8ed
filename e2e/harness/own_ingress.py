"""An ingress of a test's own, beside the installed one, so that it can have other flags and be stopped.

It is the real binary, in the local cluster's network. It reaches the API server through a proxy that can be cut.
"""

import json
import os
import socket
import ssl
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx

from harness.cluster import SYSTEM_NAMESPACE, Cluster
from harness.forward import in_network
from harness.paths import BINARIES
from harness.waiting import wait_for

FLEET_NAMESPACE = "sandyard-fleet"
MEMORY_CAP = 256 << 20
ENDS_WITH_CALLER = ["setpriv", "--pdeathsig", "KILL"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def issue_certificate(folder: Path) -> ssl.SSLContext:
    """Writes a new pair, and returns a client's context that trusts only that."""
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=yard -keyout tls.key -out tls.crt"
    command = ["openssl", *options.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return ssl.create_default_context(cafile=folder / "tls.crt")


class OwnIngress:
    def __init__(self, cluster: Cluster, folder: Path, port: int, flags: Sequence[str], wrapper: Sequence[str]) -> None:
        self.port, self._api_port, self._operations_port = port, free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = folder / "log"
        self._api: subprocess.Popen[bytes] | None = None
        config = {
            "clusters": [{"name": "proxy", "cluster": {"server": f"http://127.0.0.1:{self._api_port}"}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "current-context": "proxy",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        installed = cluster.get("Deployment", "sandyard-ingress", SYSTEM_NAMESPACE)["spec"]["template"]["spec"]
        secrets = [flag for flag in installed["containers"][0]["args"] if flag.startswith("--root-secret=")]
        command = [*ENDS_WITH_CALLER, "prlimit", f"--data={MEMORY_CAP}", *wrapper, str(BINARIES / "sandyard-operator")]
        command += ["ingress", f"--listen=127.0.0.1:{self.port}", f"--metrics-listen=127.0.0.1:{self._operations_port}"]
        command += [f"--namespace={SYSTEM_NAMESPACE}", f"--public-url={self.url}", *secrets, *flags]
        environment = {**os.environ, "KUBECONFIG": str(folder / "kubeconfig"), "TOKIO_WORKER_THREADS": "1"}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def connect_api(self) -> None:
        command = [*ENDS_WITH_CALLER, "kubectl", "proxy", f"--port={self._api_port}"]
        self._api = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def cut_api(self) -> None:
        if self._api:
            self._api.kill()
            self._api.wait()

    def close(self) -> None:
        self.cut_api()
        self.process.kill()
        self.process.wait()

    def operations(self, path: str) -> httpx.Response:
        assert self.process.poll() is None, self.log.read_text()
        return httpx.get(f"http://127.0.0.1:{self._operations_port}{path}", trust_env=False)

    def wait_ready(self) -> None:
        wait_for(lambda: self.operations("/readyz").is_success, "the ingress to be ready")

    def metric(self, name: str) -> float:
        """`name` is without `sandyard_ingress_`, and with its labels."""
        samples = dict(line.rsplit(" ", 1) for line in self.operations("/metrics").text.splitlines())
        return float(samples.get(f"sandyard_ingress_{name}", 0))

    def audit(self) -> list[dict[str, Any]]:
        lines = (json.loads(line) for line in self.log.read_text().split("\n")[:-1])
        return [line for line in lines if line["target"] == "audit"]

    def wait_audit(self, count: int, **fields: object) -> list[dict[str, Any]]:
        """Waits until the audit log has exactly that many lines with these fields."""

        def lines() -> list[dict[str, Any]]:
            found = [line for line in self.audit() if fields.items() <= line.items()]
            assert len(found) == count, found
            return found

        return wait_for(lines, f"{count} audit lines")

    def base(self, sandbox_url: str) -> str:
        """A sandbox's URL at this ingress."""
        return self.url + httpx.URL(sandbox_url).path


@contextmanager
def own_ingress(
    cluster: Cluster, *flags: str, port: int = 0, api: bool = True, wrapper: Sequence[str] = ()
) -> Iterator[OwnIngress]:
    """The calling thread, and those that it starts, are in the cluster's network until the block ends."""
    with ExitStack() as cleanup:
        cleanup.enter_context(in_network(cluster.network))
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        ingress = OwnIngress(cluster, folder, port or free_port(), flags, wrapper)
        cleanup.callback(ingress.close)
        if api:
            ingress.connect_api()
            ingress.wait_ready()
        yield ingress
