"""The agent's input and a viewer's, judged by what a page in the sandbox's Chromium receives."""

import struct
from pathlib import Path

import pytest
from playwright.sync_api import expect
from selenium.webdriver import ActionChains, Keys
from websockets.sync.client import connect

from harness import wait_for
from harness.firefox import open_firefox

ADDRESS = "file:///home/gem/witness.html"
# Enough to show a race that is lost one time in three.
REPEATS = 10
GERMAN = "grüße schön ÄÖÜ €§"
RUSSIAN = "Съешь же ещё этих мягких французских булок, да выпей чаю"
OTHERS = "Ελλάδα zażółć ığİ שלום مرحبا ไทย ±¦µÿ"
CHINESE = "春眠不觉晓处处闻啼鸟夜来风雨声花落知多少"


class WebWitness:
    def __init__(self, desktop):
        self.desktop = desktop

    def call(self, route, **fields):
        answer = self.desktop.http.post(f"/v1/browser/page/{route}", json=fields)
        assert answer.status_code == 200, answer.text
        return answer.json()["data"]

    def evaluate(self, expression):
        return self.call("evaluate", expression=expression)

    def place(self, element):
        return self.evaluate(f"place('{element}')")

    def expect(self, expression, expected):
        def look():
            assert (found := self.evaluate(expression)) == expected, found
            return True

        wait_for(look, expression, 30)


@pytest.fixture(scope="module")
def desktop(desktop_of, make_module_sandbox):
    own = desktop_of(make_module_sandbox())
    own.sandbox.write("/home/gem/witness.html", Path(__file__).with_name("witness.html").read_text())
    return own


@pytest.fixture
def web(desktop):
    web = WebWitness(desktop)
    web.call("navigate", url=ADDRESS)
    # This waits until the page is drawn, as a person would.
    desktop.act("PRESS", key="shift")
    web.expect("keys.length", 2)
    web.evaluate("keys.length = 0")
    return web


def test_typing_arrives_whole_straight_after_a_navigation(desktop):
    web = WebWitness(desktop)
    for turn in range(REPEATS):
        if turn % 2:
            desktop.act("HOTKEY", keys=["ctrl", "l"])
            desktop.act("TYPING", text=f"{ADDRESS}?{turn}\n")
        else:
            # Another site gets another process, which is slow to draw.
            web.call("navigate", url="data:text/html,<textarea id=field autofocus></textarea>")
        text = f"first keys {turn}" if turn % 3 else f"première {turn}"
        desktop.act("TYPING", text=text)
        web.expect("field.value", text)


def test_other_input_arrives_straight_after_a_navigation(desktop, web):
    pad = web.place("pad")
    for action, fields, expression, expected in 2 * [
        ("PRESS", {"key": "a"}, "field.value", "a"),
        ("CLICK", pad, "seen", ["click 0 1"]),
        ("SCROLL", {"dy": -1}, "scrollY > 0", True),
    ]:
        web.call("navigate", url="data:text/html,elsewhere")
        web.call("navigate", url=ADDRESS)
        desktop.act(action, **fields)
        web.expect(expression, expected)


def test_every_double_and_triple_click_counts_as_one(desktop, web):
    pad = web.place("pad")
    double = ["click 0 1", "click 0 2", "dblclick 0 2"]
    for _ in range(REPEATS):
        desktop.act("DOUBLE_CLICK", **pad)
    web.expect("seen", double * REPEATS)
    web.evaluate("seen.length = 0")
    for turn in range(1, REPEATS + 1):
        desktop.act("CLICK", x=pad["x"] + turn * 10, y=pad["y"], num_clicks=3)
    web.expect("seen", [*double, "click 0 3"] * REPEATS)
    web.evaluate("seen.length = 0")
    actions = [{"action_type": kind, **pad} for kind in ["CLICK", "DOUBLE_CLICK", "CLICK"]]
    desktop.http.post("/v2/computer/actions/batch", json={"actions": actions})
    web.expect("seen", ["click 0 1", *double, "click 0 1"])


def test_each_single_click_arrives(desktop, web):
    pad = web.place("pad")
    for turn in range(REPEATS):
        desktop.act("CLICK", x=pad["x"] + turn * 10, y=pad["y"] + 50)
        desktop.act("RIGHT_CLICK")
        desktop.act("CLICK", button="middle")
        desktop.act("MOUSE_DOWN")
        desktop.act("MOUSE_UP")
    web.expect("seen", ["click 0 1", "contextmenu", "auxclick 2 1", "auxclick 1 1", "click 0 1"] * REPEATS)
    web.evaluate("seen.length = 0")
    desktop.http.post("/v2/computer/actions/batch", json={"actions": [{"action_type": "CLICK", **pad}] * REPEATS})
    web.expect("seen.filter((event) => event.startsWith('click')).length", REPEATS)


def test_drags_drop_and_select(desktop, web):
    card, tray, words = (web.place(element) for element in ["card", "tray", "words"])
    for _ in range(REPEATS):
        desktop.act("MOVE_TO", **card)
        desktop.act("DRAG_TO", **tray)
    web.expect("seen", ["drop card"] * REPEATS)
    # From within the first word. As the second press of a double click, this would select whole words.
    desktop.act("CLICK", x=words["x"] - 125, y=words["y"])
    desktop.act("DRAG_REL", x_offset=96, y_offset=0)
    web.expect("getSelection().toString()", "ne t")


def test_every_notch_of_the_wheel_scrolls(desktop, web):
    web.evaluate("turned = [0, 0]; onwheel = (e) => { turned[0] += e.wheelDeltaX; turned[1] += e.wheelDeltaY }; 0")
    desktop.act("MOVE_TO", **web.place("pad"))
    for _ in range(REPEATS):
        desktop.act("SCROLL", dy=-3)
    web.expect("[turned, scrollY]", [[0, -120 * 3 * REPEATS], 120 * 3 * REPEATS])
    desktop.act("SCROLL", dy=3 * REPEATS, dx=2)
    web.expect("turned", [-240, 0])


