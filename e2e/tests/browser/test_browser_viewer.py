"""A person at /browser-ui finishes a sign-in or a form for an agent."""

import html
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Expect
from selenium.webdriver import ActionChains, Keys

from harness import wait_for
from harness.firefox import open_firefox

expect = Expect()
expect.set_options(timeout=60_000)

# Each control is a band of 100 pixels across the page, so that a test can point at it by its number.
BANDS = (
    "<style>body { margin: 0 } body > * { display: block; box-sizing: border-box; width: 100%; height: 100px }</style>"
)


class Person:
    def __init__(self, web, page):
        self.web, self.page, self.keys = web, page, page.keyboard
        self.screen = page.get_by_alt_text("The page")
        self.prompt = page.get_by_role("dialog")
        self.status = page.locator("#status")
        self.address = page.get_by_label("Address")

    def arrive(self, form="host_url"):
        link = self.web.http.get(f"{getattr(self.web.sandbox, form)}/v1/browser/info").json()["data"]["cdp_ui_url"]
        assert urlsplit(link).path.endswith("/browser-ui")
        self.page.goto(link)
        expect(self.page.get_by_role("tab").first).to_be_visible()

    def point_at(self, band):
        expect(self.screen).to_be_visible()
        scale = wait_for(
            lambda: self.screen.evaluate("(image) => image.naturalWidth && image.width / image.naturalWidth")
        )
        return {"x": 60 * scale, "y": (band * 100 + 50) * scale}

    def click(self, band, **options):
        self.screen.click(position=self.point_at(band), **options)

    def go(self, address):
        self.address.fill(address)
        self.keys.press("Enter")

    def answer(self, name):
        self.prompt.get_by_role("button", name=name).click()

    def sees(self, expression, value):
        """Asks through a wait, since any other call would dismiss the person's dialogs."""
        self.web.do("page/wait", type="function", expression=f"({expression}) === {value!r}", timeout=60)

    def copy_elsewhere(self, text):
        self.address.fill(text)
        self.keys.press("Control+a")
        self.keys.press("Control+c")

    def own_clipboard(self):
        self.address.fill("")
        self.keys.press("Control+v")
        return self.address.input_value()


@pytest.fixture
def person(web, page):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield Person(web, page)
    assert errors == []


@pytest.mark.parametrize("form", ["url", "host_url"])
def test_typing_and_the_clipboard(web, person, artifacts, form):
    web.open(f"""<title>&lt;b>Sign in</title>{BANDS}<input id=first placeholder="Your name"><input id=second>
        <button onclick="navigator.clipboard.writeText('code-{form}')">Copy</button>
        <input id=code onpaste="event.preventDefault(); pasted = event.clipboardData.getData('text')">""")
    person.arrive(form)
    expect(person.page.get_by_role("tab")).to_have_text("<b>Sign in")
    person.copy_elsewhere("my own secret")
    person.click(0)
    person.keys.type("Ada é")
    person.page.screenshot(path=artifacts / "browser-ui.png")
    for key in ["Control+a", "Control+x", "Tab", "Control+v"]:
        person.keys.press(key)
    person.sees("first.value + '|' + second.value", "|Ada é")
    assert person.own_clipboard() == "Ada é"

    person.copy_elsewhere("hunter2")
    person.click(0)
    person.keys.press("Shift+Insert")
    person.keys.type("!")
    person.click(3)
    person.keys.press("Control+v")
    person.sees("[first.value, code.value, window.pasted].join()", "hunter2!,,hunter2")
    assert web.http.get("/v2/computer/clipboard").json()["data"]["text"] == "Ada é"

    person.click(2)
    wait_for(lambda: person.own_clipboard() == f"code-{form}", "the site's own Copy button to reach the person")
    for action in ["Select all", "Cut"]:
        person.click(0, button="right")
        person.page.get_by_role("button", name=action).click()
    person.sees("first.value", "")
    wait_for(lambda: person.own_clipboard() == "hunter2!")


def test_lists_and_pickers(web, person, artifacts):
    inner = f"""{BANDS}<div><template shadowrootmode=closed><select style="width:100%;height:100px"
        onchange="top.postMessage(value, '*')"><option>Visa<option>Amex</select></template></div>"""
    web.open(f"""{BANDS}<select id=list onchange="changes++"><option>Chile<optgroup label=North><option disabled>Nepal
        <option>Norway<option>Oman</select><iframe src="{html.escape(web.page(inner, other_site=True))}"></iframe>
        <input id=day type=date onclick="showPicker()"><input id=tint type=color><input id=city list=cities>
        <datalist id=cities><option>Oslo</datalist>
        <script>changes = 0; onmessage = (event) => card = event.data</script>""")
    person.arrive()
    person.click(0)
    expect(person.prompt.get_by_role("option", name="Nepal")).to_be_disabled()
    person.page.screenshot(path=artifacts / "browser-ui-list.png")
    person.keys.press("n")
    person.keys.press("Enter")
    person.sees("list.value + changes", "Norway1")
    person.keys.press("Alt+ArrowDown")
    expect(person.prompt.get_by_role("option", selected=True)).to_have_text("Norway")
    person.keys.press("Escape")
    person.sees("list.value + changes + list.matches(':open')", "Norway1false")
    person.click(1)
    person.prompt.get_by_role("option", name="Amex").click()
    person.sees("window.card", "Amex")
    for band, field, value in [(2, "day", "2031-02-03"), (3, "tint", "#12ab34")]:
        person.click(band)
        person.prompt.get_by_label("Value").fill(value)
        person.answer("OK")
        person.sees(f"{field}.value", value)
    person.click(4)
    person.page.get_by_role("button", name="Show them").click()
    person.prompt.get_by_role("option", name="Oslo").click()
    person.sees("city.value", "Oslo")


