"""Calls that take longer than a client waits: an early answer, progress and cancellation."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import mcp
import pytest

from harness import wait_for
from tests.mcp_calls import tool_message
from tests.tools import clients


def held(tool, folder):
    """Arguments that print `begun`, write the process id to `pid`, wait for the file `go`, and print `ended`."""
    bash = f"echo begun; bash -c 'echo $$ >{folder}/pid; until test -e {folder}/go; do sleep 0.05; done'; echo ended"
    python = f"import subprocess; done = subprocess.run({bash!r}, shell=True)"
    if tool in ("run_code", "execute_python", "sandbox_execute_code"):
        return {"code": python}
    return {{"execute_bash": "code", "sandbox_execute_bash": "cmd"}.get(tool, "command"): bash}


def pid_in(sandbox, folder):
    return wait_for(lambda: sandbox.run(f"cat {folder}/pid").stdout.strip(), "the work to begin")


def has_ended(sandbox, pid):
    return sandbox.run(f"ps -o stat= -p {pid}", check=False).stdout.strip()[:1] in ("", "Z")


def id_in(result):
    assert not result.failed, result
    return re.search(r'still running: call wait with id "(\w+)"', result.text)[1]


@pytest.mark.parametrize("tool", ["run_command", "run_code"])
def test_a_slow_core_call_gives_each_part_of_its_output_once(sandbox, tools, folder, tool):
    first = clients.script(sandbox.http, "?tools=core&max_wait=1")(tool, **held(tool, folder))
    job, seen = id_in(first), [first.text]

    def has_begun():
        seen.append(tools("wait", id=job, timeout=0).text)
        return "begun" in "".join(seen)

    wait_for(has_begun)
    sandbox.run(f"touch {folder}/go")
    last = tools("wait", id=job)
    assert (last.failed, last.text.startswith("ended\n")) == (False, True), last
    assert "".join(seen).count("begun") == 1
    assert tools("wait", id=job).failed


@pytest.mark.parametrize("tool", ["shell_run", "execute_python", "execute_bash"])
def test_a_slow_call_of_an_older_tool_keeps_its_form_and_ends_in_a_file(sandbox, tools, folder, tool):
    assert not tools(tool, **dict.fromkeys(held(tool, folder), "")).failed
    early = clients.script(sandbox.http, "?max_wait=3")(tool, **held(tool, folder))
    assert (early.failed, "begun" in json.dumps(early.json())) == (True, True), early
    sandbox.run(f"touch {folder}/go")
    whole = json.loads(wait_for(lambda: sandbox.read(re.search(r"/\S+\.json", early.texts[1])[0])))
    assert (whole.get("stdout") or "".join(whole["logs"]["stdout"])) == "begun\nended\n"


def test_a_background_command_is_read_and_stopped(sandbox, tools, folder):
    job = id_in(tools("run_command", **held("run_command", folder), background=True))
    pid = pid_in(sandbox, folder)
    stopped = tools("wait", id=job, stop=True)
    assert (stopped.failed, stopped.text.endswith("[stopped]")) == (False, True), stopped
    wait_for(lambda: has_ended(sandbox, pid))


def test_progress_reaches_both_clients_and_a_picture_still_fits_in_an_event(sandbox, folder):
    url, seen = clients.url_of(sandbox, "?tools=core"), []

    async def release(progress, *_):
        seen.append(progress)
        sandbox.run(f"touch {folder}/go")

    noise = "import os; from PIL import Image; Image.frombytes('RGB', (560, 560), os.urandom(560 * 560 * 3))"
    with clients.python(url) as call:
        result = call("run_code", {"progress_callback": release}, code=f"{held('run_code', folder)['code']}\n{noise}")
    assert (bool(seen), [image.size for image in result.images]) == (True, [(560, 560)])
    with clients.typescript(url) as call:
        result = call("run_command", {"progress": True}, command="sleep 3; echo done")
    assert (result.fields["progress"][0] >= 2, result.text) == (True, "done\n[exit code 0]")


def cancel(sandbox, request_id):
    message = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request_id}}
    assert sandbox.http.post("/mcp", json=message).status_code == 202


@pytest.mark.parametrize(
    "tool", ["shell_run", "sandbox_execute_bash", "execute_bash", "execute_python", "sandbox_execute_code"]
)
def test_a_cancelled_call_stops_its_work(sandbox, tools, folder, tool):
    tools("execute_python", code="kept = 6")
    with ThreadPoolExecutor() as pool:
        message = tool_message(tool, **held(tool, folder)) | {"id": folder}
        answer = pool.submit(sandbox.http.post, "/mcp", json=message)
        pid = pid_in(sandbox, folder)
        cancel(sandbox, folder)
        assert clients.Result(answer.result().json()["result"]).text == "The call was cancelled."
    wait_for(lambda: has_ended(sandbox, pid), timeout=20)
    assert tools("execute_python", code="kept").json()["results"] == ["6"]


def test_an_id_that_two_clients_are_using_cancels_neither(sandbox, folder):
    with ThreadPoolExecutor() as pool:
        folders, answers = [f"{folder}/a", f"{folder}/b"], []
        for own in folders:
            sandbox.run(f"mkdir {own}")
            message = tool_message("shell_run", **held("shell_run", own)) | {"id": folder}
            answers.append(pool.submit(sandbox.http.post, "/mcp", json=message))
            pid_in(sandbox, own)
        cancel(sandbox, folder)
        sandbox.run(f"touch {folder}/a/go {folder}/b/go")
    assert [clients.Result(answer.result().json()["result"]).json()["exitCode"] for answer in answers] == [0, 0]


@pytest.mark.parametrize("client", ["typescript", "legacy", "2026-07-28"])
def test_an_official_client_that_gives_up_stops_the_command(sandbox, folder, client):
    url, arguments = clients.url_of(sandbox, "?tools=core"), held("run_command", folder)
    with clients.typescript(url) if client == "typescript" else clients.python(url, client) as call:
        if client == "typescript":
            assert "the client gave up" in call("run_command", {"timeout": 3000}, **arguments).text
        else:
            with pytest.raises(mcp.MCPError):
                call("run_command", {"read_timeout_seconds": 3}, **arguments)
        pid = pid_in(sandbox, folder)
        wait_for(lambda: has_ended(sandbox, pid), timeout=20)
