import base64
import json
import struct

import pytest
from e2b import (
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    SandboxException,
    TimeoutException,
)

from harness.waiting import wait_for

pytestmark = pytest.mark.local_cluster

STREAM = {"content-type": "application/connect+json"}


def frame(message):
    body = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(body)) + body


def unframe(data):
    while data:
        flags, length = struct.unpack(">BI", data[:5])
        yield flags, json.loads(data[5 : 5 + length])
        data = data[5 + length :]


def is_running(box, pid):
    return box.commands.run(f"ps -o stat= -p {pid} || true").stdout.strip()[:1] not in ("", "Z")


def read_until(handle, text):
    seen = ""
    for stdout, _, pty in handle:
        seen += stdout or (pty or b"").decode(errors="replace")
        if text in seen:
            return seen
    raise AssertionError(f"{text!r} is not in {seen!r}")


def test_a_command_gives_its_streams_and_its_status(box, folder):
    assert box.is_running()
    done = box.commands.run('echo "$A $PWD"; echo é >&2', envs={"A": "x y"}, cwd=folder)
    assert (done.stdout, done.stderr, done.exit_code, done.error) == (f"x y {folder}\n", "é\n", 0, None)
    for script, expected in {"exit 7": (7, "exit status 7"), "kill -TERM $$": (-1, "signal: terminated")}.items():
        with pytest.raises(CommandExitException) as failure:
            box.commands.run(script)
        assert (failure.value.exit_code, failure.value.error) == expected


def test_output_is_never_cut(box):
    assert box.commands.run("yes 漢字 | head -n 600000").stdout == "漢字\n" * 600_000


def test_the_end_waits_for_a_child_that_holds_the_output_and_for_no_other(box):
    assert box.commands.run("(tail --pid $$ -s 0.01 -f /dev/null; echo late) & echo early").stdout == "early\nlate\n"
    child = int(box.commands.run("sleep 600 &>/dev/null & echo $!").stdout)
    assert is_running(box, child)
    box.commands.run(f"kill {child}")


def test_a_login_shell_keeps_the_path_that_it_was_given(box, folder):
    box.commands.run(f"ln -s /bin/true {folder}/git")
    assert box.commands.run("command -v git", envs={"PATH": f"{folder}:/usr/bin:/bin"}).stdout == f"{folder}/git\n"
    terminal = box.pty.create(PtySize(rows=24, cols=80), envs={"PATH": f"{folder}:/usr/bin:/bin"})
    box.pty.send_stdin(terminal.pid, b"command -v git; exit\n")
    read_until(terminal, f"{folder}/git")


def test_a_bad_start_names_its_cause(box):
    with pytest.raises(InvalidArgumentException, match="cwd '/no/such' does not exist"):
        box.commands.run("true", cwd="/no/such")
    with pytest.raises(AuthenticationException, match="alice"):
        box.commands.run("true", user="alice")
    with pytest.raises(SandboxException, match="allowRoot"):
        box.commands.run("true", user="root")
    assert box.commands.run("whoami", user="user").stdout == "gem\n"


def test_a_background_command_is_listed_followed_and_killed(box):
    first = box.commands.run("cat", background=True, stdin=True, envs={"A": "b"})
    [listed] = [process for process in box.commands.list() if process.pid == first.pid]
    assert (listed.cmd, listed.args, listed.envs, listed.cwd) == ("/bin/bash", ["-l", "-c", "cat"], {"A": "b"}, None)
    box.commands.send_stdin(first.pid, "before\n")
    read_until(first, "before")
    first.disconnect()

    followers = [box.commands.connect(first.pid) for _ in range(2)]
    box.commands.send_stdin(first.pid, "after\n")
    assert [read_until(follower, "after\n") for follower in followers] == ["after\n"] * 2
    assert box.commands.kill(first.pid)
    assert first.pid not in [process.pid for process in box.commands.list()]
    assert not box.commands.kill(first.pid)
    for follower in [*followers, box.commands.connect(first.pid)]:
        with pytest.raises(CommandExitException, match="code -1"):
            follower.wait()
    with pytest.raises(NotFoundException):
        box.commands.connect(999_999)


