"""A new sandbox that answers from a reserved pod, before the controller has written anything."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from harness import wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.own_ingress import FLEET_NAMESPACE, own_ingress

FLEET = f"--fleet-namespace={FLEET_NAMESPACE}"
RESERVED_POD = "sandyard.dev/reserved-pod"
ADMISSION = "/apis/admissionregistration.k8s.io/v1"

pytestmark = pytest.mark.local_cluster


def pool(cluster, template):
    return cluster.get("SandboxTemplate", template, FLEET_NAMESPACE).get("status", {})


@pytest.fixture
def make_pool(cluster, make_template):
    """Returns the template, and the pods that it offers."""

    def make(warm, **spec):
        template = make_template(image=cluster.image("sandbox-slim"), warm=warm, **spec)
        wait_for(lambda: len(pool(cluster, template).get("warmPods", [])) == warm, "the pool to fill")
        return template, [pod["name"] for pod in pool(cluster, template)["warmPods"]]

    return make


@contextmanager
def pods_stay_in_pool(cluster, template, pod):
    """Has the API server refuse changes to the pool's pods, so that the controller can write no status either."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    pods = {"resourceRules": [rule], "objectSelector": {"matchLabels": {"sandyard.dev/pool": template}}}
    specs = {
        "validatingadmissionpolicies": {"matchConstraints": pods, "validations": [{"expression": "false"}]},
        "validatingadmissionpolicybindings": {"policyName": template, "validationActions": ["Deny"]},
    }

    def is_refused():
        return cluster.api.patch(
            cluster.path("Pod", FLEET_NAMESPACE, pod),
            params={"dryRun": "All"},
            json={"metadata": {"labels": {"sandyard.dev/pool": None}}},
            headers={"Content-Type": "application/merge-patch+json"},
        ).is_error

    try:
        for kind, spec in specs.items():
            body = {"metadata": {"name": template}, "spec": spec}
            cluster.api.post(f"{ADMISSION}/{kind}", json=body).raise_for_status()
        wait_for(is_refused, "the policy")
        yield
    finally:
        for kind in specs:
            cluster.api.delete(f"{ADMISSION}/{kind}/{template}")


def create(team, replica, **fields):
    return team.http.post(f"{replica.url}/api/sandboxes", json=fields).raise_for_status().json()


def run(sandbox, command):
    reply = httpx.post(f"{sandbox['sandbox_url']}/v1/bash/exec", json={"command": command}, trust_env=False, timeout=90)
    return reply.raise_for_status().json()["data"]["stdout"].strip()


def status(cluster, sandbox):
    """Once the controller has written it."""
    return wait_for(lambda: cluster.get("Sandbox", sandbox["name"], FLEET_NAMESPACE).get("status"), "its status")


def test_a_caller_waits_for_one_write_and_a_pod_that_it_used_never_serves_another(team, cluster, make_pool):
    template, pods = make_pool(2, ttl="1h", deleteAfterIdle="1d", env=[{"name": "A", "value": "1"}])
    with own_ingress(cluster, FLEET) as replica:
        with pods_stay_in_pool(cluster, template, pods[0]):
            audit = cluster.audit()
            kept, dropped = (create(team, replica, template=template, env={"B": name}) for name in ("kept", "dropped"))
            assert [run(made, 'echo "$A $B" | tee mark') for made in (kept, dropped)] == ["1 kept", "1 dropped"]
            names = {kept["name"], dropped["name"], *pods}
            writes = [call for call in audit.writes(FLEET_NAMESPACE) if call.name in names and call.status < 300]
            assert [call for call in writes if call.account == "sandyard-controller"] == []

            reserved = {it["metadata"]["name"]: it["metadata"]["annotations"][RESERVED_POD] for it in team.resources()}
            cluster.delete("Sandbox", dropped["name"], FLEET_NAMESPACE)
            wait_for(lambda: not cluster.find("Pod", reserved[dropped["name"]], FLEET_NAMESPACE), "its pod to go")

        assert status(cluster, kept)["podName"] == reserved[kept["name"]]
        assert run(kept, "cat mark") == "1 kept"
        # A change returns only once the replica has seen the status.
        url = f"{replica.url}/api/sandboxes/{kept['sandbox_id']}"
        later = team.http.patch(url, json={"env": {"B": "changed"}}).raise_for_status().json()
        assert {field for field in kept if kept[field] != later[field]} <= {"last_activity", "open_url"}
        assert run(kept, "echo $B") == "changed"

        secret, direct = f"{kept['name']}-api-key", f"{replica.url}/s/{FLEET_NAMESPACE}/{kept['name']}/v1/sandbox"
        first_key = {"X-API-Key": cluster.secret(secret, FLEET_NAMESPACE)}
        assert team.http.get(direct, headers=first_key).is_success
        cluster.delete("Secret", secret, FLEET_NAMESPACE)
        assert wait_for(lambda: cluster.secret(secret, FLEET_NAMESPACE), "a new key") != first_key["X-API-Key"]
        wait_for(lambda: team.http.get(direct, headers=first_key).status_code == 401, "the first key to end")


