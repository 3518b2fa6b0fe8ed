"""Resources, networks, images and the rest of a blueprint, on real pods."""

import pytest

from harness import wait_for
from harness.namespace import condition

pytestmark = pytest.mark.usefixtures("cluster")
MEMORY_LIMIT = "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes"


@pytest.fixture(scope="module")
def box(module_namespace):
    box = module_namespace.sandbox("box", resources={"limits": {"cpu": 1, "memory": "256Mi"}})
    pod = box.pod["metadata"]["uid"]
    yield box
    assert box.pod["metadata"]["uid"] == pod
    assert box.pod["status"]["containerStatuses"][0]["restartCount"] == 0


def test_cpu_and_memory_change_in_place(box):
    box.namespace.patch("Sandbox", "box", spec={"resources": {"limits": {"cpu": 0.5, "memory": "512Mi"}}})
    wait_for(lambda: box.bash(MEMORY_LIMIT) == str(512 << 20))
    box.namespace.wait_condition("box", "UpToDate", status="True")


def test_a_resize_that_kubernetes_refuses_waits_for_the_next_start(box):
    guaranteed = {"cpu": "100m", "memory": "256Mi"}
    box.namespace.patch("Sandbox", "box", spec={"resources": {"limits": guaranteed, "requests": guaranteed}})
    sandbox = box.namespace.wait_condition("box", "UpToDate", status="False", reason="ResizeRefused")
    assert "qos" in condition(sandbox, "UpToDate")["message"].lower()
    assert condition(sandbox)["status"] == "True"


def policy_of(box):
    labels = box.pod["metadata"]["labels"].items()
    policies = [policy["spec"] for policy in box.namespace.all("NetworkPolicy")]
    [policy] = [policy for policy in policies if policy["podSelector"]["matchLabels"].items() <= labels]
    return policy


def test_the_default_policy_admits_the_operator_and_closes_private_ranges(box):
    policy = policy_of(box)
    assert policy["policyTypes"] == ["Ingress", "Egress"]
    for rule, deployment, ports in zip(
        policy["ingress"], ("ingress", "controller"), ([8080, 49983], [8079]), strict=True
    ):
        pod = box.namespace.cluster.pods_of(f"sandyard-{deployment}")[0]
        assert rule["from"][0]["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert rule["ports"] == [{"protocol": "TCP", "port": port} for port in (*ports, 15008)]
    dns, internet, name_servers, *own = policy["egress"]
    components = [rule["to"][0]["podSelector"]["matchLabels"]["app.kubernetes.io/component"] for rule in own]
    assert components == ["store", "egress"]
    assert {port["port"] for port in dns["ports"] + name_servers["ports"]} == {53}
    # The first is the pod's own agent.
    _, *given = box.bash("awk '/^nameserver/ {print $2}' /etc/resolv.conf").split()
    assert [peer["ipBlock"]["cidr"].partition("/")[0] for peer in name_servers["to"]] == given
    assert {"10.0.0.0/8", "169.254.0.0/16"} <= set(internet["to"][0]["ipBlock"]["except"])


def test_a_network_change_applies_at_once_and_a_deleted_policy_comes_back(box):
    namespace = box.namespace
    network = {"egress": "None", "allow": [{"cidr": "10.0.5.0/24", "ports": [5432]}]}
    namespace.patch("Sandbox", "box", spec={"network": network})
    namespace.wait_condition("box", status="True")
    rule, *own = policy_of(box)["egress"]
    assert len(own) == 2
    assert (rule["to"], rule["ports"][0]["port"]) == ([{"ipBlock": {"cidr": "10.0.5.0/24"}}], 5432)
    namespace.kubectl("delete", "networkpolicies", "--all")
    wait_for(lambda: namespace.all("NetworkPolicy"))
    assert policy_of(box)["egress"] == [rule, *own]


def test_an_image_with_only_busybox_gets_the_agent_and_tells_what_it_lacks(namespace):
    box = namespace.sandbox("tiny", image=namespace.cluster.image("busybox"), workspace={})
    assert box.bash("echo hello > note; id -u; pwd") == "1000\n/home/gem"
    assert box.bash("grep :1000: /etc/passwd | cut -d: -f6") == "/home/gem"
    assert box.sdk.file.read_file(file="/home/gem/note").data.content == "hello\n"
    refused = box.http.get("/v1/browser/info")
    assert refused.status_code == 503
    assert refused.json()["hint"]


def test_sudo_works_only_with_allow_root(namespace, box):
    assert namespace.sandbox("root", allowRoot=True).bash("sudo id -u") == "0"
    assert box.bash("sudo -n id -u 2>/dev/null || echo refused") == "refused"


def test_pod_options_reach_the_pod(namespace):
    namespace.create("ServiceAccount", "sandbox-reader")
    namespace.create("ConfigMap", "data", data={"greeting": "hello"})
    options = {
        "labels": {"team": "data"},
        "serviceAccountName": "sandbox-reader",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "volumes": [{"name": "data", "configMap": {"name": "data"}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    box = namespace.sandbox("options", pod=options)
    assert box.bash("cat /data/greeting; test -s /var/run/secrets/kubernetes.io/serviceaccount/token") == "hello"
    assert {"team": "data", "sandyard.dev/sandbox": "options"}.items() <= box.pod["metadata"]["labels"].items()
