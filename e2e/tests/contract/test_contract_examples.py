"""The worked examples of AIO Sandbox's daemon give their documented results.

Those for the browser, the desktop and a second MCP server are with the tests of those parts.
"""

import json
import uuid

import pytest
from websockets.sync.client import connect

from harness import wait_for
from tests.mcp_calls import tool_message


class Client:
    def __init__(self, sandbox):
        self.http = sandbox.http

    def get(self, route, /, **query):
        return self.http.get(route, params=query).raise_for_status().json()["data"]

    def post(self, route, /, **body):
        return self.http.post(route, json=body).raise_for_status().json()["data"]

    def tool(self, name, **arguments):
        request = tool_message(name, **arguments)
        return json.loads(self.http.post("/mcp", json=request).json()["result"]["content"][0]["text"])

    def run(self, code, language="python", **fields):
        return self.post("/v2/code/execute", language=language, code=code, **fields)

    def until(self, route, condition, **query):
        return wait_for(lambda: condition(data := self.get(route, **query)) and data, route)


@pytest.fixture
def api(sandbox):
    return Client(sandbox)


@pytest.fixture
def name():
    return f"example-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def root(api, name):
    return api.post("/v2/fs/mkdir", path=f"/tmp/{name}")["path"]


FOUR_STEPS = {
    "v2": (
        lambda api, path, text: api.post("/v2/fs/write", path=path, content=text),
        lambda api, command: api.post("/v2/commands", command=command),
        lambda api, code: api.run(code),
        lambda api, path: api.get("/v2/fs/read", path=path),
    ),
    "v1": (
        lambda api, path, text: api.post("/v1/file/write", file=path, content=text),
        lambda api, command: api.post("/v1/bash/exec", command=command),
        lambda api, code: api.post("/v1/code/execute", language="python", code=code),
        lambda api, path: api.post("/v1/file/read", file=path),
    ),
    "mcp": (
        lambda api, path, text: api.tool("sandbox_file_operations", action="write", path=path, content=text),
        lambda api, command: api.tool("sandbox_execute_bash", cmd=command, cwd="/tmp", new_session=True),
        lambda api, code: api.tool("sandbox_execute_code", code=code),
        lambda api, path: api.tool("sandbox_file_operations", action="read", path=path),
    ),
}


@pytest.mark.parametrize("form", FOUR_STEPS)
def test_the_four_step_task_gives_27(api, root, form):
    write, command, execute, read = FOUR_STEPS[form]
    data, result = f"{root}/data.txt", f"{root}/result.txt"
    written = write(api, data, "3\n7\n12\n5\n")
    extra = {"action": "write", "path": data, "success": True} if form == "mcp" else {"file": data}
    assert written == {"bytes_written": 9} | extra
    counted = command(api, f"wc -l {data}")
    assert (counted["output"].strip(), counted["exit_code"]) == (f"4 {data}", 0)
    summed = execute(
        api, f"with open({result!r}, 'w') as f: f.write(str(sum(map(int, open({data!r})))))\nprint('sum written')"
    )
    assert (summed["status"], summed["stdout"].strip()) == ("ok", "sum written")
    assert read(api, result)["content"] == "27"


def test_a_command_s_output_and_exit_code(api):
    assert api.post("/v2/commands", command="printf hello")["stdout"] == "hello"
    failed = api.http.post("/v2/commands", json={"command": "exit 3"}).json()
    assert (failed["success"], failed["data"]["status"], failed["data"]["exit_code"]) == (True, "completed", 3)


def test_a_command_as_ndjson(api):
    body, headers = {"command": "echo one; echo two >&2; exit 3"}, {"Accept": "application/x-ndjson"}
    lines = [json.loads(line) for line in api.http.post("/v2/commands", json=body, headers=headers).text.splitlines()]
    assert [(line["seq"], line["type"]) for line in lines] == list(
        enumerate(["started", "output", "output", "exit"], 1)
    )
    assert {(line["stream"], line["data"], line["offset"]) for line in lines[1:3]} == {
        ("stdout", "b25lCg==", 0),
        ("stderr", "dHdvCg==", 0),
    }
    assert (lines[3]["exit_code"], lines[3]["stdout_offset"], lines[3]["stderr_offset"]) == (3, 4, 4)


