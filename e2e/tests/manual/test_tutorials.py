"""The README's first screen and the tutorials, run from their pages. The model is a script."""

import re

import pytest

from harness import ROOT
from harness.model import calls, repeats, scripted_model
from tests.manual.pages import block, blocks

# The tests' pinned packages stand in for an install, so these only check that each named package is among them.
INSTALLERS = """
pip() { python -c 'import sys, importlib.metadata as m; list(map(m.version, sys.argv[2:]))' "$@"; }
npm() { test -d "node_modules/$2"; }
"""


@pytest.fixture
def follow(shell, tmp_path):
    """Saves each program under the name in its first line, runs the commands, and expects the output that is shown."""
    (tmp_path / "node_modules").symlink_to(ROOT / "node_modules")

    def follow(name, **variables):
        page = f"docs/tutorials/{name}.md"
        for program in blocks(page, "python") + blocks(page, "ts"):
            (tmp_path / program.split()[1]).write_text(program)
        printed = shell(INSTALLERS, *blocks(page, "sh"), **variables)
        shown = blocks(page, "text")
        assert shown
        assert re.search(".*".join(map(re.escape, shown)), printed, re.DOTALL), printed
        return printed

    return follow


def test_the_readmes_python_runs_after_its_commands(shell, tmp_path):
    (tmp_path / "readme.py").write_text(block("README.md", "python", "Sandbox"))
    commands = block("README.md", "sh", "make test").splitlines()
    setup = [line for line in commands if "e2b" in line]
    assert shell(INSTALLERS, *setup, "python readme.py").startswith("Linux ")


def test_a_first_sandbox(follow, module_namespace):
    assert "ticket=" in follow("first-sandbox")
    assert module_namespace.all("Sandbox") == []


def test_a_coding_agent(follow, tmp_path):
    fix = "return (sorted(values)[middle] + sorted(values)[~middle]) / 2"

    def reads_after_the_failure(request):
        assert "AssertionError" in repeats(request)["content"]
        return calls("read_file", path="project/stats.py")(request)

    with scripted_model(
        calls("run_command", command="python3 check.py", cwd="project"),
        reads_after_the_failure,
        calls("edit_file", path="project/stats.py", old_text="return sorted(values)[middle]", new_text=fix),
        calls("run_command", command="python3 check.py", cwd="project"),
        repeats,
    ) as model:
        printed = follow("coding-agent", **model)
    # Once from the model, and once from the reader's own check.
    assert printed.count("All checks passed") == 2
    assert '"x-session-id": "my-task"' in printed
    assert fix in (tmp_path / "stats.py").read_text()


def test_an_evaluation_with_forks(follow):
    assert follow("evaluation").count("passed") == 1
