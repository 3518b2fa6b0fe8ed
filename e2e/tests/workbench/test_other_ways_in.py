"""The pages in Firefox, over TLS on a real domain, and behind the standalone agent's sign-in form."""

import contextlib
import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from selenium.webdriver import ActionChains, Keys

from harness import BINARIES, wait_for
from harness.forward import Forwarder
from harness.own_ingress import free_port, issue_certificate, own_ingress
from harness.standalone import StandaloneSandbox

DOMAIN = "sandboxes.example.test"
SIGNS = {
    "desktop": "body[data-state=connected] canvas",
    "vscode": ".explorer-folders-view",
    "jupyter": ".jp-DirListing-content",
    "docs": ".opblock",
}


@pytest.fixture(scope="module")
def sandbox(make_module_sandbox):
    return make_module_sandbox()


def test_the_views_work_in_firefox(sandbox, ticket, app_port, firefox, artifacts):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def enter(view):
        firefox.switch_to.default_content()
        find(f"#tab-{view}").click()
        firefox.switch_to.frame(find(f"#view-{view}[data-loaded]"))

    def press(*keys):
        chain = ActionChains(firefox)
        for key in keys:
            chain.key_down(key)
        for key in reversed(keys):
            chain.key_up(key)
        chain.perform()

    def run(line, shows):
        ActionChains(firefox).send_keys(line, Keys.ENTER).perform()
        wait_for(lambda: shows in find(".xterm-rows").text, shows)

    firefox.get(f"{sandbox.host_url}/?ticket={ticket}#terminal")
    enter("terminal")
    find("#notice[hidden]")
    run("mine=kept; clear; echo copied$?", "copied0")
    word = firefox.find_element("xpath", "//*[contains(@class, 'xterm-rows')]//span[text()='copied0']")
    ActionChains(firefox).double_click(word).perform()
    press(Keys.CONTROL, Keys.SHIFT, "c")
    firefox.switch_to.default_content()
    firefox.refresh()
    enter("terminal")
    find("#notice[hidden]")
    ActionChains(firefox).send_keys("echo ").perform()
    press(Keys.CONTROL, "v")
    run("-$mine", "copied0-kept")
    press(Keys.CONTROL, Keys.F6)
    firefox.switch_to.default_content()
    assert firefox.switch_to.active_element.text == "Terminal"

    for view, sign in SIGNS.items():
        enter(view)
        find(sign)
    firefox.switch_to.default_content()
    find(".bar > button").click()
    link = firefox.find_element("partial link text", f"Port {app_port}")
    firefox.save_screenshot(artifacts / "firefox.png")
    firefox.get(link.get_attribute("href"))
    assert find("h1").text == "My app"


@pytest.mark.local_cluster
def test_the_views_work_over_tls_on_a_real_domain(cluster, sandbox, ticket, app_port, tmp_path):
    issue_certificate(tmp_path)
    port = free_port()
    host = f"https://{httpx.URL(sandbox.host_url).host.split('.')[0]}.{DOMAIN}:{port}"
    flags = ["--ignore-certificate-errors", "--host-resolver-rules=MAP * 127.0.0.1", "--no-proxy-server"]
    with (
        # The browser stays outside the node's network, where each new pod's link would abort its requests.
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags) as browser,
        contextlib.closing(Forwarder(cluster.network, ("127.0.0.1", port), port)),
        own_ingress(cluster, f"--tls-dir={tmp_path}", f"--tls-listen=127.0.0.1:{port}", f"--domain={DOMAIN}"),
    ):
        page = browser.new_page()
        page.set_default_timeout(90_000)
        page.goto(f"{host}/?ticket={ticket}#terminal")
        assert ticket not in page.url
        rows = page.frame_locator("#view-terminal").locator(".xterm-rows")
        expect(rows).to_contain_text("$")
        page.keyboard.type("echo secure-$?\n")
        expect(rows).to_contain_text("secure-0")
        for view, sign in SIGNS.items():
            page.locator(f"#tab-{view}").click()
            page.frame_locator(f"#view-{view}").locator(sign).first.wait_for()
        page.get_by_role("button", name="Ports").click()
        page.goto(page.get_by_role("link", name=f"Port {app_port}").get_attribute("href"))
        expect(page.get_by_role("heading")).to_have_text("My app")
        assert page.url == host.replace("://", f"://{app_port}-") + "/"

        base = f"https://yard.{DOMAIN}:{port}{httpx.URL(sandbox.url).path}"
        page.goto(f"{base}/vnc/index.html?api_key={sandbox.key}")
        page.locator(SIGNS["desktop"]).wait_for()
        page.goto(f"{base}/terminal?api_key={sandbox.key}")
        expect(page.locator(".xterm-rows")).to_contain_text("$")
        page.keyboard.type("echo by-path-$?\n")
        expect(page.locator(".xterm-rows")).to_contain_text("by-path-0")


@pytest.mark.local_cluster
def test_a_person_signs_in_to_a_standalone_agent_and_arrives_where_they_were_going(firefox, artifacts):
    def sign_in(key):
        before = firefox.current_url
        firefox.find_element("id", "key").send_keys(key, Keys.ENTER)
        # A search for an element stays in the document where it began.
        wait_for(lambda: firefox.current_url != before, "the next page")

    with contextlib.closing(StandaloneSandbox(BINARIES / "sandyard-agent", image="sandbox-slim")) as agent:
        # Over plain HTTP beyond `localhost`, the cookie has another name and browsers send no fetch metadata.
        base = f"http://agent.{DOMAIN}:{httpx.URL(agent.url).port}"
        firefox.get(f"{base}/?from=mail#terminal")
        sign_in("wrong")
        assert "not valid" in firefox.find_element("css selector", "[role=alert]:not(:empty)").text
        firefox.save_screenshot(artifacts / "sign-in-firefox.png")
        sign_in(agent.key)
        firefox.switch_to.frame(firefox.find_element("css selector", "#view-terminal[data-loaded]"))
        firefox.find_element("css selector", "#notice[hidden]")
        firefox.switch_to.default_content()
        assert firefox.current_url.startswith(f"{base}/?from=mail&")
        assert agent.key not in firefox.current_url
        firefox.get(f"{base}/llms.txt")
        assert "An isolated Linux computer" in firefox.page_source
