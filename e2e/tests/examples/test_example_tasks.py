"""The example that runs tasks of many images through the fleet alone."""

import json
import subprocess
import sys

import pytest

from harness import ROOT
from tests.fleet.teams import Team

REGISTRY = "registry.example.com/tasks/"


@pytest.mark.timeout(600)
def test_twenty_tasks_over_five_images_need_no_kubeconfig(cluster, tmp_path):
    tasks = [json.loads(line) for line in (ROOT / "examples/fleet_tasks.jsonl").read_text().splitlines()]
    assert (len(tasks), len({task["image"] for task in tasks})) == (20, 5)
    local = [task | {"image": cluster.image(task["image"].removeprefix(REGISTRY))} for task in tasks]
    (tmp_path / "tasks.jsonl").write_text("".join(f"{json.dumps(task)}\n" for task in local))
    team = Team(cluster)
    try:
        command = [sys.executable, ROOT / "examples" / "fleet_tasks.py", "tasks.jsonl"]
        env = {"SANDBOX_URL": cluster.url, "SANDBOX_API_KEY": team.key}
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.stdout.endswith("20 of 20 passed\n"), done.stdout + done.stderr
        assert team.resources() == []
    finally:
        team.close()
    for task in tasks:
        changes = [line for line in (tmp_path / f"diffs/{task['id']}.diff").read_text().splitlines() if "add()" in line]
        assert changes == [f"-add() {{ echo $(({task['old']})); }}", f"+add() {{ echo $(({task['new']})); }}"]
