"""Each kind of failure carries the code that the reference gives it."""

import json
import re
from contextlib import closing

import httpx
import pytest
from websockets.sync.client import connect

from harness import ROOT
from tests.fleet.teams import Team
from tests.mcp_calls import rpc

FILE = "/tmp/error-codes.txt"
BINARY = "/tmp/error-codes.bin"
EDIT = {"command": "str_replace", "path": FILE, "new_str": ""}
CELL = {"language": "python", "code": "1"}
MCP = "/mcp?tools=core,files"
# Nothing in the image listens here.
CLOSED_PORT = 39517

REST = [
    ("GET /v1/nothing", None, 404, "route_not_found"),
    ("PUT /v1/sandbox", None, 405, "method_not_allowed"),
    ("POST /v1/bash/exec", {}, 422, "invalid_request"),
    ("GET /v1/shell/ws", None, 400, "invalid_request"),
    ("POST /v1/file/read", {"file": "/nowhere"}, 200, "file_not_found"),
    ("GET /v2/fs/read?path=/nowhere", None, 404, "file_not_found"),
    ("GET /v2/fs/read?path=/etc/shadow", None, 403, "permission_denied"),
    (f"GET /v2/fs/read?path={BINARY}", None, 422, "not_text"),
    ("POST /v2/fs/edit", {**EDIT, "old_str": "never"}, 400, "no_match"),
    ("POST /v1/file/str_replace_editor", {**EDIT, "old_str": "twice"}, 400, "ambiguous_match"),
    ("POST /v1/file/str_replace_editor", {"command": "create", "path": FILE, "file_text": ""}, 400, "already_exists"),
    ("GET /v2/pty/sessions/none", None, 404, "session_not_found"),
    ("DELETE /v1/shell/sessions/none", None, 200, "session_not_found"),
    ("DELETE /v1/jupyter/sessions/none", None, 200, "session_not_found"),
    ("POST /v1/code/execute", {**CELL, "code": "1 / 0"}, 200, "execution_failed"),
    ("POST /v1/code/execute", {**CELL, "code": "import time; time.sleep(99)", "timeout": 1}, 200, "timeout"),
    ("POST /v1/browser/page/evaluate", {"expression": "missing()"}, 200, "execution_failed"),
    ("POST /v1/browser/page/navigate", {"url": f"http://127.0.0.1:{CLOSED_PORT}"}, 200, "navigation_failed"),
    (f"GET /proxy/{CLOSED_PORT}/", None, 502, "port_closed"),
    ("POST /v1/mcp/sandbox/tools/fs_read", {"path": "/nowhere"}, 200, "file_not_found"),
]
TOOLS = [
    ("run_command", {}, "invalid_request"),
    ("run_command", {"command": "exit 137"}, "execution_failed"),
    ("run_command", {"command": "sleep 99", "timeout": 0.1}, "timeout"),
    ("run_command", {"command": "true", "cwd": "/nowhere"}, "file_not_found"),
    ("edit_file", {"path": FILE, "old_text": "twice", "new_text": ""}, "ambiguous_match"),
    ("sandbox_file_operations", {"action": "read", "path": "/nowhere"}, "file_not_found"),
    ("preview_link", {"port": CLOSED_PORT}, "port_closed"),
    ("wait", {"id": "none"}, "not_found"),
]


@pytest.fixture(scope="module", autouse=True)
def files(sandbox):
    sandbox.bash(f"echo twice twice >{FILE}; printf '\\377\\0\\376' >{BINARY}")


def code_of_tool(sandbox, name, arguments):
    result = rpc(sandbox.http, "tools/call", MCP, name=name, arguments=arguments)["result"]
    assert result["isError"], result
    return result["_meta"]["sandyard.dev/code"]


@pytest.mark.parametrize(("route", "body", "status", "code"), REST)
def test_a_route_says_why_it_failed(sandbox, route, body, status, code):
    reply = sandbox.http.request(*route.split(), json=body)
    assert (reply.status_code, reply.json()["success"], reply.json()["code"]) == (status, False, code), reply.text


