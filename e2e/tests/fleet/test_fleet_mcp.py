"""One MCP address for all sessions."""

import asyncio
import copy
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import anthropic
import pytest
from fastmcp import Client
from fastmcp.client.transports import StreamableHttpTransport
from google.genai.types import FunctionDeclaration
from openai.lib._pydantic import _ensure_strict_json_schema

from harness import ROOT, wait_for
from harness.own_ingress import FLEET_NAMESPACE, own_ingress

ACTIONS = ("list", "create", "stop", "restart", "delete", "snapshot", "restore", "fork")
LIFECYCLE = {f"container_{action}" for action in ACTIONS}


def connect(team, session, query=""):
    headers = {"Authorization": f"Bearer {team.key}", "x-session-id": session}
    return Client(StreamableHttpTransport(f"{team.cluster.url}/mcp{query}", headers=headers), timeout=120)


async def text(client, tool, /, **arguments):
    return (await client.call_tool(tool, arguments)).content[0].text


def test_listing_tools_makes_no_sandbox(team):
    async def names(query):
        async with connect(team, "curious", query) as client:
            return {tool.name for tool in await client.list_tools()}

    agents = {
        entry["tool"]["name"]: entry["group"] for entry in json.loads((ROOT / "agent/tools.json").read_text())["tools"]
    }
    core = {name for name, group in agents.items() if group == "core"}
    assert asyncio.run(names("")) == (agents.keys() - core) | LIFECYCLE | {"shell_run", "execute_python"}
    assert asyncio.run(names("?tools=core")) == core
    assert 0 < len(core) <= 16
    assert asyncio.run(names("?tools=files")) == {name for name, group in agents.items() if group == "files"}
    for tool in ("shell_run", "container_create"):
        assert (
            "unknown tool" in team.rpc("tools/call", {"name": tool}, url="/mcp?tools=files").json()["error"]["message"]
        )
    assert team.resources() == []


def test_each_model_provider_takes_the_container_tools(team):
    tools = team.rpc("tools/list", {}, url="/mcp?tools=container").json()["result"]["tools"]
    assert {tool["name"] for tool in tools} == LIFECYCLE
    for tool in tools:
        schema, strict = tool["inputSchema"], copy.deepcopy(tool["inputSchema"])
        for arguments in (
            FunctionDeclaration(name=tool["name"], parameters=copy.deepcopy(schema)).parameters.properties,
            _ensure_strict_json_schema(strict, path=(), root=strict)["properties"],
            anthropic.transform_schema(copy.deepcopy(schema))["properties"],
        ):
            assert arguments.keys() == schema["properties"].keys() != set()


def test_a_container_is_created_listed_restarted_stopped_and_deleted(team):
    async def scenario():
        async with connect(team, "life") as client:

            async def call(action, **arguments):
                result = await client.call_tool(f"container_{action}", arguments, raise_on_error=False)
                outcome = json.loads(result.content[0].text)
                assert result.is_error == (outcome.get("success") is False)
                return outcome

            async def is_empty():
                return (
                    json.loads(await text(client, "shell_run", command="test -e mark; echo $?; touch mark"))["stdout"]
                    == "1\n"
                )

            made = await call("create", name="mine", timeout=10.0)
            assert {"success": True, "name": "mine", "status": "running", "timeout": 10}.items() <= made.items()
            assert (await is_empty(), await is_empty()) == (True, False)
            listed = await call("list")
            assert [(entry["id"], entry["status"]) for entry in listed["sandboxes"]] == [(made["sandboxId"], "running")]
            assert [(entry["sessionId"], entry["sandboxId"]) for entry in listed["sessions"]] == [
                ("life", made["sandboxId"])
            ]

            restarted = await call("restart", sandbox_id=made["sandboxId"])
            assert restarted["oldSandboxId"] == made["sandboxId"] != restarted["newSandboxId"]
            assert await is_empty()

            assert (await call("stop", session_id="life"))["status"] == "stopped"
            assert (await call("stop", session_id="life"))["error"] == "Sandbox 'life' is already stopped"
            assert [entry["status"] for entry in (await call("list"))["sandboxes"]] == ["stopped"]
            assert not await is_empty()

            assert (await call("delete", session_id="life"))["success"]
            gone = {"success": False, "error": "Sandbox 'life' not found", "code": "sandbox_not_found"}
            assert await call("delete", sandbox_id="life") == gone

    asyncio.run(scenario())
    assert team.resources() == []


