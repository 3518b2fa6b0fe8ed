"""The shell of someone who reads the manual."""

import os
import subprocess

import pytest
import yaml

from harness import BINARIES


@pytest.fixture(scope="module")
def environment(cluster, module_namespace, tmp_path_factory):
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
        "SANDYARD_URL": cluster.url,
        # Until a page sets them, E2B's SDKs would call E2B's own service.
        "E2B_API_URL": cluster.url,
        "E2B_SANDBOX_URL": cluster.url,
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