@pytest.mark.parametrize(("name", "arguments", "code"), TOOLS)
def test_a_tool_says_why_it_failed(sandbox, name, arguments, code):
    assert code_of_tool(sandbox, name, arguments) == code


def test_a_success_has_no_code(sandbox):
    assert "code" not in sandbox.http.post("/v1/bash/exec", json={"command": "false"}).json()
    assert (
        "_meta" not in rpc(sandbox.http, "tools/call", MCP, name="run_command", arguments={"command": "true"})["result"]
    )


def test_a_wrong_key_and_a_large_body_are_told_apart(sandbox):
    assert httpx.get(f"{sandbox.url}/v1/sandbox?api_key=wrong", trust_env=False).json()["code"] == "unauthorized"
    megabytes = (b" " * (1 << 20) for _ in range(129))
    assert sandbox.http.post("/v1/bash/exec", content=megabytes).json()["code"] == "too_large"


def test_a_websocket_says_why_it_failed(sandbox):
    with connect(
        f"{sandbox.ws_url}/v1/shell/ws?session_id=none", additional_headers=sandbox.headers, proxy=None
    ) as socket:
        assert json.loads(socket.recv(timeout=30))["code"] == "session_not_found"


def test_the_example_in_the_reference_runs(sandbox):
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/errors.md").read_text(), re.DOTALL)[0]
    names = {"httpx": sandbox.http, "url": sandbox.url, "key": sandbox.key}
    exec(example.replace("notes.txt", "/nowhere"), names)
    assert names["notes"] == ""
    exec(example.replace("notes.txt", FILE), names)
    assert names["notes"].strip() == "twice twice"


def test_a_small_sandbox_tells_what_it_lacks(namespace):
    image, resources = namespace.cluster.image("sandbox-slim"), {"limits": {"memory": "300Mi"}}
    box = namespace.sandbox("small", image=image, resources=resources)
    hog = "held = b'x' * (900 << 20)"
    assert code_of_tool(box, "run_command", {"command": f'python3 -c "{hog}"; exit $?'}) == "out_of_memory"
    assert box.http.post("/v1/code/execute", json={**CELL, "code": hog}).json()["code"] == "out_of_memory"
    assert box.http.get("/v1/browser/tabs").json()["code"] == "unsupported"

    namespace.patch("Sandbox", "small", spec={"suspended": True})
    namespace.wait_condition("small", reason="Suspended")
    assert box.http.get("/v1/sandbox").json()["code"] == "sandbox_suspended"
    assert box.http.get(f"{box.url}-other/v1/sandbox").json()["code"] == "sandbox_not_found"


def test_the_fleet_uses_the_same_codes(cluster):
    def tool_code(name, **arguments):
        result = team.rpc("tools/call", {"name": name, "arguments": arguments}, "coded").json()["result"]
        assert result["isError"], result
        return result["_meta"]["sandyard.dev/code"]

    with closing(Team(cluster)) as team:
        team.create(sandbox_id="coded")
        assert team.http.get("/api/sandboxes", headers={"X-API-Key": "wrong"}).json()["code"] == "unauthorized"
        assert team.http.get("/api/nothing").json()["code"] == "route_not_found"
        assert team.http.get("/api/sandboxes/none").json()["code"] == "sandbox_not_found"
        assert team.http.get("/api/snapshots/none").json()["code"] == "not_found"
        forked = team.http.post("/api/sandboxes/coded/fork", json={"sandbox_ids": ["coded"]})
        assert forked.json()["code"] == "already_exists", forked.text
        assert tool_code("container_delete", sandbox_id="none") == "sandbox_not_found"
        assert tool_code("container_fork", count=1000) == "invalid_request"
        assert tool_code("fs_read", path="/nowhere") == "file_not_found"
        document = team.http.get("/api/openapi.json").json()
        assert "sandbox_not_found" in document["components"]["schemas"]["ErrorCode"]["enum"]
