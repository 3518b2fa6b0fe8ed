"""Saving and restoring files, beside a walk of the image and beside tar piped through zstd.

Our side's times are those that the agent logs, so they leave out the controller and the start of a pod.
"""

import json
import time
from collections import defaultdict
from typing import Any

from bench import Bench, Measured, Side, at_most, row
from harness import wait_for
from harness.namespace import ClusterSandbox, condition
from harness.processes import Process, bytes_in

MEMORY_LIMIT = 128_000_000
# The agent's scratch folder is never saved, so no save sees the files before they are all there.
UNSEEN = "$(echo /tmp/sandyard-*)"
# Half random and half text, which compresses about as well as programs do.
FILL = """
import os, random, sys
count, size = map(int, sys.argv[2:])
text = "".join(f"{n} {n * n:x} line\\n" for n in range(400_000)).encode()
for number in range(count):
    os.makedirs(f"{sys.argv[1]}/{number // 100}", exist_ok=True)
    with open(f"{sys.argv[1]}/{number // 100}/{number}", "wb") as file:
        for done in range(0, size, 1 << 16):
            half, start = min(size - done, 1 << 16) // 2, random.randrange(len(text) // 2)
            file.write(random.randbytes(half) + text[start : start + half])
"""
DIGEST = "cd {} && find . -type f | sort | xargs cat | cksum"


def logged(sandbox: ClusterSandbox, message: str) -> list[dict[str, Any]]:
    lines = (json.loads(line) for line in sandbox.logs().splitlines() if line.startswith("{"))
    return [line for line in lines if line["message"] == message]


def snapshot(bench: Bench, sandbox: ClusterSandbox) -> tuple[str, list[dict[str, Any]]]:
    """Gives the snapshot's name, and all the sandbox's saves so far."""
    name = f"{sandbox.name}-{time.time_ns()}"
    bench.namespace.create("SandboxSnapshot", name, spec={"sandbox": sandbox.name})
    wait_for(lambda: condition(bench.namespace.get("SandboxSnapshot", name)).get("status") == "True", name, 600)
    return name, logged(sandbox, "saved files")


def timed(sandbox: ClusterSandbox, script: str) -> Measured:
    output = sandbox.run(f"set -o pipefail; TIMEFORMAT=%R; time ({script})", timeout=600)
    return Measured(float(output.stderr.split()[-1]), output.stdout)


def agent_processes(bench: Bench, sandbox: ClusterSandbox) -> list[Process]:
    processes = bench.cluster.processes(sandbox.pod)
    return [it for it in processes if (it.folder / "comm").read_text().startswith("sandyard-")]


def peak_memory(bench: Bench, sandbox: ClusterSandbox) -> int:
    return max(bytes_in(process.folder / "status", "VmHWM") for process in agent_processes(bench, sandbox))


def remove(bench: Bench, name: str) -> None:
    bench.namespace.delete("Sandbox", name)
    wait_for(lambda: not bench.namespace.all("Pod"), "the pod to go", 120)


@row
def small_snapshot(bench: Bench) -> None:
    sandbox = bench.namespace.sandbox("small")
    pauses: list[float] = []

    def ours() -> Measured:
        earlier = len(logged(sandbox, "saved files"))
        sandbox.bash("for n in 1 2 3 4 5; do date +%N | tee ~/file-$n >/tmp/file-$n; done")
        saves = snapshot(bench, sandbox)[1][earlier:]
        pauses.append(sum(save["paused_ms"] for save in saves) / 1000)
        return Measured(sum(save["took_ms"] for save in saves) / 1000, saves)

    bench.compare(
        "Snapshot of the full image after changing 10 files",
        Side("Sandyard", ours, check=bool),
        Side(
            "listing every file with find",
            lambda: timed(sandbox, "{ find / -xdev -printf '%C@\\n' 2>/dev/null || true; } | wc -l"),
            check=lambda count: int(count) > 10_000,
        ),
        targets=[at_most(1 / 20)],
        rounds=9,
        warmup=1,
    )
    bench.figure("The longest pause of the sandbox's processes for that snapshot", max(pauses), "s", limit=0.05)


