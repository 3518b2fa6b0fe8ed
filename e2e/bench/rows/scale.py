"""What many sandboxes cost: 10,000 on stand-in nodes, and a node's worth of real ones."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import Bench, at_most, row
from bench.stand_in_nodes import PLACEMENT, StandInNodes
from bench.starts import first_answer, is_hello
from harness import Cluster, Namespace, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import condition
from harness.processes import bytes_in

MANY = int(os.environ.get("BENCH_SANDBOXES", 10_000))
QUIET_SECONDS = 20
SETTLE_TIMEOUT = 3600
RUNNING = 'sandyard_sandboxes{phase="Running"}'
STAND_INS = "The nodes are simulated and run no containers. The API server, etcd, the scheduler and Sandyard are real."
# Kubernetes allows 110 pods on a node by default.
REAL = 100


@dataclass(frozen=True)
class Stage:
    seconds_to_settle: float
    seconds_to_recover: float
    controller_bytes: float
    ingress_bytes: float


def total(cluster: Cluster, prefix: str) -> float:
    """The sum of the controllers' samples whose names start so."""
    samples = (cluster.metrics(pod) for pod in cluster.pods_of("sandyard-controller"))
    return sum(value for sample in samples for name, value in sample.items() if name.startswith(prefix))


def memory(cluster: Cluster, deployment: str) -> float:
    return max(cluster.metrics(pod)["sandyard_resident_memory_bytes"] for pod in cluster.pods_of(deployment))


def create_all(namespace: Namespace, numbers: range, spec: dict[str, Any]) -> None:
    with ThreadPoolExecutor(8) as threads:
        for _ in threads.map(lambda number: namespace.create("Sandbox", f"box-{number}", spec=spec), numbers):
            pass


def restart_controllers(cluster: Cluster, count: int) -> float:
    """The seconds from deleting the controllers until a new leader has looked at every sandbox."""
    start = time.perf_counter()
    for pod in cluster.pods_of("sandyard-controller"):
        cluster.delete("Pod", pod["metadata"]["name"], SYSTEM_NAMESPACE)
    reconciles = "sandyard_reconcile_duration_seconds_count"
    wait_for(lambda: total(cluster, reconciles) >= count, "the new controller to catch up", SETTLE_TIMEOUT)
    return time.perf_counter() - start


def grow(bench: Bench, before: int, count: int) -> Stage:
    cluster, namespace = bench.cluster, bench.namespace
    wanted = total(cluster, RUNNING) + count - before
    start = time.perf_counter()
    create_all(namespace, range(before, count), {"pod": PLACEMENT})
    wait_for(lambda: total(cluster, RUNNING) >= wanted, f"{count} sandboxes to run", SETTLE_TIMEOUT)
    seconds_to_settle = time.perf_counter() - start
    assert sum(condition(sandbox).get("status") == "True" for sandbox in namespace.all("Sandbox")) == count
    controller_bytes, ingress_bytes = memory(cluster, "sandyard-controller"), memory(cluster, "sandyard-ingress")

    seconds_to_recover = restart_controllers(cluster, count)
    return Stage(seconds_to_settle, seconds_to_recover, controller_bytes, ingress_bytes)


@row
def real_sandboxes(bench: Bench) -> None:
    cluster, namespace = bench.cluster, bench.namespace
    count = 3 if bench.quick else REAL
    available = bytes_in(Path("/proc/meminfo"), "MemAvailable")
    # So that they fit on a node with few cores.
    create_all(namespace, range(count), {"resources": {"requests": {"cpu": "1m"}}})
    for number in range(count):
        namespace.wait_condition(f"box-{number}", status="True", timeout=SETTLE_TIMEOUT)
        assert is_hello(first_answer(namespace, f"box-{number}"))
    used = available - bytes_in(Path("/proc/meminfo"), "MemAvailable")
    own = [sum(process.proportional_bytes for process in cluster.processes(pod)) for pod in namespace.all("Pod")]
    title = f"Memory for each of {count} running sandboxes"
    note = "This is the proportional set size (PSS) after one command, which divides shared pages among their users."
    bench.record(f"{title}, in its own processes", {"Sandyard": list(own)}, unit="B", note=note)
    note = (
        "This is the drop in the node's available memory, which includes containerd's shim, the kubelet and the kernel."
    )
    bench.figure(f"{title}, on the whole node", used / count, "B", note=note)


@row
def many_sandboxes(bench: Bench) -> None:
    many = 100 if bench.quick else MANY
    few = many // 10
    StandInNodes(bench.namespace, many, bench.cleanup)
    small, large = grow(bench, 0, few), grow(bench, few, many)
    audit = bench.cluster.audit()
    time.sleep(1 if bench.quick else QUIET_SECONDS)
    writes = len(audit.writes(bench.namespace.name))
    controller_bytes = max(large.controller_bytes, memory(bench.cluster, "sandyard-controller"))

    title, ours, peer = f"With {many:,} sandboxes", "Sandyard", f"the same with {few:,}"
    note = f"It is {small.controller_bytes / 1e6:.0f} MB with {few:,}. {STAND_INS}"
    bench.figure(f"{title}: the controller's memory", controller_bytes, "B", limit=100e6, note=note)
    each = (large.ingress_bytes - small.ingress_bytes) / (many - few)
    bench.figure(f"{title}: the ingress's memory per sandbox", each, "B", limit=1000)
    note = f"They are counted for {QUIET_SECONDS} s, straight after a restart of the controller."
    bench.figure(f"{title}: Kubernetes API writes while nothing changes", writes, "", limit=0, note=note)
    settle = {ours: [large.seconds_to_settle / (many - few)], peer: [small.seconds_to_settle / few]}
    bench.record(f"{title}: time to create them, per sandbox", settle, targets=[at_most(1)])
    recover = {ours: [large.seconds_to_recover / many], peer: [small.seconds_to_recover / few]}
    bench.record(f"{title}: time for a restarted controller to catch up, per sandbox", recover, targets=[at_most(1)])
