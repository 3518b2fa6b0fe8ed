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


def test_a_template_whose_status_cannot_be_read_gets_a_new_one(namespace):
    def conditions():
        return namespace.get("SandboxTemplate", "odd").get("status", {}).get("conditions")

    namespace.create("SandboxTemplate", "odd")
    ready = next(it for it in wait_for(conditions, "the template's status") if it["type"] == "Ready")
    # The API server takes this time, and the controller's type cannot hold it.
    damaged = [ready | {"lastTransitionTime": "9999-12-31T23:59:59Z"}]
    namespace.patch("SandboxTemplate", "odd/status", status={"conditions": damaged})
    wait_for(lambda: (now := conditions()) != damaged and now[0]["status"] == "True", "a readable status")


def test_an_event_that_repeats_is_counted(namespace):
    """Only a repeat makes the controller patch an Event. Neither of these states has a pod."""
    states = {
        "TemplateNotFound": {"template": "absent", "suspended": None},
        "Suspended": {"template": None, "suspended": True},
    }
    namespace.create("Sandbox", "box", spec={"suspended": True})

    def is_counted_after_another_round():
        for reason, spec in states.items():
            namespace.patch("Sandbox", "box", spec=spec)
            namespace.wait_condition("box", reason=reason)
        return any(event.get("series") for event in namespace.events("box"))

    wait_for(is_counted_after_another_round, "an Event with a count")
