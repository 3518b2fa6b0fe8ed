"""The right to make Sandboxes gives no other right."""

import pytest

from harness import wait_for

pytestmark = pytest.mark.usefixtures("cluster")
MERGE = {"Content-Type": "application/merge-patch+json"}


def acting_as(user):
    return {"Impersonate-User": user}


def create(namespace, user, spec, kind="Sandbox"):
    body = {"apiVersion": "sandyard.dev/v1alpha1", "kind": kind, "metadata": {"name": "trial"}, "spec": spec}
    path = namespace.cluster.path(kind, namespace.name)
    return namespace.cluster.api.post(path, json=body, params={"dryRun": "All"}, headers=acting_as(user))


def secret_variable(name):
    return {"name": "A", "valueFrom": {"secretKeyRef": {"name": name, "key": "a"}}}


def header_rule(name, host="api.example.com"):
    headers = [{"name": "Plain", "value": "a"}, secret_variable(name)]
    return {"network": {"allow": [{"cidr": "10.0.5.7"}, {"host": host, "headers": headers}]}}


@pytest.fixture(scope="module")
def team(module_namespace):
    kubectl = module_namespace.kubectl
    kubectl("create", "rolebinding", "author", "--clusterrole=sandyard:sandyard-system:edit", "--user=author")
    kubectl("create", "role", "one-secret", "--verb=get", "--resource=secrets", "--resource-name=allowed")
    kubectl("create", "rolebinding", "one-secret", "--role=one-secret", "--user=author")
    kubectl("create", "rolebinding", "editor", "--clusterrole=edit", "--user=editor")
    kubectl("create", "rolebinding", "viewer", "--clusterrole=view", "--user=viewer")
    # This user may make sandboxes and snapshots, and may use only the sandbox `own`.
    kubectl("create", "role", "maker", "--verb=create,get", "--resource=sandboxes,sandboxsnapshots")
    kubectl(
        "create", "role", "own", "--verb=patch,delete", "--resource=sandboxes,sandboxsnapshots", "--resource-name=own"
    )
    for role in ("maker", "own"):
        kubectl("create", "rolebinding", role, f"--role={role}", "--user=maker")
    spec = {"suspended": True, "env": [secret_variable("admins")], **header_rule("admins")}
    module_namespace.create("Sandbox", "box", spec=spec)
    wait_for(lambda: create(module_namespace, "maker", {"sandbox": "own"}, "SandboxSnapshot").is_success)
    wait_for(lambda: create(module_namespace, "editor", {}).is_success)
    return module_namespace


@pytest.mark.parametrize("kind", ["Sandbox", "SandboxTemplate"])
@pytest.mark.parametrize(
    ("spec", "resource"),
    [
        ({"env": [secret_variable("theirs")]}, "secrets"),
        ({"ttl": "1h", "env": [secret_variable("theirs")]}, "secrets"),
        ({"env": [secret_variable("allowed"), secret_variable("theirs")]}, "secrets"),
        ({"pod": {"volumes": [{"name": "v", "secret": {"secretName": "theirs"}}]}}, "secrets"),
        (header_rule("theirs"), "secrets"),
        ({"pod": {"imagePullSecrets": [{"name": "theirs"}]}}, "secrets"),
        ({"pod": {"volumes": [{"name": "v", "configMap": {"name": "theirs"}}]}}, "configmaps"),
        ({"pod": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "x"}}]}}, "persistentvolumeclaims"),
    ],
    ids=str,
)
def test_a_reference_needs_the_right_to_read_what_it_names(team, kind, spec, resource):
    assert create(team, "author", spec, kind).json()["message"].endswith(f" {resource}")
    assert create(team, "editor", spec, kind).is_success


def test_a_key_or_a_workspace_of_anothers_needs_it_too(team):
    assert create(team, "author", {"apiKeySecretRef": {"name": "theirs"}}).status_code == 403
    assert create(team, "author", {"workspace": {"existingClaim": "theirs"}}).status_code == 403


def test_an_author_needs_no_further_right_for_the_rest(team):
    assert create(team, "author", {"env": [{"name": "A", "value": "plain"}], "workspace": {}}).is_success
    assert create(team, "author", {"env": [secret_variable("allowed")]}).is_success
    path = team.cluster.path("Sandbox", team.name, "box")
    assert team.cluster.api.patch(path, json={"spec": {"ttl": "1d"}}, headers=MERGE | acting_as("author")).is_success


def test_using_a_name_in_another_way_is_a_new_reference(team):
    def edit(**spec):
        path = team.cluster.path("Sandbox", team.name, "box") + "?dryRun=All"
        return team.cluster.api.patch(path, json={"spec": spec}, headers=MERGE | acting_as("author")).status_code

    assert edit(env=[{**secret_variable("admins"), "name": "RENAMED"}]) == 200
    assert edit(env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "admins", "key": "other"}}}]) == 403
    assert edit(pod={"volumes": [{"name": "v", "secret": {"secretName": "admins"}}]}) == 403
    assert edit(**header_rule("admins", host="elsewhere.example")) == 403
    assert edit(network={"allow": header_rule("admins")["network"]["allow"][1:]}) == 200


def test_the_most_rules_and_headers_stay_within_the_policys_cost(team):
    rules = [{"host": f"host{number}.example", "headers": [secret_variable("allowed")] * 2} for number in range(128)]
    assert create(team, "author", {"network": {"allow": rules}}).is_success


def test_a_snapshot_is_taken_and_used_only_by_those_who_could_read_its_files(team):
    assert "patch that Sandbox" in create(team, "maker", {"sandbox": "box"}, "SandboxSnapshot").json()["message"]
    assert create(team, "maker", {"snapshot": "theirs"}).json()["message"].endswith(" sandboxsnapshots")
    assert create(team, "maker", {"snapshot": "own"}).is_success
    assert create(team, "author", {"sandbox": "box"}, "SandboxSnapshot").is_success
    assert create(team, "author", {"snapshot": "theirs"}).is_success


def test_the_standard_roles_cover_sandboxes(team):
    assert team.cluster.api.get(team.cluster.path("Sandbox", team.name), headers=acting_as("viewer")).is_success
    assert create(team, "viewer", {}).status_code == 403


def test_status_is_the_controllers_alone_but_for_a_wake(team):
    team.wait_condition("box", reason="Suspended")
    ingress = "system:serviceaccount:sandyard-system:sandyard-ingress"

    def patch(user, **status):
        path = team.cluster.path("Sandbox", team.name, "box") + "/status?dryRun=All"
        return team.cluster.api.patch(path, json={"status": status}, headers=MERGE | acting_as(user)).status_code

    assert patch(ingress, wakeRequestedAt="2030-01-01T00:00:00Z") == 200
    assert patch(ingress, template={"env": [secret_variable("theirs")]}) == 403
    assert patch(ingress, keyDigest=None) == 403
    assert patch("editor", podIP="10.244.0.1") == 403
