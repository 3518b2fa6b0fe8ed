"""The agent in an image volume. The second node mounts them, and the first node's containerd is too old to."""

import pytest

from harness import wait_for

pytestmark = [pytest.mark.nodes, pytest.mark.timeout(900), pytest.mark.usefixtures("second_node")]

FIRST, SECOND = "sandyard", "sandyard-2"
TOLERATIONS = [{"key": "sandyard.dev/second", "operator": "Exists"}]
ON_SECOND = {"tolerations": TOLERATIONS, "nodeSelector": {"kubernetes.io/hostname": SECOND}}
NO_IMAGE_VOLUMES = """
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: NAME}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NAME}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  validations: [{expression: "object.spec.volumes.all(volume, !has(volume.image))"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: NAME}
spec: {policyName: NAME, validationActions: [Deny]}
"""


def init_containers(pod):
    return [container["name"] for container in pod["spec"]["initContainers"]]


def test_an_image_gets_the_agent_from_a_volume_where_its_nodes_have_them(cluster, namespace):
    root = namespace.sandbox("root", image=cluster.image("task-named"), allowRoot=True, pod=ON_SECOND)
    assert (init_containers(root.pod), root.bash("id -un")) == (["write-user"], "dev")

    cluster.patch(
        "Namespace", namespace.name, metadata={"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    )
    plain = namespace.sandbox("plain", image=cluster.image("task-root"), pod=ON_SECOND)
    assert init_containers(plain.pod) == ["write-passwd"]
    assert plain.bash("id -un; test -w /etc/resolv.conf && grep -om1 nameserver /etc/resolv.conf") == "gem\nnameserver"

    anywhere = namespace.sandbox("anywhere", image=cluster.image("task-root"), pod={"tolerations": TOLERATIONS})
    assert init_containers(anywhere.pod) == ["install-agent", "write-passwd"]


def test_a_pod_whose_image_volume_is_refused_copies_the_agent(cluster, namespace):
    policy, image = NO_IMAGE_VOLUMES.replace("NAME", namespace.name), cluster.image("task-root")
    trial = ["run", "trial", f"--image={image}", "--dry-run=server"]
    trial.append('--overrides={"spec": {"volumes": [{"name": "v", "image": {"reference": "any"}}]}}')
    cluster.kubectl("create", "--filename=-", stdin=policy)
    try:
        wait_for(lambda: "denied" in namespace.kubectl(*trial, check=False).stderr, "the policy to be in force")
        sandbox = namespace.sandbox("refused", image=image, pod=ON_SECOND)
        assert (init_containers(sandbox.pod), sandbox.bash("id -un")) == (["install-agent", "write-passwd"], "gem")
    finally:
        cluster.kubectl("delete", "--filename=-", stdin=policy)


def test_a_pod_that_lands_on_a_node_without_image_volumes_is_replaced(cluster, namespace):
    def label(node, value):
        cluster.patch("Node", node, metadata={"labels": {namespace.name: value}})

    def made_with_volume():
        namespace.delete("Sandbox", "moved")
        wait_for(lambda: not namespace.all("Pod"), "the earlier pod to go")
        namespace.create("Sandbox", "moved", spec={"image": cluster.image("task-root"), "pod": placement})
        return init_containers(wait_for(lambda: namespace.all("Pod"), "its pod")[0]) == ["write-passwd"]

    # Only the second node suits the pod when it is made, and then only the first one takes it.
    placement = {"tolerations": TOLERATIONS, "nodeSelector": {namespace.name: "yes"}}
    cluster.kubectl("cordon", SECOND)
    label(SECOND, "yes")
    wait_for(made_with_volume, "the controller to see the label")
    label(FIRST, "yes")
    try:
        sandbox = namespace.connect("moved")
        assert (sandbox.pod["spec"]["nodeName"], sandbox.bash("id -un")) == (FIRST, "gem")
        assert init_containers(sandbox.pod) == ["install-agent", "write-passwd"]
        assert "lastPodEnd" not in sandbox.resource["status"]
    finally:
        label(FIRST, None)
