"""The API server's own record of what the operator asked of it."""

import json
from dataclasses import dataclass
from pathlib import Path

READS = ("get", "list", "watch")


@dataclass(frozen=True)
class Call:
    account: str
    verb: str
    group: str
    """Empty for the core group."""
    resource: str
    """Such as `pods` or `sandboxes/status`."""
    namespace: str
    name: str
    status: int


class AuditLog:
    def __init__(self, file: Path) -> None:
        self._file = file
        self.start = file.stat().st_size
        """Set it to 0 for all calls since the cluster was made."""

    def calls(self, namespace: str | None = None) -> list[Call]:
        with self._file.open("rb") as log:
            log.seek(self.start)
            entries = (json.loads(line) for line in log if line.endswith(b"}\n") and line.startswith(b'{"kind"'))
            calls = [
                Call(
                    account=entry["user"]["username"].rpartition(":")[2],
                    verb=entry["verb"],
                    group=about.get("apiGroup", ""),
                    resource="/".join(filter(None, [about["resource"], about.get("subresource")])),
                    namespace=about.get("namespace", ""),
                    name=about.get("name", ""),
                    status=entry.get("responseStatus", {}).get("code", 0),
                )
                for entry in entries
                if (about := entry.get("objectRef"))
            ]
        return [call for call in calls if namespace in (None, call.namespace)]

    def writes(self, namespace: str | None = None) -> list[Call]:
        return [call for call in self.calls(namespace) if call.verb not in READS]