def test_keys_go_down_and_up_in_order(desktop, web):
    for _ in range(REPEATS):
        desktop.act("TYPING", text="aa")
        desktop.act("HOTKEY", keys=["ctrl", "a"])
        desktop.act("KEY_DOWN", key="shift")
        desktop.act("PRESS", key="b")
        desktop.act("KEY_UP", key="shift")
    turn = "+a -a +a -a +Control +a -a -Control +Shift +B -B -Shift "
    web.expect("[keys, field.value]", [(turn * REPEATS).split(), "B"])


def test_a_person_types_on_any_layout_and_so_does_the_agent_afterwards(desktop, web, person):
    person.open(desktop)
    person.type(GERMAN + RUSSIAN + OTHERS)
    # Dead keys, as Windows tells of them and as other systems do.
    person.press("Dead", "Equal")
    person.press("é", "KeyE", text="é")
    person.press("Dead", "Backquote")
    person.press("x", "KeyX", text="^x")
    person.compose("¨", "ï")
    person.compose("chun", CHINESE)
    person.compose("こーひー", "コーヒー")
    person.compose("ㅎ", "하", "한")
    person.compose("ㄱ", "글")
    person.type("🙂")
    person.press("1", "Numpad1", text="1", location=3)
    # AltGr+Q as Windows tells of it. DevTools cannot set this modifier.
    alt_gr = {"ctrlKey": True, "altKey": True, "modifierAltGraph": True}
    for kind, event in [
        ("keydown", {"key": "Control", "code": "ControlLeft", "ctrlKey": True}),
        ("keydown", {"key": "AltGraph", "code": "AltRight", **alt_gr}),
        ("keydown", {"key": "@", "code": "KeyQ", **alt_gr}),
        ("keyup", {"key": "q", "code": "KeyQ"}),
    ]:
        person.page.locator("#keys").dispatch_event(kind, event)
    typed = f"{GERMAN}{RUSSIAN}{OTHERS}é^xï{CHINESE}コーヒー한글🙂1@"
    web.expect("field.value", typed)

    desktop.act("TYPING", text=RUSSIAN + GERMAN, use_clipboard=False)
    web.expect("field.value", typed + RUSSIAN + GERMAN)


def test_a_cut_by_the_menu_is_what_a_person_pastes(desktop, web, person):
    person.open(desktop)
    page, field = person.page, web.place("field")
    person.copy_elsewhere("secret")
    web.evaluate("field.value = 'word '.repeat(200); field.select()")
    page.mouse.click(*person.at(**field), button="right")
    [cut] = wait_for(lambda: desktop.get("accessibility/nodes", scope="desktop", name="Cut Ctrl+X")["nodes"])
    page.mouse.click(*person.at(cut["bounds"]["x"] + 20, cut["bounds"]["y"] + 10))
    web.expect("field.value", "")
    page.keyboard.press("Control+v")
    web.expect("field.value", "word " * 200)
    # The text reaches the page after the news that something was copied.
    expect(page.locator("#clipboard-text")).to_have_value("word " * 200, timeout=30_000)
    wait_for(lambda: person.paste_elsewhere() == "word " * 200, "the cut to reach the person's clipboard")

    # What is not text stays on the desktop's clipboard too.
    web.evaluate("""
        document.oncopy = (event) => (event.clipboardData.setData('x/shape', 'circle'), false);
        document.onpaste = (event) => seen.push(event.clipboardData.getData('x/shape')); 0
    """)
    page.keyboard.press("Control+c")
    expect(page.get_by_role("alert")).to_contain_text("only on the desktop", timeout=30_000)
    page.keyboard.press("Control+v")
    web.expect("seen", ["circle"])


def test_another_vnc_client_types_any_text_and_double_clicks(desktop, web):
    def key(symbol):
        return b"".join(struct.pack(">BBxxI", 4, down, symbol) for down in (1, 0))

    pad = web.place("pad")
    with connect(f"{desktop.sandbox.ws_url}/websockify", additional_headers=desktop.sandbox.headers, proxy=None) as vnc:
        for answer in [b"RFB 003.008\n", b"\1", b"\1"]:
            vnc.recv(30)
            vnc.send(answer)
        text, dead_acute = GERMAN + RUSSIAN + CHINESE, 0xFE51
        symbols = [code if code < 0x100 else 0x1000000 + code for code in map(ord, text)]
        vnc.send(b"".join(map(key, [*symbols, dead_acute, ord("e")])))
        web.expect("field.value", text + "é")
        for turn in range(REPEATS):
            x, y = int(pad["x"]) + turn * 10, int(pad["y"])
            vnc.send(b"".join(struct.pack(">BBHH", 5, buttons, x, y) for buttons in (1, 0, 1, 0)))
            web.expect("seen.filter((event) => event.startsWith('dblclick')).length", turn + 1)


def test_a_person_types_and_pastes_in_firefox(desktop, web):
    with open_firefox() as firefox:
        firefox.get("data:text/html,<textarea></textarea>")
        firefox.find_element("css selector", "textarea").send_keys(" pasted é", Keys.CONTROL, "a", "c")
        firefox.get(f"{desktop.sandbox.url}/vnc/index.html?ticket={desktop.ticket()}")
        firefox.find_element("css selector", "body[data-state=connected] #keys:focus")
        keys = ActionChains(firefox).send_keys(GERMAN, RUSSIAN, "x", Keys.BACKSPACE)
        keys.key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).perform()
        web.expect("field.value", f"{GERMAN}{RUSSIAN} pasted é")
