"""The MCP tools that run commands, through FastMCP."""

import asyncio
import json

import pytest
from fastmcp import Client
from fastmcp.client.transports import StreamableHttpTransport

from tests.mcp_calls import tool_message


@pytest.fixture
def together(sandbox):
    async def call_all(name, calls):
        async with Client(StreamableHttpTransport(f"{sandbox.url}/mcp", headers=sandbox.headers)) as client:
            return await asyncio.gather(*(client.call_tool(name, it, raise_on_error=False) for it in calls))

    return lambda name, calls: asyncio.run(call_all(name, calls))


@pytest.fixture
def tool(together):
    def call(name, fails=False, **arguments):
        [result] = together(name, [arguments])
        assert result.is_error == fails, result
        return json.loads(result.content[0].text)

    return call


def test_shell_run_returns_both_streams_and_the_real_code(tool):
    result = tool("shell_run", command="cat; pwd; echo oops >&2; exit 3")
    assert result == {"stdout": "/home/gem\n", "stderr": "oops\n", "exitCode": 3}
    late = tool("shell_run", fails=True, command="echo so far; sleep 600", timeout=1000.0)
    assert late["stdout"] == "so far\n"
    assert "killed after 1s" in late["error"]


def test_shell_run_background_leaves_the_command_running(tool):
    started = tool("shell_run_background", command="echo up; sleep 600 | cat", timeout=1000)
    assert (started["status"], started["stdout"]) == ("running", "up\n")
    assert tool("shell_run", command=f"kill -- -{started['pid']}")["exitCode"] == 0
    failed = tool("shell_run_background", command="exit 2", timeout=60_000)
    assert (failed["status"], failed["exitCode"]) == ("completed", 2)


def test_sandbox_execute_bash_keeps_one_shell_and_takes_turns(tool, together, folder):
    assert tool("sandbox_execute_bash", cmd="a=1; mkdir b; cd b", cwd=folder)["cwd"] == f"{folder}/b"
    assert tool("sandbox_execute_bash", cmd="echo ${a-unset}", new_session=True)["output"] == "unset"
    results = together("sandbox_execute_bash", [{"cmd": f"echo $a{n * 'x'!r}; (exit {n})"} for n in range(5)])
    assert [json.loads(result.content[0].text) for result in results] == [
        {"status": "completed", "output": "1" + n * "x", "exit_code": n, "cwd": f"{folder}/b"} for n in range(5)
    ]
    tool("sandbox_execute_bash", cmd="cd")


def test_a_command_that_never_ends_does_not_block_the_shared_shell(api, tool, folder):
    stuck = tool("sandbox_execute_bash", cmd="echo serving; cat", cwd=folder, timeout=1)
    assert (stuck["status"], stuck["output"]) == ("running", "serving")
    after = tool("sandbox_execute_bash", cmd="pwd; cd")
    assert after["output"] == folder
    assert "new shell" in after["hint"]
    assert api.post("/v1/shell/kill", id=stuck["session_id"])["exit_code"] is None


def test_a_shared_shell_that_is_gone_is_reopened_in_its_directory(api, tool, folder):
    tool("sandbox_execute_bash", cmd="true", cwd=folder)
    tool("execute_bash", code=f"cd {folder}")
    api.call("DELETE", "/v1/shell/sessions")
    first, second = tool("sandbox_execute_bash", cmd="pwd"), tool("execute_bash", code="pwd; cd")
    assert (first["output"], second["logs"]["stdout"]) == (folder, [f"{folder}\n"])
    assert all("new shell" in result["hint"] for result in (first, second))
    api.call("DELETE", "/v1/shell/sessions")
    api.run(f"rmdir {folder}")
    assert "did not run" in api.http.post("/mcp", json=tool_message("sandbox_execute_bash", cmd="pwd")).text
    assert tool("sandbox_execute_bash", cmd="pwd")["output"] == "/home/gem"


def test_execute_bash_keeps_state_through_errors_and_timeouts(tool):
    # Another test may have closed the shared shell, which the first answer would mention.
    tool("execute_bash", code="true")
    assert tool("execute_bash", code="x=21") == {"logs": {"stdout": [], "stderr": []}, "exit_code": 0}
    failed = tool("execute_bash", code="(exit 3)")
    assert (failed["exit_code"], failed["error"]["value"]) == (1, "3")
    assert tool("execute_bash", code="sleep 600", timeout=0.2)["error"]["name"] == "TimeoutError"
    assert tool("execute_bash", code="echo $((x * 2))")["logs"]["stdout"] == ["42\n"]
