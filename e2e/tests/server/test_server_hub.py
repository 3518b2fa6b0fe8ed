"""EXTRA_MCP_SERVERS and the REST bridge."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import agent_sandbox
import pytest

from harness import wait_for
from tests.mcp_calls import call_tool, rpc, tool_names
from tests.server.local_agent import KEY

EXTRA = str(Path(__file__).with_name("extra_server.py"))
STDIO = {"command": sys.executable, "args": [EXTRA]}


@pytest.fixture(scope="module")
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(scope="module")
def http_server():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, EXTRA, str(port)], stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
            yield f"http://localhost:{port}/mcp"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def hub(start_module_agent, agent, http_server, closed_port):
    servers = {
        "dead": {"url": f"http://127.0.0.1:{closed_port}/mcp", "prefix": "dead"},
        "broken": {"command": "sh", "args": ["-c", "echo no licence >&2; exit 3"], "prefix": "broken"},
        "absent": {"command": "no-such-program", "prefix": "absent"},
        "wrong": {"prefix": "wrong"},
        "peer": {"url": f"{agent.url}/mcp", "prefix": "peer", "headers": {"Authorization": f"Bearer {KEY}"}},
        "web": {"url": http_server, "prefix": "web"},
        "plain": {"url": http_server},
        "quiet": {"url": http_server, "prefix": "quiet", "hidden": True},
        "piped": {**STDIO, "prefix": "piped", "env": {"FLAVOUR": "mint"}},
    }
    hub = start_module_agent(EXTRA_MCP_SERVERS=json.dumps(servers))
    assert call_tool(hub.http, "piped_add", left=1, right=1) == (False, "2")
    return hub


def test_servers_that_are_down_do_not_spoil_the_list(hub, agent):
    own, extra = tool_names(agent.http), ["add", "plain_identity", "crash"]
    others = [f"peer_{name}" for name in own] + [f"web_{name}" for name in extra] + ["plain_identity"]
    others += [f"piped_{name}" for name in extra]
    assert tool_names(hub.http) == own + others
    assert tool_names(hub.http, "?tools=hub") == others
    assert tool_names(hub.http, "?search=quiet") == [f"quiet_{name}" for name in extra]


@pytest.mark.parametrize("server", ["web", "piped", "quiet"])
def test_a_call_and_its_structured_answer_pass_through(hub, server):
    result = rpc(hub.http, "tools/call", name=f"{server}_add", arguments={"left": 2, "right": 3})["result"]
    assert (result["isError"], result["structuredContent"]) == (False, {"result": 5})
    assert call_tool(hub.http, f"{server}_add", left="two")[0]
    assert rpc(hub.http, "tools/call", name=f"{server}_no_such")["error"]["code"] == -32602


def test_another_agent_is_reached_with_its_key(hub, agent):
    _, text = call_tool(hub.http, "peer_shell_run", command="pwd")
    assert json.loads(text)["stdout"] == f"{agent.home}\n"


@pytest.mark.parametrize(
    ("server", "cause"),
    [("dead", "error sending request"), ("broken", "no licence"), ("absent", "no-such-program"), ("wrong", "`url`")],
)
def test_a_server_that_is_down_says_why(hub, server, cause):
    failed, text = call_tool(hub.http, f"{server}_add")
    assert failed
    assert f"MCP server {server} is not available" in text
    assert cause in text
    assert hub.http.get(f"/v1/mcp/{server}/tools").status_code == 502


def test_a_stdio_server_keeps_its_process_and_comes_back_after_a_crash(hub):
    first = call_tool(hub.http, "piped_plain_identity")
    assert first[1].endswith(" mint None")
    assert call_tool(hub.http, "piped_plain_identity") == first
    assert call_tool(hub.http, "piped_crash")[0]
    failed, second = call_tool(hub.http, "piped_plain_identity")
    assert not failed
    assert second != first[1]


def test_a_stdio_server_starts_on_first_use_and_ends_with_the_agent(start_agent):
    wrapped = {"command": "sh", "args": ["-c", f"echo $$ >pid; exec {sys.executable} {EXTRA}"]}
    agent = start_agent(EXTRA_MCP_SERVERS=json.dumps({"mcpServers": {"plain": wrapped}}))
    assert "plain" in agent.http.get("/v1/mcp/servers").json()["data"]
    assert not (agent.home / "pid").exists()
    pid = call_tool(agent.http, "plain_identity")[1].split()[0]
    assert (agent.home / "pid").read_text().strip() == pid
    agent.stop()
    wait_for(lambda: not Path(f"/proc/{pid}/cwd").exists(), timeout=10)


def test_a_setting_that_is_not_json_is_logged_and_leaves_our_tools(start_agent, agent):
    spoilt = start_agent(EXTRA_MCP_SERVERS="{oops")
    assert tool_names(spoilt.http) == tool_names(agent.http)
    assert "ignoring EXTRA_MCP_SERVERS: it is not JSON" in spoilt.output()


def test_the_sdk_reaches_other_servers_over_rest(hub):
    bridge = agent_sandbox.Sandbox(base_url=hub.url, headers={"x-api-key": KEY}).mcp
    assert {"sandbox", "web", "dead"} <= set(bridge.list_mcp_servers().data)
    assert "quiet" not in bridge.list_mcp_servers().data
    assert "quiet" in hub.http.get("/v1/mcp/servers?include_hidden=true").json()["data"]
    assert "add" in [tool.name for tool in bridge.list_mcp_tools("plain").data.tools]
    assert bridge.execute_mcp_tool("plain", "add", request={"left": 4, "right": 5}).data.content[0].text == "9"
    assert not bridge.execute_mcp_tool("plain", "add", request={}).success
    assert hub.http.get("/v1/mcp/no-such/tools").status_code == 404
    assert hub.http.post("/v1/mcp/plain/tools/no_such").status_code == 404


def test_the_sdk_reaches_our_own_tools_over_rest(sandbox):
    bridge = sandbox.sdk.mcp
    assert bridge.list_mcp_servers().data == ["sandbox", "browser"]
    assert "browser_navigate" in [tool.name for tool in bridge.list_mcp_tools("browser").data.tools]
    result = bridge.execute_mcp_tool("sandbox", "shell_run", request={"command": "echo bridged"}).data
    assert json.loads(result.content[0].text)["stdout"] == "bridged\n"


def test_a_sandboxs_env_adds_a_server_and_runs_its_hooks(make_sandbox):
    script = """while read -r line; do id=$(sed -n 's/.*"id":\\([0-9]*\\).*/\\1/p' <<<"$line"); case $line in
        *'"initialize"'*) result='"protocolVersion":"2025-03-26","capabilities":{},'
            result+='"serverInfo":{"name":"notes","version":"1"}';;
        *tools/list*) result='"tools":[{"name":"read","inputSchema":{"type":"object"}}]';;
        *tools/call*) result='"content":[{"type":"text","text":"'$(<note)'"}]';;
        *) continue;; esac; echo '{"jsonrpc":"2.0","id":'$id',"result":{'$result'}}'; done"""
    servers = {"notes": {"command": "bash", "args": ["-c", script], "prefix": "notes"}}
    env = {"EXTRA_MCP_SERVERS": json.dumps(servers), "RUN_HOOK_INIT": "echo written >note"}
    assert call_tool(make_sandbox(image="sandbox-slim", env=env).http, "notes_read") == (False, "written")
