"""The VNC page in a person's browser, and its socket."""

import io
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from harness import wait_for


def wait_until_connected(page):
    page.wait_for_selector("body[data-state=connected]", state="attached")


@pytest.mark.parametrize("form", ["path", "host", "aio-link"])
def test_a_person_sees_the_desktop_and_types_into_a_window(desktop, witness, person, artifacts, form):
    sandbox, issued = desktop.sandbox, desktop.ticket()
    page = person.page
    # The bar takes 40 pixels.
    page.set_viewport_size({"width": 1280, "height": 1064})
    page.goto(
        {
            "path": f"{sandbox.url}/vnc/index.html?ticket={issued}",
            "host": f"{sandbox.host_url}/vnc/index.html?api_key={sandbox.key}",
            "aio-link": f"{sandbox.url}/vnc/index.html?ticket={issued}&path=websockify%3Fticket%3D{issued}",
        }[form]
    )
    wait_until_connected(page)
    x, y = witness.on_pad(40, 40)
    page.mouse.click(x, y + 40)
    page.keyboard.type(f"Hello by {form}!")
    witness.expect(text=f"Hello by {form}!", mouse=[["button-press 1", x, y], ["button-release 1", x, y]])

    def shows_the_window():
        shown = Image.open(io.BytesIO(page.screenshot(path=artifacts / f"vnc-{form}.png"))).convert("L")
        return shown.getpixel((x + 200, y + 40)) > 200 and 40 < shown.getpixel((100, 100)) < 80

    wait_for(shows_the_window)


def test_the_keyboard_leaves_the_desktop_and_comes_back(desktop, witness, person):
    person.open(desktop)
    page = person.page
    page.keyboard.press("Tab")
    page.keyboard.press("Control+F6")
    expect(page.locator(".bar-name")).to_be_focused()
    page.keyboard.press("x")
    page.keyboard.press("Control+F6")
    page.keyboard.press("y")
    witness.expect(keys=["Tab", "y"])


def test_the_keyboard_leaves_another_sites_frame(desktop, witness, page):
    address = f"{desktop.sandbox.url}/vnc/index.html?ticket={desktop.ticket()}"
    page.set_content(f'<input autofocus><iframe src="{address}"></iframe>')
    frame = page.frame_locator("iframe")
    frame.locator("body[data-state=connected]").wait_for()
    expect(page.locator("input")).to_be_focused()
    page.keyboard.press("Tab")
    expect(frame.locator("#keys")).to_be_focused()
    page.keyboard.press("y")
    witness.expect(keys=["y"])
    page.keyboard.press("Control+F6")
    expect(frame.get_by_role("button", name="Clipboard")).to_be_focused()


def test_a_phone_taps_types_and_zooms(desktop, witness, chromium, person_at, artifacts):
    with chromium.new_context(viewport={"width": 390, "height": 700}, is_mobile=True, has_touch=True) as phone:
        person = person_at(phone.new_page())
        page = person.page
        person.open(desktop)
        for button in page.locator("#tools button:visible").all():
            expect(button).to_be_in_viewport(ratio=1)
        page.touchscreen.tap(*person.at(*witness.on_pad(100, 100)))
        witness.until(lambda seen: len(seen["mouse"]) == 2)
        expect(page.locator("#keys")).not_to_be_focused()

        page.get_by_role("button", name="Keyboard").tap()
        person.compose("t", "te", "teh")
        # Android names no key: it only edits the field, also to correct a word.
        page.evaluate("document.execCommand('delete'); document.execCommand('delete')")
        page.keyboard.insert_text("he café 🙂🙂")
        page.evaluate("document.execCommand('delete')")
        page.get_by_role("button", name="Tab").tap()
        page.evaluate("document.execCommand('insertLineBreak')")
        witness.expect(text="the café 🙂\t\n")
        page.screenshot(path=artifacts / "vnc-phone.png")

        page.get_by_role("button", name="Actual size").tap()
        wait_for(lambda: page.locator("#screen canvas").evaluate("canvas => canvas.width === canvas.clientWidth"))
        expect(page.locator("#keys")).to_be_focused()
        assert not person.errors


