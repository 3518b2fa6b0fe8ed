"""MCP, as old clients, new clients and plain scripts speak it."""

import asyncio
import json
import subprocess
from pathlib import Path

import fastmcp
import httpx
import jsonschema
import mcp
import pytest

from harness import wait_for
from tests.mcp_calls import call_tool, rpc, tool_message, tool_names
from tests.server.local_agent import run

ARITHMETIC = {"command": "echo $((6 * 7))"}


@pytest.fixture(scope="module")
def catalog(sandbox):
    return json.loads(sandbox.capture("sandyard-agent print-tools"))["tools"]


@pytest.mark.parametrize("mode", ["auto", "legacy", "2026-07-28"])
def test_the_official_python_client_lists_and_calls(sandbox, mode):
    ticket = sandbox.http.post("/tickets", json={"expires_in": 300}).json()["ticket"]

    async def converse():
        async with mcp.Client(f"{sandbox.url}/t/{ticket}/mcp", mode=mode) as client:
            return await client.list_tools(), await client.call_tool("shell_run", ARITHMETIC)

    listed, result = asyncio.run(converse())
    assert [tool.name for tool in listed.tools] == tool_names(sandbox.http)
    assert json.loads(result.content[0].text)["stdout"] == "42\n"


def test_fastmcp_lists_and_calls(sandbox):
    async def converse():
        async with fastmcp.Client(f"{sandbox.url}/mcp", auth=sandbox.key) as client:
            return await client.list_tools(), await client.call_tool("shell_run", ARITHMETIC)

    tools, result = asyncio.run(converse())
    assert [tool.name for tool in tools] == tool_names(sandbox.http)
    assert json.loads(result.content[0].text)["stdout"] == "42\n"


def test_the_typescript_client_lists_and_calls(sandbox):
    command = ["node", Path(__file__).with_name("list_and_call.mjs"), f"{sandbox.url}/mcp", sandbox.key]
    seen = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert seen["names"] == tool_names(sandbox.http)
    assert json.loads(seen["text"])["stdout"] == "42\n"


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_a_handshake_gets_its_own_version_and_no_session(sandbox, version):
    params = {"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    reply = sandbox.http.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params})
    assert reply.headers["content-type"] == "application/json"
    assert reply.json()["result"]["protocolVersion"] == version
    assert "mcp-session-id" not in reply.headers
    told = sandbox.http.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"})
    assert (told.status_code, told.content) == (202, b"")


@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/v1/mcp"])
def test_any_host_name_and_a_session_from_before_a_restart_are_taken(agent, path):
    client = agent.client(**{**agent.http.headers, "Host": "sandboxes.example", "Mcp-Session-Id": "old"})
    assert rpc(client, "ping", path)["result"] == {}


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("{not json", -32700),
        ("[]", -32600),
        ("", -32600),
        ('{"jsonrpc": "2.0", "id": 1, "method": "no/such"}', -32601),
        ('{"jsonrpc": "2.0", "id": 1, "method": "tools/call"}', -32602),
        ('{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "no_such"}}', -32602),
    ],
)
def test_a_bad_message_gets_its_json_rpc_error(sandbox, body, code):
    reply = sandbox.http.post("/mcp", content=body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (200, code)


def test_a_bad_argument_is_named_to_the_model(sandbox):
    failed, text = call_tool(sandbox.http, "shell_run")
    assert failed
    assert "command" in text


def test_null_arguments_count_as_none(sandbox):
    assert not rpc(sandbox.http, "tools/call", name="sandbox_get_context", arguments=None)["result"]["isError"]


def test_a_large_argument_arrives_whole(sandbox):
    failed, _ = call_tool(sandbox.http, "fs_write", path="/tmp/mcp-large", content="é" * 5_000_000)
    assert not failed
    assert run(sandbox.http, "wc -c </tmp/mcp-large; rm /tmp/mcp-large") == "10000000\n"


def test_the_full_image_lists_every_tool_and_each_has_a_usable_definition(sandbox, catalog):
    listed = rpc(sandbox.http, "tools/list")["result"]["tools"]
    assert listed == [entry["tool"] for entry in catalog if entry["group"] != "core"]
    for tool in listed:
        jsonschema.Draft202012Validator.check_schema(tool["inputSchema"])
        assert "$ref" not in json.dumps(tool), tool["name"]


def test_the_query_picks_groups(sandbox, catalog):
    def of(*groups):
        return [entry["tool"]["name"] for entry in catalog if entry["group"] in groups]

    assert tool_names(sandbox.http, "?tools=core") == of("core")
    assert tool_names(sandbox.http, "?tools=shell") == of("shell")
    assert tool_names(sandbox.http, "?tools=files,code&tools=container") == of("files", "code")
    assert tool_names(sandbox.http, "?search=browser") == of("browser")
    left_out = rpc(sandbox.http, "tools/call", "/mcp?tools=files", name="shell_run", arguments=ARITHMETIC)
    assert left_out["error"]["code"] == -32602
    refused = sandbox.http.post("/mcp?tools=shel", json={})
    assert refused.status_code == 400
    assert "shel" in refused.json()["message"]


def test_a_call_that_its_client_gives_up_is_logged_as_such(agent):
    message = tool_message("shell_run", command="sleep 30")
    with pytest.raises(httpx.ReadTimeout):
        agent.http.post("/mcp", json=message, timeout=httpx.Timeout(10, read=0.5))
    wait_for(lambda: [line for line in agent.log("call") if line["status"] == 499], timeout=10)


def test_time_spent_in_the_ingress_counts_but_a_script_that_names_a_timeout_gets_the_whole_result(agent):
    late = agent.client(**{**agent.http.headers, "x-sandyard-waited": "55"})
    failed, text = call_tool(late, "shell_run", command="sleep 30")
    assert (failed, json.loads(text)["exitCode"]) == (True, None)
    failed, text = call_tool(late, "shell_run", command="sleep 1.5; echo all", timeout=90_000)
    assert (failed, json.loads(text)["stdout"]) == (False, "all\n")
