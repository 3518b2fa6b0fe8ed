"""VS Code, JupyterLab and the sandbox's page, in a real browser."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import httpx
import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from harness import wait_for

WORKSPACE = "/home/gem/my project #1 (50%25) & 'größe' *+?"


@pytest.fixture(scope="module")
def bench(make_module_sandbox):
    return make_module_sandbox(env={"WORKSPACE": WORKSPACE, "GREETING": "from the tenant"})


def copies(sandbox, pattern):
    return sandbox.execute(["pgrep", "-f", pattern]).stdout.split()


def open_by_path(page, sandbox, path):
    """Returns the addresses that the page asks of other hosts."""
    elsewhere = []
    page.route(
        lambda url: not httpx.URL(url).host.endswith(("localhost", "127.0.0.1")),
        lambda route: (elsewhere.append(route.request.url), route.abort()),
    )
    page.goto(f"{sandbox.url}{path}{'&' if '?' in path else '?'}api_key={sandbox.key}")
    assert sandbox.key not in page.url
    return elsewhere


def test_both_are_ready_before_use_and_many_first_calls_start_one_copy(make_sandbox):
    sandbox = make_sandbox(env={"DISABLE_CODE_SERVER": "true"})
    capabilities = sandbox.http.get("/v1/capabilities").json()["data"]
    assert (capabilities["jupyter"]["status"], capabilities["vscode"]["status"]) == ("ready", "absent")
    assert copies(sandbox, "jupyter-lab") == []
    off = sandbox.http.get("/code-server/")
    assert (off.status_code, off.json()["hint"]) == (503, "Unset DISABLE_CODE_SERVER.")

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: sandbox.http.get("/jupyter/api/status").status_code, range(8))) == {200}
    [first] = copies(sandbox, "jupyter-lab")
    assert sandbox.run("ss -Hltnp | grep jupyter", check=False).stdout == ""

    sandbox.run(f"kill -9 {first}")
    wait_for(lambda: set(copies(sandbox, "jupyter-lab")) - {first}, "it to come back by itself")
    assert sandbox.http.get("/jupyter/api/status").status_code == 200

    sandbox.run("rm $(ss -Hlx | grep -o '/[^ ]*/jupyter-lab/socket')")
    assert sandbox.http.get("/jupyter/api/status").status_code == 200


@pytest.mark.parametrize("path", ["/index.html", "/code-server/", "/jupyter/lab", "/jupyter/api/contents"])
def test_nothing_opens_without_a_credential(bench, path):
    for base in (bench.url, bench.host_url):
        assert httpx.get(base + path, trust_env=False).status_code == 401


def test_a_file_is_opened_and_edited_in_vs_code(bench, page, artifacts):
    bench.write(f"{WORKSPACE}/notes.py", "answer = 42\n")
    elsewhere = open_by_path(page, bench, "/code-server")
    page.get_by_role("treeitem", name="notes.py").click()
    editor = page.locator(".editor-instance .view-lines")
    expect(editor).to_contain_text("answer = 42")
    editor.click()
    page.keyboard.press("Control+End")
    page.keyboard.insert_text("# edited in the browser")
    page.keyboard.press("Control+s")
    wait_for(lambda: b"# edited in the browser" in bench.read(f"{WORKSPACE}/notes.py"), "the file to be saved")
    # Colours come from an extension, so they show that those load.
    editor.locator("span[class^=mtk]:not(.mtk1)").first.wait_for()
    page.screenshot(path=artifacts / "vscode.png")
    assert elsewhere == []


def extension_package():
    manifest = {"name": "hello", "publisher": "tests", "version": "1.0.0", "engines": {"vscode": "^1.80.0"}}
    manifest |= {"main": "main.js", "activationEvents": ["onStartupFinished"]}
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr("extension/package.json", json.dumps(manifest))
        code = "exports.activate = () => require('vscode').window.setStatusBarMessage('Hello from the extension');"
        archive.writestr("extension/main.js", code)
    return package.getvalue()


def test_vs_codes_extensions_run_and_its_terminal_opens_files_in_the_same_window(bench, page, artifacts):
    bench.write("/tmp/my extension.vsix", extension_package())
    bench.bash("code --install-extension '/tmp/my extension.vsix'")
    bench.bash("git init --quiet --initial-branch=trunk-of-the-test")
    bench.write("/tmp/read me.md", "# A heading\n")
    open_by_path(page, bench, "/code-server/")
    status = page.locator(".statusbar")
    expect(status).to_contain_text("trunk-of-the-test")
    expect(status).to_contain_text("Hello from the extension")

    page.keyboard.press("Control+Shift+Backquote")
    expect(page.locator(".terminal-wrapper.active .xterm-helper-textarea")).to_be_focused()
    page.keyboard.type("code '/tmp/read me.md'\n")
    page.locator(".editor-instance .view-lines", has_text="A heading").click()
    page.get_by_role("button", name="Open Preview to the Side").click()
    preview = page.frame_locator("iframe.webview").frame_locator("#active-frame")
    expect(preview.get_by_role("heading")).to_have_text("A heading")
    page.screenshot(path=artifacts / "vscode-extensions.png")


def test_a_cell_runs_in_jupyterlab(bench, page, artifacts):
    source = "import os; print(6 * 7, os.environ['GREETING'], os.getcwd())"
    cell = {"cell_type": "code", "id": "a", "metadata": {}, "source": source, "outputs": [], "execution_count": None}
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = {"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": [cell]}
    bench.write(f"{WORKSPACE}/sums.ipynb", json.dumps(notebook))
    elsewhere = open_by_path(page, bench, "/jupyter")
    page.locator(".jp-DirListing-item", has_text="sums.ipynb").dblclick()
    page.get_by_text("| Idle").wait_for()
    page.locator(".jp-Cell .cm-content").click()
    page.keyboard.press("Shift+Enter")
    output = page.locator(".jp-OutputArea-output")
    expect(output).to_have_text(f"42 from the tenant {WORKSPACE}")
    page.screenshot(path=artifacts / "jupyterlab.png")
    assert elsewhere == []
    expect(page.get_by_text("Jupyter news")).to_have_count(0)


def start_cell(sandbox, code):
    """Through Jupyter Server's own API, by the address for programs. It hangs up once the cell prints."""
    kernel = sandbox.http.post("/jupyter/api/kernels", json={}).json()["id"]
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "test", "username": "", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    url = f"{sandbox.ws_url}/jupyter/api/kernels/{kernel}/channels"
    with connect(url, additional_headers=sandbox.headers, proxy=None, open_timeout=90) as socket:
        socket.send(json.dumps({**request, "content": {"code": code, "silent": False}}))
        messages = (json.loads(text) for text in socket)
        return kernel, next(message["content"]["text"] for message in messages if message["msg_type"] == "stream")


