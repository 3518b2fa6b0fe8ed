"""The gateway as a server. Most tests run the real binary by itself, and speak to it as an agent would."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from harness import BINARIES, in_network, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.egress import read_binding, receive_line
from harness.network import reachable
from harness.own_ingress import ENDS_WITH_CALLER, free_port
from tests.server.test_server_binding import mac

pytestmark = pytest.mark.local_cluster


@pytest.fixture(scope="module")
def box(start, internet):
    ports = [80, 443, 2525, 7000]
    allow = [{"host": internet(name), "ports": ports} for name in ("mirror", "missing", "direct", "closed.corp")]
    return start("caller", [*allow, {"host": internet("open.corp"), "ports": ports, "cidr": internet.private}])


class Gateway:
    def __init__(self, process, port, metrics_port, box, cleanup):
        self.process, self._port, self._cleanup = process, port, cleanup
        self.ready_url = f"http://127.0.0.1:{metrics_port}/readyz"
        self._credential = read_binding(box.read("/run/sandyard/binding"))["egress"]["credential"]
        self._caller = {"namespace": box.namespace.name, "sandbox": box.name}

    def open(self, host, port, first=b"\0\n", credential=None, nonce=None):
        """Returns the gateway's answer and the connection."""
        link = self._cleanup.enter_context(socket.create_connection(("127.0.0.1", self._port), 60))
        link.sendall(json.dumps({**self._caller, "host": host, "port": port}).encode() + b"\n")
        self.nonce = json.loads(receive_line(link))["nonce"]
        fields = (b"egress proof", (nonce or self.nonce).encode(), host.encode(), port.to_bytes(2))
        proof = mac((credential or self._credential).encode(), *fields).hex()
        link.sendall(json.dumps({"proof": proof}).encode() + b"\n" + first)
        return json.loads(receive_line(link)), link


@pytest.fixture
def own_gateway(cluster, box, internet, tmp_path):
    @contextmanager
    def own_gateway(*flags):
        (tmp_path / "resolv.conf").write_text(f"nameserver {internet.public}\n")
        script = f'mount --bind {tmp_path}/resolv.conf /etc/resolv.conf && exec "$@"'
        with in_network(cluster.network), ExitStack() as cleanup:
            port, metrics_port = free_port(), free_port()
            command = [*ENDS_WITH_CALLER, "unshare", "--mount", "sh", "-c", script, "-", BINARIES / "sandyard-operator"]
            command += ["egress", f"--listen=127.0.0.1:{port}", f"--metrics-listen=127.0.0.1:{metrics_port}"]
            command += [f"--namespace={SYSTEM_NAMESPACE}", f"--watch-namespaces={box.namespace.name}", *flags]
            process = cleanup.enter_context(subprocess.Popen(command, env={**os.environ, "TOKIO_WORKER_THREADS": "1"}))
            cleanup.callback(process.kill)
            gateway = Gateway(process, port, metrics_port, box, cleanup)
            wait_for(lambda: httpx.get(gateway.ready_url, trust_env=False).is_success, "the gateway")
            yield gateway

    return own_gateway


def test_the_gateway_checks_the_credential_the_rules_and_the_limit_itself(own_gateway, internet):
    with own_gateway("--max-connections-per-sandbox=2") as gateway:
        wrong, _ = gateway.open(internet("mirror"), 7000, credential="0" * 64)
        replayed, _ = gateway.open(internet("mirror"), 7000, nonce=gateway.nonce)
        assert all("no host rules for this sandbox" in answer["message"] for answer in (wrong, replayed))
        assert f"{{host: {internet('secret')}, ports: [7000]}}" in gateway.open(internet("secret"), 7000)[0]["message"]
        assert not internet.events("query", name=internet("secret"))

        (first, link), (second, _), (third, _) = (gateway.open(internet("mirror"), 7000) for _ in range(3))
        assert [first["outcome"], second["outcome"], third["outcome"]] == ["allowed", "allowed", "blocked"]
        assert "limit of 2 connections" in third["message"]
        link.close()
        wait_for(lambda: gateway.open(internet("mirror"), 7000)[0]["outcome"] == "allowed", "a free connection")


def test_a_stopping_gateway_takes_nothing_new_and_lets_open_connections_finish(own_gateway, internet):
    with own_gateway("--handover-delay=0") as gateway:
        _, link = gateway.open(internet("mirror"), 7000)
        _, idle = gateway.open(
            internet("mirror"), 80, f"HEAD /hello HTTP/1.1\r\nHost: {internet('mirror')}\r\n\r\n".encode()
        )
        assert (receive_line(link), receive_line(idle)) == (b"\0\n", b"HTTP/1.1 200 OK\r\n")
        gateway.process.terminate()
        while receive_line(idle):
            pass
        assert httpx.get(gateway.ready_url, trust_env=False).status_code == 503
        with pytest.raises(ConnectionRefusedError):
            gateway.open(internet("mirror"), 7000)
        link.sendall(b"still here\n")
        assert receive_line(link) == b"still here\n"
        link.close()
        assert gateway.process.wait(60) == 0


def test_a_companys_proxy_carries_all_but_private_and_excepted_hosts(own_gateway, internet, tmp_path):
    (tmp_path / "username").write_text("company")
    (tmp_path / "password").write_text("proxy-password\n")
    flags = [f"--proxy=http://{internet('proxy.corp')}:3128", f"--proxy-credentials={tmp_path}"]
    with own_gateway(*flags, f"--no-proxy={internet('direct')}") as gateway:
        for name in ("mirror", "missing", "direct", "open.corp"):
            assert receive_line(gateway.open(internet(name), 2525, b"")[1]) == b"220 greetings\r\n"
        request = f"GET /path?query HTTP/1.1\r\nHost: {internet('mirror')}\r\n\r\n".encode()
        assert receive_line(gateway.open(internet("mirror"), 80, request)[1]) == b"HTTP/1.1 200 OK\r\n"
        assert gateway.open(internet("closed.corp"), 2525, b"")[0]["outcome"] == "blocked"
        targets = [
            f"{internet('mirror')}:2525",
            f"{internet('missing')}:2525",
            f"http://{internet('mirror')}/path?query",
        ]
        assert [event["target"] for event in internet.events("proxy")] == targets

        (tmp_path / "password").write_text("wrong")
        assert "status 407" in gateway.open(internet("mirror"), 2525, b"")[0]["message"]


@pytest.mark.disruptive
def test_with_no_gateway_traffic_is_closed_and_returns_with_it(box, cluster, internet, attempt):
    def scale(replicas):
        cluster.patch("Deployment", "sandyard-egress", SYSTEM_NAMESPACE, spec={"replicas": replicas})

    fetch = f"curl -sS https://{internet('mirror')}/hello"
    replicas = cluster.get("Deployment", "sandyard-egress", SYSTEM_NAMESPACE)["spec"]["replicas"]
    scale(0)
    try:
        wait_for(lambda: "the egress gateway is down" in attempt(box, fetch)[2], "the gateway to be missed")
        assert reachable(box.bash, {"direct": (internet.public, 443)}) == set()
    finally:
        scale(replicas)
        cluster.kubectl("rollout", "status", f"--namespace={SYSTEM_NAMESPACE}", "deployment/sandyard-egress")
    wait_for(lambda: attempt(box, fetch)[0] == 0, "the host to be back")
