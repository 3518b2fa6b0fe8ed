"""The manual, followed as a new user would. What runs here is read from its pages."""

import json
import os
import re
import subprocess
import tomllib
import zipfile

import httpx
import pytest
import yaml

from harness import BINARIES, ROOT, wait_for
from harness.cluster import SYSTEM_NAMESPACE

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
SKILL = "---\nname: {}\ndescription: An example\n---\nDo as you are asked.\n"
NOTES_SERVER = """
import json, sys
for line in sys.stdin:
    call = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "notes", "version": "1"}},
        "tools/list": {"tools": [{"name": "add", "inputSchema": {"type": "object"}}]},
    }
    if "id" in call:
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": results.get(call["method"], {})}), flush=True)
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def block(page, language, holding):
    [found] = (text for text in blocks(page, language) if holding in text)
    return found


def replaced(text, old, new):
    assert old in text
    return text.replace(old, new)


@pytest.fixture(scope="module")
def demo(module_namespace):
    module_namespace.apply((ROOT / "examples/sandbox.yaml").read_text())
    return module_namespace.connect("demo")


@pytest.fixture(scope="module")
def environment(module_namespace, tmp_path_factory):
    """A reader's shell, whose namespace is ours, and whose curl fails on an HTTP error."""
    folder = tmp_path_factory.mktemp("reader")
    config = yaml.safe_load(module_namespace.kubectl("config", "view", "--minify", "--flatten").stdout)
    config["contexts"][0]["context"]["namespace"] = module_namespace.name
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    (folder / ".curlrc").write_text("fail-with-body\nsilent\nshow-error\n")
    return os.environ | {
        "KUBECONFIG": str(folder / "kubeconfig"),
        "CURL_HOME": str(folder),
        "PATH": f"{BINARIES}:{os.environ['PATH']}",
        "BROWSER": "true",
    }


