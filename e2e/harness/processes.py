"""A container's processes, read from this machine's /proc, since the operator's image has no shell to ask."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


def bytes_in(file: Path, field: str) -> int:
    """Reads a line such as `VmRSS: 12 kB`."""
    line = next(line for line in file.read_text().splitlines() if line.startswith(f"{field}:"))
    return int(line.split()[1]) * 1024


@dataclass(frozen=True)
class Process:
    folder: Path

    @property
    def proportional_bytes(self) -> int:
        """Resident memory, with each shared page divided among the processes that share it."""
        return bytes_in(self.folder / "smaps_rollup", "Pss")

    @property
    def private_bytes(self) -> int:
        """The part of `proportional_bytes` that no file backs, and so that another sandbox cannot share."""
        return bytes_in(self.folder / "smaps_rollup", "Pss_Anon")

    @property
    def open_files(self) -> int:
        return len(list((self.folder / "fd").iterdir()))


def processes_in(container_ids: Sequence[str]) -> list[Process]:
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            cgroups = (folder / "cgroup").read_text()
            if any(container in cgroups for container in container_ids):
                found.append(Process(folder))
    return found
