"""The agent as a program: its flags, its life as the first process, and what it needs of an image."""

import http.client
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import wait_for
from harness.standalone import StandaloneSandbox
from tests.mcp_calls import call_tool
from tests.server.local_agent import AGENT, KEY, LocalAgent, run


def test_orphans_are_reaped(sandbox):
    run(sandbox.http, "for i in $(seq 200); do (sleep 0.0731 &); done")
    adopted = "ps -o stat=,args= --ppid 1"
    wait_for(lambda: not re.search(r"^Z|sleep 0.0731", sandbox.run(adopted).stdout, re.MULTILINE), timeout=20)


def test_commands_start_with_no_signal_blocked(sandbox):
    assert run(sandbox.http, "exec grep SigBlk /proc/self/status").split() == ["SigBlk:", "0" * 16]


def test_with_no_key_it_makes_one_and_prints_it(start_agent):
    agent = start_agent(key=None)
    [key] = re.findall(r"^SANDBOX_API_KEY=(\S+)$", agent.output(), re.MULTILINE)
    assert agent.anonymous.get("/auth").status_code == 401
    assert agent.anonymous.get("/auth", params={"api_key": key}).status_code == 200


def test_aio_api_key_serves_too_and_is_erased_even_for_root(start_agent):
    agent = start_agent(key=None, AIO_API_KEY=f"{KEY}\n")
    assert KEY not in run(agent.http, f"env; cat /proc/$PPID/environ /proc/{agent.process.pid}/environ")


def test_no_auth_leaves_it_open(start_agent):
    agent = start_agent("--no-auth", key=None)
    assert run(agent.anonymous, "echo open") == "open\n"
    assert agent.anonymous.get(f"/t/{agent.ticket()}/auth").status_code == 200


@pytest.mark.parametrize(
    ("flags", "env", "reason"),
    [
        (["--no-auth"], {"SANDBOX_API_KEY": "k"}, "--no-auth contradicts"),
        (["--no-auth"], {"SANDYARD_POD_UID": "u"}, "--no-auth cannot"),
        ([], {"SANDYARD_POD_UID": "u"}, "needs SANDYARD_CONTROLLER_KEY"),
        ([], {"JWT_PUBLIC_KEY": "nonsense"}, "JWT_PUBLIC_KEY is not an RSA public key"),
        ([], {}, "cannot listen on port"),
    ],
)
def test_a_start_that_cannot_work_says_why(flags, env, reason):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [AGENT, "--host", "127.0.0.1", "--port", str(taken.getsockname()[1]), *flags]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=30, check=False)
    assert done.returncode == 1
    assert reason in done.stderr


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly(start_agent, stop):
    agent = start_agent()
    agent.http.post("/v1/bash/exec", json={"command": "echo $$ >pid; exec sleep 600", "async_mode": True})
    pid = wait_for(lambda: run(agent.http, "cat pid").strip())
    agent.process.send_signal(stop)
    assert agent.process.wait(30) == 0
    assert list(agent.temporary.iterdir()) == []
    wait_for(lambda: not Path(f"/proc/{pid}/cwd").exists(), "the command to end", timeout=10)


def test_a_server_that_is_killed_is_replaced_with_the_key_that_it_made_and_its_port(start_agent):
    agent = start_agent(key=None)
    [key] = re.findall(r"^SANDBOX_API_KEY=(\S+)$", agent.output(), re.MULTILINE)
    os.kill(int(run(agent.client(Authorization=f"Bearer {key}"), "echo $PPID")), signal.SIGKILL)
    [restart] = wait_for(lambda: agent.log("restarted"))
    assert "SIGKILL" in restart["cause"]
    assert run(agent.client(Authorization=f"Bearer {key}"), "echo back") == "back\n"


