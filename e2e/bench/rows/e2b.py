"""E2B's Python SDK beside the fleet's own routes. The SDK's own time, against a server that does nothing, is added
to ours, so that what is left is the cost of serving its API."""

import json
import struct
import threading
import time
from collections.abc import Callable
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from e2b_code_interpreter import Sandbox

from bench.client import Client
from bench.results import at_most_more
from bench.runner import Bench, Measured, Side, row
from harness import wait_for
from harness.own_ingress import FLEET_NAMESPACE

SETTLE_TIMEOUT = 300
COMMAND = "true"
PEER = "Sandyard's own API plus the SDK's overhead"


def frame(flag: int, message: object) -> bytes:
    text = json.dumps(message).encode()
    return struct.pack(">BI", flag, len(text)) + text


def reply(status: str, kind: str, body: bytes) -> bytes:
    return f"HTTP/1.1 {status}\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body


MADE = {"sandboxID": "idle", "templateID": "base", "clientID": "", "envdVersion": "0.6.13", "envdAccessToken": "none"}
EVENTS = frame(0, {"event": {"start": {"pid": 1}}}) + frame(0, {"event": {"end": {"exited": True}}}) + frame(2, {})
REPLIES = {
    "/v2/sandboxes": reply("201 Created", "application/json", json.dumps(MADE).encode()),
    "/process.Process/Start": reply("200 OK", "application/connect+json", EVENTS),
    "/execute": reply("200 OK", "application/x-ndjson", b'{"type": "result", "is_main_result": true, "text": "1"}\n'),
}


class DoesNothing(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers:
            length = int(self.rfile.readline(), 16)
            self.rfile.read(length + 2)
            if length == 0:
                break
        self.wfile.write(REPLIES[self.path])


def options(bench: Bench, url: str) -> dict[str, Any]:
    return {"api_key": bench.cluster.fleet_key, "api_url": url, "sandbox_url": url, "domain": "localhost"}


def ours(bench: Bench) -> dict[str, Any]:
    return options(bench, f"{bench.cluster.url}/e2b")


def idle(bench: Bench) -> dict[str, Any]:
    # Entering the cluster's network comes first.
    assert bench.cluster.url
    server = bench.cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), DoesNothing))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    bench.cleanup.callback(server.shutdown)
    return options(bench, f"http://127.0.0.1:{server.server_port}")


def fleet(bench: Bench) -> Client:
    client = Client(bench.cluster.url, {"Authorization": f"Bearer {bench.cluster.fleet_key}"})
    return bench.cleanup.enter_context(closing(client))


def both(own: Callable[[], Any], sdk: Callable[[], object]) -> Callable[[], Measured]:
    def run() -> Measured:
        start = time.perf_counter()
        answer = own()
        sdk()
        return Measured(time.perf_counter() - start, answer)

    return run


def has_run(answer: Any) -> bool:
    return bool(answer["data"]["exit_code"] == 0)


@row
def e2b_start(bench: Bench) -> None:
    cluster, client, nothing = bench.cluster, fleet(bench), idle(bench)
    made: list[str] = []

    def pool_is_full() -> bool:
        pool = cluster.get("SandboxTemplate", "base", FLEET_NAMESPACE)
        return bool(pool["status"]["ready"] == pool["spec"]["warm"])

    def through_sdk() -> int:
        sandbox = Sandbox.create("base", **ours(bench))
        made.append(sandbox.sandbox_id)
        return int(sandbox.commands.run(COMMAND).exit_code)

    def through_fleet() -> Any:
        sandbox = client.post("/api/sandboxes", {"template": "base"})
        made.append(sandbox["sandbox_id"])
        return client.post(f"/s/{FLEET_NAMESPACE}/{sandbox['name']}/v1/bash/exec", {"command": COMMAND})

    def before() -> None:
        wait_for(pool_is_full, "the pool to fill", SETTLE_TIMEOUT)

    def after() -> None:
        path = f"/api/sandboxes/{made.pop()}"
        name = client.get(path)["name"]
        start = wait_for(lambda: cluster.get("Sandbox", name, FLEET_NAMESPACE).get("status", {}).get("start"))
        client.call("DELETE", path)
        assert start == "Warm", "the template base has no warm pool"
        labels = f"sandyard.dev/sandbox={name}"
        wait_for(lambda: not cluster.all("Pod", FLEET_NAMESPACE, labels), "its pod to go", SETTLE_TIMEOUT)

    peer = both(through_fleet, lambda: Sandbox.create("base", **nothing).commands.run(COMMAND))
    bench.compare(
        "E2B's SDK: creating a sandbox and running a first command",
        Side("Sandyard", through_sdk, lambda code: code == 0, before, after),
        Side(PEER, peer, has_run, before, after),
        targets=[at_most_more(0.010)],
        rounds=9,
        warmup=1,
        note="The SDK's overhead is its time against a server that answers at once.",
    )


@row
def e2b_call(bench: Bench) -> None:
    client, alone = fleet(bench), Sandbox.create(**idle(bench))
    sandbox = Sandbox.create(timeout=3600, **ours(bench))
    bench.cleanup.callback(sandbox.kill)
    base = f"/s/{FLEET_NAMESPACE}/{client.get(f'/api/sandboxes/{sandbox.sandbox_id}')['name']}"

    def command() -> Any:
        return client.post(f"{base}/v1/bash/exec", {"command": COMMAND})

    bench.compare(
        "E2B's SDK: `commands.run`",
        Side("Sandyard", lambda: sandbox.commands.run(COMMAND), lambda result: result.exit_code == 0),
        Side(PEER, both(command, lambda: alone.commands.run(COMMAND)), has_run),
        targets=[at_most_more(0.001)],
        note="The SDK asks for a login shell, which reads the image's profile.",
    )

    def cell() -> Any:
        return client.post(f"{base}/v1/jupyter/execute", {"code": "1", "session_id": "bench"})

    bench.compare(
        "E2B's SDK: `run_code`",
        Side("Sandyard", lambda: sandbox.run_code("1"), lambda execution: execution.text == "1"),
        Side(PEER, both(cell, lambda: alone.run_code("1")), lambda answer: answer["data"]["status"] == "ok"),
        targets=[at_most_more(0.001)],
    )
