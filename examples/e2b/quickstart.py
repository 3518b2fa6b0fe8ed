"""Commands, files, a pause and a snapshot, with E2B's Python SDK.

pip install e2b
"""

from e2b import Sandbox

with Sandbox.create() as sandbox:
    sandbox.files.write("numbers.txt", "3\n7\n12\n5\n")
    print("Sum:", sandbox.commands.run("awk '{sum += $1} END {print sum}' numbers.txt").stdout.strip())

    sleeper = sandbox.commands.run("sleep 600", background=True, timeout=0)
    sandbox.pause()
    sandbox.connect()
    print("Still running:", any(process.pid == sleeper.pid for process in sandbox.commands.list()))

    snapshot = sandbox.create_snapshot()

with Sandbox.create(snapshot.snapshot_id) as copy:
    print("Lines in the copy:", len(copy.files.read("numbers.txt").split()))
Sandbox.delete_snapshot(snapshot.snapshot_id)
