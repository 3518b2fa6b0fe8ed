"""The chart's `sandbox.gvisor`. RUNTIME_CLASS=gvisor runs the other behaviour tests under gVisor without it."""

import pytest

from harness import wait_for
from tests.guards.calls import command, open_terminal, terminal
from tests.persistence.calls import differences, saves, snapshot, tree
from tests.store.calls import resume, suspend

pytestmark = [pytest.mark.nodes, pytest.mark.gvisor]

USE_IDS_UNTIL = """python3 -c '
import _thread, queue
ids = queue.SimpleQueue()
while True:
    _thread.start_new_thread(lambda: ids.put(_thread.get_native_id()), ())
    if ids.get() {}: break
'"""
CHANGES_TO_THE_IMAGE = """set -e
echo more >>/usr/lib/python3.11/json/tool.py; rm /usr/lib/python3.11/email/mime/audio.py
echo more >>/etc/apt/apt.conf.d/a
chmod 700 /usr/share/perl5; chown 7 /usr/share/common-licenses/BSD; ln /usr/lib/os-release /opt/linked
mv /usr/lib/python3.11/wsgiref /srv; rm -r /usr/lib/python3.11/xmlrpc; mkdir /usr/lib/python3.11/xmlrpc
"""


def test_a_sandbox_that_asks_for_nothing_runs_under_gvisor_and_is_isolated(namespace):
    sandbox = namespace.sandbox("plain")
    assert "Starting gVisor" in sandbox.bash("dmesg")
    namespace.wait_condition("plain", "Isolated", status="True")


def test_a_sandbox_cannot_choose_another_runtime(namespace):
    namespace.create("Sandbox", "other", spec={"runtimeClassName": "runc"})
    refused = namespace.wait_condition("other", status="False", reason="InvalidSpec")
    assert "gvisor" in str(refused["status"]["conditions"])
    assert namespace.all("Pod") == []


@pytest.mark.timeout(900)
def test_a_terminal_stops_its_command_alone_after_process_ids_have_wrapped(namespace):
    sandbox = namespace.sandbox("wrapped")
    sandbox.bash(USE_IDS_UNTIL.format("> 1000"))
    shell = open_terminal(sandbox)
    terminal(sandbox, shell, "sleep 600 & job=$!")
    command(sandbox, USE_IDS_UNTIL.format("< 1000") + "; touch /tmp/wrapped", mode="async")
    wait_for(lambda: command(sandbox, "test -e /tmp/wrapped")["exit_code"] == 0, "the ids to wrap", 800)
    assert terminal(sandbox, shell, "sleep 600", hard_timeout=1)["status"] == "hard_timeout"
    assert terminal(sandbox, shell, "kill -0 $job && pgrep -cx sleep")["output"] == "1"


def test_a_save_skips_the_images_folders_and_keeps_what_root_did_to_them(namespace):
    sandbox = namespace.sandbox("changed", image=namespace.cluster.image("python"), allowRoot=True)
    sandbox.bash(f"({CHANGES_TO_THE_IMAGE})")
    before = tree(sandbox)
    suspend(sandbox)
    resume(sandbox)
    assert differences(before, tree(sandbox)) == {}
    sandbox.bash("touch /usr/lib/python3.11/json/decoder.py")
    snapshot(sandbox, "later")
    assert saves(sandbox)[-1]["is_pruned"]