@pytest.mark.parametrize("form", ["url", "host_url"])
def test_files(web, person, artifacts, form):
    web.open(f"""{BANDS}<input type=file multiple oncancel="got = 'none'" onchange="
        Promise.all([...files].map(async (file) => file.name + '=' + await file.text()))
        .then((all) => got = all.join())">""")
    web.sandbox.write("/tmp/inside.txt", "c")
    person.arrive(form)
    person.click(0)
    person.answer("Cancel")
    person.sees("window.got", "none")
    person.click(0)
    files = [
        {"name": name, "mimeType": "text/plain", "buffer": text} for name, text in [("a é&.txt", b"a"), ("b", b"")]
    ]
    person.prompt.get_by_label("From this device").set_input_files(files)
    person.sees("got", "a é&.txt=a,b=")
    expect(person.prompt).to_be_hidden()
    person.click(0)
    person.prompt.get_by_label("path").fill("/tmp/absent.txt")
    person.answer("OK")
    expect(person.prompt).to_contain_text("No such file")
    person.page.screenshot(path=artifacts / "browser-ui-files.png")
    person.prompt.get_by_label("path").fill("/tmp/inside.txt")
    person.answer("OK")
    person.sees("got", "inside.txt=c")
    assert web.http.post("/browser-ui/files", params={"name": "../up"}, content=b"x").status_code == 400
    assert web.http.post("/browser-ui/files", params={"name": "n" * 300}, content=b"x").status_code == 400
    assert web.sandbox.run("find /tmp/browser-uploads -type d -empty").stdout == ""


def test_a_dialog_that_was_open_before_and_one_while_the_agent_waits(web, person):
    web.open(f"{BANDS}<button onclick='alert(`Hello`); alert(`Hello`); named = prompt(`Name?`, `Bob`)'>x</button>")
    link = web.get("info")["cdp_ui_url"]
    # A raw command to the browser, unlike a call on the page, leaves dialogs alone.
    session = web.v2("cdp", browser=True, method="Target.attachToTarget", params={"targetId": web.get("tabs")[0]["id"]})
    message = '{"id": 1, "method": "Runtime.evaluate", "params": {"expression": "sure = confirm(`<b>Sure?`)"}}'
    web.v2("cdp", browser=True, method="Target.sendMessageToTarget", params={**session, "message": message})
    person.page.goto(link)
    expect(person.prompt).to_contain_text("<b>Sure?")
    person.keys.press("Enter")
    person.sees("String(window.sure)", "true")
    web.v2("cdp", browser=True, method="Target.detachFromTarget", params=session)

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(person.sees, "window.named", "Ada")
        person.click(0)
        for _ in range(2):
            expect(person.prompt).to_contain_text("Hello")
            person.answer("OK")
        expect(person.prompt.get_by_label("Answer")).to_have_value("Bob")
        person.keys.type("Ada\n")
        waiting.result()


def test_http_sign_in(web, person):
    def sign_in(password):
        person.prompt.get_by_label("Username").fill("ada")
        person.prompt.get_by_label("Password").fill(password)
        person.keys.press("Enter")

    web.reply("page/navigate", url=web.url("/guarded/page", realm="Staff"))
    person.arrive()
    expect(person.prompt).to_contain_text(f"Sign in to {web.origin} (Staff)")
    sign_in("wrong")
    sign_in("secret")
    person.sees("document.body?.innerText", "inside Staff")

    guarded = web.url("/guarded/page", other_site=True, realm="Data")
    person.go(
        web.page(
            f"<script>fetch('{guarded}').then(async (answer) => got = await answer.text())</script>", other_site=True
        )
    )
    expect(person.prompt).to_contain_text("(Data)")
    sign_in("secret")
    person.sees("window.got", "inside Data")


