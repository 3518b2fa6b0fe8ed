"""Commands on pipes and in a persistent shell, beside a bare spawn, SWE-ReX and `kubectl exec`."""

import socket
import subprocess
from contextlib import closing
from typing import Any

from bench import Bench, Client, Measured, Side, at_most, row
from harness import Sandbox, venv_python, wait_for

COMMAND = "echo hello"
KEY = "bench"
FLOOD_BYTES = 1_000_000_000
FLOOD_MEMORY_LIMIT = 64_000_000
SPAWNS_PER_ROUND = 20

# Runs in the sandbox, so that both sides start the same bash on the same file system.
SPAWN_LOOP = f"""
import subprocess, time
for _ in range({SPAWNS_PER_ROUND + 1}):
    start = time.perf_counter()
    done = subprocess.run(["/bin/bash", "-c", {COMMAND!r}], capture_output=True)
    print(time.perf_counter() - start, done.stdout.decode(), end="")
"""


def spawn_inside(sandbox: Sandbox) -> Side:
    def run() -> Measured:
        lines = [line.split() for line in sandbox.execute(["python3", "-c", SPAWN_LOOP]).stdout.splitlines()[1:]]
        return Measured([float(seconds) for seconds, _ in lines], {output for _, output in lines})

    return Side("bash -c", run, check=lambda outputs: outputs == {"hello"})


def in_bursts(side: Side) -> Side:
    """Repeats a side as `spawn_inside` repeats its spawn, so that both are equally warm."""

    def run() -> Measured:
        return Measured([value for _ in range(SPAWNS_PER_ROUND + 1) for value in side.sample()][1:], True)

    return Side(side.name, run, check=bool)


def persistent_shell(client: Client) -> Side:
    session = client.post("/v1/shell/sessions/create", {})["data"]["session_id"]
    return Side(
        "Sandyard",
        lambda: client.post("/v1/shell/exec", {"id": session, "command": COMMAND}),
        check=lambda reply: (reply["data"]["output"], reply["data"]["exit_code"]) == ("hello", 0),
    )


def swe_rex(bench: Bench) -> Side:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = venv_python("swe-rex").with_name("swerex-remote")
    command = [str(program), "--host", "127.0.0.1", "--port", str(port), "--auth-token", KEY]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    bench.cleanup.enter_context(server)
    bench.cleanup.callback(server.terminate)
    wait_for(lambda: socket.create_connection(("127.0.0.1", port)), "SWE-ReX to listen").close()
    client = bench.cleanup.enter_context(closing(Client(f"http://127.0.0.1:{port}", {"X-API-Key": KEY})))
    client.post("/create_session", {"session_type": "bash"})
    return Side(
        "SWE-ReX",
        lambda: client.post("/run_in_session", {"action_type": "bash", "command": COMMAND}),
        check=lambda reply: (reply["output"].strip(), reply["exit_code"]) == ("hello", 0),
    )


def says_hello(done: "subprocess.CompletedProcess[str]") -> bool:
    return done.stdout == "hello\n"


@row
def one_shot(bench: Bench) -> None:
    sandbox = bench.standalone()
    client = bench.client(sandbox)
    ours = Side(
        "Sandyard",
        lambda: client.post("/v1/bash/exec", {"command": COMMAND}),
        check=lambda reply: reply["data"]["stdout"] == "hello\n",
    )
    sides = in_bursts(ours), spawn_inside(sandbox)
    note = "Both sides start the same bash in the same container. Sandyard's time includes the HTTP request."
    bench.compare("One-shot command, on the agent", *sides, targets=[at_most(1.15)], rounds=30, warmup=1, note=note)


@row
def shell(bench: Bench) -> None:
    ours = persistent_shell(bench.client(bench.standalone()))
    title = "Command in a persistent shell, on the agent"
    bench.compare(title, in_bursts(ours), swe_rex(bench), targets=[at_most(1 / 100)], rounds=30, warmup=2)


@row
def shell_through_ingress(bench: Bench) -> None:
    sandbox = bench.namespace.sandbox("bench")
    pod = sandbox.pod_name
    spawn = Side(
        "bash -c",
        lambda: subprocess.run(["/bin/bash", "-c", COMMAND], capture_output=True, text=True, check=True),
        check=says_hello,
    )
    kubectl = Side(
        "kubectl exec", lambda: bench.namespace.kubectl("exec", pod, "--", "bash", "-c", COMMAND), says_hello
    )
    sides = in_bursts(persistent_shell(bench.client(sandbox))), in_bursts(spawn), kubectl
    bench.compare("Command in a persistent shell, through the ingress", *sides, targets=[at_most(1)], rounds=30)


@row
def output_flood(bench: Bench) -> None:
    size = FLOOD_BYTES // 50 if bench.quick else FLOOD_BYTES
    command = f"yes {'x' * 99} | head -c {size}; echo end"
    for where, path in [("on pipes", "/v1/bash/exec"), ("in a terminal", "/v1/shell/exec")]:
        sandbox = bench.standalone()
        result: dict[str, Any] = bench.client(sandbox).post(path, {"command": command})["data"]
        assert result["output"].rstrip().endswith("x\nend"), result["status"]
        peak = sandbox.run("grep VmHWM /proc/$(pgrep -x sandyard-agent)/status").stdout.split()[1]
        title = f"Agent's peak memory while a command prints {size / 1e9:g} GB {where}"
        bench.figure(title, int(peak) * 1024, "B", limit=FLOOD_MEMORY_LIMIT)
