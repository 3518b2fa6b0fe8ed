"""What users stored with an earlier version opens whole. agent/protocol does the same for tickets and bindings."""

from pathlib import Path

import httpx
import yaml

from harness import ROOT, wait_for
from tests.install.pods import DEPLOYMENTS

STORED = Path(__file__).with_name("stored")


def test_stored_chart_values_render(cluster):
    chart = str(ROOT / "charts" / "sandyard")
    rendered = cluster.helm("template", "sandyard", chart, f"--values={STORED / 'values.yaml'}").stdout
    names = {it["metadata"]["name"] for it in yaml.safe_load_all(rendered) if it and it["kind"] == "Deployment"}
    assert names == set(DEPLOYMENTS)


def test_stored_manifests_keep_every_field_and_the_key_still_opens(namespace):
    text = (STORED / "manifests.yaml").read_text()
    namespace.apply(text)
    for manifest in yaml.safe_load_all(text):
        assert namespace.get(manifest["kind"], manifest["metadata"]["name"]).get("spec") == manifest.get("spec")
    status = namespace.wait_condition("demo", reason="Suspended")["status"]

    def answer(key):
        return httpx.get(f"{status['url']}/v1/sandbox", headers={"x-api-key": key}, timeout=60).status_code

    wait_for(lambda: (answer("sy_stored-key"), answer("wrong")) == (409, 401))
