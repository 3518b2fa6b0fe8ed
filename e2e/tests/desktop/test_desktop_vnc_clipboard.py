"""A paste through the VNC page gives what was copied last, on the person's computer or on the desktop."""

import pytest
from playwright.sync_api import expect

from harness import wait_for

TIMEOUT = 30_000


@pytest.fixture
def person(person, desktop, witness):
    person.open(desktop)
    return person


def test_each_paste_key_gives_the_persons_own_text(desktop, witness, person):
    keyboard, expected = person.page.keyboard, ""
    for name, paste in {
        "Ctrl+V": lambda: keyboard.press("Control+v"),
        "Shift+Insert": lambda: keyboard.press("Shift+Insert"),
        "Ctrl+М": lambda: person.press("м", "KeyV", modifiers=person.CONTROL, windowsVirtualKeyCode=86),
        "Caps Lock": lambda: person.press("V", "KeyV", modifiers=person.CONTROL, windowsVirtualKeyCode=86),
        "Cmd+V": lambda: person.press("v", "KeyV", modifiers=person.META, commands=["paste"]),
        "a menu": lambda: person.press("Unidentified", "", commands=["paste"]),
    }.items():
        person.copy_elsewhere(f"by {name} é\n")
        paste()
        expected += f"by {name} é\n"
        witness.expect(text=expected)


def test_cmd_v_pastes_into_a_terminal(desktop, person):
    desktop.tool("desktop_launch_app", appName="terminal")
    wait_for(lambda: len(desktop.get("windows")["windows"]) == 2)
    person.copy_elsewhere("echo é >/tmp/pasted")
    person.press("v", "KeyV", modifiers=person.META, commands=["paste"])
    wait_for(lambda: person.page.keyboard.press("Enter") or desktop.sandbox.read("/tmp/pasted") == "é\n".encode())
    person.page.keyboard.press("Control+d")
    wait_for(lambda: len(desktop.get("windows")["windows"]) == 1)


def test_a_cut_is_pasted_on_either_side_until_something_newer_is_copied(desktop, witness, person):
    person.copy_elsewhere("secret")
    keyboard = person.page.keyboard
    person.type("ход")
    for key, code in [("ф", "KeyA"), ("ч", "KeyX"), ("м", "KeyV"), ("м", "KeyV")]:
        person.press(key, code, modifiers=person.CONTROL, windowsVirtualKeyCode=ord(code[-1]))
    witness.expect(text="ходход")
    wait_for(lambda: person.paste_elsewhere() == "ход", "the cut to reach the person's clipboard")
    person.copy_elsewhere(" newer")
    keyboard.press("Control+v")
    witness.expect(text="ходход newer")


def test_the_agents_copy_is_pasted_and_neither_side_gets_the_others_unasked(desktop, witness, person, artifacts):
    page = person.page
    person.copy_elsewhere("secret")
    desktop.act("SET_CLIPBOARD", text="agent 你好")
    expect(page.locator("#clipboard-text")).to_have_value("agent 你好", timeout=TIMEOUT)
    page.keyboard.press("Control+v")
    witness.expect(text="agent 你好")
    assert person.paste_elsewhere() == "secret"

    # After the person has been away, the page cannot know which is newer.
    for answer, text in [("The desktop's clipboard", "agent 你好"), ("My own clipboard", "agent 你好secret")]:
        person.copy_elsewhere("secret")
        page.keyboard.press("Control+v")
        expect(page.get_by_role("dialog")).to_be_visible(timeout=TIMEOUT)
        page.screenshot(path=artifacts / "vnc-question.png")
        assert desktop.get("clipboard")["text"] == "agent 你好"
        page.get_by_role("button", name=answer).click()
        witness.expect(text=f"agent 你好{text}")

    # Typing by pasting is no copy.
    desktop.act("TYPING", text="é")
    person.copy_elsewhere("mine")
    page.keyboard.press("Control+v")
    witness.expect(text="agent 你好agent 你好secretémine")


def test_a_paste_that_cannot_be_made_says_why_and_gives_no_older_text(desktop, witness, person):
    page, largest = person.page, "é" * 1000 + "\n" * 1000 + "x" * ((1 << 20) - 3000)
    person.copy_elsewhere("old")
    page.keyboard.press("Control+v")
    witness.expect(text="old")

    person.copy_elsewhere(largest + "x")
    page.keyboard.press("Control+v")
    expect(page.get_by_role("alert")).to_contain_text("1,048,577 bytes, and the limit is 1 MiB", timeout=TIMEOUT)
    # This browser does not paste on that key, and a page may not read the clipboard otherwise.
    page.keyboard.press("Meta+v")
    expect(page.get_by_role("alert")).to_contain_text("did not let this page read your clipboard", timeout=TIMEOUT)
    page.keyboard.press("!")
    witness.expect(text="old!")

    # The button takes no text, which spares the application a layout of this much.
    desktop.act("NODE_FOCUS", node_id=desktop.get("accessibility/nodes", name="Save")["nodes"][0]["node_id"])
    witness.expect(focus="Save")
    person.copy_elsewhere(largest)
    page.keyboard.press("Control+v")
    wait_for(lambda: desktop.get("clipboard")["text"] == largest)


def test_a_paste_that_a_click_overtakes_is_dropped(witness, person):
    person.page.evaluate("""() => {
        const clipboardData = new DataTransfer();
        clipboardData.setData("text/plain", "password");
        document.getElementById("keys").dispatchEvent(new ClipboardEvent("paste", {clipboardData}));
        document.getElementById("screen").dispatchEvent(new PointerEvent("pointerdown"));
    }""")
    expect(person.page.get_by_role("alert")).to_contain_text("Paste again", timeout=TIMEOUT)
    person.page.keyboard.press("!")
    witness.expect(text="!", keys=["shift+exclam"])


def test_the_panel_shows_and_sets_the_desktops_clipboard(desktop, person, artifacts):
    page = person.page
    desktop.act("SET_CLIPBOARD", text="from the desktop 你好")
    field = page.locator("#clipboard-text")
    expect(field).to_have_value("from the desktop 你好", timeout=TIMEOUT)
    page.mouse.move(3, 450)
    page.get_by_role("button", name="Clipboard").click()
    field.fill("from the viewer é")
    page.screenshot(path=artifacts / "vnc-clipboard.png")
    wait_for(lambda: desktop.get("clipboard")["text"] == "from the viewer é")
