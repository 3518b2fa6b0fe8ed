"""Writes to the named file, by path, all that a restore must bring back of the root file system and the home."""

import errno
import hashlib
import json
import os
import stat
import subprocess
import sys

MOUNTS = {line.split()[4].encode() for line in open("/proc/self/mountinfo")} - {b"/", b"/home/gem"}  # noqa: SIM115
# Large, and the tests change no content there.
UNREAD = (b"/opt/conda/", b"/usr/lib/", b"/usr/bin/", b"/usr/local/bin/sandyard", b"/usr/local/bin/micromamba")
# Each pod's runtime or agent writes in these.
RESTAMPED = {b"/", b"/etc", b"/home", b"/run", b"/opt", b"/tmp", b"/var/tmp", b"/home/gem"}
# gVisor's overlay also stamps the folder above one that is written to.
if "gvisor" in subprocess.getoutput("dmesg").lower():
    RESTAMPED.add(b"/var")
tree: dict[str, str] = {}
first_names: dict[int, bytes] = {}


def xattrs(path: bytes) -> list[tuple[str, bytes]]:
    try:
        return sorted((name, os.getxattr(path, name)) for name in os.listxattr(path))
    except OSError as error:
        # gVisor's file systems may have none.
        if error.errno != errno.ENOTSUP:
            raise
        return []


def visit(path: bytes) -> None:
    file = os.lstat(path)
    if path in MOUNTS or path.startswith(b"/tmp/sandyard-") or stat.S_ISSOCK(file.st_mode):
        return
    facts: list[object] = [oct(file.st_mode), file.st_uid, file.st_gid, path in RESTAMPED or file.st_mtime_ns]
    if stat.S_ISLNK(file.st_mode):
        facts.append(os.readlink(path))
    elif os.access(path, os.R_OK) and not path.startswith(UNREAD):
        facts.append(xattrs(path))
        if stat.S_ISREG(file.st_mode):
            with open(path, "rb") as content:
                facts.append(hashlib.file_digest(content, "sha1").hexdigest())
            facts += [file.st_nlink > 1 and first_names.setdefault(file.st_ino, path)]
            facts += [file.st_size > 1 << 20 and file.st_blocks * 512 < file.st_size / 2]
    tree[repr(path)] = repr(facts)
    if stat.S_ISDIR(file.st_mode) and os.access(path, os.R_OK | os.X_OK):
        for name in sorted(os.listdir(path)):
            visit(os.path.join(path, name))


visit(b"/")
with open(sys.argv[1], "w") as output:
    json.dump(tree, output)
