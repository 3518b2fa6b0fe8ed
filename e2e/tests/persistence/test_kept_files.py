"""A sandbox's whole file system comes back in its next pod."""

import contextlib
import os
import re
import signal
from datetime import datetime

import pytest

from harness import wait_for
from tests.persistence.calls import differences, hint, saves, slim, snapshot, tree, wait_for_another_pod
from tests.store.calls import resume, suspend

OF_A_USER = r"""
set -e; rm ~/.profile; echo 'alias l=ls' >>~/.bashrc
for folder in ~ /tmp /var/tmp; do
    mkdir -p "$folder/work/locked/inner" "$folder/work/read-only"; cd "$folder/work"
    echo text >file; ln file hard-link; ln -s nowhere symlink; mkfifo fifo; : >empty; head -c 700000 /dev/urandom >large
    echo odd >"$(printf 'new\nline \377 -.wh.x')"
    echo data | dd of=sparse bs=1M seek=3 status=none; truncate -s 9M sparse
    chmod 4751 file; touch -d '1999-12-31 23:59:59.123456789' file; touch -h -d 2001-01-01 symlink
    echo secret >locked/inner/file; chmod 0 locked/inner/file locked/inner locked
    echo kept >read-only/file; chmod 444 read-only/file; chmod 555 read-only
done
"""
OF_ROOT = r"""
set -e; mkdir -p /tmp/package/{DEBIAN,usr/local/games}; cd /tmp/package
printf '#!/bin/sh\necho installed\n' >usr/local/games/tool; chmod 755 . DEBIAN usr/local/games/tool; chmod -R g-s .
printf 'Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a tool\n' >DEBIAN/control
dpkg-deb --build . ../tool.deb; dpkg --install ../tool.deb; useradd --create-home --uid 1700 added
rm -r /usr/share/zoneinfo/Asia /etc/issue; mv /usr/share/zoneinfo/Europe /srv/Europe
rm -r /usr/share/git-core/templates; mkdir /usr/share/git-core/templates
chmod 700 /etc/apt/apt.conf.d; chown 1700:50 /etc/debian_version; ln /etc/host.conf /etc/apt/linked
python3 -c 'import os; os.setxattr("/etc/shells", "user.note", b"\0value"); os.setxattr("/srv", "user.note", b"")'
cp /bin/true /srv/capable; chown 1700 /srv/capable; chmod 4755 /srv/capable
python3 -c 'import os; os.setxattr("/srv/capable", "security.capability", b"\1\0\0\2\0\4" + bytes(14))'
"""


def test_suspension_and_a_restart_of_the_agent_keep_all_that_a_user_can_make(namespace):
    box = slim(namespace, "box")
    box.bash(f"({OF_A_USER})")
    snapshot(box, "first")
    box.bash("echo later >/tmp/after-the-save")
    box.run("kill -9 -1", check=False)
    assert "All files are in place" in wait_for(lambda: hint(box), "word of the restart")
    box.bash("mv /var/tmp/work /var/tmp/moved; echo again >>/tmp/work/large")

    before = tree(box)
    suspend(box)
    resume(box)
    assert "Its files are back as they were at 20" in hint(box)
    assert differences(before, tree(box)) == {}
    unlock = "cd /tmp/work; stat -c %a locked; chmod 700 locked; chmod 700 locked/inner; stat -c %a locked/inner/file"
    assert box.bash(f"{unlock}; chmod 400 locked/inner/file; cat locked/inner/file").split() == ["0", "0", "secret"]


@pytest.mark.native_kernel
def test_a_deleted_pod_keeps_what_root_did_to_the_image(namespace):
    box = slim(namespace, "box", allowRoot=True)
    box.run(OF_ROOT if box.run("id -u").stdout.strip() == "0" else f"sudo bash <<'END'\n{OF_ROOT}\nEND")
    before, pod = tree(box), box.pod
    assert "security.capability" in before[repr(b"/srv/capable")]
    namespace.delete("Pod", pod["metadata"]["name"])
    wait_for_another_pod(box, pod)
    assert differences(before, tree(box)) == {}
    assert box.bash("/usr/local/games/tool; dpkg-query --show tool; id -u added").split() == [
        *("installed", "tool", "1", "1700")
    ]


@pytest.mark.local_cluster
@pytest.mark.native_kernel
def test_a_crash_goes_back_to_the_last_save_and_says_when_that_was(cluster, namespace):
    box, untouched = slim(namespace, "box"), slim(namespace, "untouched")
    untouched.bash("cat /etc/passwd")
    written = float(box.bash("echo saved | tee ~/file >/tmp/file; date +%s"))
    wait_for(lambda: saves(box), "a save that nobody asked for", 90)
    assert saves(box)[0]["is_pruned"]
    crashed = float(box.bash("echo unsaved | tee ~/file >/tmp/file; date +%s"))
    for process in cluster.processes(box.pod):
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(process.folder.name), signal.SIGKILL)

    told = wait_for(lambda: hint(box), "word of the restart", 120)
    time = re.search(r"container restarted.* as they were at (\S+Z), ", told)
    assert time, told
    assert written <= datetime.fromisoformat(time[1]).timestamp() <= crashed
    # The home is a volume of the pod, which is newer than the save.
    assert box.bash("cat /tmp/file ~/file").split() == ["saved", "unsaved"]

    assert not snapshot(untouched, "nothing")["status"].get("sizeBytes")
    assert saves(untouched) == []


def test_a_wake_alone_leaves_nothing_to_save(namespace):
    # Only the full image has the desktop, whose socket the agent makes in /tmp.
    box = namespace.sandbox("box")
    box.bash("echo kept | tee ~/file >/tmp/file")
    suspend(box)
    resume(box)
    assert box.bash("cat ~/file /tmp/file; test -S /tmp/.sandyard-desktop-*").split() == ["kept", "kept"]
    assert snapshot(box, "woken")["status"]["sizeBytes"]
    assert saves(box) == []


def test_a_workspace_is_left_to_its_volume_but_is_part_of_a_snapshot(namespace):
    box = slim(namespace, "box", workspace={"size": "1Gi"})
    box.bash("echo first | tee ~/file >/tmp/file")
    snapshot(box, "first")
    box.bash("echo second | tee ~/file ~/added >/tmp/file")
    changed = box.bash("stat -c %z ~/file")
    suspend(box)
    resume(box)
    assert box.bash("cat ~/file /tmp/file").split() == ["second", "second"]
    assert box.bash("stat -c %z ~/file") == changed

    pod = box.pod
    namespace.patch("Sandbox", "box", spec={"snapshot": "first", "restoreCount": 1})
    wait_for_another_pod(box, pod)
    assert box.bash("cat ~/file /tmp/file; test ! -e ~/added").split() == ["first", "first"]
