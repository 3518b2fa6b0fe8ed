"""What an idle agent costs, beside SWE-ReX's server."""

import http.client
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from bench import Bench, Client, Measured, Side, at_most, row
from bench.runner import AGENT_BIN
from harness import BINARIES, venv_python
from harness.processes import Process

KEY = "bench"
START_TIMEOUT = 60
RETRY_SECONDS = 0.0002
PRIVATE_MEMORY_LIMIT = 4_000_000
SWE_REX = "SWE-ReX is the Python server that SWE-agent runs in its sandboxes."

type Start = Callable[[int], Sequence[str | Path]]


def servers() -> dict[str, tuple[Start, str]]:
    """For each: its command line for a port, and a path that needs the key and does no work."""
    agent, peer = AGENT_BIN or BINARIES / "sandyard-agent", venv_python("swe-rex").with_name("swerex-remote")
    return {
        "Sandyard": (lambda port: [agent, "--host", "127.0.0.1", "--port", str(port)], "/auth"),
        "SWE-ReX": (lambda port: [peer, "--host", "127.0.0.1", "--port", str(port), "--auth-token", KEY], "/is_alive"),
    }


def first_status(port: int, path: str) -> int:
    deadline = time.monotonic() + START_TIMEOUT
    while time.monotonic() < deadline:
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", path, headers={"X-API-Key": KEY})
                return connection.getresponse().status
        except ConnectionRefusedError:
            time.sleep(RETRY_SECONDS)
    raise TimeoutError(f"nothing answered within {START_TIMEOUT} s")


@contextmanager
def answering(start: Start, path: str) -> Iterator[tuple[int, int, Measured]]:
    """Gives the server's process id, its port, and the time from its start to its first answer."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": "/usr/bin:/bin", "HOME": home, "SANDBOX_API_KEY": KEY}
        started = time.perf_counter()
        with subprocess.Popen(start(port), env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                status = first_status(port, path)
                yield process.pid, port, Measured(time.perf_counter() - started, status)
            finally:
                process.send_signal(signal.SIGTERM)


def family(pid: int) -> list[Process]:
    listed = subprocess.run(["ps", "-o", "pid=", "-p", str(pid), "--ppid", str(pid)], capture_output=True, check=True)
    return [Process(Path(f"/proc/{int(member)}")) for member in listed.stdout.split()]


@row
def agent_start(bench: Bench) -> None:
    def side(name: str, start: Start, path: str) -> Side:
        def run() -> Measured:
            with answering(start, path) as (_, _, measured):
                return measured

        return Side(name, run, check=lambda status: status == 200)

    sides = [side(name, *server) for name, server in servers().items()]
    bench.compare("Agent start to first answer", *sides, targets=[at_most(1 / 50)], rounds=10, warmup=1, note=SWE_REX)


def echo(name: str, port: int) -> str:
    with closing(Client(f"http://127.0.0.1:{port}", {"X-API-Key": KEY})) as client:
        if name == "Sandyard":
            return str(client.post("/v1/bash/exec", {"command": "echo hello"})["data"]["stdout"])
        return str(client.post("/execute", {"command": "echo hello", "shell": True})["stdout"])


@row
def idle_memory(bench: Bench) -> None:
    private: dict[str, list[float]] = {}
    proportional: dict[str, list[float]] = {}
    for name, server in servers().items():
        with answering(*server) as (pid, port, _):
            assert echo(name, port) == "hello\n"
            processes = family(pid)
            private[name] = [sum(process.private_bytes for process in processes)]
            proportional[name] = [sum(process.proportional_bytes for process in processes)]
    note = "PSS adds a share of the program file. Here one agent bears all of it; on a node, all sandboxes divide it."
    bench.record("Private memory straight after a first command", private, unit="B")
    bench.record("PSS straight after a first command", proportional, unit="B", note=note)
    title = "Private memory of an idle agent and its init process"
    bench.figure(title, private["Sandyard"][0], "B", limit=PRIVATE_MEMORY_LIMIT)
