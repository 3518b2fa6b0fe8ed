"""Screenshots and clicks beside the usual programs on the same display, and what an unused desktop costs."""

import json
from collections.abc import Callable

from bench import Bench, Measured, Side, at_most, row
from bench.rows.agent import PRIVATE_MEMORY_LIMIT
from harness import Sandbox, wait_for

PNG = b"\x89PNG"
# Runs a command in the sandbox and prints the microseconds that it took, so that entering the sandbox is not counted.
TIMED = "export DISPLAY=:99; start=${{EPOCHREALTIME/./}}; {command}; echo $((${{EPOCHREALTIME/./}} - start)); {proof}"


def _timed(sandbox: Sandbox, command: str, proof: str) -> Callable[[], Measured]:
    def run() -> Measured:
        microseconds, _, shown = sandbox.run(TIMED.format(command=command, proof=proof)).raw.partition(b"\n")
        return Measured(int(microseconds) / 1e6, shown)

    return run


def _is_png(reply: bytes) -> bool:
    return reply.startswith(PNG)


@row
def screenshot(bench: Bench) -> None:
    sandbox = bench.standalone(prestart=["desktop"])
    client = bench.client(sandbox)
    client.get("/v2/computer/cursor")
    sandbox.start("DISPLAY=:99 lxterminal --geometry=140x50 -e 'ls -l --color /usr/bin; sleep infinity'")
    wait_for(lambda: client.get("/v2/computer/windows")["data"]["windows"], "the terminal")

    ours = Side("Sandyard", lambda: client.call("GET", "/v2/computer/screenshot"), check=_is_png)
    proof = "head -c 4 /dev/shm/screen.png; rm /dev/shm/screen.png"
    for name, command in [("scrot", "scrot --pointer"), ("import", "import -window root")]:
        theirs = Side(name, _timed(sandbox, f"{command} /dev/shm/screen.png", proof), check=_is_png)
        note = f"`{command}` is a common X11 command for this. Both make a 1280x1024 PNG of a terminal full of text."
        bench.compare(f"Taking a screenshot, versus {name}", ours, theirs, targets=[at_most(0.5)], rounds=15, note=note)


@row
def click(bench: Bench) -> None:
    sandbox = bench.standalone(prestart=["desktop"])
    client = bench.client(sandbox)

    def pointer_arrived(_: object) -> bool:
        return bool(client.get("/v2/computer/cursor")["data"] == {"x": 300, "y": 200})

    def move_away() -> None:
        client.post("/v2/computer/actions", {"action_type": "MOVE_TO", "x": 10, "y": 10})

    action = json.dumps({"action_type": "CLICK", "x": 300, "y": 200}).encode()
    # By default xdotool sleeps for 100 ms after a click, which would flatter us.
    xdotool = _timed(sandbox, "xdotool mousemove 300 200 click --delay 0 1", "")
    bench.compare(
        "Clicking the mouse",
        Side("Sandyard", lambda: client.call("POST", "/v2/computer/actions", action), pointer_arrived, move_away),
        Side("xdotool", xdotool, pointer_arrived, move_away),
        targets=[at_most(0.2)],
        rounds=50,
        note="`xdotool` is the usual X11 command for this. It runs with `--delay 0`, so that it does not sleep.",
    )


@row
def idle_pod(bench: Bench) -> None:
    sandbox = bench.sandbox()
    capabilities = bench.client(sandbox).get("/v1/capabilities")["data"]
    assert capabilities["computer"]["status"] == "ready", "this is not the full image"
    processes = bench.cluster.processes(bench.namespace.all("Pod")[0])
    assert processes
    private = sum(process.private_bytes for process in processes)
    bench.figure(
        "Private memory of an idle sandbox whose desktop and browser are not in use",
        private,
        "B",
        limit=PRIVATE_MEMORY_LIMIT,
    )
