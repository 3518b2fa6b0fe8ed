"""Persistent shells through REST: /v1/shell and /v2/pty."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_for

SSE = {"Accept": "text/event-stream"}


def test_the_sdk_drives_a_session(sandbox, folder):
    sdk = sandbox.sdk.shell
    session = sdk.create_session(id="", exec_dir=folder).data
    assert session.working_dir == folder
    result = sdk.exec_command(id=session.session_id, command="printf shell-doc-ok").data
    assert (result.status, result.output, result.exit_code) == ("completed", "shell-doc-ok", 0)
    assert [(entry.command, entry.output) for entry in result.console] == [("printf shell-doc-ok", "shell-doc-ok")]

    asking = 'read -p "Name: " name; echo Hello $name'
    started = sdk.exec_command(id=session.session_id, command=asking, async_mode=True).data
    assert (started.status, started.output, started.exit_code) == ("running", None, None)
    wait_for(lambda: sdk.view(id=session.session_id).data.console[-1].output == "Name: ")
    assert sdk.list_sessions().data.sessions[session.session_id].current_command == asking
    sdk.write_to_process(id=session.session_id, input="Alice", press_enter=True)
    assert sdk.wait_for_process(id=session.session_id).data.status == "completed"
    assert sdk.view(id=session.session_id).data.output == "Name: Alice\nHello Alice"

    assert sdk.update_session(id=session.session_id, no_change_timeout=5).success
    assert sdk.get_session_stats().data.max_sessions == 64
    assert sdk.kill_process(id=session.session_id).data.status == "terminated"
    assert not sdk.cleanup_session(session.session_id).success


@pytest.mark.parametrize("operation", ["exec", "view", "wait", "write", "kill"])
def test_an_unknown_session_is_not_found(api, operation):
    reply = api.http.post(f"/v1/shell/{operation}", json={"id": "unknown", "command": "true", "input": ""})
    assert (reply.status_code, reply.json()["message"]) == (404, "Session not found")


@pytest.mark.parametrize(
    ("command", "output", "exit_code"),
    [
        ("echo out; echo err >&2; (exit 7)", "out\nerr", 7),
        ("cat > f <<'EOF'\nhello\n\tworld $x\nEOF\ncat f", "hello\n\tworld $x", 0),
        ("cat <<'EOF'\nhello\nEOF", "hello", 0),
        ('echo hi!there "!!" # a comment', "hi!there !!", 0),
        ("# only a comment", "", 0),
        ("", "", 0),
        (f"echo {'x' * 20_000}", "x" * 20_000, 0),
        ("echo 中文 🙂", "中文 🙂", 0),
        (r"printf 'a\377b'", "a\ufffdb", 0),
        (r"printf '\033[31mred\033[0m\033]0;title\007\n\n'", "red\n", 0),
        (r"printf '10%%\r50%%\r100%%\ndone'", "100%\ndone", 0),
        ("test -t 0 && test -t 1 && stty size", "24 120", 0),
        ("echo one; return 3; echo two", "one", 3),
        ("exec 3>log 9>lock 200>lock; echo ok", "ok", 0),
        ("PS1=x PROMPT_COMMAND=; unalias -a; PATH=/nowhere; IFS=0; echo ok", "ok", 0),
        ("printf() { :; }; alias printf=false; echo ok", "ok", 0),
        ("source ~/.bashrc; set -o vi; echo ok", "ok", 0),
        ("stty raw -echo; echo ok", "ok", 0),
        ("rmdir $PWD", "", 0),
        ("cat /proc/self/oom_score_adj", "1000", 0),
        ("python3 -c 'import os; os.kill(0, 2)' 2>/dev/null; echo never", "", 130),
        (r"stty raw -echo; printf '\033[6n'; read -d R; stty sane; echo ${REPLY:1}", "[1;1", 0),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_a_model_types_completes_and_the_next_command_works(shell, command, output, exit_code):
    assert shell.output(command, exit_code) == output
    assert shell.output("echo next") == "next"


@pytest.mark.parametrize("command", ["echo 'unclosed", "if true; then", "echo )", "ls |", "echo ${", "echo ${x:?}"])
def test_broken_syntax_fails_at_once_and_loses_nothing(shell, command):
    shell.output("kept=yes")
    result = shell.exec(command)
    assert result["status"] == "completed"
    assert result["exit_code"] != 0
    assert "bash: " in result["output"]
    assert shell.output("echo $kept") == "yes"


def test_state_carries_over(shell, folder):
    shell.output("mkdir sub; cd sub; a=1; declare b=2; f() { echo $a$b; }; alias g=f; false", 1)
    assert shell.output("echo $?; g; pwd") == f"1\n12\n{folder}/sub"
    assert shell.api.get(shell.v2)["working_dir"] == f"{folder}/sub"


def test_tracing_shows_only_the_users_commands(shell):
    shell.output("set -x")
    assert shell.output("echo a") == "+++ echo a\na"
    shell.output("set +x -v")
    assert shell.output("echo a\n") == "echo a\na"


def test_exit_answers_and_the_next_command_gets_a_new_shell(shell, folder):
    shell.output("lost=yes")
    reply = shell.api.http.post("/v1/shell/exec", json={"id": shell.id, "command": "echo x; exit 4"}).json()
    assert (reply["data"]["status"], reply["data"]["output"], reply["data"]["exit_code"]) == ("completed", "x", 4)
    assert "The shell ended" in reply["hint"]
    assert shell.output('echo "$lost$PWD"') == folder
    assert shell.output("exec echo replaced") == "replaced"
    assert shell.output("kill -KILL $$", 137) == ""


def test_strict_mode_ends_the_shell_only_where_a_script_would_end(shell):
    shell.output("set -euo pipefail; kept=yes")
    shell.output("ls")
    shell.output("test -e missing && echo found", 1)
    assert shell.output("echo $kept") == "yes"
    assert shell.output("echo before; false; echo after", 1) == "before"
    assert shell.output("echo ${kept-gone}") == "gone"


@pytest.mark.parametrize("command", ["exec bash", "bash", "exec $SHELL -l", "sh"])
def test_another_shell_takes_the_next_command(shell, command):
    shell.output("export passed=yes; private=yes")
    assert shell.exec(command)["status"] == "completed"
    assert shell.output("echo $passed ${private-no}") == "yes no"
    assert shell.exec("sleep 600", hard_timeout=0.2)["status"] == "hard_timeout"
    assert shell.exec("exit")["status"] == "completed"
    assert shell.output("echo ${private-no}") == ("no" if command.startswith("exec") else "yes")


def test_redirecting_the_shell_itself_does_not_hide_the_end(shell, folder):
    assert shell.output("exec >log 2>&1") == shell.output("echo hidden") == ""
    assert "hidden" in shell.api.run(f"cat {folder}/log")["stdout"]
    assert shell.exec("kept=yes; sleep 600", hard_timeout=0.5)["status"] == "hard_timeout"
    shell.exec("sh -c 'touch started; exec sleep 600'", async_mode=True)
    wait_for(lambda: shell.api.run(f"test -e {folder}/started")["exit_code"] == 0)
    shell.call("write", input="\x03", press_enter=False)
    assert shell.finished()["exit_code"] == 130
    assert shell.output("echo $kept >&0") == "yes"


def test_git_opens_no_pager(shell):
    commits = "for i in $(seq 30); do git -c user.name=a -c user.email=a@b commit -q --allow-empty -m c$i; done"
    shell.output(f"git init -q -b main; {commits}")
    assert shell.output("git log --format=%s").splitlines() == [f"c{n}" for n in range(30, 0, -1)]


def test_a_background_job_returns_at_once_and_outlives_the_shell(shell, folder):
    job = "until [ -e go ]; do sleep 0.02; done; seq 100000 && touch survived"
    assert shell.output(f"({job}) &") == shell.output("exit") == ""
    shell.api.run("touch go", cwd=folder)
    wait_for(lambda: shell.api.run("test -e survived", cwd=folder)["exit_code"] == 0)


def test_timeout_and_silence_end_only_the_wait(shell):
    assert shell.exec("read x; echo got $x", timeout=0.1)["status"] == "running"
    shell.call("write", input="one", press_enter=True)
    assert shell.finished()["output"].endswith("got one")

    silent = shell.exec("echo asking; cat", no_change_timeout=1)
    assert (silent["status"], silent["output"], silent["exit_code"]) == ("no_change_timeout", "asking", None)
    assert shell.call("wait", seconds=0.1)["status"] == "running"
    queued = shell.api.http.post("/v1/shell/exec", json={"id": shell.id, "command": "echo after", "timeout": 0.1})
    assert "queued behind" in queued.json()["hint"]
    shell.call("write", input="\x03", press_enter=False)
    assert shell.finished()["output"] == "after"


@pytest.mark.parametrize(
    "template",
    [
        "sh -c '{0} | cat'",
        "sh -c 'trap \"\" INT TERM; {0}'",
        "sh -c 'trap \"exit 1\" INT; {0}'",
        "for i in 1 2 3; do {0}; done",
        "(setsid {0} &); {0} & wait",
        "x=$({0})",
        "trap '' INT; {0}",
        "while :; do :; done",
        "read x",
    ],
)
def test_hard_timeout_stops_all_of_the_command_and_nothing_else(shell, sleeper, template):
    earlier, doomed = sleeper(), sleeper()
    shell.output(f"kept=yes; {earlier} &")
    result = shell.exec(f"echo so far; {template.format(doomed)}; touch continued", hard_timeout=0.5)
    assert (result["status"], result["output"], result["exit_code"]) == ("hard_timeout", "so far", None)
    wait_for(lambda: not shell.api.is_running(doomed))
    assert shell.output("echo $kept; ls") == "yes"
    assert shell.api.is_running(earlier)


def test_closing_hangs_up_on_jobs_but_respects_nohup(shell, sleeper):
    job, front, protected = sleeper(), sleeper(), sleeper()
    shell.exec(f"{job} & nohup {protected} >/dev/null 2>&1 & {front}", async_mode=True)
    wait_for(lambda: all(map(shell.api.is_running, (job, front, protected))))
    assert shell.api.post(f"{shell.v2}/signal") == {"status": "terminated", "exit_code": None, "returncode": None}
    wait_for(lambda: not shell.api.is_running(job) and not shell.api.is_running(front))
    assert shell.api.run(f"pkill -xf '{protected}'")["exit_code"] == 0
    assert shell.api.http.get(shell.v2).status_code == 404


def test_commands_sent_together_run_in_turn(shell):
    with ThreadPoolExecutor(5) as pool:
        results = list(pool.map(lambda n: shell.exec(f"echo {n}; sleep 0.05; echo {n}; (exit {n})"), range(5)))
    assert [(result["output"], result["exit_code"]) for result in results] == [(f"{n}\n{n}", n) for n in range(5)]


def test_commands_in_quick_succession_keep_their_own_output(shell):
    for number in range(120):
        assert shell.output(f"printf {number}") == str(number)
    assert [entry["output"] for entry in shell.call("view")["console"]] == [str(n) for n in range(20, 120)]


def test_long_output_keeps_its_start_and_end_unless_all_is_wanted(shell):
    whole = "".join(f"{n}\n" for n in range(1, 100_001))
    cut = shell.output("seq 100000")
    assert cut == f"{whole[:15_000]}\n[... Observation truncated due to length ...]\n{whole[-15_000:-1]}"
    assert shell.exec("seq 100000", truncate=False)["output"] == whole[:-1]


def test_exec_dir_moves_the_shell_and_strict_refuses_a_missing_one(shell, folder):
    shell.output('mkdir "it\'s"; ln -s "it\'s" link')
    assert shell.exec("pwd", exec_dir=f"{folder}/link", preserve_symlinks=True)["output"] == f"{folder}/link"
    assert shell.exec("pwd", exec_dir=f"{folder}/link")["output"] == f"{folder}/it's"
    assert shell.exec("pwd", exec_dir="/nowhere")["output"] == f"{folder}/it's"
    refused = shell.exec("touch ran", exec_dir="/nowhere", strict=True)
    assert (refused["status"], refused["exit_code"], shell.output("ls")) == ("terminated", 1, "")


def test_input_at_the_prompt_is_a_command(shell):
    shell.call("write", input="echo written", press_enter=True)
    assert shell.finished()["output"] == "written"
    shell.api.post(f"{shell.v2}/input", input="echo typed; false", press_enter=True)
    typed = shell.finished()
    assert (typed["command"], typed["output"], typed["exit_code"]) == ("echo typed; false", "typed", 1)
    shell.api.post(f"{shell.v2}/input", input="echo half a li")
    assert shell.output("echo whole") == "whole"


def test_a_command_is_never_typed_into_another_program(shell):
    shell.api.post(f"{shell.v2}/input", input="cat > swallowed", press_enter=True)
    assert shell.exec("wc -c < swallowed", timeout=0.2)["status"] == "running"
    wait_for(lambda: shell.api.is_running("cat"))
    shell.api.post(f"{shell.v2}/input", input="\x04")
    assert shell.finished()["output"] == "0"


def test_a_full_screen_program_is_seen_as_its_screen(shell):
    shell.exec("echo first line > note; vim -u NONE note", async_mode=True)
    wait_for(lambda: shell.api.get(f"{shell.v2}/screen")["output"].startswith("first line\n~"))
    shell.api.post(f"{shell.v2}/input", input="A, edited\x1b:wq", press_enter=True)
    assert shell.finished()["exit_code"] == 0
    assert shell.output("cat note") == "first line, edited"


def test_events_arrive_as_they_are_printed(shell):
    request = {"id": shell.id, "command": "printf 'Name: '; read -s x; echo $x"}
    with shell.api.http.stream("POST", "/v1/shell/exec", json=request, headers=SSE) as reply:
        events = (json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:"))
        assert next(events) == {"output": "Name: "}
        shell.call("write", input="Ada")
        *printed, last = events
    assert "".join(event["output"] for event in printed).endswith("Ada\n")
    assert (last["end"], last["message"], last["exit_code"]) == (True, "No more output", 0)
    assert "Ada" in shell.api.http.post("/v1/shell/view", json={"id": shell.id}, headers=SSE).text


def test_v2_refuses_a_second_command_and_stops_a_silent_one(shell):
    api = shell.api
    assert api.post(f"{shell.v2}/exec", command="read -p 'Name: ' x", **{"async": True})["status"] == "running"
    wait_for(lambda: api.get(f"{shell.v2}/screen")["output"] == "Name: ")
    busy = api.http.post(f"{shell.v2}/exec", json={"command": "true"})
    assert (busy.status_code, busy.json()["message"]) == (400, "Session already has a running command")
    api.post(f"{shell.v2}/input", input="kept", press_enter=True)
    shell.finished()

    api.call("PATCH", shell.v2, json={"cols": 90, "rows": 30, "no_change_timeout": 1})
    silent = api.post(f"{shell.v2}/exec", command="stty size; sleep 600")
    assert (silent["status"], silent["output"], silent["exit_code"]) == ("no_change_timeout", "30 90", None)
    assert api.post(f"{shell.v2}/exec", command="echo $x", no_change_timeout=60)["output"] == "kept"
    screen = api.get(f"{shell.v2}/screen")
    assert (screen["command"], screen["output"], screen["exit_code"]) == (None, "kept", 0)
    assert shell.id in api.get("/v2/pty/sessions")["sessions"]


@pytest.mark.parametrize("fields", [{"env": {"A": "b"}}, {"cols": 80}, {"cols": 0, "rows": 0}, {"cwd": "/nowhere"}])
def test_v2_refuses_a_bad_terminal(api, fields):
    assert api.http.post("/v2/pty/sessions", json=fields).status_code == 400
