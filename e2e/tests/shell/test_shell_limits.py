"""Limits, settings, and images or homes that are not ours."""

import json

import pytest
from websockets.sync.client import connect

from harness import wait_for


@pytest.fixture(scope="module")
def small_sandbox(make_module_sandbox):
    return make_module_sandbox(image="sandbox-slim", env={"MAX_SHELL_SESSIONS": "3", "AIO_BASH_MAX_SESSIONS": "3"})


@pytest.fixture
def small(small_sandbox, api_of):
    api = api_of(small_sandbox)
    yield api
    api.call("DELETE", "/v1/shell/sessions")
    for session in api.get("/v2/commands/sessions"):
        api.call("DELETE", f"/v2/commands/sessions/{session['session_id']}")


def test_only_idle_unnamed_terminals_make_room_and_their_jobs_run_on(small, make_shell, sleeper):
    job = sleeper()
    named = make_shell(small)
    busy = small.post("/v1/shell/exec", command="cat", async_mode=True)["session_id"]
    small.post("/v1/shell/exec", command=f"{job} &")
    for number in range(3):
        assert small.post("/v1/shell/exec", command=f"echo {number}")["output"] == str(number)
    last = make_shell(small)
    assert small.get("/v1/shell/sessions")["sessions"].keys() == {named.id, busy, last.id}
    assert small.is_running(job)
    refused = small.http.post("/v1/shell/exec", json={"command": "true"})
    assert refused.status_code == 400
    assert "limit of 3 terminals" in refused.text


def test_command_sessions_make_room_until_all_are_busy(small):
    small.run("true", session="named")
    for _ in range(4):
        small.run("true")
    assert small.get("/v2/commands/sessions")[0]["session_id"] == "named"
    for _ in range(3):
        small.run("cat", mode="async")
    refused = small.http.post("/v2/commands", json={"command": "true"})
    assert refused.status_code == 400
    assert "limit of 3 command sessions" in refused.text


def test_start_up_files_are_read_and_a_broken_one_is_skipped(small, make_shell):
    small.run("echo 'mine=yes; PS1=custom; PROMPT_COMMAND=:' >> ~/.bashrc")
    assert make_shell(small).output("echo $mine") == "yes"
    small.run("echo exit >> ~/.bashrc")
    reply = small.http.post("/v1/shell/exec", json={"command": "echo works"}).json()
    assert reply["data"]["output"] == "works"
    assert "without ~/.bashrc" in reply["hint"]
    small.run("cp /etc/skel/.bashrc ~")


def test_idle_sessions_expire_but_not_persistent_or_busy_ones(make_sandbox, api_of):
    settings = {"AIO_SHELL_SESSION_TIMEOUT_SECS": "1", "AIO_BASH_SESSION_TIMEOUT_SECS": "1"}
    api = api_of(make_sandbox(image="sandbox-slim", env=settings))
    api.post("/v2/pty/sessions", id="kept")
    busy = api.post("/v1/shell/exec", command="cat", async_mode=True)["session_id"]
    api.post("/v2/pty/sessions", id="expiring", retention="expiring")
    api.run("cat", mode="async", session="busy")
    api.run("true")
    wait_for(lambda: api.get("/v2/pty/sessions")["sessions"].keys() == {"kept", busy})
    wait_for(lambda: [session["session_id"] for session in api.get("/v2/commands/sessions")] == ["busy"])


@pytest.mark.native_kernel
def test_what_sudo_started_can_be_stopped(make_sandbox, api_of, make_shell, sleeper):
    api = api_of(make_sandbox(image="sandbox-slim", allow_root=True))
    timed, killed, typed = sleeper(), sleeper(), sleeper()
    assert api.run(f"sudo {timed}", hard_timeout=1)["status"] == "timed_out"
    command = api.run(f"sudo {killed}; true", mode="async")["command_id"]
    wait_for(lambda: api.is_running(killed))
    api.post(f"/v2/commands/{command}/kill")
    assert make_shell(api).exec(f"sudo {typed}", hard_timeout=1)["status"] == "hard_timeout"
    wait_for(lambda: not any(map(api.is_running, (timed, killed, typed))))


def test_running_commands_share_a_budget_for_their_output(api):
    def printed():
        command = api.run("yes | head -c 9000000; cat", mode="async")["command_id"]
        wait_for(lambda: api.get(f"/v2/commands/{command}", offset=9_000_000)["offset"] == 9_000_000)
        return command

    commands = [printed() for _ in range(9)]
    gaps = [api.get(f"/v2/commands/{command}", offset=0).get("stdout_gap") for command in (commands[0], commands[-1])]
    for command in commands:
        api.post(f"/v2/commands/{command}/kill")
    assert list(map(bool, gaps)) == [True, False]


