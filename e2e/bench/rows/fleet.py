"""The fleet's MCP sessions: how soon a new one answers, alone, in a burst and in a steady stream."""

import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from bench import Bench, Client, Side, at_most, at_most_more, row
from bench.starts import SETTLE_TIMEOUT, bare_pods
from harness import wait_for
from harness.own_ingress import FLEET_NAMESPACE

BURST = 30
ARRIVALS, ARRIVAL_INTERVAL, GROWTH_SECONDS = 200, 0.5, 10

_numbers = itertools.count()


class Session:
    """A client that is connected, and has made no call yet."""

    def __init__(self, bench: Bench, key: str) -> None:
        self.cluster, self.name = bench.cluster, f"{bench.namespace.name}-{next(_numbers)}"
        self.client = Client(self.cluster.url, {"Authorization": f"Bearer {key}", "x-session-id": self.name})
        bench.cleanup.enter_context(closing(self.client)).connect()

    def say_hello(self, path: str = "/mcp") -> Any:
        call = {"name": "shell_run", "arguments": {"command": "echo hello"}}
        return self.client.post(path, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})

    def resource_name(self) -> str:
        return str(self.client.get(f"/api/sandboxes/{self.name}")["name"])

    def end(self) -> bool:
        """Returns whether its pod came from the pool."""
        name = self.resource_name()
        start = wait_for(lambda: self.cluster.get("Sandbox", name, FLEET_NAMESPACE).get("status", {}).get("start"))
        self.client.call("DELETE", f"/api/sandboxes/{self.name}")
        self.client.close()
        return bool(start == "Warm")


class Pool:
    """The fleet's pool, with another size until the row ends."""

    def __init__(self, bench: Bench, warm: int, max_warm: int | None = None) -> None:
        self.cluster, self.warm = bench.cluster, warm
        spec = self.cluster.get("SandboxTemplate", "fleet", FLEET_NAMESPACE)["spec"]
        bench.cleanup.callback(self._resize, spec["warm"], spec.get("maxWarm"))
        self._resize(warm, max_warm)

    def _resize(self, warm: int, max_warm: int | None) -> None:
        self.cluster.patch("SandboxTemplate", "fleet", FLEET_NAMESPACE, spec={"warm": warm, "maxWarm": max_warm})

    def status(self) -> Any:
        return self.cluster.get("SandboxTemplate", "fleet", FLEET_NAMESPACE)["status"]

    def wait_until_settled(self) -> None:
        """Until it has `warm` pods, and no pod of the fleet is starting or ending."""

        def is_settled() -> bool:
            status = self.status()
            offered = {pod["name"] for pod in status.get("warmPods", [])}
            if not status["replicas"] == len(offered) == self.warm:
                return False
            pods = [pod["metadata"] for pod in self.cluster.all("Pod", FLEET_NAMESPACE)]
            in_pool = {pod["name"] for pod in pods if pod["labels"].get("sandyard.dev/pool") == "fleet"}
            owners = {pod["labels"].get("sandyard.dev/sandbox") for pod in pods} - {None}
            sandboxes = {sandbox["metadata"]["name"] for sandbox in self.cluster.all("Sandbox", FLEET_NAMESPACE)}
            return offered == in_pool and owners <= sandboxes

        wait_for(is_settled, "the fleet's pool to settle", SETTLE_TIMEOUT)


def is_hello(reply: Any) -> bool:
    return not reply["result"]["isError"] and json.loads(reply["result"]["content"][0]["text"])["stdout"] == "hello\n"


def new_sessions(bench: Bench, count: int) -> Side:
    """Begins `count` sessions at once, from a full pool, up to the last answer."""
    pool, key = Pool(bench, count), bench.cluster.fleet_key
    threads = bench.cleanup.enter_context(ThreadPoolExecutor(count))
    sessions: list[Session] = []

    def before() -> None:
        pool.wait_until_settled()
        sessions[:] = [Session(bench, key) for _ in range(count)]

    def run() -> list[Any]:
        return list(threads.map(Session.say_hello, sessions)) if count > 1 else [sessions[0].say_hello()]

    def after() -> None:
        assert set(threads.map(Session.end, sessions)) == {True}, "a session got no warm pod"
        pool.wait_until_settled()

    return Side("Sandyard", run, lambda replies: all(map(is_hello, replies)), before, after)


@row
def fleet_session(bench: Bench) -> None:
    sides = new_sessions(bench, 1), bare_pods(bench.namespace)
    bench.compare("Fleet: a new session's first answer", *sides, targets=[at_most(0.015)], rounds=12, warmup=1)


@row
def fleet_burst(bench: Bench) -> None:
    count = 3 if bench.quick else BURST
    sides = new_sessions(bench, count), bare_pods(bench.namespace, count)
    title = f"Fleet: {count} new sessions at once, to the last answer"
    bench.compare(title, *sides, targets=[at_most(0.02)], rounds=3, warmup=0)


@row
def fleet_writes(bench: Bench) -> None:
    side = new_sessions(bench, 1)
    side.before()
    audit = bench.cluster.audit()
    replies = side.run()
    writes = [f"{call.verb} {call.resource}" for call in audit.writes(FLEET_NAMESPACE)]
    assert side.check(replies)
    side.after()
    note = f"The writes in the API server's audit log by the time of the answer: {', '.join(writes)}."
    bench.figure("Fleet: API writes that a new session waits for", len(writes), "", limit=1, note=note)


@row
def fleet_arrivals(bench: Bench) -> None:
    count, growth = (4, 1) if bench.quick else (ARRIVALS, GROWTH_SECONDS)
    pool, key = Pool(bench, 2, 50), bench.cluster.fleet_key
    pool.wait_until_settled()

    def visit() -> bool:
        session = Session(bench, key)
        assert is_hello(session.say_hello())
        return session.end()

    visits, started = [], time.monotonic()
    with ThreadPoolExecutor(count) as threads:
        for number in range(count):
            time.sleep(max(0, started + number * ARRIVAL_INTERVAL - time.monotonic()))
            visits.append(threads.submit(visit))
    ended, size = time.monotonic(), pool.status()["replicas"]
    were_warm = [each.result() for each in visits][int(growth / ARRIVAL_INTERVAL) :]
    title = f"Fleet: cold starts among {count} sessions that arrive at 2 a second, after the first {growth} s"
    note = f"The pool has `warm: 2` and `maxWarm: 50`, and grew to {size} pods. Each session ends after one command."
    bench.figure(title, were_warm.count(False), "", limit=len(were_warm) // 20, note=note)
    wait_for(lambda: pool.status()["replicas"] == pool.warm, "the pool to shrink", SETTLE_TIMEOUT)
    bench.figure("Fleet: time for that pool to shrink back to 2", time.monotonic() - ended, "s")


@row
def fleet_call(bench: Bench) -> None:
    session = Session(bench, bench.cluster.fleet_key)
    assert is_hello(session.say_hello())
    bench.cleanup.callback(session.end)
    own = f"/s/{FLEET_NAMESPACE}/{session.resource_name()}/mcp"
    bench.compare(
        "Fleet: a later tool call",
        Side("Sandyard", session.say_hello, is_hello),
        Side("the sandbox's own /mcp", lambda: session.say_hello(own), is_hello),
        targets=[at_most_more(0.001)],
        rounds=300,
    )
