"""Limits, TLS, logs and faults, each on an ingress of its own under a memory cap."""

import contextlib
import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import pytest
from websockets.sync.client import connect

from harness import wait_for
from harness.own_ingress import free_port, issue_certificate, own_ingress
from harness.paths import BINARIES
from tests.mcp_calls import tool_message

pytestmark = pytest.mark.local_cluster


def test_a_busy_sandbox_is_refused_by_name_and_its_neighbour_is_served(web, cluster, box, other):
    with own_ingress(cluster, "--max-connections-per-sandbox=4") as ingress, ExitStack() as streams:
        base = ingress.base(box.url)
        for _ in range(4):
            streams.enter_context(web.stream("GET", f"{base}/proxy/3000/events?gate=busy", headers=box.headers))
        refused = web.get(f"{base}/v1/sandbox", headers=box.headers)
        assert refused.status_code == 429
        assert "limit of 4 open requests" in refused.json()["message"]
        assert web.get(f"{ingress.base(other.url)}/v1/sandbox", headers=other.headers).is_success
        streams.close()
        wait_for(lambda: web.get(f"{base}/v1/sandbox", headers=box.headers).is_success, "the places to be given back")
        assert ingress.metric('refusals_total{reason="SandboxBusy"}') >= 1


def test_held_requests_are_bounded_and_told_why_they_waited(web, cluster, namespace):
    namespace.create("Secret", "mine", stringData={"api-key": "mine"})
    spec = {"apiKeySecretRef": {"name": "mine"}, "pod": {"nodeSelector": {"no-such": "node"}}}
    namespace.create("Sandbox", "stuck", spec=spec)
    namespace.wait_condition("stuck", reason="Unschedulable")
    with own_ingress(cluster, "--max-held-requests=8", "--hold-timeout=3") as ingress, ThreadPoolExecutor(2) as pool:
        url = f"{ingress.url}/s/{namespace.name}/stuck/v1/sandbox?api_key=mine"
        held = [pool.submit(web.get, url) for _ in range(2)]
        wait_for(lambda: ingress.metric("held_requests") == 2, "two requests to be held")
        assert "limit of 2 held requests" in web.get(url).json()["message"]
        for reply in (request.result() for request in held):
            assert (reply.status_code, reply.headers["retry-after"]) == (503, "2")
            assert "Unschedulable" in reply.json()["message"]
        assert ingress.metric("held_requests") == 0


def test_large_slow_and_surplus_clients_are_turned_away(web, cluster):
    with own_ingress(cluster, "--max-connections=500") as ingress, ExitStack() as sockets:
        assert web.get(f"{ingress.url}/health", headers={"x-large": "x" * 70_000}).status_code == 431
        wait_for(lambda: ingress.metric("open_connections") == 0, "the connection to close")
        slow = [sockets.enter_context(socket.create_connection(("127.0.0.1", ingress.port), 60)) for _ in range(500)]
        for client in slow:
            client.sendall(b"GET /health HTTP/1.1\r\nx-slow: " + b"x" * 60_000)
        assert "limit of 500 connections" in web.get(f"{ingress.url}/health").json()["message"]
        assert {client.recv(12) for client in slow} == {b"HTTP/1.1 408"}
        wait_for(lambda: web.get(f"{ingress.url}/health").is_success, "the places to be given back")


def test_a_low_limit_on_open_files_is_raised_and_then_refused_by_name(web, cluster):
    with own_ingress(cluster, wrapper=["prlimit", "--nofile=100:664"]) as ingress, ExitStack() as sockets:
        for _ in range(200):
            client = sockets.enter_context(socket.create_connection(("127.0.0.1", ingress.port), 60))
            client.sendall(b"GET /health HTTP/1.1\r\nHost: yard\r\nx-slow: ")
        assert "limit of 200 connections" in web.get(f"{ingress.url}/health").json()["message"]
        assert "<h1>Sandyard cannot answer" in web.get(f"{ingress.url}/health", headers={"Accept": "text/html"}).text


def test_it_listens_on_both_address_families_by_default(cluster, tmp_path):
    """In a network of its own, where the default ports are free and no API server answers."""
    script = """
        ip link set lo up
        "$0" ingress --root-secret=none &
        for host in 127.0.0.1 ::1; do
            for port in 8080 9090; do
                until (: <"/dev/tcp/$host/$port") 2>/dev/null; do sleep 0.1; done
                echo "$host $port"
            done
        done
    """
    config = {
        "clusters": [{"name": "none", "cluster": {"server": "http://127.0.0.1:1"}}],
        "contexts": [{"name": "none", "context": {"cluster": "none"}}],
        "current-context": "none",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    command = ["unshare", "--net", "--pid", "--kill-child", "bash", "-c", script, BINARIES / "sandyard-operator"]
    environment = {**os.environ, "KUBECONFIG": str(tmp_path / "kubeconfig"), "RUST_LOG": "off"}
    reached = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, timeout=60).stdout
    assert reached.splitlines() == ["127.0.0.1 8080", "127.0.0.1 9090", "::1 8080", "::1 9090"]


def test_strangers_keep_no_idle_connection_on_a_crowded_ingress(web, cluster, box):
    with own_ingress(cluster, "--max-connections=4") as ingress, ExitStack() as sockets:
        assert "connection" not in web.get(f"{ingress.url}/health").headers
        for _ in range(2):
            sockets.enter_context(socket.create_connection(("127.0.0.1", ingress.port)))
        wait_for(lambda: ingress.metric("open_connections") == 3, "the connections")
        assert "connection" not in web.get(f"{ingress.base(box.url)}/v1/sandbox", headers=box.headers).headers
        assert web.get(f"{ingress.url}/health").headers["connection"] == "close"


