import subprocess

import pytest

from harness.paths import BIN


@pytest.fixture
def second_node():
    """Joins the second node. Call the result to do something else to it, such as `partition`."""

    def do(action):
        subprocess.run([BIN / "cluster", action], check=True)

    do("join")
    yield do
    do("leave")
