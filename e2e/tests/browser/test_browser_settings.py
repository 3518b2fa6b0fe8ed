"""How the browser starts: its settings, its policies, and its silence towards the outside."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness import wait_for


def capability(web):
    return web.http.get("/v1/capabilities", params={"refresh": True}).json()["data"]["browser"]


def test_settings_reach_a_browser_that_was_started_ahead(make_sandbox, web_of):
    env = {
        "BROWSER_USER_AGENT": "Tester/1 (a b)",
        "BROWSER_LANG": "de-DE",
        "BROWSER_EXTRA_ARGS": "--js-flags='--expose-gc'",
        "BROWSER_REMOTE_DEBUGGING_PORT": "9333",
        "HOMEPAGE": "data:text/html,home",
        "TZ": "Asia/Tokyo",
    }
    web = web_of(make_sandbox(env=env, prestart=["browser"]))
    wait_for(lambda: capability(web)["process"], "the browser to start with no call")
    wait_for(lambda: web.get("page/text") == "home")
    web.do("page/navigate", url=web.url("/headers"))
    headers = json.loads(web.get("page/text"))
    assert (headers["user-agent"], headers["accept-language"][:5]) == ("Tester/1 (a b)", "de-DE")
    assert web.js("[navigator.language, new Date().getTimezoneOffset(), typeof gc]") == ["de-DE", -540, "function"]
    assert "Tester/1" in web.sandbox.run("curl -s 127.0.0.1:9333/json/version").stdout
    assert web.get("info")["viewport"] == {"width": 1280, "height": 1024}

    web.js("document.cookie = 'session=kept'")
    web.http.post("/v1/proxy/mappings", json={"source": "app.test", "target": f"127.0.0.1:{web.port}"})
    assert "PROXY 127.0.0.1:" in web.http.get("/v1/browser/proxy.pac").text
    wait_for(lambda: web.js("document.cookie") == "session=kept", "the tab to come back after the restart")
    assert web.do("page/navigate", url="http://app.test/page")["status"] == 200
    web.tool("close")
    assert not capability(web)["process"]


def test_a_restart_keeps_cookies_and_applies_policies(web):
    web.do("cookies", cookies=[{"name": "lasting", "value": "1", "url": web.origin, "expires": 4e9}])
    allowed = f"localhost:{web.port}/headers"
    web.do(
        "restart",
        url_blocklist=["localhost"],
        url_allowlist=[allowed],
        allow_file_selection_dialogs=False,
        locale="fr_FR",
    )
    assert "BLOCKED_BY_ADMINISTRATOR" in web.fail("page/navigate", url=web.page("", other_site=True))
    web.do("page/navigate", url=allowed)
    assert web.js("navigator.language") == "fr-FR"
    assert "lasting" in [cookie["name"] for cookie in web.get("cookies")]
    web.open("<input type=file oncancel='refused = true'>")
    web.do("page/click", selector="input")
    web.do("page/wait", type="function", expression="window.refused")

    assert "hard restart" in web.fail("restart", mode="soft", locale="de")
    assert "not a locale" in web.fail("restart", locale="--no such")
    web.do("restart", url_blocklist=[], url_allowlist=[], allow_file_selection_dialogs=None, locale="")
    assert web.open("", other_site=True)["status"] == 200
    assert web.js("navigator.language") == "en-US"


def test_it_starts_once_and_makes_no_calls_of_its_own(make_sandbox, web_of):
    """A wrapper sends all that is not loopback to the site, which notes it and forwards nothing."""
    web = web_of(make_sandbox(env={"BROWSER_EXECUTABLE_PATH": "/tmp/chromium"}))
    wrapper = f'#!/bin/sh\necho >>/tmp/starts\nexec /usr/lib/chromium/chromium "$@" --proxy-server={web.origin}\n'
    web.sandbox.write("/tmp/chromium", wrapper)
    web.sandbox.run("chmod +x /tmp/chromium")
    assert (capability(web)["status"], capability(web)["process"]) == ("ready", False)
    assert "DIRECT" in web.http.get("/v1/browser/proxy.pac").text
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda _: web.get("tabs"), range(5)))
    assert web.sandbox.read("/tmp/starts") == b"\n"

    web.open("<form action=/page><input name=email><input type=password name=password><textarea></textarea></form>")
    web.do(
        "page/fill_form",
        items=[{"selector": "textarea", "value": "mispelt"}, {"selector": "[type=password]", "value": "x"}],
    )
    web.do("page/press_key", key="Enter")
    web.do("page/navigate", url=web.url("/download", name="setup.sh", text="x"))
    web.do("page/wait", type="download")
    web.do("actions", action_type="HOTKEY", keys=["ctrl", "t"])
    wait_for(lambda: len(web.get("tabs")) == 2)
    web.do("page/navigate", url="http://asked-for.test/", wait_until="networkidle")
    web.tool("close")
    assert not capability(web)["process"]
    asked = json.loads(web.sandbox.run(f"curl -s {web.origin}/proxied").stdout)
    assert "http://asked-for.test/" in asked
    assert [url for url in asked if "asked-for.test" not in url] == []

    web.sandbox.write("/tmp/chromium", "#!/bin/sh\necho no such library >&2\nexit 1\n")
    response = web.http.get("/v1/browser/page/text")
    assert (response.status_code, "no such library" in response.json()["message"]) == (503, True)
    assert capability(web)["status"] == "degraded"
