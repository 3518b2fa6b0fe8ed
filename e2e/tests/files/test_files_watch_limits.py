"""Watching takes a bounded share of the sandbox's memory and of the node's inotify quota."""

import re

import pytest

from harness import wait_for

# Takes instances that each watch some files, forks workers that share them, and waits.
HOLDER = """
import ctypes, os, signal, sys
libc, (instances, files, workers) = ctypes.CDLL(None), map(int, sys.argv[1:])
for _ in range(instances):
    assert (instance := libc.inotify_init()) >= 0
    assert all(libc.inotify_add_watch(instance, b"/dev/shm/files/%d" % n, 2) > 0 for n in range(files))
for _ in range(workers):
    if os.fork() == 0:
        break
open("/tmp/holding", "w")
signal.pause()
"""


@pytest.fixture(scope="module")
def sandbox(make_module_sandbox):
    return make_module_sandbox(image="sandbox-slim")


def node_quota(sandbox, name):
    return int(sandbox.read(f"/proc/sys/fs/inotify/max_user_{name}"))


def test_all_watchers_together_keep_a_bounded_number_of_events(sandbox):
    def watch(path, **options):
        return sandbox.http.post("/v2/watch", json={"path": path} | options).json()["data"]["watcher_id"]

    def watchers():
        return {info["watcher_id"]: info for info in sandbox.http.get("/v2/watch").json()["data"]}

    # Long paths make large events, so that few are needed.
    busy = "/dev/shm/busy" + f"/{'x' * 250}" * 15
    sandbox.run(f"mkdir -p {busy} /dev/shm/quiet")
    quiet, others = watch("/dev/shm/quiet", debounce=50), [watch(busy, debounce=100 + n) for n in range(8)]
    sandbox.run(f"touch /dev/shm/quiet/f; cd {busy}; seq 2000 | xargs mkfifo")
    wait_for(lambda: all(watchers()[other]["latest_seq"] >= 2000 for other in others), "the events")
    kept = [watchers()[other]["event_count"] for other in others]
    assert (sum(kept) * len(busy) < 32 << 20, min(kept) > 500, watchers()[quiet]["event_count"]) == (True, True, 1)
    assert sandbox.http.get(f"/v2/watch/{others[0]}/poll", params={"limit": 1}).json()["data"]["overflow"]
    for watcher in watchers():
        sandbox.http.delete(f"/v2/watch/{watcher}")


@pytest.mark.native_kernel
def test_watchers_are_refused_past_the_sandbox_s_share_of_directories(sandbox):
    limit = min(max(node_quota(sandbox, "watches") // 8, 4096), 32768)
    sandbox.run(f"mkdir -p /dev/shm/tree/many; cd /dev/shm/tree/many; seq {limit} | xargs mkdir")
    refusal = sandbox.http.post("/v2/watch", json={"path": "/dev/shm/tree", "exclude": []})
    assert (refusal.status_code, f"limit of {limit} watched" in refusal.json()["message"]) == (429, True)
    accepted = sandbox.http.post("/v2/watch", json={"path": "/dev/shm/tree", "exclude": ["many"]}).raise_for_status()
    sandbox.http.delete(f"/v2/watch/{accepted.json()['data']['watcher_id']}")


@pytest.mark.native_kernel
def test_a_program_that_takes_more_than_the_sandbox_s_share_is_ended(sandbox):
    def hold(instances, files, workers):
        sandbox.run("rm -f /tmp/holding")
        command = f"python3 /tmp/holder.py {instances} {files} {workers} &>/tmp/holder.log & echo $!"
        return sandbox.bash(command).split()[-1]

    def is_running(pid):
        return sandbox.run(f"grep -q '^State:.[^Z]' /proc/{pid}/status", check=False).exit_code == 0

    max_instances = min(max(node_quota(sandbox, "instances") // 2, 64), 512)
    max_watches = min(max(node_quota(sandbox, "watches") // 2, 8192), 524288)
    files = max_watches // 32 + 1
    sandbox.write("/tmp/holder.py", HOLDER)
    sandbox.run(f"mkdir /dev/shm/files; cd /dev/shm/files; seq 0 {files} | xargs touch")
    modest = hold(8, 0, max_instances // 8)
    wait_for(lambda: sandbox.run("test -e /tmp/holding", check=False).exit_code == 0, "the modest program")
    for instances, files_each in ((max_instances, 0), (32, files)):
        greedy = hold(instances, files_each, 0)
        wait_for(lambda pid=greedy: not is_running(pid), "the greedy program to be ended")
    assert is_running(modest)
    ended = re.findall(r"limit of (\d+ inotify \w+), so `python3` was killed", sandbox.logs())
    assert set(ended) == {f"{max_instances} inotify instances", f"{max_watches} inotify watches"}