def test_a_server_in_a_session_is_read_and_killed(api, name):
    api.post("/v2/commands/sessions", id=name, env={"PORT": "18600"})
    started = api.post(
        "/v2/commands", command="python3 -u -m http.server -b 127.0.0.1 $PORT", session=name, mode="async"
    )
    route = f"/v2/commands/{started['command_id']}"
    assert api.until(route, lambda read: "port 18600" in read["stdout"], wait=True)["command"]["status"] == "running"
    api.post(f"{route}/kill")
    ended = api.until(route, lambda read: read["command"]["status"] != "running")["command"]
    assert (ended["status"], ended["exit_code"]) == ("completed", -1)


def test_an_interpreter_is_fed_through_stdin(api):
    route = "/v2/commands/" + api.post("/v2/commands", command="python3 -i", mode="async")["command_id"]
    api.post(f"{route}/stdin", input="1 + 1\n")
    assert ">>> " in api.until(route, lambda read: read["stdout"] == "2\n")["stderr"]
    api.post(f"{route}/stdin", input="exit()\n")
    assert api.until(route, lambda read: read["command"]["status"] == "completed")["command"]["exit_code"] == 0


@pytest.fixture
def terminal(api, name):
    api.post("/v2/pty/sessions", id=name)
    yield f"/v2/pty/sessions/{name}"
    api.http.delete(f"/v2/pty/sessions/{name}")


def test_a_terminal_runs_a_command_and_answers_a_prompt(api, terminal):
    done = api.post(f"{terminal}/exec", command="printf shell-doc-ok")
    assert (done["output"], done["status"], done["exit_code"], len(done["console"])) == (
        "shell-doc-ok",
        "completed",
        0,
        1,
    )
    api.post(f"{terminal}/exec", command='read -p "Name: " name; echo Hello $name', **{"async": True})
    assert api.until(f"{terminal}/screen", lambda screen: screen["output"] == "Name: ")["status"] == "running"
    api.post(f"{terminal}/input", input="Alice", press_enter=True)
    screen = api.until(f"{terminal}/screen", lambda screen: screen["status"] == "completed")
    assert (screen["output"], screen["exit_code"]) == ("Name: Alice\nHello Alice", 0)


def test_a_durable_socket_gets_only_what_it_missed(sandbox, api, terminal, root):
    def attach():
        return connect(f"{sandbox.ws_url}{terminal}/ws?durable=true", additional_headers=sandbox.headers, proxy=None)

    def frames_until(socket, text):
        frames = []
        while text not in (output := "".join(frame["data"] for frame in frames if frame["type"] == "output")):
            frames.append(json.loads(socket.recv(30)))
        return frames, output

    script = f"cd {root}; mkfifo go; echo tick$((1)); read <go; echo tick$((2)); touch done\n"
    with attach() as socket:
        socket.send(json.dumps({"type": "input", "data": script}))
        frames_until(socket, "tick1")
    sandbox.run(f"echo >{root}/go")
    api.http.post("/v1/file/watch/wait", json={"path": f"{root}/done"}).raise_for_status()
    with attach() as socket:
        (ready, resumed, *_), output = frames_until(socket, "tick2")
    assert (ready["type"], ready["resumed"], resumed["type"], "tick1" in output) == (
        "ready",
        True,
        "relay_resumed",
        False,
    )


