"""The images by themselves. No Docker engine is needed for the tests, so containerd runs them.

On a busy machine `ctr` can drop the output of a program that ends at once, so no test relies on one reading of it.
"""

import json
import secrets
import subprocess
from contextlib import contextmanager

import pytest
import yaml

from harness import ROOT, wait_for
from harness.paths import BIN, SUFFIX

pytestmark = pytest.mark.local_cluster

KEY = "a-key-chosen-by-the-user"


def ctr(*arguments, check=True):
    command = [BIN / "cluster", "enter", "ctr", "--namespace=k8s.io", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def container(image, *options, command=()):
    """Runs `command` or the image's entry point, in a network of its own. Yields a way to run programs beside it."""
    name = f"alone-{secrets.token_hex(4)}"
    try:
        ctr("run", f"--cgroup=/sandyard{SUFFIX}/{name}", *options, image, name, *command)
        yield lambda *program: ctr("tasks", "exec", f"--exec-id={secrets.token_hex(4)}", name, *program)
    finally:
        ctr("tasks", "delete", "--force", name, check=False)
        ctr("containers", "delete", name, check=False)


@pytest.mark.parametrize("image", ["sandbox", "sandbox-slim"])
def test_a_sandbox_image_serves_with_the_key_that_the_compose_file_gives_it(cluster, image):
    service = yaml.safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]["sandbox"]
    (variable,) = service["environment"]
    url = f"http://127.0.0.1:{service['ports'][0].rpartition(':')[2]}/v1/bash/exec"
    with container(cluster.image(image), "--detach", "--null-io", f"--env={variable}={KEY}") as execute:

        def call(key):
            curl = ["curl", "-sS", url, "-H", f"Authorization: Bearer {key}", "-d", '{"command":"id"}']
            return json.loads(wait_for(lambda: execute(*curl), "an answer"))

        assert call(KEY)["data"]["stdout"].startswith("uid=1000(gem)")
        assert call("another")["success"] is False


@pytest.mark.parametrize("name", ["agent", "operator"])
def test_a_static_program_runs_in_an_image_that_holds_nothing_else(cluster, tmp_path, name):
    version = yaml.safe_load((ROOT / "charts" / "sandyard" / "Chart.yaml").read_text())["appVersion"]
    log = tmp_path / "printed"
    log.touch()
    with container(cluster.image(name), f"--log-uri={log.as_uri()}", command=[f"/sandyard-{name}", "--version"]):
        assert wait_for(log.read_text, "the version") == f"sandyard-{name} {version}\n"
