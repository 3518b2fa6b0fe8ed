"""A small Internet for the tests of egress by name: one machine inside the local cluster, with a DNS zone of its own.

The cluster's DNS hands `n1.test` to `n4.test` to fixed addresses, so four of these can run at once.
"""

import base64
import fcntl
import json
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.cluster import SYSTEM_NAMESPACE, Cluster
from harness.forward import in_network
from harness.network import outside_host
from harness.own_ingress import ENDS_WITH_CALLER
from harness.paths import STATE
from harness.waiting import wait_for

SLOTS = (1, 2, 3, 4)
AUTHORITIES = "test-authorities"
KEY_ANNOTATION = "test/key"
NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30"


@dataclass(frozen=True)
class Internet:
    """Every name in `zone` leads here. egress_servers.mjs says what each name and port does."""

    zone: str
    public: str
    private: str
    link_local: str
    folder: Path
    network: str
    token: str
    """What the hosts `api` and `git` ask for. They never send it back."""

    def __call__(self, name: str) -> str:
        return f"{name}.{self.zone}"

    def events(self, kind: str, **fields: object) -> list[dict[str, Any]]:
        """What the servers have seen: `query`, `request` or `proxy`."""
        lines = map(json.loads, (self.folder / "events").read_text().split("\n")[:-1])
        return [line for line in lines if {"kind": kind, **fields}.items() <= line.items()]

    def header(self, secret: str = "token", name: str = "Authorization", **form: str) -> dict[str, object]:
        """A rule's header from the entry `value` of a Secret. The default form is a Bearer token."""
        reference = {"secretKeyRef": {"name": secret, "key": "value"}}
        return {"name": name, **(form or {"prefix": "Bearer "}), "valueFrom": reference}


def openssl(folder: Path, arguments: str) -> None:
    subprocess.run(["openssl", *arguments.split()], cwd=folder, check=True, capture_output=True)


def _share_authority(cluster: Cluster, folder: Path) -> None:
    """All runs use one authority, since a change to it would restart the browsers of other tests."""
    if not cluster.find("ConfigMap", AUTHORITIES, SYSTEM_NAMESPACE):
        usage = "-addext keyUsage=critical,keyCertSign"
        openssl(folder, f"req -x509 {NEW_KEY} -days 3650 -subj /CN=test-authority {usage} -keyout ca.key -out ca.crt")
        metadata = {"annotations": {KEY_ANNOTATION: (folder / "ca.key").read_text()}}
        data = {"ca.crt": (folder / "ca.crt").read_text()}
        with suppress(AssertionError):  # Another worker was first.
            cluster.create("ConfigMap", AUTHORITIES, SYSTEM_NAMESPACE, metadata=metadata, data=data)
    shared = cluster.get("ConfigMap", AUTHORITIES, SYSTEM_NAMESPACE)
    (folder / "ca.key").write_text(shared["metadata"]["annotations"][KEY_ANNOTATION])
    (folder / "ca.crt").write_text(shared["data"]["ca.crt"])


def _take_slot(cleanup: ExitStack) -> int | None:
    for slot in SLOTS:
        lock = cleanup.enter_context((STATE / f"test-zone-{slot}.lock").open("w"))
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return slot
    return None


@contextmanager
def small_internet(cluster: Cluster) -> Iterator[Internet]:
    with ExitStack() as cleanup:
        slot = wait_for(lambda: _take_slot(cleanup), "a free zone")
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        zone, public, private = f"n{slot}.test", f"203.0.113.10{slot}", f"192.168.78.{slot}"
        link_local = f"169.254.78.{slot}"
        host = cleanup.enter_context(outside_host(cluster, public, []))
        link = cluster.run_inside("ip", "route", "show", public).stdout.split()[2]
        for address in (private, link_local):
            host.shell(f"ip address add {address} dev eth0")
            cluster.run_inside("ip", "route", "add", address, "dev", link)
        host.shell("ip link set lo up")

        _share_authority(cluster, folder)
        names = ",".join(f"DNS:*.{domain}" for domain in (zone, f"wild.{zone}", f"corp.{zone}"))
        leaf = f"req -x509 {NEW_KEY} -subj /CN=server -addext subjectAltName={names} -addext basicConstraints=CA:FALSE"
        openssl(folder, f"{leaf} -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt")
        openssl(folder, f"{leaf} -keyout untrusted.key -out untrusted.crt")
        (folder / "www").mkdir()
        (folder / "events").touch()

        internet = Internet(zone, public, private, link_local, folder, host.network, secrets.token_hex(20))
        settings = {
            "zone": zone,
            "public": public,
            "private": private,
            "linkLocal": link_local,
            "token": internet.token,
        }
        (folder / "settings.json").write_text(json.dumps(settings))
        command = [*ENDS_WITH_CALLER, "node", str(Path(__file__).with_name("egress_servers.mjs"))]
        with in_network(host.network):
            servers = cleanup.enter_context(subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE))
        cleanup.callback(servers.kill)
        assert servers.stdout and servers.stdout.readline() == b"ready\n"
        yield internet


def gateway_log(cluster: Cluster, namespace: str) -> list[dict[str, Any]]:
    """What the installed gateways have logged of a namespace's connections."""
    logs = (cluster.logs(pod["metadata"]["name"], SYSTEM_NAMESPACE) for pod in cluster.pods_of("sandyard-egress"))
    return [json.loads(line) for log in logs for line in log.splitlines() if f'"{namespace}"' in line]


def read_binding(signed: bytes) -> dict[str, Any]:
    """What code in a sandbox can learn from the agent's file."""
    return dict(json.loads(base64.urlsafe_b64decode(signed.partition(b".")[0] + b"==")))


def receive_line(link: socket.socket) -> bytes:
    line = b""
    while not line.endswith(b"\n") and (byte := link.recv(1)):
        line += byte
    return line