def test_input_is_streamed_and_closed(box):
    counter = box.commands.run("wc -c", background=True, stdin=True)
    box.commands.stream_input(counter.pid, (b"x" * 100_000 for _ in range(5)))
    box.commands.close_stdin(counter.pid)
    assert counter.wait().stdout == "500000\n"
    deaf = box.commands.run("sleep 600", background=True)
    with pytest.raises(SandboxException, match="stdin not enabled"):
        deaf.send_stdin("x")
    assert deaf.kill()


def test_the_deadline_kills_a_detached_command_but_not_its_children(box, folder):
    with pytest.raises(TimeoutException):
        box.commands.run("sleep 600", timeout=0.3)
    parent = box.commands.run(f"sleep 600 & echo $! >{folder}/child; wait", background=True, timeout=3)
    parent.disconnect()
    wait_for(lambda: not is_running(box, parent.pid), "the deadline")
    child = int(box.files.read(f"{folder}/child"))
    assert is_running(box, child)
    box.commands.run(f"kill {child}")


def test_a_terminal_takes_input_and_a_new_size(box):
    terminal = box.pty.create(PtySize(rows=24, cols=80), envs={"A": "value"})
    box.pty.send_stdin(terminal.pid, b'echo "$A $(stty size)"\n')
    read_until(terminal, "value 24 80")
    terminal.disconnect()
    box.pty.resize(terminal.pid, PtySize(rows=50, cols=132))
    again = box.pty.connect(terminal.pid)
    with pytest.raises(SandboxException, match="PTY"):
        box.commands.send_stdin(terminal.pid, "x")
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    shown = []
    assert again.wait(on_pty=shown.append).exit_code == 0
    assert b"50 132" in b"".join(shown)


def test_a_silent_stream_is_kept_alive_until_a_signal_by_tag(sandbox):
    start = frame({"process": {"cmd": "sleep", "args": ["600"]}, "tag": "napper", "unknown": 1})
    headers, data = STREAM | {"keepalive-ping-interval": "1"}, b""
    with sandbox.http.stream("POST", "/e2b/process.Process/Start", content=start, headers=headers) as reply:
        for chunk in reply.iter_bytes():
            data += chunk
            if b"keepalive" in chunk:
                signal = {"process": {"tag": "napper"}, "signal": "SIGNAL_SIGTERM"}
                sandbox.http.post("/e2b/process.Process/SendSignal", json=signal)
    (_, first), (_, second), *_, (_, end), last = unframe(data)
    assert (list(first["event"]), second, last) == (["start"], {"event": {"keepalive": {}}}, (2, {}))
    status = "signal: terminated"
    assert end["event"]["end"] == {"exitCode": -1, "exited": False, "status": status, "error": status}


def test_a_malformed_call_is_refused_in_the_protocols_own_shape(sandbox):
    def call(method, **request):
        reply = sandbox.http.post(f"/e2b/process.Process/{method}", **request)
        return reply.status_code, reply.json()["code"]

    assert call("SendInput", json={"process": {"pid": "x"}}) == (400, "invalid_argument")
    assert call("SendInput", json={"input": {"stdin": base64.b64encode(b"x").decode()}}) == (400, "invalid_argument")
    assert call("List", content=b"", headers={"content-type": "application/proto"}) == (415, "unimplemented")
    assert call("Missing", json={}) == (501, "unimplemented")
    for body in [b"", frame({})[:-1], frame({"process": {"cmd": "/no/such"}})]:
        [(flags, end)] = unframe(sandbox.http.post("/e2b/process.Process/Start", content=body, headers=STREAM).content)
        assert (flags, end["error"]["code"]) == (2, "invalid_argument")
