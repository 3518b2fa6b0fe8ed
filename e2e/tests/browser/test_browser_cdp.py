"""Other clients of the same browser, such as Playwright, over the relay."""

import io
import json

import httpx
import pytest
from PIL import Image
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from harness import wait_for


def test_a_download_goes_from_playwright_to_the_shell_a_kernel_and_the_file_api(web, playwright):
    sdk = web.sandbox.sdk
    csv = web.url("/download", name="sales.csv", text="month,sales\n1,10\n2,30\n3,20\n")
    with playwright.chromium.connect_over_cdp(sdk.browser.get_info().data.cdp_url) as browser:
        page = browser.contexts[0].new_page()
        page.goto(web.page(f"<a href='{csv}'>Sales</a>"))
        with page.expect_download() as download:
            page.click("text=Sales")
        assert download.value.failure() is None
    count = "tail -n +2 ~/Downloads/sales.csv | wc -l"
    wait_for(lambda: sdk.shell.exec_command(command=count).data.output.strip() == "3", "the shell to see the file")
    plot = "import pandas; pandas.read_csv('~/Downloads/sales.csv').plot(x='month').figure.savefig('/tmp/sales.png')"
    assert sdk.jupyter.execute_code(code=plot, timeout=120).data.status == "ok"
    picture = Image.open(io.BytesIO(b"".join(sdk.file.download_file(path="/tmp/sales.png"))))
    assert (picture.format, picture.size) == ("PNG", (640, 480))


@pytest.mark.parametrize("form", ["url", "host_url"])
def test_playwright_shares_tabs_and_cookies(web, playwright, form):
    base = getattr(web.sandbox, form)
    cdp_url = web.http.get(f"{base}/v1/browser/info").json()["data"]["cdp_url"]
    assert cdp_url.startswith("ws" + base.removeprefix("http") + "/cdp/devtools/browser/")
    assert web.sandbox.key not in cdp_url
    web.open(f"<title>{form}</title><script>document.cookie = 'form={form}'</script>")
    with playwright.chromium.connect_over_cdp(cdp_url) as browser:
        (page,) = browser.contexts[0].pages
        assert page.title() == form
        assert form in [cookie["value"] for cookie in browser.contexts[0].cookies()]
        assert len(page.evaluate("(text) => text + text", "x" * 3_000_000)) == 6_000_000
        page.on("dialog", lambda dialog: dialog.accept())
        assert page.evaluate("window.answer = confirm('Sure?')")
        with browser.new_context() as private:
            other = private.new_page()
            other.goto(web.page(""))
            assert other.evaluate("document.cookie") == ""
    wait_for(lambda: len(web.get("tabs")) == 1)
    assert web.js("answer") is True


def test_discovery_hands_out_addresses_that_work(web, playwright):
    web.open("<title>Found</title>")
    version = web.http.get("/json/version").json()
    assert "Chrome/" in version["Browser"]
    (target,) = (target for target in web.http.get("/cdp/json/list").json() if target["type"] == "page")
    with connect(target["webSocketDebuggerUrl"], origin="https://viewer.test", proxy=None) as socket:
        socket.send(json.dumps({"id": 1, "method": "Runtime.evaluate", "params": {"expression": "document.title"}}))
        assert json.loads(socket.recv(30))["result"]["result"]["value"] == "Found"
    assert httpx.get(target["devtoolsFrontendUrl"], trust_env=False).status_code == 200

    address, ticket = version["webSocketDebuggerUrl"].split("?ticket=")
    with playwright.chromium.connect_over_cdp(f"{web.sandbox.url}/t/{ticket}/cdp") as browser:
        assert browser.contexts[0].pages[0].title() == "Found"
    with pytest.raises(InvalidStatus, match="401"):
        connect(address, proxy=None)
    assert httpx.get(f"{web.sandbox.url}/v1/browser/tabs?ticket={ticket}", trust_env=False).status_code in (401, 403)