def test_a_key_that_was_derived_from_an_earlier_root_secret_is_replaced(team, cluster, make_pool):
    template, _ = make_pool(1)
    with own_ingress(cluster, FLEET) as replica:
        made = create(team, replica, template=template)
        status(cluster, made)
    name, annotation = f"{made['name']}-api-key", "sandyard.dev/derived-key"
    derived = cluster.secret(name, FLEET_NAMESPACE)
    of_key, _ = cluster.get("Secret", name, FLEET_NAMESPACE)["metadata"]["annotations"][annotation].split()

    def answer(key):
        return team.http.get(f"{cluster.url}/s/{FLEET_NAMESPACE}/{made['name']}/v1/sandbox", headers={"X-API-Key": key})

    # This is how the Secret looks after a change of the root secret. A key that the user has set stays.
    earlier = {"annotations": {annotation: f"{of_key} earlier"}}
    cluster.patch("Secret", name, FLEET_NAMESPACE, metadata=earlier, stringData={"api-key": "mine"})
    wait_for(lambda: answer("mine").is_success, "the user's key")
    cluster.patch("Secret", name, FLEET_NAMESPACE, stringData={"api-key": derived})
    wait_for(lambda: cluster.secret(name, FLEET_NAMESPACE) != derived, "a new key")
    wait_for(lambda: answer(cluster.secret(name, FLEET_NAMESPACE)).is_success, "the new key to work")
    assert answer(derived).status_code == 401


def test_sessions_that_race_on_two_replicas_get_one_pod_each_and_the_pool_grows(team, cluster, make_pool):
    template, _ = make_pool(2, maxWarm=3)
    with own_ingress(cluster, FLEET) as one, own_ingress(cluster, FLEET) as two, ThreadPoolExecutor(7) as threads:

        def visit(call):
            session, replica = call
            made = create(team, replica, sandbox_id=session, template=template)
            run(made, f"echo {session} | tee -a visits")
            return made

        # It may shrink again before a session that starts cold has answered.
        grown = threads.submit(wait_for, lambda: pool(cluster, template)["replicas"] == 3, "the pool to grow")
        made = list(threads.map(visit, [(session, replica) for session in "abc" for replica in (one, two)]))
        assert [run(each, "cat visits").split() for each in made] == [[each["sandbox_id"]] * 2 for each in made]
    assert len({status(cluster, each)["podName"] for each in made}) == len(team.resources()) == 3
    grown.result()


@pytest.mark.disruptive
def test_a_new_leader_leaves_a_sandbox_in_the_pod_that_the_old_one_bound_and_reuses_no_other(team, cluster, make_pool):
    def leader():
        return cluster.get("Lease", "sandyard-controller", SYSTEM_NAMESPACE)["spec"].get("holderIdentity")

    template, pods = make_pool(2)
    with own_ingress(cluster, FLEET) as replica:
        with pods_stay_in_pool(cluster, template, pods[0]):
            made = create(team, replica, template=template)
            run(made, "echo kept | tee /dev/shm/mark")
            old = leader()
            cluster.delete("Pod", old, SYSTEM_NAMESPACE)
            wait_for(lambda: leader() not in (old, None), "a new leader")
        pods.remove(status(cluster, made)["podName"])
        assert run(made, "cat /dev/shm/mark") == "kept"
    # It could have served a sandbox that was deleted while nobody led.
    wait_for(lambda: not cluster.find("Pod", pods[0], FLEET_NAMESPACE), "the other pod to be replaced")
