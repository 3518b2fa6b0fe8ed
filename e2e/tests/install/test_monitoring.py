"""A real Prometheus scrapes every part of the operator."""

import subprocess

import httpx
import pytest

from harness import wait_for
from harness.prometheus import prometheus
from tests.install.pods import current_pods

pytestmark = pytest.mark.local_cluster


@pytest.fixture(scope="module")
def query(cluster, tmp_path_factory):
    with prometheus(cluster, tmp_path_factory.mktemp("prometheus")) as query:
        yield query


def value(query, expression):
    return sum(float(series["value"][1]) for series in query(expression))


def test_every_replica_is_scraped_and_one_controller_leads(cluster, query):
    def scraped():
        return {series["metric"]["pod"] for series in query("up == 1")}

    wait_for(lambda: scraped() == {pod["metadata"]["name"] for pod in current_pods(cluster)}, "all targets to be up")
    assert value(query, "sandyard_controller_leader") == 1


def test_starts_and_requests_are_counted_with_no_label_for_a_sandbox(cluster, namespace, query):
    wait_for(lambda: value(query, "up") >= len(current_pods(cluster)), "all targets to be up")
    counters = [
        'sandyard_sandbox_starts_total{start="cold"}',
        "sandyard_sandbox_time_to_ready_seconds_count",
        "sandyard_reconcile_duration_seconds_count",
        'sandyard_ingress_requests_total{status="200"}',
        'sandyard_ingress_requests_total{status="401"}',
        "sandyard_ingress_request_duration_seconds_count",
    ]
    before = {counter: value(query, counter) for counter in counters}
    sandbox = namespace.sandbox("counted")
    assert sandbox.http.get("/v1/sandbox").status_code == 200
    assert httpx.get(f"{sandbox.url}/v1/sandbox", trust_env=False).status_code == 401

    for counter, old in before.items():
        wait_for(lambda counter=counter, old=old: value(query, counter) > old, f"{counter} to grow", 30)
    wait_for(lambda: value(query, 'sandyard_sandboxes{phase="Running"}') >= 1, "a Running sandbox")
    assert query("sandyard_ingress_open_connections")
    # The store reports by team, and a namespace outside the fleet counts as one.
    everything = query('{__name__=~".+", __name__!="sandyard_store_team_bytes"}')
    labels = {text for series in everything for text in series["metric"].values()}
    assert not labels & {"counted", namespace.name}


def test_metrics_follow_prometheus_conventions_and_stay_off_the_public_port(cluster):
    for pod in current_pods(cluster):
        with cluster.forward(pod["status"]["podIP"], 9090) as url:
            text = httpx.get(f"{url}/metrics", trust_env=False).text
        assert all(line.startswith(("#", "sandyard_")) for line in text.splitlines())
        checked = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
        assert checked.returncode == 0, checked.stderr
    assert "sandyard_ingress" not in httpx.get(f"{cluster.url}/metrics", trust_env=False).text