def test_a_restart_keeps_the_settings_and_a_session_cannot_pose_as_its_id(team):
    name = team.create(sandbox_id="kept", env={"WHO": "me"}, ttl="1h")["name"]
    assert "not found" in team.tool("kept", "container_delete", session_id=name)[1]
    assert json.loads(team.tool("kept", "container_restart", sandbox_id=name)[1])["success"]
    (spec,) = (resource["spec"] for resource in team.resources())
    assert (spec["env"], spec["ttl"]) == ([{"name": "WHO", "value": "me"}], "1h")


def test_progress_is_streamed_and_a_cancellation_reaches_the_command(team):
    headers, cancel = {"x-session-id": "slow"}, {"jsonrpc": "2.0", "method": "notifications/cancelled"}
    cancel["params"] = {"requestId": 7}
    assert team.http.post("/mcp", json=cancel, headers=headers).status_code == 202
    assert team.resources() == []

    def is_running():
        return "sleep 987" in team.tool("slow", "run_command", "/mcp?tools=core", command="ps -eo args")[1]

    wait_for(lambda: not team.tool("slow", "shell_run", command="true")[0], "the sandbox")
    call = {"name": "run_command", "arguments": {"command": "sleep 987"}, "_meta": {"progressToken": "mine"}}
    message = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": call}
    with team.http.stream("POST", "/mcp?tools=core&max_wait=0", json=message, headers=headers) as stream:
        lines = stream.iter_lines()
        assert any("notifications/progress" in line for line in lines)
        assert is_running()
        assert team.http.post("/mcp", json=cancel, headers=headers).status_code == 202
        wait_for(lambda: not is_running(), "the command to end", 30)
    assert len(team.tool("slow", "run_command", "/mcp?tools=core&max_chars=2000", command="seq 100000")[1]) < 2500


def test_sessions_never_read_each_others_files(team):
    async def rounds(session):
        for number in range(20):
            async with connect(team, session) as client:
                await text(client, "fs_write", path="whose", content=f"{session} {number}")
                assert await text(client, "fs_read", path="whose") == f"{session} {number}"

    async def together():
        await asyncio.gather(*map(rounds, ["a b", "a-b", "A-b", "a_b"]))

    asyncio.run(together())
    assert len(team.resources()) == 4


def test_thirty_sessions_start_at_once(team):
    def whose(session):
        # The ingress holds a call for less time than a small node needs for thirty pods.
        wait_for(lambda: team.tool(session, "shell_run", command=f"echo {session} >> whose")[0] is False, timeout=240)
        return team.tool(session, "fs_read", path="whose")[1].strip()

    sessions = [f"crowd-{number}" for number in range(30)]
    with ThreadPoolExecutor(len(sessions)) as pool:
        assert list(pool.map(whose, sessions)) == sessions


@pytest.mark.local_cluster
def test_simultaneous_first_calls_on_two_replicas_make_one_sandbox(team, cluster):
    session = "会话 <b>&/../" + "x" * 900
    with own_ingress(cluster, f"--fleet-namespace={FLEET_NAMESPACE}") as replica, ThreadPoolExecutor(8) as pool:
        urls = ["/mcp", f"{replica.url}/mcp"] * 4
        results = list(pool.map(lambda url: team.tool(session, "shell_run", url, command="echo >> calls"), urls))
        assert [text for failed, text in results if failed] == []
        assert {line["team"] for line in replica.wait_audit(4, tool="shell_run")} == {team.name}
    assert team.tool(session, "fs_read", path="calls") == (False, "\n" * 8)
    assert [made["metadata"]["annotations"]["sandyard.dev/session"] for made in team.resources()] == [session]


