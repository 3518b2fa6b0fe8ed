"""The chart's default, `sandbox.allowRoot: isolated`, where only the second node has user namespaces."""

import httpx
import pytest

from harness import wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import condition
from harness.own_ingress import FLEET_NAMESPACE
from harness.paths import ROOT
from tests.install.pods import current_pods, operator_pods, uid

pytestmark = [pytest.mark.nodes, pytest.mark.timeout(900)]

ON_SECOND = {"tolerations": [{"key": "sandyard.dev/second", "operator": "Exists"}]}


@pytest.fixture(scope="module", autouse=True)
def isolated_root(cluster):
    def allow_root(value):
        release = ["sandyard", str(ROOT / "charts" / "sandyard"), f"--namespace={SYSTEM_NAMESPACE}"]
        cluster.helm(
            "upgrade", *release, "--reuse-values", "--wait", "--force-conflicts", f"--set=sandbox.allowRoot={value}"
        )
        wait_for(lambda: operator_pods(cluster) == set(map(uid, current_pods(cluster))), "the old pods to go", 120)

    allow_root("isolated")
    yield
    allow_root("true")


def users_on_the_node(cluster, sandbox):
    return {process.folder.stat().st_uid for process in cluster.processes(sandbox.pod)}


def test_root_is_refused_where_no_node_isolates_it_and_the_refusal_says_how_to_get_it(cluster, namespace):
    namespace.create("Sandbox", "root", spec={"image": cluster.image("task-root"), "allowRoot": True})
    refusal = condition(namespace.wait_condition("root", status="False", reason="InvalidSpec"))["message"]
    assert "user namespace" in refusal
    assert "sandbox.allowRoot" in refusal
    assert namespace.all("Pod") == []

    modest = namespace.sandbox("modest", image=cluster.image("sandbox-slim"), preferRoot=True)
    assert modest.bash("sudo -n true 2>/dev/null || echo refused") == "refused"


@pytest.mark.usefixtures("second_node")
def test_root_in_a_user_namespace_is_not_root_on_the_node_and_keeps_its_files(cluster, namespace):
    sandbox = namespace.sandbox("root", image=cluster.image("task-root"), allowRoot=True, pod=ON_SECOND)
    assert (sandbox.pod["spec"]["hostUsers"], sandbox.pod["spec"]["nodeName"]) == (False, "sandyard-2")
    assert sandbox.resource["status"]["root"] == "UserNamespace"
    assert sandbox.bash("id -u") == "0"
    sandbox.bash("sleep 6000 >/dev/null 2>&1 &")
    on_the_node = int(sandbox.bash("cat /proc/self/uid_map").split()[1])
    assert on_the_node >= 1 << 16
    assert users_on_the_node(cluster, sandbox) == {on_the_node}

    sandbox.bash("install -m 4750 -o 33 -g 44 /bin/true /usr/bin/made && rm /etc/debian_version")
    first = sandbox.pod_name
    namespace.delete("Pod", first)
    wait_for(lambda: sandbox.resource["status"].get("podName") not in (None, first), "another pod", 120)
    assert sandbox.bash("stat -c '%u %g %a' /usr/bin/made; test ! -e /etc/debian_version") == "33 44 4750"


@pytest.mark.usefixtures("second_node")
def test_a_template_that_prefers_root_has_sudo_and_a_workspace_there(cluster, namespace):
    sandbox = namespace.sandbox(
        "preferred",
        image=cluster.image("sandbox-slim"),
        preferRoot=True,
        workspace={"size": "1Gi", "storageClassName": "shared"},
        pod=ON_SECOND,
    )
    assert sandbox.bash("id -un; sudo id -u").split() == ["gem", "0"]
    assert min(users_on_the_node(cluster, sandbox)) >= 1 << 16
    sandbox.bash("echo kept >~/note")
    first = sandbox.pod_name
    namespace.delete("Pod", first)
    wait_for(lambda: sandbox.resource["status"].get("podName") not in (None, first), "another pod", 120)
    assert sandbox.bash("cat ~/note; stat -c %U ~/note").split() == ["kept", "gem"]


@pytest.mark.usefixtures("second_node")
def test_the_fleets_template_has_sudo_there_and_warm_pods(cluster):
    spec = cluster.get("SandboxTemplate", "fleet", FLEET_NAMESPACE)["spec"]
    spec |= {"image": cluster.image("sandbox-slim"), "pod": ON_SECOND, "warm": 1}
    cluster.create("SandboxTemplate", "rooted", FLEET_NAMESPACE, spec=spec)
    with httpx.Client(headers={"X-API-Key": cluster.fleet_key}, timeout=120, trust_env=False) as http:
        try:
            full = ["--for=condition=Ready", "--timeout=5m"]
            cluster.kubectl("wait", f"--namespace={FLEET_NAMESPACE}", "sandboxtemplate/rooted", *full)
            made = http.post(f"{cluster.url}/api/sandboxes", json={"sandbox_id": "rooted", "template": "rooted"}).json()
            answer = http.post(f"{made['sandbox_url']}/v1/bash/exec", json={"command": "sudo id -u"}).json()
            assert answer["data"]["stdout"] == "0\n"
            status = wait_for(lambda: cluster.get("Sandbox", made["name"], FLEET_NAMESPACE).get("status"))
            assert (status["root"], status["start"]) == ("UserNamespace", "Warm")
        finally:
            http.delete(f"{cluster.url}/api/sandboxes/rooted")
            cluster.delete("SandboxTemplate", "rooted", FLEET_NAMESPACE)
