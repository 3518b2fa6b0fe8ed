"""The manual, followed as a new user would. What runs here is read from its pages."""

import json
import re
import zipfile

import httpx
import pytest
import yaml

from harness import ROOT, wait_for
from tests.manual.pages import block, blocks, replaced

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("examples/**/README.md")), *MANUAL]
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


@pytest.fixture(scope="module")
def demo(module_namespace):
    module_namespace.apply((ROOT / "examples/sandbox.yaml").read_text())
    return module_namespace.connect("demo")


@pytest.fixture
def on_demo(shell, demo):
    return lambda *script: shell(*script, URL=demo.url, KEY=demo.key)


def test_the_api_page_finds_the_url_and_key_that_the_others_use(shell, demo):
    printed = shell(*blocks("docs/reference/api.md", "sh"), 'echo "$URL $KEY"')
    for part in ('"stdout":"Linux ', '"expires_in":3600', f"{demo.url} {demo.key}\n"):
        assert part in printed


PRINTED = {
    "how-to/code": ['"42\\n"'],
    "how-to/files": ["debug = 1", "data.csv\n", "new.txt", '"create"'],
    "how-to/documents": ["| Ada | 12,5 |"],
    "how-to/previews": ["Directory listing for /"],
    "reference/mcp": ['"isError":false'],
    "how-to/shell": ['"stdout":"Linux\\n"', '"exit_code":3', '"exit_code":0'],
    "how-to/web-ui": ['"type": "directory"'],
}


@pytest.mark.parametrize("page", PRINTED)
def test_the_calls_of_a_page_work(on_demo, page):
    printed = on_demo(*blocks(f"docs/{page}.md", "sh"))
    for part in PRINTED[page]:
        assert part in printed


def test_the_desktops_calls_work(on_demo, tmp_path):
    on_demo(*blocks("docs/how-to/desktop.md", "sh"))
    assert (tmp_path / "screen.png").read_bytes().startswith(b"\x89PNG")


def test_the_extensions_calls_work(on_demo, demo, tmp_path):
    demo.http.post("/v2/fs/write", json={"path": "skills/notes/SKILL.md", "content": SKILL.format("notes")})
    with zipfile.ZipFile(tmp_path / "report.zip", "w") as archive:
        archive.writestr("SKILL.md", SKILL.format("report"))
    script = replaced("\n".join(blocks("docs/how-to/extensions.md", "sh")), "proxy.example.com", "127.0.0.1")
    printed = on_demo(script)
    demo.http.delete("/v1/proxy/upstream").raise_for_status()
    for part in ("/home/gem/skills/notes", "/home/gem/.skills/report", "127.0.0.1:3000/v2/cart"):
        assert part in printed
    assert json.loads((tmp_path / "summary.json").read_text())
    assert (tmp_path / "samples.jsonl").read_text()


def test_the_commands_examples_work(shell, demo, tmp_path):
    for folder in ("project", "src"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "Makefile").write_text("test:\n\t@echo all passed\n")
    # One of them needs a person at a terminal.
    script = replaced("\n".join(blocks("docs/reference/cli.md", "sh")), "sandyard exec -t demo -- python3\n", "")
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
    own = replaced(
        block("docs/reference/mcp.md", "json", "mcpServers"), "http://127.0.0.1:8080/s/default/demo", demo.url
    )
    tools = tools_at(json.loads(replaced(own, "KEY", demo.key))["mcpServers"]["sandbox"])
    assert {"run_command", "read_file"} <= tools
    assert "shell_run" not in tools
    fleet = replaced(block("docs/how-to/fleet.md", "json", "mcpServers"), "http://127.0.0.1:8080", cluster.url)
    tools = tools_at(json.loads(replaced(fleet, "FLEET_KEY", cluster.fleet_key))["mcpServers"]["sandyard"])
    assert {"shell_run", "container_list"} <= tools


def test_another_mcp_server_is_added(module_namespace, demo):
    demo.http.post("/v2/fs/write", json={"path": "notes_server.py", "content": NOTES_SERVER})
    module_namespace.patch(
        "Sandbox", "demo", **yaml.safe_load(block("docs/reference/mcp.md", "yaml", "EXTRA_MCP_SERVERS"))
    )
    wait_for(lambda: "notes_add" in tools_at({"url": f"{demo.url}/mcp", "headers": demo.headers}), "its tool")


def test_the_fleets_calls_work(shell):
    printed = shell(*blocks("docs/how-to/fleet.md", "sh"))
    for part in ('"stdout":"test\\n"', '"ok":true'):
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


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / link for link in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert set(MANUAL) - listed == {index}