@pytest.fixture
def shell(environment, module_namespace, tmp_path):
    """Runs blocks as one script, in which every command must succeed. Returns what they printed."""

    def run(*script, **variables):
        command = ["bash", "-euo", "pipefail", "-c", "\n".join(script)]
        options = {"env": environment | variables, "cwd": tmp_path, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, **options, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert '"success":false' not in done.stdout
        return done.stdout

    return run


@pytest.fixture
def on_demo(shell, demo):
    return lambda *script: shell(*script, URL=demo.url, KEY=demo.key)


def test_every_command_of_getting_started_works(shell):
    printed = shell(*blocks("docs/getting-started.md", "sh"))
    for part in ("3 numbers.txt", '"27\\n"', "ticket=", "mcpServers", "3\n9\n15\n"):
        assert part in printed


def test_the_api_page_finds_the_url_and_key_that_the_others_use(shell, demo):
    printed = shell(*blocks("docs/api.md", "sh"), 'echo "$URL $KEY"')
    for part in ('"stdout":"Linux ', '"expires_in":3600', f"{demo.url} {demo.key}\n"):
        assert part in printed


PRINTED = {
    "code": ['"42\\n"'],
    "files": ["debug = 1", "data.csv\n", "new.txt", '"create"'],
    "ingress": ['"stdout":"Linux '],
    "mcp": ['"isError":false'],
    "shell": ['"stdout":"Linux\\n"', '"exit_code":3', '"exit_code":0'],
    "workbench": ['"type": "directory"'],
}


@pytest.mark.parametrize("page", PRINTED)
def test_the_calls_of_a_page_work(on_demo, page):
    printed = on_demo(*blocks(f"docs/{page}.md", "sh"))
    for part in PRINTED[page]:
        assert part in printed


def test_the_desktops_calls_work(on_demo, tmp_path):
    on_demo(*blocks("docs/desktop.md", "sh"))
    assert (tmp_path / "screen.png").read_bytes().startswith(b"\x89PNG")


def test_the_extensions_calls_work(on_demo, demo, tmp_path):
    demo.http.post("/v2/fs/write", json={"path": "skills/notes/SKILL.md", "content": SKILL.format("notes")})
    with zipfile.ZipFile(tmp_path / "report.zip", "w") as archive:
        archive.writestr("SKILL.md", SKILL.format("report"))
    script = replaced("\n".join(blocks("docs/extensions.md", "sh")), "proxy.example.com", "127.0.0.1")
    printed = on_demo(script)
    demo.http.delete("/v1/proxy/upstream").raise_for_status()
    for part in ("/home/gem/skills/notes", "/home/gem/.skills/report", "127.0.0.1:3000/v2/cart"):
        assert part in printed
    assert json.loads((tmp_path / "summary.json").read_text())
    assert (tmp_path / "samples.jsonl").read_text()


def test_a_shutdown_hook_is_added(on_demo, demo):
    on_demo(block("docs/agent.md", "sh", "/hooks"))
    assert "git stash" in demo.http.get("/v1/sandbox/hooks").text


def test_the_commands_examples_work(shell, demo, tmp_path):
    for folder in ("project", "src"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "Makefile").write_text("test:\n\t@echo all passed\n")
    # One of them needs a person at a terminal.
    script = replaced("\n".join(blocks("docs/cli.md", "sh")), "sandyard exec -t demo -- python3\n", "")
    printed = shell(script)
    for part in ("all passed\n", "42\n", '"servers"'):
        assert part in printed
    assert demo.bash("ls src") == "Makefile"
    assert demo.key in (tmp_path / ".mcp.json").read_text()


def tools_at(entry):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    reply = httpx.post(entry["url"], headers=entry["headers"], json=request, trust_env=False, timeout=60)
    return {tool["name"] for tool in reply.raise_for_status().json()["result"]["tools"]}


def test_the_entries_for_mcp_clients_work(cluster, demo):
    own = replaced(block("docs/mcp.md", "json", "mcpServers"), "http://127.0.0.1:8080/s/default/demo", demo.url)
    tools = tools_at(json.loads(replaced(own, "KEY", demo.key))["mcpServers"]["sandbox"])
    assert {"shell_run", "fs_read"} <= tools
    assert "execute_python" not in tools
    fleet = replaced(block("docs/fleet.md", "json", "mcpServers"), "http://127.0.0.1:8080", cluster.url)
    tools = tools_at(json.loads(replaced(fleet, "FLEET_KEY", cluster.fleet_key))["mcpServers"]["sandyard"])
    assert {"shell_run", "container_list"} <= tools


def test_another_mcp_server_is_added(module_namespace, demo):
    demo.http.post("/v2/fs/write", json={"path": "notes_server.py", "content": NOTES_SERVER})
    module_namespace.patch("Sandbox", "demo", **yaml.safe_load(block("docs/mcp.md", "yaml", "EXTRA_MCP_SERVERS")))
    wait_for(lambda: "notes_add" in tools_at({"url": f"{demo.url}/mcp", "headers": demo.headers}), "its tool")


def test_the_fleets_calls_work(shell):
    script = "\n".join(blocks("docs/fleet.md", "sh"))
    printed = shell(replaced(script, "patch secret", "patch --dry-run=server secret"))
    for part in ('"stdout":"test\\n"', '"ok":true', "patched"):
        assert part in printed


def test_the_api_server_takes_every_manifest(module_namespace):
    texts = [path.read_text() for path in ROOT.glob("examples/*.yaml")]
    texts += [text for page in PAGES for text in blocks(page, "yaml") if text.startswith(("apiVersion:", "spec:"))]
    # A page may show a spec alone.
    head = {"apiVersion": "sandyard.dev/v1alpha1", "kind": "Sandbox"}
    documents = [head | document for text in texts for document in yaml.safe_load_all(text)]
    for number, document in enumerate(documents):
        document["metadata"] = document.get("metadata", {}) | {"name": f"manifest-{number}"}
    options = ["--dry-run=server", "--validate=strict", "--filename=-"]
    module_namespace.kubectl("create", *options, stdin=yaml.safe_dump_all(documents))


def test_the_chart_takes_the_values_and_asks_for_the_images_that_were_pushed(shell, tmp_path):
    (tmp_path / "charts").symlink_to(ROOT / "charts")
    (tmp_path / "values.yaml").write_text(block("docs/operations.md", "yaml", "publicUrl"))
    install = block("docs/operations.md", "sh", "helm install")
    assert install in block("README.md", "sh", "helm install")
    rendered = shell(replaced(install, "helm install", "helm template --values values.yaml"))
    [ingress] = (item for item in yaml.load_all(rendered, yaml.CSafeLoader) if item and item["kind"] == "Ingress")
    assert ingress["metadata"]["namespace"] == SYSTEM_NAMESPACE
    assert ingress["spec"]["tls"][0]["hosts"] == ["sandboxes.example.com", "*.example-sandboxes.net"]
    pushed = shell('docker() { [[ $1 != push ]] || echo "$2"; }', block("docs/images.md", "sh", "docker push"))
    assert set(pushed.split()) == set(re.findall(r"registry\.example\.com/[\w/]+:[\w.]+", rendered))


def test_the_images_are_named_with_the_present_version():
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert set(re.findall(r"sandyard/\S+:([\d.]+)", (ROOT / "docs/images.md").read_text())) == {version}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
