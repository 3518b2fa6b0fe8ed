"""Servers and hosts for testing what network policies let through. All of them are inside the local cluster."""

import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from harness.cluster import Cluster, Object
from harness.namespace import Namespace, condition
from harness.waiting import wait_for

type Address = tuple[str, int]
type Shell = Callable[[str], str]

CONNECT_SECONDS = 2


def reachable(shell: Shell, targets: Mapping[str, Address]) -> set[str]:
    """The names of the targets that accept a connection. `shell` runs a script where busybox or bash is."""
    connect = """if command -v bash; then c='bash -c ": </dev/tcp/$0/$1"'; else c='nc $0 $1 -e true'; fi >/dev/null"""
    tries = (
        f'(timeout {CONNECT_SECONDS} sh -c "$c" {host} {port} >/dev/null 2>&1 && echo {name}) &'
        for name, (host, port) in targets.items()
    )
    return set(shell(f"{connect}; {' '.join(tries)} wait").split())


def wait_reachable(shell: Shell, targets: Mapping[str, Address], expected: set[str]) -> None:
    """Policies take effect some time after they are written."""

    def holds() -> bool:
        found = reachable(shell, targets)
        assert found == expected, found
        return True

    wait_for(holds, f"exactly {sorted(expected)} to be reachable")


@dataclass(frozen=True)
class Server:
    address: str
    shell: Shell
    network: str = ""
    """The path of its network namespace, if it is no pod."""


def server_pod(
    namespace: Namespace, name: str, labels: Mapping[str, str], ports: Sequence[int], **spec: object
) -> Callable[[], Server]:
    """Starts a busybox pod with a web server on each port. Call the result to wait for it."""
    container: Object = {
        "name": "main",
        "image": namespace.cluster.image("busybox"),
        "command": ["sh", "-c", "".join(f"httpd -p {port}; " for port in ports) + "exec sleep inf"],
        "ports": [{"name": f"port-{port}", "containerPort": port} for port in ports],
    }
    whole = {"containers": [container], "terminationGracePeriodSeconds": 0, **spec}
    namespace.create("Pod", name, metadata={"labels": dict(labels)}, spec=whole)

    def shell(script: str) -> str:
        return namespace.cluster.execute(name, namespace.name, ["sh", "-c", script]).stdout

    def ready() -> Server:
        wait_for(lambda: condition(namespace.get("Pod", name)).get("status") == "True", f"the pod {name}", 120)
        return Server(namespace.get("Pod", name)["status"]["podIP"], shell)

    return ready


@contextmanager
def outside_host(cluster: Cluster, address: str, ports: Sequence[int]) -> Iterator[Server]:
    """A machine that is no pod: a network namespace whose only link goes to the node. No packet leaves the two."""
    link = f"host{secrets.token_hex(4)}"
    serve = f"import socket, sys; held = [socket.create_server(('', port)) for port in {list(ports)}]; print(); input()"
    command = ["setpriv", "--pdeathsig", "KILL", "unshare", "--net", sys.executable, "-uc", serve]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as host,
    ):

        def shell(script: str) -> str:
            enter = ["nsenter", f"--target={host.pid}", "--net", "sh", "-ec", script]
            return subprocess.run(enter, check=True, capture_output=True, text=True).stdout

        try:
            assert host.stdout and host.stdout.readline()
            cluster.run_inside("ip", "link", "add", link, "type", "veth", "peer", "eth0", "netns", str(host.pid))
            cluster.run_inside("ip", "link", "set", link, "up")
            cluster.run_inside("ip", "route", "add", address, "dev", link)
            node = cluster.get("Node", "sandyard")["status"]["addresses"][0]["address"]
            shell(f"ip address add {address} dev eth0; ip link set eth0 up")
            shell(f"ip route add default via {node} dev eth0 onlink")
            yield Server(address, shell, f"/proc/{host.pid}/ns/net")
        finally:
            cluster.run_inside("ip", "link", "delete", link, check=False)
            host.kill()
