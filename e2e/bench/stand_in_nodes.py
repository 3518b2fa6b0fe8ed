"""Nodes that run nothing: they mark their pods Running and answer the controller as an unused agent would.

One machine cannot run 10,000 pods. The API server, etcd, the scheduler and the operator stay real.
"""

import hashlib
import hmac
import ipaddress
import json
import ssl
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import Namespace, wait_for
from harness.cluster import Object

LABEL = "sandyard.dev/stand-in"
NETWORK = ipaddress.ip_network("10.245.0.0/16")
CONTROL_PORT = 8079
PODS_PER_NODE = 500
PLACEMENT = {"nodeSelector": {LABEL: "true"}, "tolerations": [{"operator": "Exists"}]}


def _proof(pod_uid: str, nonce: str, address: str, certificate: bytes) -> str:
    """As agent/protocol/src/hello.rs defines it."""
    fields = (b"pod hello", nonce.encode(), address.encode(), certificate)
    message = b"".join(len(field).to_bytes(8) + field for field in fields)
    return hmac.new(pod_uid.encode(), message, hashlib.sha256).hexdigest()


class _Agents(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("", CONTROL_PORT), _Agent)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.num_tickets = 0
        with tempfile.TemporaryDirectory() as folder:
            key, certificate = Path(folder, "key"), Path(folder, "certificate")
            command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-subj", "/CN=agent"]
            subprocess.run([*command, "-keyout", key, "-out", certificate], capture_output=True, check=True)
            context.load_cert_chain(certificate, key)
            self.certificate = ssl.PEM_cert_to_DER_cert(certificate.read_text())
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.pod_uids: dict[str, str] = {}
        self.bound_at: dict[str, float] = {}


class _Agent(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Agents

    @property
    def _address(self) -> str:
        return str(self.connection.getsockname()[0])

    def do_GET(self) -> None:
        self.send_response_only(204)
        uid, nonce = self.server.pod_uids[self._address], self.headers["x-sandyard-nonce"]
        self.send_header("x-sandyard-proof", _proof(uid, nonce, self._address, self.server.certificate))
        self.end_headers()

    def do_PUT(self) -> None:
        self.server.bound_at[self._address] = time.monotonic()
        self._answer(200, json.dumps({"files": {}}).encode())

    def do_POST(self) -> None:
        if self.path == "/call-back":
            self._answer(204, b"")
            return
        idle = time.monotonic() - self.server.bound_at[self._address]
        self._answer(200, json.dumps({"idleMs": round(idle * 1000), "asleep": False, "files": {}}).encode())

    def _answer(self, status: int, body: bytes) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response_only(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class StandInNodes:
    """Serves the pods of one namespace that ask for PLACEMENT. Make it in the local cluster's network."""

    def __init__(self, namespace: Namespace, room: int, cleanup: ExitStack) -> None:
        self._namespace = namespace
        self._cluster = cluster = namespace.cluster
        self._addresses = NETWORK.hosts()
        self._stopping = False

        # Every address of the network becomes the node's own, so one server answers for all pods.
        cluster.run_inside("ip", "route", "replace", "local", str(NETWORK), "dev", "lo")
        cleanup.callback(cluster.run_inside, "ip", "route", "delete", "local", str(NETWORK), "dev", "lo")
        self._agents = cleanup.enter_context(_Agents())
        threading.Thread(target=self._agents.serve_forever, daemon=True).start()
        cleanup.callback(self._agents.shutdown)

        size = {"pods": str(PODS_PER_NODE), "cpu": "1000", "memory": "10Ti", "ephemeral-storage": "100Ti"}
        for number in range(room // PODS_PER_NODE + 1):
            name = f"{namespace.name}-{number}"
            cluster.create(
                "Node",
                name,
                metadata={"labels": {LABEL: "true", "kubernetes.io/os": "linux"}},
                spec={"taints": [{"key": LABEL, "effect": "NoSchedule"}]},
                status={"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
            )
            cleanup.callback(cluster.delete, "Node", name)
        threading.Thread(target=self._run_pods, daemon=True).start()
        cleanup.callback(self._remove_pods)

    def _run_pods(self) -> None:
        started = set()
        with ThreadPoolExecutor(8) as threads:
            while not self._stopping:
                for pod in self._cluster.watch("Pod", self._namespace.name):
                    uid = pod["metadata"]["uid"]
                    if self._stopping:
                        break
                    if "nodeName" in pod["spec"] and uid not in started:
                        started.add(uid)
                        address = str(next(self._addresses))
                        self._agents.pod_uids[address] = uid
                        threads.submit(self._mark_running, pod, address)

    def _mark_running(self, pod: Object, address: str) -> None:
        now = pod["metadata"]["creationTimestamp"]
        running = {"ready": True, "started": True, "restartCount": 0, "state": {"running": {"startedAt": now}}}
        conditions = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
        status = {
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "startTime": now,
            "conditions": [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in conditions],
            "containerStatuses": [
                {"name": container["name"], "image": container["image"], "imageID": "", **running}
                for container in pod["spec"]["containers"]
            ],
        }
        name = f"{pod['metadata']['name']}/status"
        wait_for(lambda: self._stopping or self._namespace.patch("Pod", name, status=status), "a busy API server", 600)

    def _remove_pods(self) -> None:
        """No kubelet will confirm that they have ended. With the namespace on its way out, none is replaced."""
        self._stopping = True
        self._cluster.delete("Namespace", self._namespace.name)
        pods = self._cluster.path("Pod", self._namespace.name)
        while self._cluster.api.get(pods, params={"limit": 1}).json()["items"]:
            self._cluster.api.delete(pods, params={"gracePeriodSeconds": 0, "limit": 500}, timeout=300)