def test_the_keyboard_goes_into_and_out_of_a_working_tab_for_each_view(bench, page, artifacts):
    bench.write(f"{WORKSPACE}/README.md", "# A project\n")
    open_by_path(page, bench, "/index.html")
    # What shows that a view works, and what has the keyboard in it.
    views = {
        "Desktop": ("body[data-state=connected] canvas", "main :focus"),
        "Browser": ("[role=tab]", "#keyboard:focus"),
        "Terminal": (".xterm-rows:has-text('$')", ".xterm :focus"),
        "VS Code": (".explorer-folders-view", "body"),
        "Jupyter": (".jp-DirListing-content li", "body"),
        "API docs": (":text('Sandyard sandbox API, v1')", "#search:focus"),
    }
    expect(page.get_by_role("tab")).to_have_text(list(views))
    for label, (sign, focused) in views.items():
        frame = page.locator(f"iframe[title='{label}']")
        frame.content_frame.locator(sign).first.wait_for()
        page.screenshot(path=artifacts / f"page-{label.lower().replace(' ', '-')}.png")
        for key_in in ["Control+F6", "Enter"]:
            page.keyboard.press("Control+F6")
            expect(page.get_by_role("tab", name=label)).to_be_focused()
            page.keyboard.press(key_in)
            expect(frame.content_frame.locator(focused)).to_be_attached()
            assert frame.evaluate("frame => frame.contentDocument.hasFocus() && document.activeElement === frame")
        for key in ["Control+F6", "ArrowRight", "Enter"]:
            page.keyboard.press(key)

    page.get_by_role("tab", name="Terminal").click()
    assert page.evaluate("location.hash") == "#terminal"
    page.keyboard.type("echo typed > /tmp/from-the-page\n")
    wait_for(lambda: bench.read("/tmp/from-the-page") == b"typed\n", "the command to run")


def test_by_path_they_redirect_to_the_sandboxs_own_host(cluster, bench):
    for path in ("/index.html?a=b", "/code-server/?folder=/tmp", "/jupyter/lab?reset"):
        location = bench.http.get(path).headers["location"]
        assert location.startswith(f"{bench.host_url}{path}&ticket=")


def test_copies_started_in_a_warm_pod_serve_the_tenant_and_a_running_cell_keeps_it_awake(namespace):
    namespace.create("SandboxTemplate", "pool", spec={"warm": 1, "prestart": ["vscode", "jupyter"]})
    wait_for(lambda: namespace.get("SandboxTemplate", "pool").get("status", {}).get("ready"), "the pool", 120)
    [pod] = (pod["metadata"]["name"] for pod in namespace.all("Pod"))
    for pattern in ("jupyter-lab", "code-server"):
        command = ["pgrep", "-f", pattern]
        wait_for(lambda command=command: namespace.cluster.execute(pod, namespace.name, command, b"", 60).raw, pattern)
    sandbox = namespace.sandbox("claimed", template="pool", env=[{"name": "TOKEN", "value": "mine"}])
    namespace.patch("SandboxTemplate", "pool", spec={"warm": 0})
    assert sandbox.pod_name == pod

    sandbox.run("mkfifo /tmp/end")
    code = "import os; print(os.environ['TOKEN'], end='', flush=True); open('/tmp/end').read()"
    assert start_cell(sandbox, code)[1] == "mine"
    namespace.patch("Sandbox", "claimed", spec={"deleteAfterIdle": "2s"})

    def deadline():
        expires_at = namespace.get("Sandbox", "claimed")["status"].get("expiresAt")
        return expires_at and datetime.fromisoformat(expires_at)

    first = wait_for(deadline, "a time for the deletion")
    wait_for(lambda: deadline() > first + timedelta(seconds=8), "the deletion to be put off again and again")
    assert "deletionTimestamp" not in sandbox.pod["metadata"]
    sandbox.run(": >/tmp/end", check=False)
    wait_for(lambda: not namespace.find("Sandbox", "claimed"), "the idle sandbox to be deleted")
