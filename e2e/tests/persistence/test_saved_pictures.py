"""What a snapshot holds: one instant of the files, and none of the sandbox's secrets."""

import secrets

from harness import wait_for
from harness.namespace import condition
from tests.persistence.calls import PROGRAMS, run_program, saves, slim, snapshot

COMMITS = """
cd ~/repository; git init --quiet; git config user.name Test; git config user.email test@example.com
for step in $(seq 100000); do echo "$step" >"file-$((step % 7))"; git add .; git commit --quiet -m "$step"; done
"""


def test_sqlite_git_and_a_mapped_file_are_whole_in_a_snapshot_taken_under_writes(namespace):
    box = slim(namespace, "box")
    box.run("mkdir /tmp/data ~/repository")
    box.write("/tmp/write.py", (PROGRAMS / "write.py").read_bytes())
    writers = [box.start("nice python3 /tmp/write.py write /tmp/data"), box.start(f"renice 10 $$; {COMMITS}")]
    are_writing = "test -e /tmp/data/started && git -C ~/repository rev-parse HEAD~"
    wait_for(lambda: box.run(are_writing, check=False).exit_code == 0, "the writers to begin")
    for name in ("one", "two"):
        snapshot(box, name)
        namespace.create("Sandbox", name, spec={"snapshot": name})
    assert any(save["paused_ms"] > 0 for save in saves(box))
    head = box.bash("git -C ~/repository rev-parse HEAD")
    wait_for(lambda: box.bash("git -C ~/repository rev-parse HEAD") != head, "the writers to go on")
    box.run(f"kill -9 -- -{writers[0]} -{writers[1]}")

    steps = []
    for fork in map(namespace.connect, ("one", "two")):
        fork.bash("cd ~/repository && git fsck --strict && git log --stat >/dev/null")
        steps.append(int(run_program(fork, "write", "check", "/tmp/data")))
    assert 0 < steps[0] <= steps[1]


def test_files_that_exceed_the_disk_limit_are_refused_with_both_sizes(namespace):
    box = slim(namespace, "box")
    box.bash("head -c 80M /dev/zero >/tmp/large")
    snapshot(box, "large")
    namespace.create(
        "Sandbox", "fork", spec={"snapshot": "large", "resources": {"limits": {"ephemeral-storage": "70Mi"}}}
    )
    refused = namespace.wait_condition("fork", reason="RestoreFailed")
    assert "take 81 MiB, and the disk limit is 70 MiB" in condition(refused)["message"]
    namespace.patch("Sandbox", "fork", spec={"resources": {"limits": {"ephemeral-storage": "1Gi"}}})
    assert namespace.connect("fork").bash("stat -c %s /tmp/large") == str(80 << 20)


def test_a_snapshot_holds_no_key_variable_or_mounted_file(namespace):
    variable, mounted = secrets.token_hex(16), secrets.token_hex(16)
    namespace.create("Secret", "mounted", stringData={"token": mounted})
    pod = {
        "volumes": [{"name": "secret", "secret": {"secretName": "mounted"}}, {"name": "scratch", "emptyDir": {}}],
        "volumeMounts": [
            {"name": "secret", "mountPath": "/home/gem/my secrets"},
            {"name": "secret", "mountPath": "/tmp/token", "subPath": "token"},
            {"name": "scratch", "mountPath": "/var/tmp/scratch"},
        ],
    }
    box = namespace.sandbox("box", env=[{"name": "TOKEN", "value": variable}], pod=pod)
    binding = box.read("/run/sandyard/binding").decode()
    box.bash("cp /tmp/token /var/tmp/scratch/; cp /tmp/token /dev/shm/; echo findable >/tmp/note")
    box.sdk.shell.exec_command(command="true")
    box.sdk.jupyter.execute_code(code="1")
    box.sdk.nodejs.execute_code(code="1")
    box.http.post("/v1/browser/page/navigate", json={"url": "about:blank"}).raise_for_status()
    snapshot(box, "clean")
    namespace.delete("Sandbox", "box")

    fork = namespace.sandbox("fork", snapshot="clean")
    wanted = "\n".join([variable, mounted, box.key, binding[-80:], "findable"]).encode()
    search = "grep -r --files-with-matches --fixed-strings --file=- /tmp /var/tmp /home /dev/shm"
    assert fork.run(search, stdin=wanted, check=False).stdout.split() == ["/tmp/note"]
