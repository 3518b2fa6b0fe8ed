"""A cell in a warm Python kernel, beside the usual ways to run one."""

import json
from pathlib import Path

from bench import Bench, Measured, Side, at_most, row
from harness import wait_for

CELLS = Path(__file__).parents[1] / "python_cells.py"
CELLS_PER_ROUND = 25


@row
def python_cell(bench: Bench) -> None:
    sandbox = bench.standalone()
    sandbox.write("/tmp/python_cells.py", CELLS.read_bytes())
    sandbox.start("exec jupyter server --port=8888 --IdentityProvider.token= --ServerApp.disable_check_xsrf=True")
    wait_for(lambda: sandbox.run("curl -sf 127.0.0.1:8888/api/status"), "Jupyter Server")

    def side(name: str) -> Side:
        def run() -> Measured:
            command = ["python", "/tmp/python_cells.py", name, str(CELLS_PER_ROUND)]
            output = sandbox.execute(command, stdin=sandbox.key.encode())
            assert output.exit_code == 0, output.stderr
            return Measured(*json.loads(output.stdout))

        return Side(name, run, check=lambda printed: printed == ["42\n"])

    bench.compare(
        "Running a cell in a Python kernel that is already started",
        side("Sandyard"),
        side("jupyter_client"),
        side("Jupyter Server"),
        targets=[at_most(1.15)],
        rounds=6,
        warmup=1,
        note="All clients run in the sandbox. `jupyter_client` talks directly to Sandyard's kernel, with no server.",
    )
