"""What cannot run is refused at apply or says why, and recovers once the cause is gone."""

import pytest

from harness import wait_for
from harness.namespace import condition

pytestmark = pytest.mark.usefixtures("cluster")


def submit(namespace, spec, kind="Sandbox", name="box"):
    body = {"apiVersion": "sandyard.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}
    path = namespace.cluster.path(kind, namespace.name)
    return namespace.cluster.api.post(path, json=body, params={"dryRun": "All"})


def limit(amount):
    return {"resources": {"limits": {"memory": amount}}}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        *[(limit(amount), "spec.resources.limits.memory") for amount in ("2GB", "", -1, True, [], {}, {"a": 1})],
        ({"pod": {"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}}, "hostPath"),
        ({"env": [{"name": "A=B"}]}, "spec.env[0].name"),
        ({"env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}]}, "spec.env[0].valueFrom"),
        ({"apiKeySecretRef": {"name": "../other"}}, "spec.apiKeySecretRef.name"),
        *[({"ttl": length}, "spec.ttl") for length in (15, "15", "soon", "0s", "-1h", "1.5h")],
        ({"idleTimeout": "15m", "keepFiles": False}, "spec.idleTimeout"),
        ({"idleTimeout": "4s", "workspace": {}}, "at least 5s"),
        ({"workspace": {"size": "1Gi", "existingClaim": "mine"}}, "existingClaim"),
        ({"workspace": {"size": "1GB"}}, "spec.workspace.size"),
        ({"network": {"allow": [{"cidr": "example.com"}]}}, "spec.network.allow[0].cidr"),
        *[
            ({"network": {"allow": [rule]}}, "spec.network.allow[0]")
            for rule in ({"ports": [80]}, {"podLabels": {}}, {"namespace": ""}, {"cidr": "10.0.5.7", "namespace": "a"})
        ],
        *[
            ({"network": {"allow": [{"host": host}]}}, words)
            for host, words in {
                "https://example.com/v1": "no scheme or path",
                "example.com/v1": "no scheme or path",
                "10.0.5.7": "{cidr: ",
                "0x7f000001": "{cidr: ",
                "[fd00::1]": "{cidr: ",
                "example.com:8443": "ports: [8443]",
                "*": "egress: Internet",
                "api.*.example.com": "*.example.com",
                "two words": "such as api.example.com",
            }.items()
        ],
        *[
            ({"network": {"allow": [{"host": "example.com", "headers": [header]}]}}, "spec.network.allow[0].headers[0]")
            for header in ({"name": "A"}, {"name": "A: B", "value": "c"}, {"name": "Host", "value": "c"})
        ],
        ({"network": {"allow": [{"host": "a.example", "headers": [{"name": "A", "value": "b\r\nC: d"}]}]}}, "value"),
        ({"network": {"allow": [{"cidr": "10.0.5.7", "headers": [{"name": "A", "value": "b"}]}]}}, "need a host"),
        ({"network": {"allow": [{"host": "example.com", "namespace": "data"}]}}, "spec.network.allow[0]"),
        ({"network": {"deny": ["example.com"]}}, "spec.network.deny"),
        ({"network": {"egress": "All"}}, "spec.network.egress"),
        ({"agentPort": 9000}, "8080 or 49983"),
        ({"prestart": ["emacs"]}, "spec.prestart[0]"),
    ],
    ids=str,
)
def test_a_bad_field_is_refused_by_name(module_namespace, spec, words):
    reply = submit(module_namespace, spec)
    assert reply.status_code == 422
    assert words in reply.json()["message"]


@pytest.mark.parametrize("name", ["n" * 64, "with.dot"])
def test_a_name_must_be_a_dns_label(module_namespace, name):
    assert "metadata.name must be a DNS label" in submit(module_namespace, {}, name=name).json()["message"]


@pytest.mark.parametrize(
    ("spec", "field"), [({"warm": -1}, "spec.warm"), ({"workspace": {"existingClaim": "a"}}, "existingClaim")], ids=str
)
def test_a_bad_template_is_refused_by_name(module_namespace, spec, field):
    assert field in submit(module_namespace, spec, "SandboxTemplate").json()["message"]


@pytest.mark.parametrize(
    "spec",
    [
        None,
        {"image": None, "resources": {"limits": {"cpu": 0.5, "memory": 2_000_000_000}}},
        {"workspace": {"size": 1_000_000_000}, "ttl": "7d", "idleTimeout": "90s", "deleteAfterIdle": "1h30m"},
        {"network": {"allow": [{"cidr": "10.0.5.7"}, {"cidr": "fd00::/64", "ports": [1]}]}},
        {"network": {"allow": [{"namespace": "data"}, {"podLabels": {"app": "db"}, "ports": [5432]}]}},
        {
            "network": {
                "allow": [{"host": host} for host in ("API.Example.COM.", "*.bücher.example", "db", "1.example")]
            }
        },
        {
            "network": {
                "allow": [{"host": "git.corp.example", "cidr": "10.0.0.0/8", "ports": [8443]}],
                "deny": ["8.8.8.8"],
            }
        },
        {"idleTimeout": "15m"},
    ],
    ids=str,
)
def test_ordinary_input_is_taken(module_namespace, spec):
    reply = submit(module_namespace, spec)
    assert reply.status_code == 201, reply.text


def stuck(namespace, name, reason, words, phase="Pending"):
    sandbox = namespace.wait_condition(name, status="False", reason=reason)
    assert words in condition(sandbox)["message"]
    assert sandbox["status"]["phase"] == phase
    wait_for(
        lambda: [event for event in namespace.events(name) if (event["type"], event["reason"]) == ("Warning", reason)]
    )


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}}, "spec.resources.requests.cpu"),
        ({"pod": {"serviceAccountName": "default"}}, "spec.pod.serviceAccountName"),
        ({"pod": {"labels": {"not a label": "x"}}}, "metadata.labels"),
    ],
    ids=str,
)
def test_what_only_the_controller_can_see_fails_by_name(module_namespace, spec, words):
    name = words.rpartition(".")[2].lower()
    module_namespace.create("Sandbox", name, spec=spec)
    stuck(module_namespace, name, "InvalidSpec", words, "Failed")
    assert module_namespace.all("Pod", f"sandyard.dev/sandbox={name}") == []


