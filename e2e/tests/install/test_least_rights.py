"""No part of the operator holds a right that it did not use while the other tests ran."""

import json
from typing import NamedTuple

import pytest

from tests.install.pods import DEPLOYMENTS

pytestmark = [pytest.mark.whole_run, pytest.mark.local_cluster]

# The API server checks these while it serves a call with another verb, so its log never shows them.
NEVER_LOGGED = {
    ("sandyard-controller", "delete", "persistentvolumeclaims"): (
        "OwnerReferencesPermissionEnforcement asks for it of the patch that hands a warm claim to its sandbox"
    ),
    ("sandyard-controller", "delete", "secrets"): (
        "the same plugin asks for it of the patch that hands a restored key to its sandbox"
    ),
    ("sandyard-controller", "create", "sandboxtemplates"): (
        "a server-side apply is logged as a patch, and needs it when the fleet's template does not exist yet"
    ),
}


class Right(NamedTuple):
    """An empty `namespace` or `name` means any."""

    account: str
    verb: str
    resource: str
    group: str
    namespace: str
    name: str

    def covers(self, call):
        return (
            (self.account, self.verb, self.resource, self.group) == (call.account, call.verb, call.resource, call.group)
            and self.namespace in ("", call.namespace)
            and self.name in ("", call.name)
        )


def granted(cluster):
    def installed(kinds):
        options = ["--all-namespaces", "--selector=app.kubernetes.io/name=sandyard", "--output=json"]
        items = json.loads(cluster.kubectl("get", kinds, *options).stdout)["items"]
        return {(item["metadata"].get("namespace", ""), item["metadata"]["name"]): item for item in items}

    roles = installed("roles,clusterroles")
    return {
        Right(subject["name"], verb, resource, group, namespace, name)
        for (namespace, _), binding in installed("rolebindings,clusterrolebindings").items()
        for subject in binding["subjects"]
        for rule in roles[namespace, binding["roleRef"]["name"]]["rules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
        for group in rule["apiGroups"]
        for name in rule.get("resourceNames", [""])
    }


def test_every_right_in_the_charts_roles_was_used(cluster):
    rights, audit = granted(cluster), cluster.audit()
    assert {right.account for right in rights} == set(DEPLOYMENTS)
    audit.start = 0
    calls = {call for call in audit.calls() if call.status != 403}
    unused = {right for right in rights if not any(map(right.covers, calls))}
    assert sorted(right for right in unused if right[:3] not in NEVER_LOGGED) == []
    assert NEVER_LOGGED.keys() - {right[:3] for right in unused} == set(), "these exceptions are no longer needed"
