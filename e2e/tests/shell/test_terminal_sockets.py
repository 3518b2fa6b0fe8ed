"""Terminals over WebSockets, and the page that uses them."""

import json

import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosedOK, InvalidStatus
from websockets.sync.client import connect

from harness import wait_for


@pytest.fixture
def attach(sandbox):
    return lambda path: connect(sandbox.ws_url + path, additional_headers=sandbox.headers, max_size=None)


def receive(socket):
    return json.loads(socket.recv(60))


def output_until(socket, wanted):
    seen = ""
    while wanted not in seen:
        frame = receive(socket)
        assert frame["type"] == "output", frame
        seen += frame["data"]
    return seen


def send(socket, kind, data):
    socket.send(json.dumps({"type": kind, "data": data}))


def test_v1_makes_a_session_that_outlives_the_socket(api, attach):
    with attach("/v1/shell/ws") as socket:
        named, ready = receive(socket), receive(socket)
        assert (named["type"], ready["type"]) == ("session_id", "ready")
        assert output_until(socket, "$ ").startswith("\x1b[H\x1b[2J")
        send(socket, "pong", {"timestamp": 1})
        send(socket, "resize", {"cols": 77, "rows": 33})
        socket.send("stty size\n")
        assert "pong" not in output_until(socket, "33 77")
        with attach(f"/v1/shell/ws?session_id={named['data']}") as second:
            message = "Session already has an active WebSocket connection"
            assert receive(second) == {"type": "error", "data": message, "code": "conflict"}

    def restored():
        with attach(f"/v1/shell/ws?session_id={named['data']}") as socket:
            history = receive(socket)
            return history["type"] == "restore_output" and (history["data"], receive(socket)["type"])

    history, after = wait_for(restored)
    assert "33 77" in history
    assert after == "terminal_restored"
    api.call("DELETE", f"/v1/shell/sessions/{named['data']}")


def test_rest_and_the_socket_drive_one_shell(shell, attach):
    with attach(f"{shell.v2}/ws") as socket:
        assert receive(socket).items() >= {"type": "ready", "transport": "json", "resumed": False}.items()
        send(socket, "input", "a=中; echo set$?\n")
        output_until(socket, "set0")
        assert shell.output("echo $a$a") == "中中"
        seen = output_until(socket, "中中\r\n")
        assert "echo $a$a\r\n" in seen
        assert "/fd/" not in seen
        assert "7770" not in seen
        socket.send(json.dumps({"type": "ping", "timestamp": 5}))
        while (frame := receive(socket))["type"] == "output":
            pass
        assert frame == {"type": "pong", "timestamp": 5}


def test_a_durable_socket_gets_only_what_it_missed(shell, attach):
    with attach(f"{shell.v2}/ws?durable=true") as socket:
        receive(socket)
        send(socket, "input", "echo tick$((1)); read; echo tick$((2))\n")
        output_until(socket, "tick1")
    shell.api.post(f"{shell.v2}/input", input="\n")
    shell.finished()
    with attach(f"{shell.v2}/ws?durable=true") as socket:
        assert receive(socket)["resumed"]
        assert receive(socket) == {"type": "relay_resumed"}
        assert "tick1" not in output_until(socket, "tick2")
        with attach(f"{shell.v2}/ws?durable=true&restore=true") as newer:
            ready, history, restored = receive(newer), receive(newer), receive(newer)
            assert [it["type"] for it in (ready, history, restored)] == ["ready", "restore_output", "terminal_restored"]
            assert "tick1" in history["data"]
            assert [json.loads(frame) for frame in socket][-1] == {"type": "relay_replaced"}


def test_a_throwaway_terminal_passes_every_byte_and_ends_with_its_shell(api, attach):
    with attach("/v2/pty/ws?protocol=binary&cols=50&rows=10") as socket:
        ready = receive(socket)
        socket.send(b"stty size; printf '\\377'; seq 200000; exit 3\n")
        *printed, last = socket
    expected = b"10 50\r\n\xff" + b"".join(b"%d\r\n" % number for number in range(1, 200_001))
    assert expected in b"".join(printed)
    assert json.loads(last) == {"type": "exit", "exit_code": 3}
    wait_for(lambda: ready["session_id"] not in api.get("/v2/pty/sessions")["sessions"])


def test_a_throwaway_terminal_dies_with_the_socket(api, attach, sleeper):
    front = sleeper()
    with attach("/v2/pty/ws") as socket:
        send(socket, "input", front + "\n")
        wait_for(lambda: api.is_running(front))
    wait_for(lambda: not api.is_running(front))


def test_bad_sockets_are_refused(sandbox, attach):
    with attach("/v2/pty/sessions/unknown/ws") as socket:
        assert receive(socket) == {"type": "error", "data": "Session not found", "code": "session_not_found"}
        with pytest.raises(ConnectionClosedOK):
            socket.recv(60)
    with pytest.raises(InvalidStatus, match="400"):
        attach("/v2/pty/ws?durable=true")
    with pytest.raises(InvalidStatus, match="401"):
        connect(f"{sandbox.ws_url}/v1/shell/ws")


def test_the_page_works_from_its_link_and_survives_a_reload(sandbox, shell, page, artifacts):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    link = shell.api.get("/v1/shell/terminal-url", session_id=shell.id)
    assert link.startswith(f"{sandbox.url}/terminal?session_id={shell.id}&ticket=")
    shell.output("ls --color -d /bin /tmp /usr; echo from-the-$((1+1))nd-hand")
    page.goto(link)
    rows, notice = page.locator(".xterm-rows"), page.locator("#notice")
    expect(notice).to_be_hidden(timeout=60_000)
    page.keyboard.type("echo typed-$((6*7))\n")
    expect(rows).to_contain_text("typed-42", timeout=60_000)

    wide = shell.output("stty size")
    page.set_viewport_size({"width": 800, "height": 400})
    wait_for(lambda: shell.output("stty size") != wide)
    page.reload()
    expect(rows).to_contain_text("from-the-2nd-hand", timeout=60_000)
    expect(notice).to_be_hidden(timeout=60_000)
    page.keyboard.type("exit 3\n")
    expect(notice).to_contain_text("The shell ended with status 3.", timeout=60_000)
    page.screenshot(path=artifacts / "terminal.png")
    page.keyboard.press("Enter")
    expect(notice).to_be_hidden(timeout=60_000)
    assert errors == []


def test_the_page_makes_a_terminal_and_returns_to_it(sandbox, api, page):
    ticket = sandbox.http.post("/tickets", json={"scope": "terminal", "expires_in": 600}).json()["ticket"]
    page.goto(f"{sandbox.url}/terminal?ticket={ticket}")
    expect(page.locator("#notice")).to_be_hidden(timeout=60_000)
    page.keyboard.type("echo mine-$((6*7))\n")
    expect(page.locator(".xterm-rows")).to_contain_text("mine-42", timeout=60_000)
    page.reload()
    expect(page.locator(".xterm-rows")).to_contain_text("mine-42", timeout=60_000)
    api.call("DELETE", f"/v1/shell/sessions/{page.url.split('#session_id=')[1]}")