def test_the_socket_needs_a_credential_for_the_desktop(desktop):
    address = f"{desktop.sandbox.ws_url}/websockify"
    for query, headers in [("", desktop.sandbox.headers), (f"?ticket={desktop.ticket()}", {})]:
        with connect(address + query, additional_headers=headers, subprotocols=["binary"], proxy=None) as viewer:
            assert (viewer.subprotocol, viewer.recv(30)) == ("binary", b"RFB 003.008\n")
    for query in ["", "?ticket=wrong", f"?ticket={desktop.ticket('terminal')}"]:
        with pytest.raises(InvalidStatus) as refusal:
            connect(address + query, proxy=None)
        assert refusal.value.response.status_code in (401, 403)
    assert desktop.http.get("/websockify").status_code == 426


def test_viewers_are_limited_and_give_their_places_back(desktop):
    wait_for(lambda: "vnc.sock" not in desktop.sandbox.run("ss -x").stdout, "earlier viewers to leave")
    address = f"{desktop.sandbox.ws_url}/websockify"
    with ExitStack() as viewers:
        for _ in range(32):
            viewers.enter_context(connect(address, additional_headers=desktop.sandbox.headers, proxy=None))
        refusal = desktop.http.get("/websockify")
        assert (refusal.status_code, "32 viewers" in refusal.text) == (429, True)
    wait_for(lambda: desktop.http.get("/websockify").status_code == 426)


def test_the_page_works_in_a_frame_under_a_ticket_prefix_and_reconnects(desktop, page):
    page.set_content(f'<iframe src="{desktop.sandbox.url}/t/{desktop.ticket()}/vnc/index.html"></iframe>')
    connected = page.frame_locator("iframe").locator("body[data-state=connected]")
    connected.locator("canvas").evaluate("canvas => canvas.classList.add('first')")
    desktop.sandbox.run(f"kill -KILL {desktop.processes('Xvnc')[0]}")
    connected.locator("canvas:not(.first)").wait_for()


@contextmanager
def unreliable_network(url):
    """Gives an address that leads to `url`, and a function that silences its WebSockets without closing them."""
    target, routes = urlsplit(url), []

    def carry(source, sink, is_cut):
        with suppress(OSError), source:
            while data := source.recv(1 << 16):
                if b"Upgrade: websocket" in data:
                    routes.append(is_cut)
                if not is_cut.is_set():
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", target.port))
                is_cut = threading.Event()
                for source, sink in [ends, ends[::-1]]:
                    threading.Thread(target=carry, args=(source, sink, is_cut), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield url.replace(f":{target.port}", f":{listener.getsockname()[1]}"), lambda: [cut.set() for cut in routes]
        listener.shutdown(socket.SHUT_RDWR)


def test_the_page_notices_a_network_that_has_gone_silent(desktop, witness, page):
    page.clock.install()
    with unreliable_network(desktop.sandbox.url) as (url, cut):
        page.goto(f"{url}/vnc/index.html?ticket={desktop.ticket()}")
        wait_until_connected(page)
        page.locator("canvas").evaluate("canvas => canvas.classList.add('first')")
        cut()
        wait_for(lambda: page.clock.fast_forward(13_000) or page.locator("canvas.first").count() == 0)
        page.wait_for_selector("body[data-state=connected] canvas:not(.first)")
        page.keyboard.type("back")
        witness.expect(text="back")
        page.close()


def test_the_pages_socket_has_a_heartbeat(desktop):
    address = f"{desktop.sandbox.ws_url}/websockify"
    with connect(address, additional_headers=desktop.sandbox.headers, subprotocols=["sandyard"], proxy=None) as viewer:
        assert (viewer.recv(30), viewer.recv(30)) == (b"RFB 003.008\n", '{"type":"heartbeat"}')
