"""The chart's `sandbox.gvisor`. RUNTIME_CLASS=gvisor runs the other behaviour tests under gVisor without it."""

import pytest

pytestmark = [pytest.mark.nodes, pytest.mark.gvisor]


def test_a_sandbox_that_asks_for_nothing_runs_under_gvisor_and_is_isolated(namespace):
    sandbox = namespace.sandbox("plain")
    assert "Starting gVisor" in sandbox.bash("dmesg")
    namespace.wait_condition("plain", "Isolated", status="True")


def test_a_sandbox_cannot_choose_another_runtime(namespace):
    namespace.create("Sandbox", "other", spec={"runtimeClassName": "runc"})
    refused = namespace.wait_condition("other", status="False", reason="InvalidSpec")
    assert "gvisor" in str(refused["status"]["conditions"])
    assert namespace.all("Pod") == []
