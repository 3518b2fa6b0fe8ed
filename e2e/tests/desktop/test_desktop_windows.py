"""Windows, screenshots and launching."""

import base64
import io
import json

import pytest
from PIL import Image, ImageChops

from harness import wait_for


def listed(desktop, **arguments):
    return {window["windowId"]: window for window in json.loads(desktop.tool("desktop_get_windows", **arguments))}


def change(desktop, verb, window_id, **size):
    return json.loads(desktop.tool(f"desktop_{verb}_window", windowId=window_id, **size))


def test_all_sixteen_tools_are_listed(desktop):
    names = {tool["name"] for tool in desktop.mcp("tools/list")["tools"]}
    assert len({name for name in names if name.startswith("desktop_")}) == 16
    assert {"browser_gui_screenshot", "browser_gui_execute_action"} <= names


def test_keys_follow_the_window_that_was_switched_to(desktop, witness, make_witness):
    other = make_witness(desktop)
    assert change(desktop, "switch", witness.id) == {"success": True}
    desktop.act("TYPING", text="first")
    desktop.act("WINDOW_ACTIVATE", window_id=int(other.id))
    desktop.act("TYPING", text="second")
    witness.expect(text="first")
    other.expect(text="second")


def test_a_window_is_minimized_maximized_and_resized(desktop, witness):
    expected = {"windowId": witness.id, "appClass": "Witness.py", "title": witness.title, "isMinimized": False}
    assert listed(desktop)[witness.id] == expected
    window = desktop.window(witness.title)
    x, y = witness.first["pad"]
    assert window["process_id"] == witness.first["pid"]
    assert window["bounds"] == {"x": x, "y": y, "width": 600, "height": 500}

    assert change(desktop, "minimize", witness.id) == {"success": True}
    assert witness.id not in listed(desktop)
    assert listed(desktop, includeMinimized=True)[witness.id]["isMinimized"]
    witness.until(lambda seen: "iconified" in seen["states"])

    assert change(desktop, "maximize", witness.id) == {"success": True}
    witness.until(lambda seen: seen["size"][0] == 1280 and seen["active"])
    assert change(desktop, "resize", witness.id, width=700.0, height=450) == {"success": True}
    witness.expect(size=[700, 450])

    desktop.act("WINDOW_MINIMIZE", window_id=witness.id)
    assert desktop.window(witness.title)["minimized"]


@pytest.mark.parametrize("window_id", ["12", "", "-1; id"])
def test_an_unknown_window_is_no_success(desktop, window_id):
    for verb, size in [("switch", {}), ("resize", {"width": 10, "height": 10})]:
        result = desktop.attempt_tool(f"desktop_{verb}_window", windowId=window_id, **size)
        assert (result["isError"], json.loads(result["content"][0]["text"])["success"]) == (True, False)


def test_a_screenshot_has_the_screens_pixels_and_the_pointer(desktop, witness, artifacts):
    x, y = witness.on_pad(100, 100)
    desktop.act("MOVE_TO", x=x, y=y)

    def differs_from_imagemagick_only_at_the_pointer():
        theirs = Image.open(io.BytesIO(desktop.sandbox.capture("DISPLAY=:99 import -window root bmp:-")))
        box = ImageChops.difference(desktop.screenshot(), theirs.convert("RGB")).getbbox()
        assert box
        assert all(abs(side - near) < 32 for side, near in zip(box, [x, y, x, y], strict=True)), box
        return True

    wait_for(differs_from_imagemagick_only_at_the_pointer)
    desktop.screenshot().save(artifacts / "desktop-window.png")
    headers = desktop.http.get("/v2/computer/screenshot").headers
    assert (headers["x-image-width"], headers["x-screen-height"]) == ("1280", "1024")

    [part] = desktop.attempt_tool("desktop_screenshot")["content"]
    action = {"action_type": "MOVE_TO", "x": 1279, "y": 1023}
    after = desktop.http.post("/v2/computer/actions?include_screenshot=true", json=action).json()
    assert part["mimeType"] == "image/png"
    for encoded in [part["data"], after["screenshot"]]:
        assert Image.open(io.BytesIO(base64.b64decode(encoded))).size == (1280, 1024)


def test_the_panel_opens_a_terminal_that_takes_any_script(desktop, artifacts):
    desktop.act("CLICK", x=65, y=1004)
    desktop.window("gem@")
    text = "你好 Привет 🙂 春眠不觉晓处处闻啼鸟夜来风雨声"
    desktop.tool("desktop_keyboard_type", text=f"echo '{text}' | tee /tmp/from-terminal\n", delay=1)
    wait_for(lambda: desktop.sandbox.read("/tmp/from-terminal").decode() == text + "\n")
    desktop.screenshot().save(artifacts / "desktop-terminal.png")
    desktop.act("HOTKEY", keys=["ctrl", "d"])
    wait_for(lambda: not desktop.processes("lxterminal"))


def test_a_launch_that_cannot_work_says_why(desktop):
    for name, program in [("gone", "no-such-program"), ("unreadable", '"open')]:
        entry = f"[Desktop Entry]\r\nExec={program}\r\n"
        desktop.sandbox.write(f"/home/gem/.local/share/applications/{name}.desktop", entry)
    for name, cause in [("nothing; id", "lxterminal"), ("gone", "no-such-program"), ("unreadable.desktop", "Exec")]:
        result = desktop.attempt_tool("desktop_launch_app", appName=name)
        assert result["isError"]
        assert cause in result["content"][0]["text"]
    refused = desktop.sandbox.run("desktop-open entry nothing", check=False)
    assert (refused.exit_code, "no application named" in refused.stderr) == (1, True)


def test_libreoffice_opens_from_the_panel_and_takes_typing(make_desktop, artifacts):
    desktop = make_desktop()
    desktop.act("CLICK", x=145, y=1004)
    desktop.window("LibreOffice")
    desktop.tool("desktop_launch_app", appName="libreoffice-writer")
    desktop.window("LibreOffice Writer")
    wait_for(lambda: desktop.get("accessibility/nodes", role="paragraph", states="focused")["nodes"])
    desktop.act("TYPING", text="Grüße")
    wait_for(lambda: "Grüße" in str(desktop.get("accessibility/nodes", role="paragraph")["nodes"]))
    desktop.screenshot().save(artifacts / "desktop-libreoffice.png")
    assert len(desktop.get("windows")["windows"]) == 1
