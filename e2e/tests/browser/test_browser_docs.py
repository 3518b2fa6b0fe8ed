"""The manual's examples, as they stand."""

import os
import re
import subprocess
import sys

from harness import ROOT


def test_the_examples_work(web, tmp_path):
    def run(language, program):
        (source,) = re.findall(f"```{language}\n(.*?)```", (ROOT / "docs/how-to/browser.md").read_text(), re.DOTALL)
        env = {"PATH": os.environ["PATH"], "URL": web.sandbox.url, "KEY": web.sandbox.key}
        return subprocess.check_output([program, "-c", source], env=env, cwd=tmp_path, text=True)

    assert '"data":"42"' in run("sh", "bash")
    assert (tmp_path / "page.png").read_bytes().startswith(b"\x89PNG")
    web.open("<title>Shared</title>")
    assert run("python", sys.executable) == "['Shared']\n"
