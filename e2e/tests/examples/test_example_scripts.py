"""Runs each client script of examples/ as its reader would. The model is a script, behind OpenAI's API."""

import json
import os
import re
import subprocess
import sys

import pytest
from PIL import Image

from harness import ROOT, venv_python, wait_for
from harness.model import calls, last_text, scripted_model

EXAMPLES = ROOT / "examples"
# These libraries would otherwise call their makers.
OFFLINE = {"ANONYMIZED_TELEMETRY": "false", "BROWSER_USE_VERSION_CHECK": "false", "LANGSMITH_TRACING": "false"}


@pytest.fixture
def run(sandbox, tmp_path):
    def run(program, script, *arguments, **env):
        env = {"SANDBOX_URL": sandbox.url, "SANDBOX_API_KEY": sandbox.key, "XDG_CONFIG_HOME": str(tmp_path), **env}
        command = [program, EXAMPLES / script, *arguments]
        done = subprocess.run(command, env=os.environ | OFFLINE | env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_aio_sdk(run, tmp_path):
    assert run(sys.executable, "aio_sdk.py") == "Rows: 4\nUnits: 27\nSaved sales.png\n"
    assert Image.open(tmp_path / "sales.png").width > 300


def test_mcp_clients(run):
    assert run(sys.executable, "fastmcp_client.py") == "Sum: 27\n"
    assert run("node", "mcp_client.mts") == "Sum: 27\n"


def test_mcp_clients_at_the_fleets_address(run, cluster, sandbox):
    fleet = {"SANDBOX_URL": sandbox.url.split("/s/")[0], "SANDBOX_API_KEY": cluster.fleet_key}
    assert run(sys.executable, "fastmcp_client.py", **fleet) == "Sum: 27\n"
    assert run("node", "mcp_client.mts", **fleet) == "Sum: 27\n"
    [made] = (box for box in cluster.all("Sandbox", "sandyard-fleet") if "example" in json.dumps(box["metadata"]))
    cluster.delete("Sandbox", made["metadata"]["name"], "sandyard-fleet")


def test_playwright(run, tmp_path):
    assert run(sys.executable, "playwright_cdp.py").endswith("\nHello, Ada\n")
    assert Image.open(tmp_path / "greeter.png").width > 300


@pytest.mark.parametrize(("venv", "script"), [("langchain", "langchain_agent.py"), ("main", "openai_tool_calls.py")])
def test_agent_loop(run, venv, script):
    path = f"/tmp/{venv}-numbers.txt"
    with scripted_model(
        calls("read_file", path=path),  # It fails, and the loop goes on.
        calls("write_file", path=path, text="3\n7\n12\n5\n"),
        calls("run_code", code=f"print(sum(map(int, open('{path}'))))"),
        lambda request: {"content": f"The sum is {last_text(request).strip()}."},
    ) as model:
        assert run(venv_python(venv), script, "Add up 3, 7, 12 and 5.", **model) == "The sum is 27.\n"


def test_browser_use(run, sandbox):
    page = "<button onclick=\"this.outerHTML = '<p>The code is ' + 6 * 7 + '</p>'\">Reveal</button>"
    sandbox.write("/tmp/reveal/index.html", page)
    server = sandbox.start("exec python -m http.server 4871 --bind 127.0.0.1 --directory /tmp/reveal")
    wait_for(lambda: sandbox.http.get("/proxy/4871/").is_success, "the page to be served")
    # Browser Use decorates each blank tab with a picture from its makers' site, so there must be none.
    sandbox.http.post("/v1/browser/restart").raise_for_status()
    assert sandbox.http.post("/v1/browser/page/navigate", json={"url": "http://127.0.0.1:4871/"}).json()["success"]

    def acts(choose):
        notes = dict.fromkeys(["evaluation_previous_goal", "memory", "next_goal"], "")
        return lambda request: {"content": json.dumps({**notes, "action": [choose(last_text(request))]})}

    with scripted_model(
        acts(lambda state: {"click": {"index": int(re.search(r"\[(\d+)\]<button", state)[1])}}),
        acts(lambda state: {"done": {"text": re.search(r"The code is \d+", state)[0], "success": True}}),
    ) as model:
        printed = run(venv_python("browser-use"), "browser_use_agent.py", "Reveal the code on this page.", **model)
    assert printed.endswith("The code is 42\n")
    assert sandbox.http.get("/v1/browser/page/text").json()["data"].strip() == "The code is 42"
    sandbox.run(f"kill {server}")


def test_every_script_is_run_here_and_listed():
    tests = "".join(path.read_text() for path in (ROOT / __file__).parent.glob("test_*.py"))
    readme = (EXAMPLES / "README.md").read_text()
    scripts = [path.name for path in EXAMPLES.iterdir() if path.suffix in {".py", ".mts"}]
    assert [name for name in scripts if f'"{name}"' not in tests or name not in readme] == []
