"""Runs many coding tasks, each in a sandbox of its own image, with nothing but the fleet's address and key.

pip install httpx
python fleet_tasks.py fleet_tasks.jsonl

Each task edits a repository that belongs to root, runs its tests, and leaves its diff in diffs/. An agent would work
where `solve` makes its one edit. The chart's `fleet.allow.images` must list the images.
"""

import json
import os
import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx

AT_ONCE = 5
START_TIMEOUT_S = 900
RUN = secrets.token_hex(4)

fleet = httpx.Client(
    base_url=os.environ["SANDBOX_URL"],
    headers={"Authorization": f"Bearer {os.environ['SANDBOX_API_KEY']}"},
    timeout=300,
)


def checked(reply: httpx.Response) -> Any:
    answer = reply.json()
    if reply.is_error or answer.get("success") is False:
        raise RuntimeError(f"{answer['message']} ({answer.get('hint')})")
    return answer


def wait_until_running(sandbox: dict[str, Any]) -> None:
    """A request is held for less time than a large image takes to pull."""
    deadline = time.monotonic() + START_TIMEOUT_S
    while sandbox["status"] != "Running":
        if sandbox["status"] == "Failed" or time.monotonic() > deadline:
            raise RuntimeError(f"{sandbox['reason']}: {sandbox['message']}")
        time.sleep(0.2)
        sandbox = checked(fleet.get(f"/api/sandboxes/{sandbox['sandbox_id']}"))


def solve(sandbox: httpx.Client, task: dict[str, str]) -> bool:
    def run(command: str) -> Any:
        request = {"command": command, "cwd": "/testbed", "user": "root"}
        return checked(sandbox.post("/v2/commands", json=request))["data"]

    assert run(task["test"])["exit_code"] != 0, f"{task['id']} passes before the edit"
    edit = {"file": f"/testbed/{task['file']}", "old_str": task["old"], "new_str": task["new"], "sudo": True}
    checked(sandbox.post("/v1/file/replace", json=edit))
    passed: bool = run(task["test"])["exit_code"] == 0
    Path("diffs", f"{task['id']}.diff").write_text(run(task["diff"])["stdout"])
    return passed


def attempt(task: dict[str, str]) -> bool:
    wanted = {
        "image": task["image"],
        "resources": {"cpu": "1", "memory": "512Mi"},
        "network": {"egress": "None"},
        "metadata": {"run": RUN, "task": task["id"]},
        # It is deleted even if this program is killed.
        "ttl": "1h",
    }
    made = checked(fleet.post("/api/sandboxes", json=wanted))
    try:
        wait_until_running(made)
        with httpx.Client(base_url=made["sandbox_url"], timeout=300) as sandbox:
            return solve(sandbox, task)
    finally:
        checked(fleet.delete(f"/api/sandboxes/{made['sandbox_id']}"))


tasks = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
Path("diffs").mkdir(exist_ok=True)
with ThreadPoolExecutor(AT_ONCE) as pool:
    outcomes = list(pool.map(attempt, tasks))
for task, passed in zip(tasks, outcomes, strict=True):
    print(task["id"], "passed" if passed else "failed")
print(f"{sum(outcomes)} of {len(tasks)} passed")
