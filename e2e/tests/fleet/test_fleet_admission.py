"""The ingress's own service account can do no more than the fleet's callers can. Every write here is a dry run."""

import pytest

from harness import wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.own_ingress import FLEET_NAMESPACE

AS_INGRESS = {"Impersonate-User": f"system:serviceaccount:{SYSTEM_NAMESPACE}:sandyard-ingress"}
DRY_RUN = {"dryRun": "All"}
GIVEN = {
    "resources": {"limits": {"cpu": "6", "ephemeral-storage": "1Gi"}, "requests": {"cpu": "1"}},
    "network": {
        "egress": "None",
        "allow": [
            {"host": "*.Example.test"},
            {"host": "git.corp", "cidr": "192.168.0.0/24", "ports": [22, 443]},
            {"cidr": "192.168.1.7"},
            {"namespace": "data", "ports": [5432]},
        ],
    },
}


def limits(**amounts):
    return {"resources": {"limits": GIVEN["resources"]["limits"] | amounts}}


def rule(**fields):
    return {"network": {"egress": "None", "allow": [fields]}}


def header(secret):
    return rule(host="a.example.test", headers=[{"name": "A", "valueFrom": {"secretKeyRef": secret}}])


ALLOWED = [
    {"env": [{"name": "A", "value": "b"}], "ttl": "1h"},
    limits(cpu="5", memory="8Gi"),
    rule(host="a.example.test", ports=[443]),
    rule(host="git.corp", cidr="192.168.0.8/32", ports=[22]),
    rule(cidr="192.168.1.7/32", ports=[1]),
    rule(cidr="10.1.0.0/16"),
    rule(namespace="data", ports=[5432]),
    header({"name": "sandyard-fleet.headers-1", "key": "a"}),
]
REFUSED = [
    {"allowRoot": True},
    {"preferRoot": True},
    {"runtimeClassName": "other"},
    {"pod": {"serviceAccountName": "sandbox-reader"}},
    {"workspace": {"size": "1Ti"}},
    {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "other", "key": "a"}}}]},
    limits(cpu="7"),
    limits(memory="9Gi"),
    limits(memory="0"),
    limits(**{"example.com/gpu": "1"}),
    {"resources": {"limits": GIVEN["resources"]["limits"], "requests": {"cpu": "2"}}},
    {"network": {"egress": "Internet"}},
    rule(host="other.test"),
    rule(host="a.example.test", ports=[22]),
    rule(host="git.corp", cidr="192.168.0.0/16", ports=[22]),
    rule(cidr="192.168.0.8/32"),
    rule(cidr="192.168.1.7/16"),
    rule(cidr="203.0.113.7/32"),
    rule(namespace="data"),
    rule(namespace=SYSTEM_NAMESPACE, ports=[5432]),
    header({"name": "other", "key": "a"}),
]


def create(cluster, kind, name, **fields):
    version = "v1" if kind == "Secret" else "sandyard.dev/v1alpha1"
    body = {"apiVersion": version, "kind": kind, **fields, "metadata": {"name": name, **fields.get("metadata", {})}}
    return cluster.api.post(cluster.path(kind, FLEET_NAMESPACE), json=body, params=DRY_RUN, headers=AS_INGRESS)


@pytest.fixture
def template(make_template):
    return make_template(**GIVEN)


def test_a_new_sandbox_stays_within_its_template_and_the_charts_grants(cluster, template):
    def attempt(spec, **metadata):
        metadata = {"labels": {"sandyard.dev/customized": "true"}, **metadata}
        return create(cluster, "Sandbox", "dry", metadata=metadata, spec={"template": template, **spec})

    wait_for(lambda: "may not open the Internet" in attempt({"network": {}}).text, "the API server to see the template")
    assert [(spec, reply.text) for spec in ALLOWED if not (reply := attempt(spec)).is_success] == []
    assert [(spec, reply.text) for spec in REFUSED if (reply := attempt(spec)).status_code != 403] == []
    assert attempt({"network": {}}, labels={}).status_code == 403
    assert attempt({}, annotations={"sandyard.dev/files": "{}"}).status_code == 403
    assert attempt({"template": None}).status_code == 403


def test_a_change_stays_within_them_too(cluster, template):
    def attempt(spec):
        headers = {**AS_INGRESS, "Content-Type": "application/merge-patch+json"}
        path = cluster.path("Sandbox", FLEET_NAMESPACE, template)
        return cluster.api.patch(path, json={"spec": spec}, params=DRY_RUN, headers=headers)

    spec = {"template": template, "suspended": True, "pod": {"nodeSelector": {"pool": "untrusted"}}}
    cluster.create("Sandbox", template, FLEET_NAMESPACE, spec=spec)
    try:
        wait_for(lambda: "template" in cluster.get("Sandbox", template, FLEET_NAMESPACE).get("status", {}), "status")
        assert [(spec, reply.text) for spec in ALLOWED if not (reply := attempt(spec)).is_success] == []
        refused = [*REFUSED, {"pod": None}, {"template": "fleet"}]
        assert [(spec, reply.text) for spec in refused if (reply := attempt(spec)).status_code != 403] == []
    finally:
        cluster.delete("Sandbox", template, FLEET_NAMESPACE)


def test_it_reads_no_secret_and_writes_only_its_own(cluster):
    assert create(cluster, "Secret", "sandyard-fleet.dry").is_success
    assert create(cluster, "Secret", "dry-api-key").status_code == 403
    token = {"metadata": {"annotations": {"kubernetes.io/service-account.name": "default"}}}
    assert create(cluster, "Secret", "sandyard-fleet.dry", type="kubernetes.io/service-account-token", **token).is_error
    for verb in ("get", "list", "watch", "patch"):
        options = [f"--namespace={FLEET_NAMESPACE}", f"--as={AS_INGRESS['Impersonate-User']}"]
        assert cluster.kubectl("auth", "can-i", verb, "secrets", *options, check=False).stdout == "no\n"