@pytest.mark.local_cluster
def test_each_container_tool_has_an_audit_line_with_its_sandbox_and_outcome(team, cluster):
    with own_ingress(cluster, f"--fleet-namespace={FLEET_NAMESPACE}") as ingress:

        def call(action, **arguments):
            return team.tool("s", f"container_{action}", f"{ingress.url}/mcp", **arguments)

        call("create", session_id="audited")
        (made,) = (f"{FLEET_NAMESPACE}/{resource['metadata']['name']}" for resource in team.resources())
        call("list")
        for action in ("restart", "stop", "stop", "delete", "delete"):
            call(action, session_id="audited")
        call("delete")
        lines = ingress.wait_audit(8, route="/mcp", credential="fleet-key", team=team.name)
        assert [(line["tool"], line.get("sandbox"), line.get("reason")) for line in lines] == [
            ("container_create", made, None),
            ("container_list", None, None),
            ("container_restart", made, None),
            ("container_stop", made, None),
            ("container_stop", made, "Conflict"),
            ("container_delete", made, None),
            ("container_delete", None, "NotFound"),
            ("container_delete", None, "BadRequest"),
        ]
        assert team.key not in ingress.log.read_text()


@pytest.mark.local_cluster
def test_a_team_that_fills_its_share_of_buffers_turns_away_only_its_own_large_calls(team, rival, cluster):
    ping = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
    with own_ingress(cluster, f"--fleet-namespace={FLEET_NAMESPACE}") as ingress, ExitStack() as uploads:

        def large_call(caller):
            return caller.http.post(f"{ingress.url}/mcp", content=ping.ljust(60 << 10))

        for _ in range(2):
            upload = uploads.enter_context(socket.create_connection(("127.0.0.1", ingress.port), 60))
            headers = f"Host: 127.0.0.1\r\nX-API-Key: {team.key}\r\nContent-Length: {16 << 20}\r\nExpect: 100-continue"
            upload.sendall(f"POST /mcp HTTP/1.1\r\n{headers}\r\n\r\n".encode())
            assert upload.recv(12) == b"HTTP/1.1 100"
        refused = large_call(team)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
        assert refused.headers["connection"] == "close"
        assert "this fleet key is at its limit of 32 MiB" in refused.json()["message"]
        assert "result" in team.http.post(f"{ingress.url}/mcp", content=ping).json()
        assert "result" in large_call(rival).json()
        uploads.close()
        wait_for(lambda: "result" in large_call(team).json(), "the share to be given back")


def test_bad_input_is_named_and_makes_nothing(team):
    for session, cause in (("", "x-session-id is empty"), ("x" * 5000, "x-session-id is over the limit of 1024 bytes")):
        assert team.rpc("tools/call", {"name": "shell_run"}, session).json()["error"]["message"] == cause
    assert team.http.post("/mcp", content="{").json()["error"]["code"] == -32700
    assert team.http.post("/mcp", content=b" " * (17 << 20)).status_code == 413
    for arguments, cause in (
        ({"timeout": "soon" * 200}, "timeout"),
        ({"name": "x" * 50_000}, "name is over the limit"),
    ):
        failed, problem = team.tool("s", "container_create", **arguments)
        assert (failed, cause in problem, len(problem) < 3000) == (True, True, True)
    listed = team.rpc("tools/call", {"name": "container_list", "arguments": {"all": True}}).json()["result"]
    assert listed["content"][1]["text"] == "container_list takes offset. It ignored: all"
    assert team.tool("s", "container_delete") == (
        True,
        "Tool 'container_delete' execution failed: give sandbox_id or session_id",
    )
    assert "limit of 64 KiB" in team.rpc("ping", {"padding": "x" * 70_000}).json()["error"]["message"]
    assert team.http.get("/mcp").status_code == 405
    assert team.resources() == []
