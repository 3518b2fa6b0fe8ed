"""What a caller is told without asking: lost state, and what the sandbox allows."""

import pytest

from harness import wait_for
from tests.mcp_calls import call_tool
from tests.server.test_server_binding import Pod
from tests.tools import clients

SLEPT = {"previousPodEnded": "it slept", "hasWorkspace": True, "network": "It reaches nothing."}


@pytest.fixture
def pod(start_agent, tmp_path):
    return Pod(start_agent, tmp_path)


def hint(pod):
    return pod.api.post("/v1/bash/exec", json={"command": "true"}).json()["hint"] or ""


def test_the_next_tool_call_tells_of_lost_state_once(pod):
    pod.bind(1, pod=SLEPT)
    call = clients.script(pod.api)
    assert pod.agent.anonymous.get("/v1/ping").json()["hint"] is None
    first = call("shell_run", command="echo mine")
    assert first.json()["stdout"] == "mine\n"
    assert "because it slept. Its processes, variables, browser tabs and shells" in first.texts[1]
    assert f"Files in {pod.agent.home} are kept" in first.texts[1]
    pod.bind(2, pod=SLEPT)
    assert (len(call("shell_run", command="true").texts), hint(pod)) == (1, "")
    pod.agent.stop()
    pod.start()
    assert "slept" not in hint(pod)


@pytest.mark.parametrize("path", ["/v1/sandbox", "/v1/bash/sessions", "/v2/fs/read?path=/no/such"])
def test_rest_tells_of_it_in_the_hint(pod, path):
    pod.bind(1, pod={"previousPodEnded": "it was evicted"})
    told = pod.api.get(path).json()["hint"]
    assert "because it was evicted" in told
    assert f"So are the files that were written to {pod.agent.home}" in told
    assert hint(pod) == ""


def test_a_first_pod_has_no_news_and_describes_its_network(pod):
    pod.bind(1, pod={"network": "It reaches nothing."})
    [text] = clients.script(pod.api)("sandbox_get_context").texts
    assert text.endswith("\nNetwork: It reaches nothing.")


def test_the_context_says_truly_whether_there_is_root(sandbox, make_sandbox):
    assert "\nRoot: no, " in call_tool(sandbox.http, "sandbox_get_context")[1]
    rooted = make_sandbox(image="sandbox-slim", allow_root=True)
    assert "\nRoot: yes, through sudo" in clients.script(rooted.http, "?tools=core")("describe_sandbox").text


def test_a_sandbox_that_slept_says_so(namespace):
    sandbox = namespace.sandbox("sleeper", image=namespace.cluster.image("sandbox-slim"), workspace={})
    call = clients.script(sandbox.http, "?tools=core")
    assert len(call("write_file", path="kept", text="yes").texts) == 1
    namespace.patch("Sandbox", "sleeper", spec={"idleTimeout": "5s"})
    wait_for(lambda: not namespace.all("Pod"), "the sandbox to sleep")
    namespace.patch("Sandbox", "sleeper", spec={"idleTimeout": "1h"})
    content, notice = call("read_file", path="kept").texts
    assert content == "1\tyes\n"
    for words in ("because it slept", "Its files are back", "has lost nothing"):
        assert words in notice
    assert "Sandyard sets no limits" not in call("describe_sandbox").text