def test_idle_terminals_share_a_budget_for_their_output(api, make_shell):
    shells = [make_shell(api) for _ in range(3)]
    for shell in shells:
        assert len(shell.exec("head -c 12000000 /dev/zero | tr '\\0' x", truncate=False)["output"]) == 12_000_000
    wait_for(lambda: len(shells[0].call("view")["output"]) < 31_000)
    assert len(shells[1].call("view")["output"]) == 12_000_000


def test_running_work_keeps_the_sandbox_awake_and_a_greedy_command_is_reported(namespace, api_of):
    limits = {"limits": {"memory": "128Mi"}}
    sandbox = namespace.sandbox("busy", image=namespace.cluster.image("sandbox-slim"), resources=limits)
    api = api_of(sandbox)
    shell = api.post("/v1/shell/sessions/create")["session_id"]
    api.post("/v1/shell/exec", id=shell, command="kept=yes")
    for path in ("/v1/bash/exec", "/v1/shell/exec"):
        reply = api.http.post(path, json={"id": shell, "command": "python3 -c 'b\"x\" * (300 << 20)'"}).json()
        assert reply["data"]["exit_code"] == 137
        assert "out of memory" in reply["hint"]
    assert api.post("/v1/shell/exec", id=shell, command="echo $kept")["output"] == "yes"

    # Each runs alone for twice the idle time, and is watched from outside the API.
    command = api.run("read; sleep 4; touch /tmp/pipes; cat", mode="async")["command_id"]
    namespace.patch("Sandbox", "busy", spec={"deleteAfterIdle": "2s"})
    api.post(f"/v2/commands/{command}/stdin", input="\n")
    wait_for(lambda: sandbox.run("test -e /tmp/pipes"))
    api.post("/v1/shell/exec", id=shell, command="sleep 4; touch /tmp/terminal; cat", async_mode=True)
    api.post(f"/v2/commands/{command}/kill")
    wait_for(lambda: sandbox.run("test -e /tmp/terminal"))
    api.post("/v1/shell/write", id=shell, input="\x04", press_enter=False)
    wait_for(lambda: not namespace.find("Sandbox", "busy"), "the idle sandbox to be deleted")


@pytest.fixture
def dash(make_sandbox):
    return make_sandbox(image="sandbox-slim", env={"AIO_BASH_BIN": "/bin/dash"})


@pytest.fixture
def busybox(namespace):
    return namespace.sandbox("busybox", image=namespace.cluster.image("busybox"))


def check_plain_sh(sandbox, api, make_shell):
    assert api.run("echo ${BASH_VERSION-none}")["stdout"] == "none\n"
    shell = make_shell(api)
    assert shell.output("cd /tmp; kept=yes; cat <<'EOF'\nhello $x\nEOF") == "hello $x"
    assert shell.output("echo $kept $PWD; (exit 3)", 3) == "yes /tmp"
    assert shell.exec("echo 'unclosed")["exit_code"] == 2
    for stubborn in ("sleep 600 | cat", "sh -c 'trap \"\" INT; sleep 600'", "while :; do :; done"):
        result = shell.exec(f"echo so far; {stubborn}; kept=no", hard_timeout=0.5)
        assert (result["status"], result["output"]) == ("hard_timeout", "so far")
    shell.exec("read x; echo $x $kept", async_mode=True)
    shell.call("write", input="fed")
    assert shell.finished()["output"] == "fed\nfed yes"
    with connect(f"{sandbox.ws_url}{shell.v2}/ws", additional_headers=sandbox.headers) as socket:
        socket.send("echo $((6*7))\n")
        while "42" not in json.loads(socket.recv(60))["data"]:
            pass
    assert shell.finished()["output"] == "42"
    assert shell.output("echo x; exit 4", 4) == "x"
    assert shell.output("pwd") == "/tmp"


def test_dash_serves_as_the_shell(dash, api_of, make_shell):
    check_plain_sh(dash, api_of(dash), make_shell)


def test_an_image_with_only_busybox_has_commands_and_terminals(busybox, api_of, make_shell):
    api = api_of(busybox)
    assert api.get("/v1/capabilities")["exec"] == {"shell": True, "bash": False, "pty": True}
    assert api.http.post("/v2/commands", json={"command": "true", "shell": "bash"}).status_code == 503
    check_plain_sh(busybox, api, make_shell)
