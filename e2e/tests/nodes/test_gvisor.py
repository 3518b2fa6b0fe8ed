"""The chart's `sandbox.gvisor`. RUNTIME_CLASS=gvisor runs the other behaviour tests under gVisor without it."""

import pytest

from tests.guards.calls import open_terminal, terminal

pytestmark = [pytest.mark.nodes, pytest.mark.gvisor]

USE_IDS_UNTIL = """python3 -c '
import threading
while True:
    thread = threading.Thread()
    thread.start()
    thread.join()
    if thread.native_id {}: break
'"""


def test_a_sandbox_that_asks_for_nothing_runs_under_gvisor_and_is_isolated(namespace):
    sandbox = namespace.sandbox("plain")
    assert "Starting gVisor" in sandbox.bash("dmesg")
    namespace.wait_condition("plain", "Isolated", status="True")


def test_a_sandbox_cannot_choose_another_runtime(namespace):
    namespace.create("Sandbox", "other", spec={"runtimeClassName": "runc"})
    refused = namespace.wait_condition("other", status="False", reason="InvalidSpec")
    assert "gvisor" in str(refused["status"]["conditions"])
    assert namespace.all("Pod") == []


def test_a_terminal_stops_its_command_alone_after_process_ids_have_wrapped(namespace):
    sandbox = namespace.sandbox("wrapped")
    sandbox.bash(USE_IDS_UNTIL.format("> 1000"))
    shell = open_terminal(sandbox)
    terminal(sandbox, shell, "sleep 600 & job=$!")
    sandbox.bash(USE_IDS_UNTIL.format("< 1000"))
    assert terminal(sandbox, shell, "sleep 600", hard_timeout=1)["status"] == "hard_timeout"
    assert terminal(sandbox, shell, "kill -0 $job && pgrep -cx sleep")["output"] == "1"
