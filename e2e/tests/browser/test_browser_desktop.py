"""The browser beside a person on the desktop: its file picker, its last window, and its profile in the home."""

import json

import pytest

from harness import wait_for

FORM = """<body style="margin:0"><input id=file type=file style="width:100%;height:400px"><input id=note>
<button id=made onclick="
    Object.assign(document.createElement('input'), {type: 'file', onchange: keep}).click()">x</button>
<button id=late onclick="setTimeout(() => file.click(), 300)">x</button>
<script>keep = file.onchange = (event) => got = event.target.files[0].name</script>"""


def windows(web):
    return web.http.get("/v2/computer/windows").json()["data"]["windows"]


def click_on_the_desktop(web):
    web.do("actions", action_type="CLICK", x=300, y=300)
    wait_for(lambda: len(windows(web)) == 2, "the file picker")


def click_with_a_timer(web):
    web.do("page/click", selector="#late")
    wait_for(lambda: len(windows(web)) == 2, "the file picker")


def click_through_the_api(web, selector="#file"):
    assert "asked for a file" in web.reply("page/click", selector=selector)["hint"]


@pytest.mark.parametrize(
    ("ask", "selector"),
    [
        (click_through_the_api, "#file"),
        (click_on_the_desktop, "#file"),
        (click_with_a_timer, "#file"),
        (lambda web: web.js("file.click()"), "#file"),
        (lambda web: click_through_the_api(web, "#made"), "#made"),
    ],
)
def test_an_upload_leaves_no_file_picker(web, ask, selector):
    web.sandbox.write("/tmp/picked.txt", "x")
    web.open(FORM)
    web.do("page/click", selector="#note")
    ask(web)
    web.do("page/upload_file", selector=selector, files=["/tmp/picked.txt"])
    assert (web.js("got"), len(windows(web))) == ("picked.txt", 1)
    web.do("page/click", selector="#note")
    web.do("actions", action_type="TYPING", text="typed")
    wait_for(lambda: web.js("note.value") == "typed")


@pytest.mark.parametrize(
    "close",
    [
        lambda web: web.http.get(f"/json/close/{web.get('tabs')[0]['id']}"),
        lambda web: web.do("actions", action_type="HOTKEY", keys=["ctrl", "w"]),
    ],
    ids=["cdp", "desktop"],
)
def test_closing_the_last_tab_keeps_the_browser_and_its_logins(web, close):
    web.open("<script>document.cookie = 'login=' + Math.random()</script>")
    cookies, address = web.js("document.cookie"), web.get("info")["cdp_url"].split("?")[0]
    close(web)
    wait_for(lambda: not windows(web), "the window to close")
    web.do("restart", mode="soft")
    assert [tab["url"] for tab in web.get("tabs")] == ["about:blank"]
    web.open("")
    assert (web.js("document.cookie"), web.get("info")["cdp_url"].split("?")[0]) == (cookies, address)


def test_the_launcher_opens_one_window_after_the_last_was_closed(web):
    web.open("closed for good")
    web.do("actions", action_type="HOTKEY", keys=["ctrl", "shift", "w"])
    wait_for(lambda: not windows(web), "the window to close")
    web.sandbox.run("chromium-launcher")
    web.open("new")
    assert len(wait_for(lambda: windows(web))) == len(web.get("tabs")) == 1


def test_an_earlier_profile_opens_and_stays_out_of_git(web):
    file = "/home/gem/.config/browser/Default/Preferences"
    web.open("<script>document.cookie = 'earlier=1; max-age=600'; localStorage.earlier = 2</script>")
    web.tool("close")
    preferences = json.loads(web.sandbox.read(file))
    del preferences["session"]["restore_on_startup"]
    web.sandbox.write(file, json.dumps(preferences | {"webkit": {"webprefs": {"minimum_font_size": 3}}}))
    assert [tab["url"] for tab in web.get("tabs")] == ["about:blank"]
    web.open("")
    assert web.js("[document.cookie.includes('earlier=1'), localStorage.earlier]") == [True, "2"]
    preferences = json.loads(web.sandbox.read(file))
    assert (preferences["session"]["restore_on_startup"], preferences["webkit"]["webprefs"]["minimum_font_size"]) == (
        1,
        3,
    )

    staged = web.sandbox.bash("(cd && export GIT_DIR=$(mktemp -d) GIT_WORK_TREE=$PWD && git init -q && git add -An)")
    assert ".bashrc" in staged
    assert [line for line in staged.splitlines() if any(part in line for part in (".config/", ".cache/", "pki/"))] == []