def test_bad_slow_hung_and_crashed_pages_say_so(web, person, artifacts):
    web.open("start")
    person.arrive()
    person.go("not an address")
    expect(person.status).to_contain_text("is not a URL")
    expect(person.address).to_have_value("not an address")
    person.go(f"localhost:{web.port}?x=1")
    expect(person.address).to_have_value(f"http://localhost:{web.port}/?x=1")
    person.go("/tmp/no-such-page")
    expect(person.status).to_contain_text("there is no such file")
    person.page.screenshot(path=artifacts / "browser-ui-failure.png")
    person.go(web.url("/never"))
    expect(person.status).to_have_text(f"Waiting for 127.0.0.1:{web.port}…")
    person.page.get_by_role("button", name="Stop").click()
    expect(person.status).not_to_contain_text("Waiting")

    person.go(web.page(f"{BANDS}<button onclick='clicked = 1; while (true) {{}}'>x</button><input id=field>"))
    person.sees("typeof field", "object")
    person.click(0)
    expect(person.status).to_contain_text("not responding")
    person.page.locator("#remedy").click()
    expect(person.status).to_be_empty()
    person.sees("typeof clicked", "undefined")
    web.v2("cdp", status=503, method="Page.crash")
    expect(person.status).to_contain_text("crashed")
    person.page.locator("#remedy").click()
    expect(person.status).to_be_empty()
    person.sees("typeof field", "object")
    person.click(1)
    person.keys.type("back")
    person.sees("field.value", "back")


def test_tabs(web, person):
    web.open("<title>first</title><script>document.cookie = 'viewer=kept'</script>")
    person.arrive()
    tabs = person.page.get_by_role("tab")
    # All in one task, before any answer can come.
    open_at = """(url) => {
        document.getElementById("new-tab").click();
        document.execCommand("insertText", false, url);
        document.activeElement.form.requestSubmit();
    }"""
    for count in (1, 2, 3):
        person.page.evaluate(open_at, f"127.0.0.1:{web.port}/page?html=<title>{count}</title>")
        expect(tabs).to_have_text(["first", "1", "2", "3"][: count + 1])
    person.keys.press("Control+l")
    expect(person.address).to_be_focused()
    tabs.first.press("Enter")
    wait_for(lambda: web.js("document.title") == "first")
    for left in (["1", "2", "3"], ["2", "3"], ["3"], ["Empty tab"]):
        person.page.get_by_label("Close tab").first.click()
        expect(tabs).to_have_text(left)
    web.http.get(f"/json/close/{web.get('tabs')[0]['id']}")
    expect(person.status).to_contain_text("No tab is open")
    person.go(web.url("/headers"))
    expect(tabs).to_contain_text(["/headers"])
    wait_for(lambda: "viewer=kept" in web.get("page/text"))


def test_a_phone(web, chromium, artifacts):
    web.open(f"{BANDS}<input id=field type=email placeholder=Email><h1>Welcome</h1><p style='height:4000px'>Terms")
    width = web.js("innerWidth")
    with chromium.new_context(viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True) as context:
        person = Person(web, context.new_page())
        phone = context.new_cdp_session(person.page)
        person.arrive()
        expect(person.screen).to_have_js_property("naturalWidth", 390)
        assert person.page.evaluate("document.documentElement.scrollWidth") == 390
        person.screen.tap(position=person.point_at(0))
        field = person.page.get_by_label("Keyboard input for the page")
        expect(field).to_be_focused()
        expect(field).to_have_attribute("inputmode", "email")
        # A phone's keyboard composes words, and names no key.
        for text in ["a", "ad", "adx"]:
            phone.send(
                "Input.imeSetComposition", {"text": text, "selectionStart": len(text), "selectionEnd": len(text)}
            )
        phone.send("Input.insertText", {"text": "adam"})
        person.page.evaluate("document.execCommand('delete')")
        phone.send("Input.insertText", {"text": "@"})
        person.sees("field.value", "ada@")
        person.page.screenshot(path=artifacts / "browser-ui-phone.png")
        for kind, points in [("touchStart", [600]), ("touchMove", [500]), ("touchMove", [300]), ("touchEnd", [])]:
            touches = [{"x": 200, "y": y} for y in points]
            phone.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches, "timestamp": 1e9})
        person.sees("scrollY", 300)
    wait_for(lambda: web.js("innerWidth") == width, "the page to get its own size back")


def test_firefox(web):
    web.open(f"{BANDS}<input id=first><input id=second><select id=list><option>A<option>B</select>")
    with open_firefox() as firefox:
        firefox.get(web.http.get(f"{web.sandbox.host_url}/v1/browser/info").json()["data"]["cdp_ui_url"])
        screen = firefox.find_element("css selector", "#screen:not([hidden])")
        top = wait_for(lambda: screen.rect["height"]) // -2
        keys = ActionChains(firefox).move_to_element_with_offset(screen, 0, int(top) + 20).click().send_keys("Ada é")
        keys.key_down(Keys.CONTROL).send_keys("ax").key_up(Keys.CONTROL).send_keys(Keys.TAB)
        keys.key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).send_keys(Keys.TAB, " ").perform()
        firefox.find_element("css selector", "[role=option]:last-child").click()
        wait_for(lambda: web.js("[first.value, second.value, list.value]") == ["", "Ada é", "B"])
        address = firefox.find_element("id", "address")
        address.send_keys(Keys.CONTROL, "a", "v")
        assert address.get_property("value") == "Ada é"
