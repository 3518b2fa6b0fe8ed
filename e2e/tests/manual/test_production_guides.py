"""The examples of the administrator's guides and reference."""

import re
import tomllib

import yaml

from harness import ROOT
from tests.manual.pages import block, blocks, replaced

IMAGES, TUTORIAL = "docs/how-to/images.md", "docs/tutorials/production.md"


def render(cluster, tmp_path, *values):
    options = []
    for number, text in enumerate(values):
        (tmp_path / f"{number}.yaml").write_text(text)
        options.append(f"--values={tmp_path}/{number}.yaml")
    return cluster.helm("template", "sandyard", str(ROOT / "charts/sandyard"), *options).stdout


def test_the_chart_takes_the_values_of_the_guides(cluster, tmp_path):
    pages = [f"docs/how-to/{name}.md" for name in ("network", "platforms", "store", "teams", "traces")]
    values = [text for page in pages for text in blocks(page, "yaml") if not text.startswith(("apiVersion:", "spec:"))]
    rendered = render(cluster, tmp_path, block(TUTORIAL, "yaml", "publicUrl"), *values)
    [ingress] = (item for item in yaml.load_all(rendered, yaml.CSafeLoader) if item and item["kind"] == "Ingress")
    assert ingress["spec"]["tls"][0]["hosts"] == ["sandboxes.example.com", "*.example-sandboxes.net"]


def test_the_chart_asks_for_the_images_that_were_pushed(cluster, shell, tmp_path):
    rendered = render(cluster, tmp_path, block(TUTORIAL, "yaml", "publicUrl"))
    pushed = shell('docker() { [[ $1 != push ]] || echo "$2"; }', block(IMAGES, "sh", "docker push"))
    assert set(pushed.split()) == set(re.findall(r"registry\.example\.com/[\w/-]+:[\w.]+", rendered))


def test_the_images_are_named_with_the_present_version():
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert set(re.findall(r"sandyard/\S+:([\d.]+)", (ROOT / IMAGES).read_text())) == {version}


def test_a_ticket_opens_the_sandbox(shell, sandbox):
    assert '"stdout":"Linux ' in shell(*blocks("docs/reference/ingress.md", "sh"), URL=sandbox.url, KEY=sandbox.key)


def test_a_shutdown_hook_is_added(shell, sandbox):
    shell(block("docs/reference/agent.md", "sh", "/hooks"), URL=sandbox.url, KEY=sandbox.key)
    listed = sandbox.http.get("/v1/sandbox/hooks").text
    sandbox.http.delete("/v1/sandbox/hooks/save").raise_for_status()
    assert "git stash" in listed


def test_a_team_is_added(shell):
    script = block("docs/how-to/teams.md", "sh", "patch secret")
    assert "patched" in shell(replaced(script, "patch secret", "patch --dry-run=server secret"))