def save_and_restore(bench: Bench, title: str, count: int, size: int) -> ClusterSandbox:
    """Gives the last sandbox that was restored."""
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: {"Sandyard": [], "tar and zstd": []})
    peaks, rounds = [], 1 if bench.quick else 2
    for number in range(rounds):
        source = bench.namespace.sandbox(f"source-{number}")
        source.run(f"python3 - {UNSEEN}/data {count} {size} && sync", stdin=FILL.encode(), timeout=600)
        expected = source.run(DIGEST.format(f"{UNSEEN}/data")).stdout
        packing = timed(source, f"cd {UNSEEN}; tar -c data | zstd --quiet >archive")
        unpacking = timed(source, f"cd {UNSEEN}; mkdir out; zstd --decompress <archive | tar -x -C out")
        assert source.run(DIGEST.format(f"{UNSEEN}/out/data")).stdout == expected
        source.run(f"cd {UNSEEN}; rm -r archive out; sync; mv data /tmp/")
        name, saves = snapshot(bench, source)
        peaks.append(peak_memory(bench, source))
        remove(bench, source.name)

        fork = bench.namespace.sandbox(f"fork-{number}", snapshot=name)
        peaks.append(peak_memory(bench, fork))
        assert fork.run(DIGEST.format("/tmp/data")).stdout == expected
        for work, ours, peer in (("Save", saves, packing), ("Restore", logged(fork, "restored files"), unpacking)):
            assert isinstance(peer.values, float)
            times[work]["Sandyard"].append(max(line["took_ms"] for line in ours) / 1000)
            times[work]["tar and zstd"].append(peer.values)
        bench.namespace.delete("SandboxSnapshot", name)
        if number < rounds - 1:
            remove(bench, fork.name)
    for work, samples in times.items():
        bench.record(f"{work} {title}", samples, targets=[at_most(1.25)])
    bench.figure(f"Agent's peak memory to save or restore {title}", max(peaks), "B", limit=MEMORY_LIMIT)
    return fork


@row
def save_large_file(bench: Bench) -> None:
    size = 20_000_000 if bench.quick else 1_000_000_000
    fork = save_and_restore(bench, f"a file of {size / 1e9:g} GB", 1, size)
    fork.bash("head -c 1000 /dev/urandom >>/tmp/data/0/0")
    sent = sum(save["sent_bytes"] for save in snapshot(bench, fork)[1])
    assert sent > 1000
    bench.figure("Sent by a second save after appending 1 kB to that file", sent, "B", limit=16_000_000)


@row
def save_small_files(bench: Bench) -> None:
    count = 500 if bench.quick else 100_000
    save_and_restore(bench, f"{count:,} files of 2 kB", count, 2000)


def woken_sandbox(bench: Bench) -> ClusterSandbox:
    sandbox = bench.namespace.sandbox("woken")
    sandbox.bash("echo kept | tee ~/file >/tmp/file")
    bench.namespace.patch("Sandbox", "woken", spec={"suspended": True})
    bench.namespace.wait_condition("woken", reason="Suspended")
    bench.namespace.patch("Sandbox", "woken", spec={"suspended": False})
    bench.namespace.wait_condition("woken", status="True")
    assert wait_for(lambda: sandbox.bash("cat /tmp/file"), "the ingress to reach the sandbox") == "kept"
    return sandbox


@row
def unchanged_sandbox(bench: Bench) -> None:
    new, seconds = bench.namespace.sandbox("new"), 1 if bench.quick else 65
    new.bash("cat /etc/passwd")
    sandboxes = {"a new sandbox": new, "a woken sandbox": woken_sandbox(bench)}
    threads = [thread for it in agent_processes(bench, new) for thread in it.folder.glob("task/*/schedstat")]

    def nanoseconds() -> dict[str, int]:
        return {str(thread): int(thread.read_text().split()[0]) for thread in threads if thread.exists()}

    def version(sandbox: ClusterSandbox) -> str:
        return str(sandbox.resource["metadata"]["resourceVersion"])

    versions, before = {what: version(sandbox) for what, sandbox in sandboxes.items()}, nanoseconds()
    time.sleep(seconds)
    used = sum(after - before.get(thread, 0) for thread, after in nanoseconds().items()) / 1e9
    bench.figure("Agent's CPU time for each second of a sandbox that changes nothing", used / seconds, "s", limit=0.001)
    for what, sandbox in sandboxes.items():
        count = len(logged(sandbox, "saved files")) + (version(sandbox) != versions[what])
        bench.figure(f"Saves and status writes in {seconds} s of {what} that changes nothing", count, "", limit=0)
