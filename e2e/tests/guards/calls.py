"""Calls whose whole answer matters, since a guard speaks through `hint`."""

import httpx

from harness import wait_for


def _post(box, path, **body):
    reply = box.http.post(path, json=body).raise_for_status().json()
    return {**reply["data"], "hint": reply["hint"] or ""}


def command(box, text, **fields):
    return _post(box, "/v2/commands", command=text, **fields)


def open_terminal(box):
    return _post(box, "/v1/shell/sessions/create")["session_id"]


def terminal(box, session, text, **fields):
    return _post(box, "/v1/shell/exec", id=session, command=text, **fields)


def cell(box, code, session="kernel", **fields):
    return _post(box, "/v2/code/execute", language="python", code=code, session_id=session, **fields)


def wait_for_notice(box, words):
    """The hint of the first answer that has these words."""
    return wait_for(lambda: (hint := command(box, "true")["hint"]) and words in hint and hint, f"a notice: {words}")


def call_that_is_dropped(box, text):
    """Runs a command that kills the server, whose connection may close before the answer."""
    try:
        box.http.post("/v2/commands", json={"command": text})
    except httpx.TransportError:
        return
