"""Grep beside ripgrep, and the agent's memory while a large file goes up and comes down."""

import hashlib
from collections.abc import Iterator
from typing import Any

from bench import Bench, Measured, Side, at_most, row

TREE = "/opt/conda/lib/python3.12"
PATTERN = r"def \w+_thread\w*\("
TRANSFER_BYTES = 1_000_000_000
TRANSFER_MEMORY_LIMIT = 64_000_000
CHUNK = bytes(range(250)) * 4000

# Runs in the sandbox, so that both sides read the same files. The first run takes the cost of a cold interpreter.
RIPGREP = f"""
import subprocess, time
for _ in range(2):
    start = time.perf_counter()
    done = subprocess.run(["rg", "-n", "--max-filesize", "1M", {PATTERN!r}, {TREE!r}], capture_output=True, check=True)
print(time.perf_counter() - start, len(done.stdout.splitlines()))
"""


@row
def grep(bench: Bench) -> None:
    sandbox = bench.standalone(image="sandbox-slim") if bench.quick else bench.standalone()
    client = bench.client(sandbox)

    def ours() -> Any:
        return client.post("/v2/fs/grep", {"path": TREE, "pattern": PATTERN, "max_results": 10_000})["data"]

    def ripgrep() -> Measured:
        seconds, count = sandbox.run("python3", stdin=RIPGREP.encode()).stdout.split()
        return Measured(float(seconds), int(count))

    expected = ripgrep().reply
    bench.compare(
        f"Searching the text of {ours()['files_searched']:,} files",
        Side("Sandyard", ours, check=lambda found: found["match_count"] == expected),
        Side("ripgrep", ripgrep, check=lambda count: count == expected),
        targets=[at_most(1.2)],
        rounds=7,
        warmup=1,
    )


@row
def transfer_memory(bench: Bench) -> None:
    size = TRANSFER_BYTES // 50 if bench.quick else TRANSFER_BYTES
    sandbox, sent, received = bench.standalone(), hashlib.sha1(), hashlib.sha1()

    def form() -> Iterator[bytes]:
        yield b'--cut\r\nContent-Disposition: form-data; name="file"; filename="large"\r\n\r\n'
        for _ in range(size // len(CHUNK)):
            sent.update(CHUNK)
            yield CHUNK
        yield b"\r\n--cut--\r\n"

    client = bench.client(sandbox)
    headers = sandbox.headers | {"Content-Type": "multipart/form-data; boundary=cut"}
    client.request("POST", "/v2/fs/upload", form(), headers)
    assert str(size).encode() in client.getresponse().read()
    client.request("GET", "/v2/fs/download?path=/tmp/large", headers=sandbox.headers)
    reply = client.getresponse()
    while chunk := reply.read(len(CHUNK)):
        received.update(chunk)
    assert received.digest() == sent.digest()
    peak = sandbox.run("grep VmHWM /proc/$(pgrep -x sandyard-agent)/status").stdout.split()[1]
    title = f"The agent's peak memory during a {size / 1e9:g} GB upload and download"
    bench.figure(title, int(peak) * 1024, "B", limit=TRANSFER_MEMORY_LIMIT)
