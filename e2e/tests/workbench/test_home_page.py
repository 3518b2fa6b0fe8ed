"""The home page, the bar of the other pages, the API page, and the agent's pages for errors."""

import json

import httpx
import pytest
from jsonschema import Draft202012Validator
from playwright.sync_api import expect

from harness import ROOT

VIEWS = ["Desktop", "Browser", "Terminal", "VS Code", "Jupyter", "API docs"]
PAGE = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}


def name_of(sandbox):
    return sandbox.url.rsplit("/", 1)[1] if "/s/" in sandbox.url else httpx.URL(sandbox.host_url).netloc.decode()


def test_the_home_page_names_its_sandbox_and_links_to_an_open_port(sandbox, ticket, app_port, page, artifacts):
    page.goto(f"{sandbox.host_url}/?ticket={ticket}#docs")
    expect(page.get_by_role("heading")).to_have_text(name_of(sandbox))
    expect(page).to_have_title(f"API docs · {name_of(sandbox)}")
    page.frame_locator("#view-docs").get_by_text("Sandyard sandbox API, v1").wait_for()
    expect(page.frame_locator("#view-docs").locator(".bar")).to_have_count(0)

    page.get_by_role("button", name="Ports").click()
    link = page.get_by_role("link", name=f"Port {app_port} python3")
    link.wait_for()
    page.screenshot(path=artifacts / "home-ports.png")
    expect(page.get_by_role("link", name="Port 8080")).to_have_count(0)
    with page.context.expect_page() as opened:
        link.click()
    expect(opened.value.get_by_role("heading")).to_have_text("My app")
    assert httpx.URL(opened.value.url).host.startswith(f"{app_port}-")
    preview_ticket = httpx.URL(link.get_attribute("href")).params["ticket"]
    assert httpx.get(f"{sandbox.url}/t/{preview_ticket}/v1/sandbox", trust_env=False).status_code == 401


def test_a_page_by_itself_has_a_bar_with_no_more_than_its_ticket_opens(sandbox, ticket, app_port, page):
    base = sandbox.url if "/s/" in sandbox.url else sandbox.host_url
    narrow = sandbox.http.post("/tickets", json={"scope": "terminal", "expires_in": 600}).json()["ticket"]
    page.goto(f"{base}/terminal?ticket={narrow}")
    expect(page).to_have_title(f"Terminal · {name_of(sandbox)}")
    expect(page.locator(".bar [href], .bar button")).to_have_count(0)
    assert httpx.get(f"{base}/terminal/overview?ticket={narrow}", trust_env=False).json()["ports"] is None

    page.goto(f"{base}/t/{ticket}/terminal")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(VIEWS)
    page.keyboard.press("Control+F6")
    expect(page.get_by_role("link", name=name_of(sandbox))).to_be_focused()
    page.keyboard.press("Control+F6")
    expect(page.get_by_label("Terminal input")).to_be_focused()
    page.get_by_role("link", name="API docs").click()
    page.get_by_role("button", name="Ports").click()
    page.goto(page.get_by_role("link", name=f"Port {app_port}").get_attribute("href"))
    expect(page.get_by_role("heading")).to_have_text("My app")


def test_the_pages_fit_a_phone(sandbox, ticket, chromium, artifacts):
    phone = {"viewport": {"width": 390, "height": 760}, "is_mobile": True, "has_touch": True, "color_scheme": "dark"}
    with chromium.new_context(**phone) as context:
        page = context.new_page()
        page.goto(f"{sandbox.host_url}/?ticket={ticket}#terminal")
        terminal = page.frame_locator("#view-terminal")
        expect(terminal.locator(".xterm-rows")).to_contain_text("$")
        page.keyboard.type("echo waiting-$?; sleep 600\n")
        expect(terminal.locator(".xterm-rows")).to_contain_text("waiting-0")
        terminal.get_by_role("button", name="Ctrl+C").tap()
        expect(terminal.locator(".xterm-rows")).to_contain_text("^C")
        page.screenshot(path=artifacts / "phone-terminal.png")
        assert page.locator(".bar").bounding_box()["height"] < 80
        for control in [page.get_by_role("button", name="Ports"), *page.get_by_role("tab").all()]:
            expect(control).to_be_in_viewport(ratio=0.9)

        page.get_by_role("tab", name="API docs").tap()
        page.frame_locator("#view-docs").get_by_text("Sandyard sandbox API, v1").wait_for()
        page.screenshot(path=artifacts / "phone-docs.png")
        for frame in page.frames:
            assert frame.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_tab_recovers_once_the_cause_of_its_error_is_gone(network, ticket, page):
    page.goto(f"{network.host_url}/?ticket={ticket}#terminal")
    expect(page.frame_locator("#view-terminal").locator(".xterm-rows")).to_contain_text("$")
    network.cut()
    page.get_by_role("tab", name="API docs").click()
    page.locator("#view-docs[data-loaded]").wait_for()
    network.restore()
    page.frame_locator("#view-docs").get_by_text("Sandyard sandbox API, v1").wait_for()