def test_a_default_user_that_cannot_work_stops_the_start():
    command = [AGENT, "--host", "127.0.0.1", "--port", "0"]
    done = subprocess.run(
        command, env={"AIO_DEFAULT_USER": "nobody-here"}, capture_output=True, timeout=30, check=False
    )
    assert (done.returncode, b"AIO_DEFAULT_USER is unusable: no such user" in done.stderr) == (1, True)


@pytest.mark.local_cluster
def test_it_installs_itself_and_serves_in_an_empty_root(tmp_path):
    root = tmp_path / "root"
    for _ in range(2):
        subprocess.run([AGENT, "install", root], check=True)
    modes = {path.name: path.stat().st_mode & 0o777 for path in root.iterdir()}
    assert modes == {"sandyard-agent": 0o755, "resolv.conf": 0o644}
    program = ["/usr/sbin/chroot", "--userspec=1000:1000", root, "/sandyard-agent"]
    agent = LocalAgent(tmp_path, {"SANDBOX_API_KEY": KEY}, program=program)
    try:
        assert agent.http.get("/v1/sandbox").json()["detail"]["runtime"] == {"python": [], "nodejs": []}
        assert agent.http.get("/v1/capabilities").json()["data"]["exec"]["bash"] is False
        # Every container has these, whatever its image.
        (root / "dev").mkdir()
        subprocess.run(["cp", "-a", "/dev/null", "/dev/random", "/dev/urandom", root / "dev"], check=True)
        for reply in (
            agent.http.get("/v1/sandbox/packages/python"),
            agent.http.post("/v2/commands", json={"command": ":"}),
        ):
            assert reply.status_code == 503
            assert reply.json()["hint"]
        assert "Python: not installed" in call_tool(agent.http, "sandbox_get_context")[1]
    finally:
        assert agent.stop() == 0


def test_install_names_the_place_that_it_cannot_write(tmp_path):
    (tmp_path / "file").touch()
    done = subprocess.run([AGENT, "install", tmp_path / "file"], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert f"cannot write {tmp_path}/file/sandyard-agent" in done.stderr


@pytest.mark.local_cluster
def test_a_new_home_is_seeded_once_and_nothing_is_overwritten(tmp_path):
    (tmp_path / ".profile").write_text("# mine\n")
    os.chown(tmp_path, 1000, 1000)

    def start_on_the_volume():
        StandaloneSandbox(AGENT, image="sandbox-slim", options=["--mount", f"{tmp_path}:/home/gem"]).close()

    start_on_the_volume()
    assert (tmp_path / ".profile").read_text() == "# mine\n"
    (tmp_path / ".bashrc").unlink()
    start_on_the_volume()
    assert not (tmp_path / ".bashrc").exists()


def test_too_many_headers_are_refused(agent):
    host, port = agent.address.split(":")
    with socket.create_connection((host, int(port)), timeout=10) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\n" + b"".join(b"x-%d: y\r\n" % n for n in range(200)) + b"\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 431")


@pytest.mark.parametrize(
    ("path", "key", "size", "status"),
    [("/v2/commands", "wrong", 5 << 20, 401), ("/no-such", KEY, 5 << 20, 404), ("/v2/commands", KEY, 129 << 20, 413)],
)
def test_a_refusal_reaches_a_client_that_is_still_sending_and_leaves_its_connection_usable(
    agent, path, key, size, status
):
    connection = http.client.HTTPConnection(agent.address, timeout=30)
    connection.request("POST", path, bytes(size), {"x-api-key": key})
    refusal = connection.getresponse()
    assert (refusal.status, b'"success":false' in refusal.read()) == (status, True)
    connection.request("GET", "/health")
    assert connection.getresponse().status == 200
    connection.close()


def test_a_success_that_ignores_the_body_leaves_its_connection_usable(agent):
    connection = http.client.HTTPConnection(agent.address, timeout=30)
    for _ in range(50):
        connection.request("GET", "/health", headers={"content-length": "2"})
        answer = connection.getresponse()
        assert (answer.status, bool(answer.read()), answer.will_close) == (200, True, False)
        connection.send(b"{}")
    connection.close()
