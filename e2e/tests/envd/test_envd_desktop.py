import io

import pytest
from e2b_desktop import Sandbox
from e2b_desktop.main import _VNCServer
from PIL import Image

from harness.waiting import wait_for

pytestmark = [pytest.mark.nodes, pytest.mark.local_cluster]


def test_the_desktop_sdk_drives_the_desktop_image(cluster, make_sandbox, sdk_for, artifacts):
    desktop = sdk_for(make_sandbox(image="e2b-desktop", env={"DISPLAY": ":0"}), Sandbox)
    # What the SDK's `create` does once the control plane has answered.
    desktop._display = ":0"
    screen = "Xvfb :0 -ac -screen 0 1024x768x24 -retro -dpi 96 -nolisten tcp -nolisten unix"
    desktop.commands.run(screen, background=True, timeout=0).disconnect()
    assert desktop._wait_and_verify("xdpyinfo -display :0", lambda done: done.exit_code == 0, 60)
    desktop._start_xfce4()

    assert desktop.get_screen_size() == (1024, 768)
    desktop.move_mouse(100, 200)
    assert desktop.get_cursor_position() == (100, 200)

    field = "<textarea style='width: 95vw; height: 95vh' onclick='show(`Clicked`)' oninput='show(value)'></textarea>"
    script = "<script>function show(text) { document.title = text }</script>"
    desktop.files.write("page.html", f"<title>Ready</title>{script}{field}")
    desktop.launch("google-chrome", "/home/user/page.html")

    def title():
        return desktop.commands.run("xdotool getactivewindow getwindowname || true").stdout

    wait_for(lambda: "Ready" in title(), "the browser", 180)

    def click():
        (artifacts / "e2b-desktop.png").write_bytes(desktop.screenshot())
        desktop.left_click(400, 400)
        return "Clicked" in title()

    # A page has its title before it takes input.
    wait_for(click, "a click to arrive")
    desktop.write("typed")
    wait_for(lambda: "typed" in title(), "the keys to arrive")
    picture = desktop.screenshot()
    (artifacts / "e2b-desktop.png").write_bytes(picture)
    assert Image.open(io.BytesIO(picture)).size == (1024, 768)

    stream = _VNCServer(desktop)
    stream.start(require_auth=True)
    assert "noVNC" in desktop.commands.run("curl -fsS http://127.0.0.1:6080/vnc.html").stdout
    stream.stop()
