"""Commands on pipes: /v1/bash and /v2/commands."""

import base64
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect

from harness import wait_for

NDJSON = {"Accept": "application/x-ndjson"}
MARKER = "\n... output truncated ...\n"


def read(api, started, **query):
    return api.get(f"/v2/commands/{started['command_id']}", **query)


def ended(api, started):
    return wait_for(lambda: (found := read(api, started))["command"]["status"] != "running" and found)


def test_the_sdk_runs_reads_feeds_and_kills(sandbox, folder):
    bash = sandbox.sdk.bash
    session = bash.create_session(exec_dir=folder).data.session_id
    first = bash.exec(command="pwd; echo $A >&2; exit 3", session_id=session, env={"A": "é"}).data
    assert (first.status, first.exit_code, first.stdout, first.stderr) == ("completed", 3, f"{folder}\n", "é\n")
    assert (first.offset, first.stderr_offset) == (len(folder) + 1, 3)

    cat = bash.exec(command="cat", session_id=session, async_mode=True).data
    assert (cat.status, cat.stdout, cat.offset) == ("running", None, first.offset)
    bash.write(session_id=session, input="fed")
    later = bash.output(session_id=session, offset=cat.offset, stderr_offset=cat.stderr_offset, wait=True).data
    assert (later.stdout, later.stderr, later.offset) == ("fed", "", first.offset + 3)
    assert bash.output(session_id=session, command_id=cat.command_id).data.stdout == "fed"
    listed = next(entry for entry in bash.sessions().data if entry.session_id == session)
    assert (listed.current_command, listed.command_count) == ("cat", 2)

    assert bash.kill(session_id=session).message == "Signal SIGTERM sent"
    last = bash.output(session_id=session, offset=later.offset, stderr_offset=3, wait=True).data
    assert last.command.status == "killed"
    assert bash.close_session(session).success
    assert bash.close_session(session).success
    assert session not in [entry.session_id for entry in bash.sessions().data]


def test_a_session_keeps_its_settings_but_no_shell_state(api, folder):
    session = api.post("/v2/commands/sessions", cwd=folder, env={"A": "session", "B": "kept"})["session_id"]
    assert api.run("cd /; export B=lost; echo $A", session=session, env={"A": "own"})["output"] == "own\n"
    second = api.run("echo $PWD $A $B", session=session)
    assert second["stdout"] == read(api, second)["stdout"] == f"{folder} session kept\n"
    assert second["offset"] == len(second["stdout"])
    assert api.post("/v2/commands/sessions", id=session)["command_count"] == 2


def test_v1_moves_the_session_and_sources_its_snapshot(api, folder):
    api.run("echo 'greet() { echo hi; }' > \"it's.sh\"", cwd=folder)
    session = api.post("/v1/bash/sessions/create", snapshot_path=f"{folder}/it's.sh")["session_id"]
    api.post("/v1/bash/exec", command=":", session_id=session, exec_dir=folder)
    assert api.post("/v1/bash/exec", command="greet; pwd", session_id=session)["stdout"] == f"hi\n{folder}\n"


