"""EXTRA_MCP_SERVERS and the REST bridge."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import agent_sandbox
import pytest

from harness import wait_for
from tests.mcp_calls import call_tool, rpc, tool_names
from tests.server.local_agent import KEY
from tests.tools import clients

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
    own, extra = tool_names(agent.http), ["add", "plain_identity", "flood", "crash"]
    others = [f"peer_{name}" for name in own] + [f"web_{name}" for name in extra] + extra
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


def test_another_servers_tool_follows_our_rules(hub):
    with clients.python(f"{hub.url}/t/{hub.ticket()}/mcp?search=web") as call:
        result = call("web_flood", kind="rows", colour="red")
    assert len(result.text) + len(json.dumps(result.fields["structuredContent"], separators=",:")) <= 31_000
    assert result.fields["structuredContent"]["result"][:2] == ["rows 0", "rows 1"]
    assert "rows 8999" in Path(re.search(r"/\S+\.json", result.text)[0]).read_text()
    assert "does not know `colour`" in result.text
    listed = rpc(hub.http, "tools/list", "/mcp?search=web")["result"]["tools"]
    assert '"const"' not in json.dumps(listed)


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


@pytest.mark.parametrize(
    "form",
    [
        '\ufeff{"notes": {"url": "URL",},}\r\n',
        '// mine\n{"mcpServers": {/* the one */ "notes": {"type": "http", "url": "URL"}}} // end',
        '{"servers": {"off": {"command": "false", "disabled": true}, "notes": {"url": "URL"}}, "inputs": []}',
    ],
)
def test_the_setting_is_read_as_people_write_it(start_agent, http_server, form):
    agent = start_agent(EXTRA_MCP_SERVERS=form.replace("URL", http_server))
    assert tool_names(agent.http, "?tools=hub") == ["add", "plain_identity", "flood", "crash"]
    assert clients.script(agent.http)("add", left=1, right=2).texts == ["3"]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("{oops", "it is not JSON"),
        ("[]", "it is not a JSON object"),
        ('{"command": "notes"}', "needs a name"),
        ('{"notes": {"comand": "notes"}}', "it needs either `url` or `command`"),
        ('{"notes": {"command": "no-such-program"}}', "cannot start no-such-program"),
    ],
)
def test_a_fault_in_the_setting_reaches_the_caller_and_leaves_our_tools(start_agent, agent, setting, cause):
    spoilt = start_agent(EXTRA_MCP_SERVERS=setting)
    call = clients.script(spoilt.http)
    for parts in (2, 1):
        assert tool_names(spoilt.http) == tool_names(agent.http)
        told = call("shell_run", command="true")
        assert (len(told.texts), cause in told.text) == (parts, parts == 2), told
    meant = call("notes_add")
    assert (meant.failed, cause in meant.text) == (True, True)


def test_a_misspelt_field_is_named_over_rest_too(start_agent):
    agent = start_agent(EXTRA_MCP_SERVERS='{"notes": {"command": "cat", "prefx": "n"}}')
    assert "notes has fields that are ignored: prefx" in agent.http.get("/v1/mcp/servers").json()["hint"]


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
