"""The chart's alert rules and dashboard, and the manual's table of reasons."""

import json
import re
import subprocess
from pathlib import Path

import httpx
import pytest

from harness import ROOT, wait_for
from harness.prometheus import prometheus

FILES = ROOT / "charts" / "sandyard" / "files"


def test_each_alert_fires_for_its_fault_and_for_no_healthy_install():
    cases = Path(__file__).with_name("alert_cases.yaml")
    done = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.local_cluster
def test_every_query_of_the_dashboard_and_every_metric_of_the_alerts_has_data(cluster, namespace, tmp_path):
    # The store reports only teams that have saved something.
    namespace.sandbox("saves", image=cluster.image("sandbox-slim")).bash("touch /tmp/changed")
    namespace.patch("Sandbox", "saves", spec={"suspended": True})
    assert httpx.get(f"{cluster.url}/s/default/demo/v1/sandbox").status_code == 401
    panels = json.loads((FILES / "dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    queries += re.findall(r"sandyard_\w+", (FILES / "alerts.yaml").read_text())
    with prometheus(cluster, tmp_path, [FILES / "alerts.yaml"]) as query:
        for expression in queries:
            wait_for(lambda expression=expression: query(expression), expression, 120)


def test_the_manual_has_a_remedy_for_every_reason():
    listed = re.search(r"^reasons! \{(.*?)\}", (ROOT / "crds/src/status.rs").read_text(), re.DOTALL | re.MULTILINE)
    manual = (ROOT / "docs/reference/status.md").read_text()
    assert [reason for reason in listed[1].split() if f"`{reason}`" not in manual] == []
