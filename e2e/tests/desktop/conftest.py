"""A desktop to act on, an application on it that tells what it has received, and a person who views it."""

import io
import json
import shlex
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from PIL import Image

from harness import wait_for

WITNESS = Path(__file__).with_name("witness.py").read_text()


class Desktop:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.http = sandbox.http

    def get(self, route, **query):
        answer = self.http.get(f"/v2/computer/{route}", params=query)
        assert answer.status_code == 200, answer.text
        return answer.json()["data"]

    def attempt(self, action_type, **fields):
        return self.http.post("/v2/computer/actions", json={"action_type": action_type, **fields})

    def act(self, action_type, **fields):
        answer = self.attempt(action_type, **fields)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def mcp(self, method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        answer = self.http.post("/mcp", json=request, headers={"Accept": "application/json, text/event-stream"})
        return answer.json()["result"]

    def attempt_tool(self, name, **arguments):
        return self.mcp("tools/call", name=name, arguments=arguments)

    def tool(self, name, **arguments):
        result = self.attempt_tool(name, **arguments)
        assert not result.get("isError"), result
        return result["content"][0]["text"]

    def screenshot(self):
        answer = self.http.get("/v2/computer/screenshot")
        assert answer.status_code == 200, answer.text
        return Image.open(io.BytesIO(answer.content))

    def window(self, title):
        """Waits for the window whose title holds this text."""
        return wait_for(lambda: [w for w in self.get("windows")["windows"] if title in w["title"]], title)[0]

    def ticket(self, scope="desktop"):
        return self.http.post("/tickets", json={"scope": scope, "expires_in": 300}).json()["ticket"]

    def processes(self, name):
        return self.sandbox.run(f"pgrep -x {name}", check=False).stdout.split()


class Witness:
    """The agent launches it from a desktop entry, as it would a user's application."""

    def __init__(self, desktop):
        self.desktop = desktop
        self.title = f"witness-{uuid.uuid4().hex[:8]}"
        self.path = f"/tmp/{self.title}.json"
        entry = f'[Desktop Entry]\nName=A witness\nExec=/usr/bin/python3 /tmp/witness.py "{self.title}" {self.path} %U'
        folder = "~/.local/share/applications"
        script = f"mkdir -p {folder}; echo {shlex.quote(entry)} >{folder}/{self.title}.desktop; cat >/tmp/witness.py"
        desktop.sandbox.run(script, stdin=WITNESS.encode())
        assert desktop.tool("desktop_launch_app", appName=self.title) == "Application launched"
        self.id = desktop.window(self.title)["window_id"]
        self.first = self.expect(active=True)

    def seen(self):
        return json.loads(self.desktop.sandbox.read(self.path))

    def until(self, holds):
        def look():
            seen = self.seen()
            assert holds(seen), f"{seen!r:.1500}"
            return seen

        return wait_for(look, "the application to receive it", 30)

    def expect(self, **facts):
        return self.until(lambda seen: all(seen.get(name) == value for name, value in facts.items()))

    def on_pad(self, right, down):
        x, y = self.first["pad"]
        return x + right, y + down

    def close(self):
        self.desktop.sandbox.run(f"kill {self.first['pid']}", check=False)
        wait_for(lambda: all(window["window_id"] != self.id for window in self.desktop.get("windows")["windows"]))


class Person:
    """Uses the VNC page in Chromium, with the events that a keyboard of any layout gives."""

    ALT, CONTROL, META, SHIFT = 1, 2, 4, 8

    def __init__(self, page):
        self.page = page
        self.devtools = page.context.new_cdp_session(page)
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error))

    def open(self, desktop, query=""):
        self.page.goto(f"{desktop.sandbox.url}/vnc/index.html?ticket={desktop.ticket()}{query}")
        self.page.wait_for_selector("body[data-state=connected]", state="attached")

    def at(self, x, y):
        """Where a pixel of the desktop is in the page."""
        box = self.page.locator("#screen canvas").bounding_box()
        scale = box["width"] / 1280
        return box["x"] + (x + 0.5) * scale, box["y"] + (y + 0.5) * scale

    def press(self, key, code="KeyA", **more):
        self.devtools.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": key, "code": code, **more})
        self.devtools.send("Input.dispatchKeyEvent", {"type": "keyUp", "key": key, "code": code})

    def type(self, text):
        for character in text:
            self.press(character, text=character, modifiers=self.SHIFT if character.isupper() else 0)

    def compose(self, *drafts):
        """Types with an input method, which commits the last draft."""
        for draft in drafts:
            self.press("Process", windowsVirtualKeyCode=229)
            self.devtools.send("Input.imeSetComposition", {"text": draft, "selectionStart": 0, "selectionEnd": 0})
        self.devtools.send("Input.insertText", {"text": drafts[-1]})

    def copy_elsewhere(self, text):
        """Copies in another tab, and comes back."""
        with self.page.context.new_page() as other:
            other.set_content("<textarea></textarea>")
            other.locator("textarea").evaluate("(field, text) => { field.value = text; field.select() }", text)
            other.keyboard.press("Control+c")
        # Playwright keeps every page focused.
        self.page.evaluate("dispatchEvent(new Event('blur'))")

    def paste_elsewhere(self):
        with self.page.context.new_page() as other:
            other.set_content("<textarea></textarea>")
            other.locator("textarea").press("Control+v")
            return other.locator("textarea").input_value()


@pytest.fixture(scope="package")
def person_at():
    return Person


@pytest.fixture
def person(page):
    person = Person(page)
    yield person
    assert not person.errors


@pytest.fixture(scope="package")
def desktop(make_session_sandbox):
    """A sandbox apart from the common one, whose browser would take the focus."""
    return Desktop(make_session_sandbox())


@pytest.fixture(scope="package")
def desktop_of():
    return Desktop


@pytest.fixture
def make_desktop(make_sandbox):
    return lambda **options: Desktop(make_sandbox(**options))


@pytest.fixture
def make_witness():
    with ExitStack() as cleanup:

        def make(desktop):
            witness = Witness(desktop)
            cleanup.callback(witness.close)
            return witness

        yield make


@pytest.fixture
def witness(desktop, make_witness):
    return make_witness(desktop)