def test_a_tab_that_was_refused_recovers_once_the_person_has_signed_in_again(sandbox, ticket, page):
    page.goto(f"{sandbox.host_url}/?ticket={ticket}#terminal")
    page.goto(f"{sandbox.host_url}/index.html#terminal")
    tab, view = page.get_by_role("tab", name="Browser"), page.frame_locator("#view-browser")
    tab.wait_for()
    cookies = page.context.cookies()
    page.context.clear_cookies()
    tab.click()
    page.locator("#view-browser[data-loaded]").wait_for()
    expect(view.locator("#address")).to_have_count(0)
    page.context.add_cookies(cookies)
    view.locator("#address").wait_for()


def test_an_application_that_cannot_start_says_why_and_its_page_recovers(make_sandbox, page, artifacts):
    sandbox = make_sandbox(image="sandbox-slim")
    page.goto(f"{sandbox.host_url}/?api_key={sandbox.key}")
    expect(page.get_by_role("tab")).to_have_text(["Terminal", "API docs"])
    for path in ("/code-server/", "/jupyter"):
        answer = sandbox.http.get(path)
        assert (answer.status_code, "sandbox image" in answer.json()["hint"]) == (503, True)

    assert page.goto(f"{sandbox.host_url}/code-server/").status == 503
    expect(page.locator("main")).to_contain_text("this image has no VS Code")
    page.screenshot(path=artifacts / "agent-error.png")
    program = """#!/usr/bin/env python3
import http.server, socketserver, sys
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self): self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Type: text/html\\r\\n\\r\\n<h1>Installed</h1>")
    def do_HEAD(self): self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
socketserver.UnixStreamServer(sys.argv[sys.argv.index("--socket") + 1], Page).serve_forever()
"""
    sandbox.write("/home/gem/.local/bin/code-server", program)
    sandbox.run("chmod +x ~/.local/bin/code-server")
    expect(page.get_by_role("heading")).to_have_text("Installed")


def test_a_browser_gets_an_error_as_a_page_and_a_program_as_json(sandbox):
    query = {"lang": "<script>"}
    shown = sandbox.http.get("/v2/sandbox/packages", params=query, headers=PAGE)
    assert (shown.status_code, shown.headers["content-type"]) == (400, "text/html; charset=utf-8")
    assert "&lt;script&gt;" in shown.text
    assert "/v1/docs lists the routes." in sandbox.http.get("/nonesuch", headers=PAGE).text
    for program in [{}, {**PAGE, "User-Agent": "Java/17"}]:
        assert sandbox.http.get("/v2/sandbox/packages", params=query, headers=program).json()["success"] is False


def test_the_api_page_is_searched_keeps_its_key_and_runs_an_example_as_it_stands(sandbox, page, artifacts):
    page.goto(f"{sandbox.url}/v1/docs")
    page.get_by_role("button", name="Authorize").click()
    page.get_by_label("auth-bearer-value").fill(sandbox.key)
    page.get_by_role("button", name="Apply credentials").first.click()
    page.get_by_role("button", name="Close").first.click()
    page.get_by_role("button", name="v2", exact=True).click()
    page.get_by_text("Sandyard sandbox API, v2").wait_for()

    page.get_by_role("searchbox").fill("POST commands")
    expect(page.locator("[data-path='/v2/fs/read']")).to_have_count(0)
    page.locator(".opblock-summary-path[data-path='/v2/commands']").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute", exact=True).click()
    expect(page.locator(".live-responses-table")).to_contain_text(r'"stdout": "hello\n"')
    page.screenshot(path=artifacts / "api-search.png")


@pytest.fixture(scope="module")
def operations(sandbox):
    """By `METHOD /path`, each with the components of its document."""
    documents = [sandbox.http.get(f"/{version}/openapi.json").json() for version in ("v1", "v2")]
    return {
        f"{method.upper()} {path}": {**operation, "components": document["components"]}
        for document in documents
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }


def json_body(operation):
    return operation.get("requestBody", {}).get("content", {}).get("application/json")


def test_every_json_body_and_required_query_has_a_valid_example(operations):
    lacking = []
    for name, operation in operations.items():
        body = json_body(operation)
        needed = [it for it in operation.get("parameters", []) if it["in"] == "query" and it.get("required")]
        if any("example" not in it for it in [*needed, *([body] if body else [])]):
            lacking.append(name)
        elif body:
            schema = {"allOf": [body["schema"]], "components": operation["components"]}
            Draft202012Validator(schema).validate(body["example"])
    assert lacking == []


def test_the_examples_work_as_they_stand(operations, make_sandbox):
    sandbox, failed = make_sandbox(), {}
    for name in json.loads((ROOT / "agent/server/web/examples.json").read_text()):
        method, path = name.split()
        given = {it["name"]: it["example"] for it in operations[name].get("parameters", []) if "example" in it}
        for field in list(given):
            if f"{{{field}}}" in path:
                path = path.replace(f"{{{field}}}", given.pop(field))
        # The rest take an id that the agent makes up, or an archive.
        if "{" in path or name == "PUT /v2/fs/tree":
            continue
        if name == "POST /v1/bash/write":
            sandbox.http.post("/v1/bash/exec", json={"command": "cat", "session_id": "example", "async_mode": True})
        answer = sandbox.http.request(
            method, path, params=given, json=(json_body(operations[name]) or {}).get("example")
        )
        is_json = method != "HEAD" and answer.headers.get("content-type") == "application/json"
        if not answer.is_success or (is_json and answer.json().get("success") is False):
            failed[name] = answer.text
    assert failed == {}