def test_a_file_is_found_searched_edited_and_read(api, root):
    path = f"{root}/src/app.py"
    api.post("/v2/fs/write", path=path, content="import sys\n\ndef main():\n    # TODO: greet\n    pass\n\n\nmain()\n")
    assert api.get("/v2/fs/search", path=root, pattern="**/*.py")["files"] == [path]
    assert api.post("/v2/fs/grep", path=root, pattern="TODO.*")["matches"][0]["line_number"] == 4
    new = "    name = 'you'\n    print(name)"
    api.post("/v2/fs/edit", command="str_replace", path=path, old_str="    # TODO: greet\n    pass", new_str=new)
    assert api.get("/v2/fs/read", path=path, start_line=2, end_line=5)["content"] == f"def main():\n{new}"
    part = api.http.get("/v2/fs/download", params={"path": path}, headers={"Range": "bytes=0-9"})
    assert (part.status_code, part.text) == (206, "import sys")
    missing = api.http.get("/v2/fs/read", params={"path": f"{root}/missing"})
    assert (missing.status_code, missing.json()["message"]) == (
        404,
        "Failed to read file: No such file or directory (os error 2)",
    )


def test_a_watcher_follows_the_shell_and_an_upload(api, root):
    api.post("/v2/fs/mkdir", path=f"{root}/src")
    route = "/v2/watch/" + api.post("/v2/watch", path=root, exclude=["*.part"], debounce=1000)["watcher_id"]

    def events(cursor, count):
        page = api.until(f"{route}/poll", lambda page: len(page["events"]) >= count, cursor=cursor)
        assert (page["cursor"], page["overflow"]) == (cursor + count, False)
        return [(event["type"], event["relative_path"]) for event in page["events"]]

    api.post("/v2/commands", command="echo 'x = 1' >src/util.py", cwd=root)
    assert events(0, 2) == [("create", "src/util.py"), ("write", "src/util.py")]
    api.http.post("/v2/fs/upload", data={"path": f"{root}/data.csv"}, files={"file": b"a,b"})
    assert events(2, 1) == [("rename", "data.csv")]
    api.post("/v2/commands", command="echo ok >report.txt; touch build.done", cwd=root, mode="async")
    assert events(3, 3) == [("create", "report.txt"), ("write", "report.txt"), ("create", "build.done")]
    api.http.delete(route)


@pytest.mark.parametrize(("language", "code"), [("python", "print(1+2+3)"), ("javascript", "console.log(1+2+3)")])
def test_code_prints(api, language, code):
    ran = api.run(code, language)
    assert (ran["stdout"], ran["execution_count"], ran["session_id"]) == ("6\n", 1, None)
    assert [output["output_type"] for output in ran["outputs"]] == ["stream"]


def test_code_that_raises(api):
    reply = api.http.post("/v2/code/execute", json={"language": "python", "code": "1/0"})
    assert (reply.status_code, reply.json()["success"], reply.json()["data"]["status"]) == (200, False, "error")
    assert reply.json()["data"]["outputs"][0]["ename"] == "ZeroDivisionError"


@pytest.fixture
def session(api, name):
    yield name
    api.http.delete(f"/v2/code/sessions/{name}")


def test_one_session_id_serves_both_languages(api, session):
    api.run("x = 21", session_id=session)
    assert api.run("globalThis.n = 41", "javascript", session_id=session)["outputs"][0]["data"]["text/plain"] == "41"
    assert api.run("print(x * 2)", session_id=session)["stdout"] == "42\n"
    assert api.run("console.log(n + 1)", "javascript", session_id=session)["stdout"] == "42\n"


def test_a_session_analyses_data_and_draws_a_chart(api, session, root):
    api.run("revenue = [120, 135, 150, 142, 168, 180]", session_id=session)
    mean = api.run("print(round(sum(revenue) / len(revenue), 1))", session_id=session)
    assert (mean["stdout"], mean["execution_count"]) == ("149.2\n", 2)
    code = f"""
import pandas
profit = pandas.Series(revenue) - [80, 82, 90, 95, 99, 104]
print(profit.describe())
profit.plot().figure.savefig("{root}/chart.png")
"""
    words = api.run(code, session_id=session, timeout=120)["stdout"].split()
    assert words[:6] == ["count", "6.000000", "mean", "57.500000", "std", "13.546217"]
    chart = api.http.get("/v2/fs/download", params={"path": f"{root}/chart.png"})
    assert (chart.content[:4], chart.headers["content-disposition"]) == (b"\x89PNG", 'attachment; filename="chart.png"')
