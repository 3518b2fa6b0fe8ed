"""The commands that work inside a sandbox."""

import os
import random
import signal
import subprocess

import httpx
import pytest

from harness import wait_for

pytestmark = pytest.mark.usefixtures("box")

NOISE = random.Random(1).randbytes(3_000_000)


def test_exec_passes_on_arguments_streams_and_the_exit_code(cli):
    assert cli.text("exec", "box", "--", "printf", "%s|", "a b", "$HOME", "-n") == "a b|$HOME|-n|"
    done = cli("exec", "-w", "/tmp", "-e", "A=é", "box", "echo $PWD; echo $A >&2; exit 7", status=7)
    assert (done.stdout, done.stderr) == (b"/tmp\n", "é\n".encode())
    assert cli("exec", "-i", "box", "cat", stdin=NOISE).stdout == NOISE
    assert cli("exec", "box", "head", "-c3", stdin=NOISE).stdout == NOISE[:3]
    assert cli("exec", "--no-stdin", "box", "cat", stdin=b"unread").stdout == b""
    assert "Cannot start nope" in cli.error("exec", "box", "nope", "argument")


def test_exec_streams_and_hands_ctrl_c_to_the_command(cli):
    script = "trap 'echo caught; exit 9' INT; read line; echo got $line; while :; do sleep 0.1; done"
    with subprocess.Popen([*cli.command, "exec", "box", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdin.write(b"one\n")
        run.stdin.flush()
        assert run.stdout.readline() == b"got one\n"
        run.send_signal(signal.SIGINT)
        assert (run.stdout.read(), run.wait()) == (b"caught\n", 9)


def test_exec_stops_quietly_when_its_reader_does(cli, box):
    command = [*cli.command, "exec", "--no-stdin", "box", "yes", "endless"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"endless\n"
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == (b"", 141)
    wait_for(lambda: box.run("pgrep -x yes", check=False).exit_code == 1)


def test_shell_is_a_real_terminal(window):
    shell = window("shell", "box")
    shell.shows("gem@")
    shell.child.send("stty size\r")
    shell.shows("30 100")
    wait_for_size = "until [ \"$(stty size)\" = '25 90' ]; do sleep 0.05; done"
    shell.child.send(f"echo waiting-$((1+1)); {wait_for_size}; echo resized-$((1+1)); cat\r")
    # Not at the prompt: readline reads the size and writes it back there, which can undo a change.
    shell.shows("waiting-2")
    shell.child.setwinsize(25, 90)
    shell.shows("resized-2")
    shell.child.sendintr()
    shell.shows("^C")
    shell.child.send("exit 5\r")
    assert shell.exit_status() == 5
    assert shell.child.getecho()
    assert b"\x1b[2J" not in shell.raw


def test_a_named_shell_can_be_left_and_joined(window):
    first = window("shell", "box", "--session", "work/1")
    first.shows("gem@")
    first.child.send("kept=42; echo set-$((1+1))\r")
    first.shows("set-2")
    first.child.sendcontrol("]")
    assert first.exit_status() == 0
    second = window("shell", "box", "--session", "work/1", "--port-forward")
    second.shows("set-2")
    second.child.send("exit $kept\r")
    assert second.exit_status() == 42


def test_exec_with_a_terminal(window):
    program = window("exec", "-it", "box", "--", "python3", "-c", "exit(int(input('code' + '? ')))")
    program.shows("code? ")
    program.child.send("6\r")
    assert program.exit_status() == 6
    assert window("exec", "-t", "box", "nope").exit_status() == 127
    assert window("exec", "-t", "box", "").exit_status() == 0


def test_keys_typed_ahead_reach_the_command(window):
    program = window("exec", "-t", "box", "--", "python3", "-c", "exit(int(input()))")
    program.child.send("6\r")
    assert program.exit_status() == 6


def test_a_folder_goes_in_and_comes_back_the_same(cli, box, tmp_path):
    source = tmp_path / "my project"
    (source / "empty").mkdir(parents=True)
    (source / "中文 -x").mkdir()
    (source / "中文 -x" / ("long" * 40)).write_bytes(NOISE)
    (source / ".hidden").touch()
    (source / "link").symlink_to("nowhere")
    (source / "run.sh").write_text("#!/bin/sh\necho ran\n")
    (source / "run.sh").chmod(0o755)
    cli("cp", source, "box:")
    assert box.run("'/home/gem/my project/run.sh'").stdout == "ran\n"

    cli("cp", "box:my project", tmp_path / "back")
    subprocess.run(["diff", "-r", "--no-dereference", source, tmp_path / "back"], check=True)
    assert os.access(tmp_path / "back/run.sh", os.X_OK)
    assert not os.access(tmp_path / "back/.hidden", os.X_OK)
    cli("cp", "box:my project", tmp_path / "back")
    assert (tmp_path / "back/my project/run.sh").exists()
    cli("cp", ".", "box:my project/empty", cwd=source / "中文 -x")
    assert box.read(f"/home/gem/my project/empty/{'long' * 40}") == NOISE


def test_a_file_is_copied_with_a_progress_bar(cli, box, window, tmp_path):
    (tmp_path / "noise").write_bytes(NOISE)
    copying = window("cp", tmp_path / "noise", "box:/tmp")
    assert copying.exit_status() == 0
    assert b"/2.86 MiB" in copying.raw
    assert box.read("/tmp/noise") == NOISE
    (tmp_path / "old").write_text("old")
    assert cli("cp", "box:/tmp/noise", tmp_path / "old").stderr == b""
    assert (tmp_path / "old").read_bytes() == NOISE

    assert "does not exist in the sandbox" in cli.error("cp", "box:missing", tmp_path)
    assert "Permission denied" in cli.error("cp", tmp_path / "noise", "box:/usr")
    assert "does not exist" in cli.error("cp", tmp_path / "noise", "box:nowhere/")
    assert "No such file" in cli.error("cp", "box:/tmp/noise", tmp_path / "nowhere/noise")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["noise", "old"]


def test_a_port_is_forwarded_when_the_url_does_not_answer(cli, closed_port):
    # Only the calls to the ingress heed this variable.
    env = {"http_proxy": f"http://127.0.0.1:{closed_port}", "no_proxy": "", "NO_PROXY": ""}
    env["HTTP_PROXY"] = env["http_proxy"]
    assert cli("exec", "box", "cat", stdin=NOISE, env=env).stdout == NOISE
    assert "this command forwards a port instead" in cli.text("doctor", env=env)
    assert "no port can be forwarded" in cli.error("exec", "--system-namespace", "default", "box", "true", env=env)


def test_open_starts_the_browser_with_a_ticket_and_never_the_key(cli, box, tmp_path):
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\nprintf %s "$1" > {tmp_path}/link.part && mv {tmp_path}/link.part {tmp_path}/link\n')
    browser.chmod(0o755)
    link = cli.text("open", "box", "desktop", env={"BROWSER": str(browser)})
    wait_for((tmp_path / "link").exists)
    assert (tmp_path / "link").read_text() == link
    assert link.startswith(f"{box.host_url}/vnc/index.html?ticket=")
    assert box.key not in link
    ticket = link.split("ticket=")[1]
    assert httpx.get(f"{box.url}/v1/sandbox?ticket={ticket}", trust_env=False).status_code in (401, 403)
    for page, path in [("vscode", "/code-server/"), ("jupyter", "/jupyter/lab")]:
        assert cli.text("open", "box", page, "--print").startswith(f"{box.host_url}{path}?ticket=")


@pytest.mark.parametrize("way", [[], ["--port-forward"]], ids=["direct", "forwarded"])
def test_opened_links_work_in_a_browser(cli, box, page, way):
    server = box.start(
        "mkdir -p /tmp/site; cd /tmp/site; echo previewed > index.html; exec python3 -m http.server 3111"
    )
    wait_for(lambda: box.run("curl -s 127.0.0.1:3111").stdout)
    for what, text in [(["terminal"], "gem@"), (["--port", "3111"], "previewed"), ([], "Terminal")]:
        with subprocess.Popen([*cli.command, "open", "box", "--print", *what, *way], stdout=subprocess.PIPE) as opening:
            try:
                page.goto(opening.stdout.readline().decode())
                page.get_by_text(text).first.wait_for()
            finally:
                if way:
                    opening.send_signal(signal.SIGINT)
        assert opening.returncode == 0
    box.run(f"kill {server}")
