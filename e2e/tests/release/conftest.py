"""Each test here gets a new local cluster, whose number `make test-release` has chosen apart from the user's."""

import os
import shutil
import subprocess
import tomllib

import pytest

from harness import ROOT
from harness.paths import BIN

# What a user does with a new installation. It needs the `sandyard` command, and a Python that has E2B's SDK.
SNAPSHOT_AND_E2B = """
sandyard create source >&2
sandyard exec source 'echo prepared >/tmp/notes'
sandyard snapshot source prepared >&2
sandyard delete source >&2
sandyard create copy --snapshot prepared >&2
sandyard exec copy -- cat /tmp/notes
eval "$(sandyard env e2b)"
[[ $E2B_API_URL == http://127.0.0.1:* && $E2B_SANDBOX_URL == http://127.0.0.1:* ]]
python quickstart.py
"""


@pytest.fixture(scope="session")
def version():
    return tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]


@pytest.fixture
def shell(tmp_path):
    """Runs a script as a user would type it, in a folder outside the checkout, and returns what it printed."""

    def run(script, **variables):
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, stdout=subprocess.PIPE, text=True)
        assert done.returncode == 0, f"{script!r} exited {done.returncode} after printing:\n{done.stdout}"
        return done.stdout

    return run


@pytest.fixture
def no_cluster():
    assert os.environ["CLUSTER_NUMBER"] != "0", "these tests delete their cluster: run them with `make test-release`"
    subprocess.run([BIN / "down"], check=True)
    yield
    subprocess.run([BIN / "down"], check=True)


@pytest.fixture
def clone(shell, tmp_path):
    """What is committed, fetched from a URL."""
    shell(f"git clone --quiet 'file://{ROOT}' sandyard")
    return tmp_path / "sandyard"


@pytest.fixture
def load_images(shell):
    """Puts images of dist/ on the cluster's node, as `kind load` would."""

    def load(*names):
        for name in names:
            (archive,) = (ROOT / "dist").glob(f"image-{name}-[0-9]*.tar.gz")
            shell(f"gunzip <'{archive}' | '{BIN}/cluster' enter ctr --namespace k8s.io images import -")

    return load


@pytest.fixture
def assert_snapshots_and_e2b_work(shell, tmp_path):
    """Its argument is a script that puts the `sandyard` command to be tested on the PATH."""

    def check(set_up):
        shutil.copy(ROOT / "examples" / "e2b" / "quickstart.py", tmp_path)
        printed = shell(f"{set_up}\n{SNAPSHOT_AND_E2B}")
        assert printed.splitlines() == ["prepared", "Sum: 27", "Still running: True", "Lines in the copy: 4"]

    return check