@pytest.mark.parametrize(
    ("fields", "stdout", "exit_code"),
    [
        ({"command": "cat; read x"}, "", 1),
        ({"command": "cat <<'EOF'\n  a $b\nEOF"}, "  a $b\n", 0),
        ({"command": r"printf 'a\377b\344\270'"}, "a\ufffdb\ufffd", 0),
        ({"command": "--version"}, "", 127),
        ({"command": ""}, "", 0),
        ({"command": "kill -SEGV $$"}, "", 139),
        ({"command": "exec >&- 2>&-; sleep 0.1; exit 4"}, "", 4),
        ({"command": "yes | head -1"}, "y\n", 0),
        ({"command": f"wc -c <<'EOF'\n{'x' * 500_000}\nEOF"}, "500001\n", 0),
        ({"command": "echo", "shell": "none", "args": ["$HOME", "a b"]}, "$HOME a b\n", 0),
        ({"command": "echo ${BASH_VERSION:-none}", "shell": "sh"}, "none\n", 0),
        ({"command": "cat /proc/self/oom_score_adj", "hard_timeout": 0, "cwd": ""}, "1000\n", 0),
    ],
    ids=lambda value: str(value)[:40],
)
def test_commands_complete(api, fields, stdout, exit_code):
    result = api.run(**fields)
    assert (result["status"], result["stdout"], result["exit_code"]) == ("completed", stdout, exit_code)


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"cwd": "/nowhere"}, 400, "Working directory does not exist: /nowhere"),
        ({"args": ["a"]}, 400, "args needs"),
        ({"command": "a\0b"}, 400, "NUL"),
        ({"env": {"A=B": "c"}}, 400, "A=B"),
        ({"command": "no-such-program", "shell": "none"}, 400, "Cannot start no-such-program"),
        ({"user": "nobody-at-all"}, 400, "no such user"),
        ({"user": "root"}, 400, "only root can change identity"),
        ({"session": "x" * 300}, 400, "limit of 256"),
        ({"timeout": -1}, 422, "negative"),
        ({"shell": "cmd"}, 503, "cmd was not found"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_requests_name_their_cause(api, fields, status, cause):
    reply = api.http.post("/v2/commands", json={"command": "true", **fields})
    assert reply.status_code == status
    assert cause in reply.text


def test_unknown_and_finished_commands_are_refused(api):
    assert api.http.get(f"/v2/commands/{uuid.uuid4()}").status_code == 404
    assert api.http.delete("/v2/commands/sessions/unknown").status_code == 404
    assert api.http.post("/v1/bash/output", json={"session_id": "unknown"}).status_code == 404
    done = f"/v2/commands/{api.run('true')['command_id']}"
    assert api.http.post(f"{done}/stdin", json={"input": "x"}).status_code == 400
    assert api.http.post(f"{done}/kill").status_code == 400
    assert "Unsupported signal" in api.http.post(f"{done}/kill", json={"signal": "SIGNONE"}).text


def test_a_background_job_neither_delays_the_answer_nor_suffers_for_printing(api, folder):
    job = "until [ -e go ]; do sleep 0.02; done; head -c 1000000 /dev/zero && touch survived"
    started = api.run(f"({job}) &", cwd=folder)
    assert started["status"] == "completed"
    api.call("DELETE", f"/v2/commands/sessions/{started['session_id']}")
    api.run("touch go", cwd=folder)
    wait_for(lambda: api.run("test -e survived", cwd=folder)["exit_code"] == 0)


def test_a_command_that_waits_for_input_can_be_fed_after_its_timeout(api):
    started = api.run("od -An -tx1", timeout=0.1)
    assert (started["status"], started["exit_code"]) == ("running", None)
    api.post(f"/v2/commands/{started['command_id']}/stdin", input="/wA=", encoding="base64", close=True)
    assert ended(api, started)["stdout"] == " ff 00\n"


def test_an_interactive_interpreter_is_driven_through_stdin(api):
    started = api.run("python3 -i", mode="async")
    for line in ("1 + 1\n", "exit()\n"):
        api.post(f"/v2/commands/{started['command_id']}/stdin", input=line)
    result = ended(api, started)
    assert (result["stdout"], result["command"]["exit_code"]) == ("2\n", 0)
    assert ">>> " in result["stderr"]


def test_a_character_split_between_writes_is_never_read_in_halves(api):
    started = api.run(r"printf 'a\344\270'; read; printf '\255'", mode="async")
    first = read(api, started, wait=True)
    assert (first["stdout"], first["offset"]) == ("a", 1)
    api.post(f"/v2/commands/{started['command_id']}/stdin", input="\n")
    assert read(api, started, offset=1, wait=True)["stdout"] == "中"


def test_hard_timeout_ends_every_descendant(api, sleeper):
    piped, detached = sleeper(), sleeper()
    result = api.run(f"echo so far; setsid {detached} & sh -c 'trap \"\" TERM; {piped} | cat'", hard_timeout=1)
    assert (result["status"], result["exit_code"], result["stdout"]) == ("timed_out", -1, "so far\n")
    wait_for(lambda: not api.is_running(piped) and not api.is_running(detached))


@pytest.mark.parametrize("how", ["kill", "close"])
def test_killing_or_closing_reaches_the_whole_tree(api, sleeper, how):
    child = sleeper()
    started = api.run(f"{child} | cat", mode="async")
    wait_for(lambda: api.is_running(child))
    if how == "kill":
        api.post(f"/v2/commands/{started['command_id']}/kill")
        command = ended(api, started)["command"]
        assert (command["status"], command["exit_code"]) == ("completed", -1)
    else:
        api.call("DELETE", f"/v2/commands/sessions/{started['session_id']}")
    wait_for(lambda: not api.is_running(child))


def test_orphans_are_reaped(api, shell):
    orphans = "for i in $(seq 150); do (sleep 0.1 &); done"
    api.run(orphans)
    shell.output(orphans)
    wait_for(lambda: not api.is_running("sleep 0.1") and "[sleep] <defunct>" not in api.run("ps -eo args")["stdout"])


def test_fifty_commands_run_side_by_side(api, folder):
    api.run("mkfifo gate", cwd=folder)
    # None can end until all have started.
    script = "exec 3<>gate; touch {0}; [ $(ls | wc -l) -le 50 ] || seq 50 >&3; read <&3; echo {0}"
    with ThreadPoolExecutor(50) as pool:
        results = pool.map(lambda n: api.run(script.format(n), cwd=folder, session=folder, hard_timeout=60), range(50))
    assert [result["stdout"] for result in results] == [f"{n}\n" for n in range(50)]


def test_long_output_is_cut_in_the_answer_and_can_be_read_in_full(api):
    command = "printf start; yes 中 | head -n 100000 | tr -d '\\n'; printf end"
    cut = api.run(command, max_output_length=20)
    assert cut["stdout"] == f"start{'中' * 5}{MARKER}{'中' * 7}end"
    whole = f"start{'中' * 100_000}end"
    assert cut["offset"] == len(whole.encode())
    assert read(api, cut)["stdout"] == api.run(command, max_output_length=0)["stdout"] == whole


def test_a_flood_keeps_its_start_its_end_and_true_offsets(api):
    flood = api.run("echo start; yes | head -c 60000000; echo end")
    assert flood["stdout"].startswith("start\n")
    assert flood["stdout"].endswith("y\nend\n")
    assert (len(flood["stdout"]), flood["offset"]) == (50_000 + len(MARKER), 60_000_010)
    kept = read(api, flood)
    assert kept["stdout_gap"]
    assert kept["stdout_start_offset"] + len(kept["stdout"]) == kept["offset"] == 60_000_010
    assert len(kept["stdout"]) <= 10 << 20


def test_ndjson_tells_a_commands_whole_life(api):
    reply = api.http.post("/v2/commands", json={"command": "echo one; echo two >&2; exit 3"}, headers=NDJSON)
    started, *printed, last = lines = [json.loads(line) for line in reply.iter_lines()]
    assert [line.pop("seq") for line in lines] == [1, 2, 3, 4]
    assert started.keys() == {"type", "session_id", "command_id"}
    assert sorted(printed, key=lambda line: line["data"]) == [
        {"type": "output", "stream": "stdout", "data": "b25lCg==", "offset": 0},
        {"type": "output", "stream": "stderr", "data": "dHdvCg==", "offset": 0},
    ]
    assert last == {"type": "exit", "status": "completed", "exit_code": 3, "stdout_offset": 4, "stderr_offset": 4}


def test_ndjson_loses_nothing_of_more_than_is_kept(api):
    received = 0
    with api.http.stream("POST", "/v1/bash/exec", json={"command": "head -c 12M /dev/zero"}, headers=NDJSON) as reply:
        for line in map(json.loads, reply.iter_lines()):
            if line["type"] == "output":
                assert line["offset"] == received
                received += len(base64.b64decode(line["data"]))
    assert received == 12 << 20


def test_hanging_up_on_a_stream_kills_a_sync_command_and_spares_an_async_one(api, sleeper):
    started = {}
    for mode in ("async", "sync"):
        with api.http.stream(
            "POST", "/v2/commands", json={"command": sleeper(), "mode": mode}, headers=NDJSON
        ) as reply:
            started[mode] = json.loads(next(reply.iter_lines()))
    assert ended(api, started["sync"])["command"]["exit_code"] == -1
    assert read(api, started["async"])["command"]["status"] == "running"
    api.post(f"/v2/commands/{started['async']['command_id']}/kill")


def test_commands_run_over_a_websocket(sandbox):
    with connect(f"{sandbox.ws_url}/v1/bash/ws", additional_headers=sandbox.headers) as socket:
        assert json.loads(socket.recv(60))["type"] == "session_id"
        socket.send(json.dumps({"type": "exec", "data": "head -1; exit 5"}))
        socket.send(json.dumps({"type": "input", "data": "hello\n"}))
        assert json.loads(socket.recv(60)) == {"type": "output", "data": "hello\n"}
        done = json.loads(socket.recv(60))
        assert (done["type"], done["data"]["exit_code"]) == ("command_done", 5)


def test_the_socket_keeps_a_character_that_is_split_or_unfinished(sandbox):
    with connect(f"{sandbox.ws_url}/v1/bash/ws", additional_headers=sandbox.headers) as socket:
        command = r"printf 'a\xc3'; sleep 0.1; printf '\xa9\xe2\x82'; printf 'b\xc3' >&2"
        socket.send(json.dumps({"type": "exec", "data": command}))
        texts = {"session_id": "", "output": "", "stderr": ""}
        while (frame := json.loads(socket.recv(60)))["type"] != "command_done":
            texts[frame["type"]] += frame["data"]
    assert (texts["output"], texts["stderr"]) == ("aé\ufffd", "b\ufffd")
