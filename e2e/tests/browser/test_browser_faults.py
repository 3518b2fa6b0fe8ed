"""Whatever a page or the browser does, the call says so and the next one works."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.sync.client import connect

from harness import wait_for


def test_a_dialog_is_dismissed_and_reported(web):
    web.open("<script>alert('at load')</script><button onclick='answer = confirm(`Sure?`)'>x</button>")
    assert "Sure?" in web.reply("page/click", selector="button")["hint"]
    assert web.js("answer") is False
    web.js("onbeforeunload = (event) => event.preventDefault(); null")
    web.open("left")
    assert web.get("page/text") == "left"


def test_a_dialog_between_calls_can_be_answered_and_blocks_nothing(web):
    def ask(client):
        client.send(json.dumps({"id": 2, "method": "Runtime.evaluate", "params": {"expression": "answer = prompt()"}}))
        while json.loads(client.recv(60)).get("method") != "Page.javascriptDialogOpening":
            pass

    web.open("text")
    (target,) = (target for target in web.http.get("/json/list").json() if target["type"] == "page")
    with connect(target["webSocketDebuggerUrl"], proxy=None) as client:
        client.send(json.dumps({"id": 1, "method": "Page.enable"}))
        ask(client)
        web.v2("cdp", method="Page.handleJavaScriptDialog", params={"accept": True, "promptText": "Ada"})
        assert web.js("answer") == "Ada"
        ask(client)
        assert web.get("page/text") == "text"


def test_a_dialog_of_the_opener_does_not_hold_its_popup(web):
    web.open("<script>function ask() { alert('from the opener') }</script>")
    web.js("window.open().document.write('<button onclick=opener.ask()>x</button>')")
    assert "from the opener" in web.reply("page/click", selector="button")["hint"]


def test_a_page_that_prints_goes_on(web):
    web.open("<button onclick='print(); printed = true'>x</button>")
    web.do("page/click", selector="button")
    assert web.js("printed")
    assert base64.b64decode(web.v2("cdp", method="Page.printToPDF")["data"]).startswith(b"%PDF")


def test_a_page_that_asks_for_a_password_can_be_left(web):
    web.reply("page/navigate", url=web.url("/private"))
    web.do("page/navigate", url=web.url("/private").replace("://", "://user:secret@"))
    assert web.get("page/text") == "Basic dXNlcjpzZWNyZXQ="


def test_a_page_that_never_loads(web):
    web.open("before")
    assert "timed out after 0.5 s" in web.fail("page/navigate", url=web.url("/never"), timeout=0.5)
    assert web.get("page/text") == "before"
    assert "timed out" in web.fail("page/navigate", url=web.page("part<img src=/never>"), timeout=1)
    web.open("after")
    assert web.get("page/text") == "after"


def test_a_script_that_never_ends_is_stopped(web):
    web.open("<script>kept = 1</script>")
    assert "timed out" in web.fail("page/evaluate", expression="while (true) {}", timeout=0.5)
    assert web.js("kept") == 1
    assert "timed out" in web.fail("page/evaluate", expression="new Promise(() => {})", timeout=0.2)
    assert web.js("kept") == 1


def test_a_script_is_stopped_while_other_calls_wait_and_when_its_caller_has_gone(web):
    def has_begun(name):
        return any(name in request["url"] for request in web.get("network/requests"))

    def endless(name):
        return f"const call = new XMLHttpRequest(); call.open('GET', '/{name}', false); call.send(); while (true) {{}}"

    web.open("text")
    with ThreadPoolExecutor(3) as pool:
        slow = pool.submit(web.fail, "page/evaluate", expression=endless("overlapped"), timeout=3)
        wait_for(lambda: has_begun("overlapped"))
        assert list(pool.map(lambda _: web.get("page/text"), range(2))) == ["text", "text"]
        assert "timed out" in slow.result()

    with pytest.raises(httpx.ReadTimeout):
        web.http.post("/v1/browser/page/evaluate", json={"expression": endless("left"), "timeout": 600}, timeout=2)
    (target,) = (target for target in web.http.get("/json/list").json() if target["type"] == "page")
    with connect(target["webSocketDebuggerUrl"], proxy=None) as client:
        client.send(json.dumps({"id": 1, "method": "Runtime.evaluate", "params": {"expression": "1 + 1"}}))
        assert json.loads(client.recv(60))["result"]["result"]["value"] == 2


def test_a_page_that_hangs_again_and_again_can_be_left(web):
    web.open("text")
    script = "setInterval(() => { while (true) {} }); new Promise(() => {})"
    assert "timed out" in web.fail("page/evaluate", expression=script, timeout=0.2)
    web.open("after")
    assert web.get("page/text") == "after"


def test_a_crashed_tab_says_so_until_it_is_reloaded(web):
    web.open("text")
    assert "crashed" in web.v2("cdp", status=503, method="Page.crash")
    assert "crashed" in web.fail("page/text", "GET")
    assert "crashed" in web.fail("page/click", selector="body")
    web.do("page/reload")
    assert web.get("page/text") == "text"


def test_a_heavy_page_renders(web):
    web.open("<body style='margin:0'>")
    web.js("""for (let n = 0; n < 10; n++) {
        const canvas = document.body.appendChild(document.createElement("canvas"));
        Object.assign(canvas, {width: 2000, height: 1500});
        canvas.getContext("2d").fillRect(0, 0, 2000, 1500);
    }""")
    picture = web.http.get("/v2/browser/screenshot")
    assert picture.headers["content-type"] == "image/png"
    assert web.js("document.querySelectorAll('canvas').length") == 10


def test_a_click_that_closes_its_tab(web):
    web.open("""<button onclick="window.open().document.write('<p onclick=window.close()>close')">open</button>""")
    assert "new tab opened at index 1" in web.reply("page/click", selector="button")["hint"]
    web.do("page/click", selector="text=close")
    wait_for(lambda: len(web.get("tabs")) == 1)
    assert web.get("page/text") == "open"


def test_a_link_to_a_new_tab_is_followed(web):
    web.open("<a href='/page?html=opened&delay=0.3' target=_blank>link</a>")
    assert "new tab opened at index 1" in web.reply("page/click", selector="a")["hint"]
    assert web.get("page/text") == "opened"


def test_parallel_fills_do_not_mix(web):
    web.open("".join(f"<input id=f{number}>" for number in range(6)))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: web.do("page/fill", selector=f"#f{number}", text=str(number)), range(6)))
    assert web.js("[...document.querySelectorAll('input')].map((input) => input.value).join('')") == "012345"


def test_a_killed_browser_comes_back_with_its_rules_and_reports_a_lost_download(web):
    def browser_processes():
        return web.sandbox.run("pgrep -f '^[^ ]*chromium --user-data-dir'", check=False).stdout.split()

    web.do("network/route", url_pattern="**/kept", response={"body": "mocked"})
    web.do("page/navigate", url=web.url("/stalled"))
    wait_for(lambda: "stalled.csv (in progress" in web.tool("get_download_list"), "the download to begin")
    (before,) = browser_processes()
    web.sandbox.run(f"kill -KILL {before}")
    wait_for(lambda: set(browser_processes()) - {before}, "the browser to come back by itself")
    web.do("page/navigate", url=web.url("/kept"))
    assert web.get("page/text") == "mocked"
    assert "stalled.csv (failed" in web.tool("get_download_list")
    web.do("network/route", "DELETE", url_pattern="**/kept")


def test_an_image_with_no_browser_says_so(make_sandbox, web_of):
    web = web_of(make_sandbox(image="sandbox-slim"))
    for path in ["/v1/browser/info", "/v1/browser/page/text", "/v2/browser/tabs", "/json/version"]:
        response = web.http.get(path)
        assert (response.status_code, "Chromium" in response.json()["hint"]) == (503, True), path
    assert web.http.get("/v1/capabilities").json()["data"]["browser"]["status"] == "absent"
    assert not [tool for tool in web.rpc("tools/list")["tools"] if tool["name"].startswith("browser_")]
    assert "no browser" in web.tool("get_text", fails=True)


def test_a_wait_for_a_promise_ends_at_its_own_timeout(web):
    web.open("text")
    body = {"type": "function", "expression": "new Promise(() => {})", "timeout": 1}
    answer = web.http.post("/v1/browser/page/wait", json=body, timeout=20)
    assert "waiting for the expression" in answer.json()["message"]


def test_a_long_wait_gets_past_a_page_that_hangs_under_it(web):
    web.open("text")
    web.js("setTimeout(() => { document.body.innerHTML = '<p>late'; while (true) {} }, 1000)")
    web.do("page/wait", type="selector", selector="p", timeout=50)
    assert web.get("page/text") == "late"


def test_a_field_behind_a_modal_dialog_is_not_filled(web):
    web.open("<input id=back><dialog id=modal><input id=front></dialog><p contenteditable>a<b id=part>b</b></p>")
    web.js("modal.showModal()")
    assert "cannot take the focus" in web.fail("page/fill", selector="#back", text="secret", timeout=0.3)
    assert web.js("[back.value, front.value]") == ["", ""]
    web.js("modal.close()")
    web.do("page/fill", selector="#part", text="c")
    assert web.js("document.querySelector('p').innerText") == "ac"
