"""Git and ssh in the default folder, and an agent under a uid that its image does not know."""

import os
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest

from harness import in_network, wait_for
from tests.guards.calls import cell
from tests.server.local_agent import AGENT, KEY, LocalAgent, run

pytestmark = pytest.mark.local_cluster

ASSIGNED_UID = 1000680000
AS_ASSIGNED_USER = ["/usr/bin/setpriv", f"--reuid={ASSIGNED_UID}", "--regid=0", "--clear-groups"]


def test_git_works_in_a_volume_that_root_owns_and_stages_none_of_our_state(start_pod, tmp_path):
    # As a workspace of the last release is: seeded, with a browser profile, and with the user's own settings.
    (tmp_path / ".local/state/sandyard/seeded").mkdir(parents=True)
    (tmp_path / ".config/browser/Default").mkdir(parents=True)
    (tmp_path / ".config/browser/Default/Login Data").touch()
    (tmp_path / ".config/.gitignore").write_text("mine")
    (tmp_path / ".config/tool.toml").touch()
    subprocess.run(["chown", "-R", "1000:1000", tmp_path], check=True)
    os.chown(tmp_path, 0, 1000)
    tmp_path.chmod(0o2775)
    pod = start_pod(image="sandbox", options=["--mount", f"{tmp_path}:/home/gem"], hasWorkspace=True)

    pod.http.get("/v1/browser/screenshot").raise_for_status()
    cell(pod, "import matplotlib")
    for page in ("/jupyter/lab", "/code-server/"):
        wait_for(lambda page=page: pod.http.get(page, follow_redirects=True).is_success, page, 120)
    staged = "git init -q && touch main.py && git add -A && git ls-files"
    assert pod.bash(staged).splitlines() == [".config/tool.toml", "main.py"]
    assert pod.bash("head -1 .config/.gitignore") == "mine"
    assert "browser" not in pod.bash(f"git config --global core.excludesFile /dev/null && {staged}")


def test_it_listens_on_both_address_families(start_pod):
    with in_network(start_pod().network):
        for host in ("127.0.0.1", "[::1]"):
            assert httpx.get(f"http://{host}:8080/health", trust_env=False).is_success
            assert httpx.get(f"http://{host}:8079/", trust_env=False).status_code == 404


@pytest.fixture
def open_folder():
    """Unlike pytest's own folders, any member of group 0 can enter it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in (folder, folder / "home", folder / "tmp"):
            part.mkdir(exist_ok=True)
            part.chmod(0o770)
        subprocess.run([AGENT, "install", folder], check=True)
        yield folder


def test_it_serves_under_an_assigned_uid_in_group_0(open_folder):
    program = [*AS_ASSIGNED_USER, open_folder / "sandyard-agent"]
    agent = LocalAgent(open_folder, {"SANDBOX_API_KEY": KEY}, program=program)
    try:
        assert run(agent.http, "echo $(id -u) $USER $HOME") == f"{ASSIGNED_UID} gem {agent.home}\n"
        assert agent.http.post("/v1/file/write", json={"file": "note", "content": "kept"}).json()["success"]
        assert agent.http.post("/v1/shell/exec", json={"command": "cat note"}).json()["data"]["output"] == "kept"
    finally:
        assert agent.stop() == 0


@pytest.mark.parametrize("uid", [ASSIGNED_UID, 1])
def test_write_passwd_gives_the_user_one_entry_with_its_real_home(open_folder, uid):
    user = ["/usr/bin/setpriv", f"--reuid={uid}", "--regid=0", "--clear-groups"]
    file = open_folder / "passwd"
    subprocess.run([*user, open_folder / "sandyard-agent", "write-passwd", file], env={"HOME": "/home/gem"}, check=True)
    entries = [line.split(":") for line in file.read_text().splitlines()]
    assert [entry[5] for entry in entries if entry[2] == str(uid)] == ["/home/gem"]
    assert entries[0][0] == "root"
