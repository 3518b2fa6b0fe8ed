"""From `kubectl apply` to an answer, and what the controller does for a sandbox afterwards."""

import subprocess

import httpx
import pytest

from harness import ROOT, wait_for
from harness.namespace import condition

pytestmark = pytest.mark.usefixtures("cluster")
MEMORY_LIMIT = "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes"


@pytest.fixture(scope="module")
def mine(module_namespace):
    module_namespace.cluster.patch(
        "Namespace", module_namespace.name, metadata={"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    )
    module_namespace.apply("""
        apiVersion: sandyard.dev/v1alpha1
        kind: Sandbox
        metadata: {name: mine}
        spec:
          resources: {limits: {cpu: 0.5, memory: 256Mi}}
    """)
    module_namespace.kubectl("wait", "--for=condition=Ready", "sandbox/mine", "--timeout=120s")
    return module_namespace.connect("mine")


@pytest.fixture(scope="module")
def neighbour(module_namespace):
    """It has no spec, and the longest name."""
    name = "n" * 63
    module_namespace.apply({"apiVersion": "sandyard.dev/v1alpha1", "kind": "Sandbox", "metadata": {"name": name}})
    return module_namespace.connect(name)


def test_curl_runs_a_command_by_name(mine):
    url = f"{mine.namespace.cluster.url}/s/{mine.namespace.name}/mine"
    command = ["curl", "-sS", "-H", f"Authorization: Bearer {mine.key}", f"{url}/v1/bash/exec"]
    answer = subprocess.run([*command, "-d", '{"command":"uname -a"}'], capture_output=True, text=True, check=True)
    assert "Linux sandbox" in answer.stdout
    assert mine.url == url


def test_kubectl_shows_and_explains_it(mine):
    header, row = mine.namespace.kubectl("get", "sbx", "mine").stdout.splitlines()
    assert {"PHASE", "URL", "AGE"} <= set(header.split())
    assert {"Running", mine.url} <= set(row.split())
    assert "sleeps" in mine.namespace.kubectl("explain", "sandbox.spec.idleTimeout").stdout
    wait_for(lambda: {"ColdStart", "Running"} == {event["reason"] for event in mine.namespace.events("mine")})


def test_the_limits_are_in_force(mine):
    assert mine.bash(MEMORY_LIMIT) == str(256 << 20)
    quota = mine.bash("cut -d' ' -f1 /sys/fs/cgroup/cpu.max 2>/dev/null || cat /sys/fs/cgroup/cpu/cpu.cfs_quota_us")
    assert quota == "50000"


@pytest.mark.local_cluster
def test_a_process_past_the_memory_limit_is_killed_and_the_agent_lives(mine):
    assert mine.bash("python3 -c 'b\"x\" * (512 << 20)'; echo $?") == "137"
    assert mine.pod["status"]["containerStatuses"][0]["restartCount"] == 0


def test_the_pod_has_no_way_to_the_cluster(mine):
    assert mine.bash("id -u; ls /var/run/secrets 2>/dev/null; env | grep -c SANDYARD_ || true") == "1000\n0"


def test_neighbours_share_neither_files_nor_keys(mine, neighbour):
    mine.bash("echo private > ~/note; echo private > /tmp/note")
    assert neighbour.bash("cat ~/note /tmp/note 2>/dev/null || true") == ""
    for headers in ({}, {"Authorization": "Bearer wrong"}, neighbour.headers):
        assert httpx.get(f"{mine.url}/v1/sandbox", headers=headers).status_code == 401


def test_no_key_can_be_found_inside(mine):
    mine.bash("true")
    found = mine.capture("cat /proc/*/environ /proc/*/cmdline /run/sandyard/* 2>/dev/null; true").decode("latin-1")
    assert "PATH=" in found
    assert mine.key not in found + str(mine.pod) + str(mine.resource) + mine.logs()
    cluster = mine.namespace.cluster
    for pod in cluster.pods_of("sandyard-controller") + cluster.pods_of("sandyard-ingress"):
        assert mine.key not in cluster.logs(pod["metadata"]["name"], "sandyard-system")


@pytest.mark.local_cluster
def test_whoever_gets_past_the_network_policy_gets_nothing(mine, neighbour):
    cluster, address = mine.namespace.cluster, mine.pod["status"]["podIP"]
    with cluster.forward(address, 8080) as api, cluster.forward(address, 8079) as control:
        statuses = [
            httpx.get(f"{api}/v1/sandbox", headers=neighbour.headers).status_code,
            httpx.get(f"{api}/v1/sandbox", headers=mine.headers).status_code,
            httpx.put(f"{control}/binding", content=neighbour.run("cat /run/sandyard/binding").stdout).status_code,
            httpx.post(f"{control}/idle", json={}).status_code,
        ]
    assert statuses == [401, 401, 403, 403]


@pytest.mark.local_cluster
def test_requests_and_unrelated_changes_cost_no_write(namespace):
    # A sandbox's first save is recorded at a time of its own.
    spec = {"image": namespace.cluster.image("sandbox-slim"), "keepFiles": False}
    namespace.create("Sandbox", "neighbour", spec=spec)
    mine, neighbour = namespace.sandbox("mine", **spec), namespace.connect("neighbour")
    audit = namespace.cluster.audit()
    for _ in range(20):
        mine.bash("true")
    namespace.patch("Sandbox", "mine", metadata={"annotations": {"poke": "1"}})
    namespace.patch("Pod", mine.pod_name, metadata={"annotations": {"poke": "1"}})
    # Work is taken in order, so once this edit is answered the pokes have been seen.
    namespace.patch("Sandbox", neighbour.name, spec={"ttl": "1d"})
    namespace.wait_condition(neighbour.name, status="True")
    writes = wait_for(lambda: [call for call in audit.writes(namespace.name) if call.resource != "events"])
    assert [call.name for call in writes] == [neighbour.name]


def test_a_restarted_container_comes_back_bound_and_status_says_so(neighbour):
    neighbour.bash("echo kept > ~/note; echo too > /tmp/note")
    neighbour.run("kill 1", check=False)
    wait_for(lambda: "restarted once (Completed, exit code 0)" in condition(neighbour.resource)["message"])
    assert neighbour.bash("cat ~/note /tmp/note") == "kept\ntoo"


@pytest.mark.parametrize("reason", ["PodDeleted", "Evicted"])
def test_a_lost_pod_is_replaced_and_an_event_says_why(mine, reason):
    namespace, old = mine.namespace, mine.pod_name
    mine.bash(f"echo {reason} > /tmp/last")
    if reason == "PodDeleted":
        namespace.delete("Pod", old)
    else:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": old}}
        path = namespace.cluster.path("Pod", namespace.name, old)
        namespace.cluster.api.post(f"{path}/eviction", json=eviction).raise_for_status()
    wait_for(lambda: mine.resource["status"].get("podName") not in (old, None))
    assert mine.bash("cat /tmp/last") == reason
    assert namespace.find("Pod", old) is None
    wait_for(lambda: [it for it in namespace.events("mine") if it["reason"] == reason and old in it["message"]])


def test_deleting_it_removes_what_it_made_and_no_more(namespace):
    namespace.create("Secret", "own", stringData={"api-key": "a key of my own\n"})
    namespace.create("Sandbox", "generated", spec={"workspace": {}})
    assert namespace.sandbox("given", apiKeySecretRef={"name": "own"}).bash("echo ok") == "ok"
    namespace.connect("generated")
    namespace.kubectl("delete", "sandboxes", "--all")
    made = ("Pod", "PersistentVolumeClaim", "NetworkPolicy")
    wait_for(lambda: not any(namespace.all(kind) for kind in made), "everything to go")
    assert [secret["metadata"]["name"] for secret in namespace.all("Secret")] == ["own"]


POOL = ROOT / "examples/pool.yaml"


@pytest.mark.parametrize("example", sorted({*ROOT.glob("examples/*.yaml")} - {POOL}), ids=lambda path: path.name)
def test_each_example_manifest_gives_a_working_sandbox(namespace, example):
    if example.name == "from-pool.yaml":
        namespace.apply(POOL.read_text())
        wait_for(lambda: namespace.get("SandboxTemplate", "python").get("status", {}).get("ready"), "the pool", 120)
    namespace.apply(example.read_text().replace("python:3.13-slim", namespace.cluster.image("python")))
    [resource] = namespace.all("Sandbox")
    sandbox = namespace.connect(resource["metadata"]["name"])
    variables = {variable["name"]: variable["value"] for variable in resource["spec"].get("env", [])}
    code = "import os; print(sorted(os.environ.items()))"
    printed = sandbox.sdk.code.execute_code(language="python", code=code).data.stdout
    assert all(str(pair) in printed for pair in {"HOME": "/home/gem", **variables}.items())