def test_a_reader_that_stalls_holds_back_its_download_and_not_memory(web, cluster, box):
    box.run("truncate --size=1G /tmp/sparse")
    with own_ingress(cluster) as ingress, ExitStack() as streams:
        url = f"{ingress.base(box.url)}/v1/file/download?path=/tmp/sparse"
        stalled = [streams.enter_context(web.stream("GET", url, headers=box.headers)) for _ in range(8)]
        received = 0
        for chunk in stalled[0].iter_raw():
            if (received := received + len(chunk)) > 64 << 20:
                break
        assert received > 64 << 20
        assert web.get(f"{ingress.url}/health").is_success


def test_forwarded_headers_are_believed_from_a_trusted_proxy(web, cluster, box):
    forwarded = {
        "X-Forwarded-Host": "yard.example",
        "X-Forwarded-Proto": "https",
        "X-Forwarded-Prefix": "/edge",
        "X-Forwarded-For": "192.0.2.7",
    }
    with own_ingress(cluster, "--trusted-proxies=127.0.0.0/8, ::1") as ingress:
        reply = web.get(f"{ingress.base(box.url)}/v1/shell/terminal-url", headers={**box.headers, **forwarded})
        assert reply.json()["data"].startswith(f"https://yard.example/edge{urlsplit(box.url).path}/terminal")
        assert ingress.wait_audit(1)[0]["client"] == "192.0.2.7"


def test_each_call_has_one_audit_line_with_no_secret_or_content(web, cluster, box, ticket):
    issued = ticket(box)
    call = tool_message("fs_write", path="/tmp/audited", content="confidential" * 20_000)
    with own_ingress(cluster) as ingress:
        base = ingress.base(box.url)
        web.post(f"{base}/mcp?api_key={box.key}", json=call, headers={"x-request-id": "mine"})
        web.get(f"{base}/t/{issued}/v1/file/download?path=/tmp/audited")
        web.get(f"{base}/v1/sandbox?ticket={issued[::-1]}")
        lines = ingress.wait_audit(3)
        assert [(line["route"], line.get("tool"), line["credential"], line["status"]) for line in lines] == [
            ("/mcp", "fs_write", "key", 200),
            ("/v1/file/download", None, "ticket", 200),
            ("/v1/sandbox", None, "none", 401),
        ]
        assert (lines[0]["request_id"], lines[0]["sandbox"]) == ("mine", f"{box.namespace.name}/box")
        assert [
            text for text in (box.key, issued, issued[::-1], "confidential") if text in ingress.log.read_text()
        ] == []
        assert ingress.metric('requests_total{status="200"}') == 2
        assert ingress.metric("request_duration_seconds_count") == 3


def test_tls_serves_calls_and_sockets_and_takes_up_a_new_certificate(cluster, box, tmp_path):
    first, port = issue_certificate(tmp_path), free_port()
    base = f"127.0.0.1:{port}{urlsplit(box.url).path}"

    def terminal_url(trust):
        reply = httpx.get(f"https://{base}/v1/shell/terminal-url", headers=box.headers, verify=trust, trust_env=False)
        return reply.json()["data"]

    with own_ingress(cluster, f"--tls-dir={tmp_path}", f"--tls-listen=127.0.0.1:{port}") as ingress:
        assert terminal_url(first).startswith(f"https://{base}/")
        with connect(f"wss://{base}/v1/shell/ws", ssl=first, additional_headers=box.headers, proxy=None) as terminal:
            assert "session_id" in terminal.recv(timeout=60)
        (tmp_path / "tls.key").write_text("half written")
        wait_for(lambda: "keeping the TLS certificate" in ingress.log.read_text(), "the bad key to be noticed")
        assert terminal_url(first)
        second = issue_certificate(tmp_path)
        wait_for(lambda: terminal_url(second), "the new certificate")


def test_a_stopping_ingress_finishes_the_call_under_way(web, cluster, box):
    def refuses_connections():
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", ingress.port)):
            return False
        return True

    with own_ingress(cluster, "--handover-delay=6") as ingress:
        with web.stream("GET", f"{ingress.base(box.url)}/proxy/3000/events?gate=drain", headers=box.headers) as stream:
            ingress.process.terminate()
            wait_for(lambda: not ingress.operations("/readyz").is_success, "it to stop being ready")
            assert web.get(f"{ingress.url}/health").headers["connection"] == "close"
            wait_for(refuses_connections, "it to stop listening")
            box.http.get("/proxy/3000/release?gate=drain")
            assert stream.read().endswith(b"data: last\n\n")
        assert ingress.process.wait(60) == 0
        assert "/proxy/3000" in [line["route"] for line in ingress.audit()]


def test_without_the_api_server_it_is_not_ready_at_first_and_keeps_serving_later(web, cluster, namespace, box):
    namespace.create("Sandbox", "doomed", spec={"suspended": True})
    with own_ingress(cluster, api=False) as ingress:
        wait_for(lambda: ingress.metric("watch_errors_total"), "the watches to fail")
        assert not ingress.operations("/readyz").is_success
        ingress.connect_api()
        ingress.wait_ready()
        doomed = f"{ingress.url}/s/{namespace.name}/doomed/v1/sandbox"
        assert web.get(doomed).status_code == 401

        ingress.cut_api()
        namespace.delete("Sandbox", "doomed")
        assert web.get(f"{ingress.base(box.url)}/v1/sandbox", headers=box.headers).is_success
        assert ingress.operations("/readyz").is_success
        ingress.connect_api()
        wait_for(lambda: web.get(doomed).status_code == 404, "the missed deletion")