def test_each_missing_thing_is_named_in_turn_until_the_sandbox_runs(namespace):
    namespace.create("ResourceQuota", "none", spec={"hard": {"pods": "0"}})
    wait_for(lambda: namespace.get("ResourceQuota", "none").get("status"))
    spec = {
        "template": "later",
        "apiKeySecretRef": {"name": "key"},
        "env": [{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "a"}}}],
        "resources": {"requests": {"cpu": 10_000}},
        "image": namespace.cluster.image("sandbox").rpartition(":")[0] + ":missing",
    }
    namespace.create("Sandbox", "box", spec=spec)
    stuck(namespace, "box", "TemplateNotFound", "later")
    namespace.create("SandboxTemplate", "later")
    stuck(namespace, "box", "SecretNotFound", "key")
    namespace.create("Secret", "key", stringData={"api-key": " \n"})
    stuck(namespace, "box", "InvalidKey", "api-key")
    namespace.patch("Secret", "key", stringData={"api-key": "good"})
    stuck(namespace, "box", "ConfigMapNotFound", "settings")
    namespace.create("ConfigMap", "settings", data={"a": "1"})
    stuck(namespace, "box", "QuotaExceeded", "exceeded quota")
    namespace.delete("ResourceQuota", "none")
    stuck(namespace, "box", "Unschedulable", "Insufficient cpu")
    namespace.patch("Sandbox", "box", spec={"resources": None})
    stuck(namespace, "box", "ImagePullFailed", ":missing")
    namespace.patch("Sandbox", "box", spec={"image": None})
    assert namespace.connect("box").bash("echo $A") == "1"


def test_a_secret_or_a_pod_that_is_someone_elses_is_left_alone(namespace):
    secret = namespace.create("Secret", "box-api-key", stringData={"api-key": "theirs"})
    namespace.create("Sandbox", "box", spec={"pod": {"labels": {"not a label": "x"}}})
    stuck(namespace, "box", "NameConflict", "box-api-key")
    assert namespace.get("Secret", "box-api-key") == secret
    namespace.delete("Secret", "box-api-key")

    # The bad label keeps the pod from being made, which leaves time to take its name.
    name = namespace.wait_condition("box", reason="InvalidSpec")["status"]["podName"]
    theirs = {"schedulerName": "none", "containers": [{"name": "theirs", "image": "theirs"}]}
    pod = namespace.create("Pod", name, spec=theirs)
    namespace.patch("Sandbox", "box", spec={"pod": None})
    stuck_on = namespace.wait_condition("box", reason="NameConflict")
    assert name in condition(stuck_on)["message"]
    assert namespace.get("Pod", name) == pod
    namespace.delete("Pod", name)
    namespace.connect("box")


def test_one_unreadable_sandbox_is_reported_and_harms_no_other(namespace):
    namespace.create("Sandbox", "odd", spec={"suspended": True})
    namespace.wait_condition("odd", reason="Suspended")
    namespace.patch("Sandbox", "odd/status", status={"template": {"warm": "many"}})
    assert "cannot read" in condition(namespace.wait_condition("odd", reason="InvalidSpec"))["message"]
    assert namespace.sandbox("fine").bash("echo routed") == "routed"
