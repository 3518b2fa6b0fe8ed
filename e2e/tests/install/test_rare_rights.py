"""The chart's roles suffice for what the controller seldom has to do."""

from harness import wait_for

MANAGED_BY = "app.kubernetes.io/managed-by"


def test_a_pod_a_claim_and_a_policy_that_lose_the_controllers_label_get_it_back(cluster, namespace):
    sandbox = namespace.sandbox("box", image=cluster.image("sandbox-slim"), workspace={"size": "100Mi"})

    def uids(kind, labels=""):
        return [item["metadata"]["uid"] for item in namespace.all(kind, labels)]

    def unlabel_until_mended(kind):
        (before,) = (item["metadata"] for item in namespace.all(kind))
        namespace.patch(kind, before["name"], metadata={"labels": {MANAGED_BY: None}})
        wait_for(lambda: uids(kind, f"{MANAGED_BY}=sandyard") == [before["uid"]], f"the label of the {kind}", 30)

    unlabel_until_mended("Pod")
    unlabel_until_mended("NetworkPolicy")
    assert sandbox.bash("echo served") == "served"
    # The controller looks for a claim only while there is no pod.
    namespace.patch("Sandbox", "box", spec={"suspended": True})
    unlabel_until_mended("PersistentVolumeClaim")


def test_a_template_whose_status_cannot_be_read_gets_a_new_one(cluster, namespace):
    def conditions():
        return namespace.get("SandboxTemplate", "odd").get("status", {}).get("conditions")

    namespace.create("SandboxTemplate", "odd")
    (ready,) = wait_for(conditions, "the template's status")
    # The API server takes this time, and the controller's type cannot hold it.
    damaged = [ready | {"lastTransitionTime": "9999-12-31T23:59:59Z"}]
    path = cluster.path("SandboxTemplate", namespace.name, "odd") + "/status"
    headers = {"Content-Type": "application/merge-patch+json"}
    cluster.api.patch(path, json={"status": {"conditions": damaged}}, headers=headers).raise_for_status()
    wait_for(lambda: (now := conditions()) != damaged and now[0]["status"] == "True", "a readable status")
