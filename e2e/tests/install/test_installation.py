"""Upgrading, removing and reinstalling the release that the other tests use. It is put back afterwards.

Each rollout is slow, so one upgrade serves all of `TestOtherSettings`, and the later tests' rollouts undo it. They keep
their sandboxes in `module_namespace`, which is served either way.
"""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import pytest
from websockets.sync.client import connect

from harness import ROOT, Namespace, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import condition
from harness.own_ingress import FLEET_NAMESPACE, issue_certificate
from tests.mcp_calls import tool_message

pytestmark = pytest.mark.reinstalls

DEPLOYMENTS = ("sandyard-controller", "sandyard-ingress")
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
NO_STORAGE = "has no default StorageClass"
TLS_SECRET = "test-tls"


@pytest.fixture(scope="module")
def install(cluster, tmp_path_factory):
    """Installs or upgrades the release, with the values that it had and some more. Returns what Helm printed."""
    release = f"--namespace={SYSTEM_NAMESPACE}"
    values = tmp_path_factory.mktemp("chart") / "values.yaml"

    def installed(check=True):
        return cluster.helm("get", "values", "sandyard", release, "--output=yaml", check=check).stdout

    values.write_text(installed())
    is_settled = True

    def run(*settings):
        nonlocal is_settled
        is_settled = False
        options = [release, f"--values={values}", "--wait", "--force-conflicts", *(f"--set={it}" for it in settings)]
        printed = cluster.helm("upgrade", "--install", "sandyard", str(ROOT / "charts" / "sandyard"), *options).stdout
        wait_for(lambda: operator_pods(cluster) == {uid(pod) for pod in current_pods(cluster)}, "old pods to go", 120)
        is_settled = True
        return printed

    yield run
    if not is_settled or installed(check=False) != values.read_text():
        run()


def uid(resource):
    return resource["metadata"]["uid"]


def current_pods(cluster):
    return [pod for name in DEPLOYMENTS for pod in cluster.pods_of(name)]


def operator_pods(cluster):
    return {uid(pod) for pod in cluster.all("Pod", SYSTEM_NAMESPACE, "app.kubernetes.io/name=sandyard")}


def run(sandbox, command):
    reply = sandbox.http.post("/v1/bash/exec", json={"command": command})
    assert reply.status_code == 200, reply.text
    return reply.json()["data"]["stdout"]


def test_the_operator_and_a_default_sandbox_meet_the_restricted_pod_security_standard(cluster):
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    with closing(Namespace(cluster, "restricted", restricted)) as namespace:
        assert run(namespace.sandbox("plain"), "id -u") == "1000\n"
        for name in DEPLOYMENTS:
            spec = cluster.get("Deployment", name, SYSTEM_NAMESPACE)["spec"]["template"]["spec"]
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
            del spec["serviceAccountName"], spec["serviceAccount"]
            namespace.kubectl("create", "--dry-run=server", "--filename=-", stdin=json.dumps(pod))


@contextmanager
def no_default_storage_class(cluster):
    classes = json.loads(cluster.kubectl("get", "storageclasses", "--output=json").stdout)["items"]
    about = [it["metadata"] for it in classes]
    defaults = [it["name"] for it in about if it.get("annotations", {}).get(DEFAULT_CLASS) == "true"]
    cluster.kubectl("annotate", "storageclass", *defaults, f"{DEFAULT_CLASS}-")
    try:
        yield
    finally:
        cluster.kubectl("annotate", "storageclass", *defaults, f"{DEFAULT_CLASS}=true")


def store_certificate(cluster, folder):
    """Puts a new pair in the TLS Secret, and returns a client's context that trusts only that."""
    trust = issue_certificate(folder)
    pair = {name: (folder / name).read_text() for name in ("tls.crt", "tls.key")}
    write = cluster.patch if cluster.find("Secret", TLS_SECRET, SYSTEM_NAMESPACE) else cluster.create
    write("Secret", TLS_SECRET, SYSTEM_NAMESPACE, type="kubernetes.io/tls", stringData=pair)
    return trust


@pytest.fixture(scope="class")
def settings(cluster, module_namespace, install, tmp_path_factory):
    with ExitStack() as cleanup:
        doomed = cleanup.enter_context(closing(Namespace(cluster, "doomed")))
        trust = store_certificate(cluster, tmp_path_factory.mktemp("tls"))
        cleanup.callback(cluster.delete, "Secret", TLS_SECRET, SYSTEM_NAMESPACE)
        storage = cleanup.enter_context(ExitStack())
        storage.enter_context(no_default_storage_class(cluster))
        watched = f"watchNamespaces={{{doomed.name},{module_namespace.name}}}"
        notes = install(watched, f"ingress.tls.secretName={TLS_SECRET}")
        yield SimpleNamespace(notes=notes, trust=trust, doomed=doomed, restore_storage=storage.close)


@pytest.fixture(scope="class")
def served(module_namespace, settings):
    sandbox = module_namespace.sandbox("served")
    assert wait_for(lambda: run(sandbox, "echo served")) == "served\n"
    return sandbox


@pytest.fixture
def fleet(cluster):
    """Calls a tool in a session, and returns its result. The sessions are deleted afterwards."""
    sessions = set()

    def call(session, tool, **arguments):
        sessions.add(session)
        message = tool_message(tool, **arguments)
        result = http.post("/mcp", json=message, headers={"x-session-id": session}).json()["result"]
        assert not result["isError"], result
        return json.loads(result["content"][0]["text"])

    key = {"x-api-key": cluster.fleet_key}
    with httpx.Client(base_url=cluster.url, headers=key, timeout=120, trust_env=False) as http:
        yield call
        for session in sessions:
            http.delete(f"/api/sandboxes/{session}")


class TestOtherSettings:
    """A list of namespaces, TLS, and a cluster with no default StorageClass."""

    def test_fleet_sessions_work_without_sleeping_until_there_is_a_default_storage_class(
        self, cluster, settings, fleet
    ):
        def for_sleep():
            return cluster.get("SandboxTemplate", "fleet", FLEET_NAMESPACE)["spec"].keys() & {
                "workspace",
                "idleTimeout",
            }

        def resource_of(session):
            made = cluster.all("Sandbox", FLEET_NAMESPACE)
            return next(
                it for it in made if it["metadata"].get("annotations", {}).get("sandyard.dev/session") == session
            )

        assert NO_STORAGE in settings.notes
        wait_for(lambda: not for_sleep(), "the fleet's template to do without storage")
        controllers = [pod["metadata"]["name"] for pod in cluster.pods_of("sandyard-controller")]
        assert any(NO_STORAGE in cluster.logs(name, SYSTEM_NAMESPACE) for name in controllers)
        assert wait_for(lambda: fleet("early", "shell_run", command="echo kept | tee notes"))["stdout"] == "kept\n"
        assert fleet("timed", "container_create", timeout=10)["status"] == "running"
        early, timed = resource_of("early"), resource_of("timed")
        assert "workspaceClaim" not in early["status"]
        assert (timed["spec"].get("idleTimeout"), timed["spec"].get("deleteAfterIdle")) == (None, "10m")

        settings.restore_storage()
        wait_for(lambda: for_sleep() == {"workspace", "idleTimeout"}, "the fleet's template to use the new class")
        assert fleet("late", "shell_run", command="echo new")["stdout"] == "new\n"
        assert resource_of("late")["status"]["workspaceClaim"]
        assert fleet("early", "shell_run", command="cat notes")["stdout"] == "kept\n"

    @pytest.mark.local_cluster
    def test_the_service_serves_tls_from_a_secret_and_takes_up_a_change(self, cluster, settings, served, tmp_path):
        def terminal_url(url, trust):
            route = f"{url.replace('http', 'https')}{path}/v1/shell/terminal-url"
            return httpx.get(route, headers=served.headers, verify=trust, trust_env=False).json()["data"]

        path, pods = urlsplit(served.url).path, cluster.pods_of("sandyard-ingress")
        service = cluster.get("Service", "sandyard-ingress", SYSTEM_NAMESPACE)
        with cluster.forward(service["spec"]["clusterIP"], 443) as url:
            assert terminal_url(url, settings.trust).startswith(f"{url.replace('http', 'https')}{path}/")
            shell = f"{url.replace('http', 'wss')}{path}/v1/shell/ws"
            with connect(shell, ssl=settings.trust, additional_headers=served.headers, proxy=None) as terminal:
                assert "session_id" in terminal.recv(timeout=60)

        renewed = store_certificate(cluster, tmp_path)
        for pod in pods:
            # A change to a pod makes the kubelet refresh its volumes now, and not within the next minute or two.
            name = pod["metadata"]["name"]
            cluster.patch("Pod", name, SYSTEM_NAMESPACE, metadata={"annotations": {"renewed": "now"}})
        for pod in pods:
            with cluster.forward(pod["status"]["podIP"], 8443) as url:
                wait_for(lambda url=url: terminal_url(url, renewed), "the new certificate", 120)
        statuses = [pod["status"]["containerStatuses"][0] for pod in cluster.pods_of("sandyard-ingress")]
        assert [status["restartCount"] for status in statuses] == [0] * len(pods)

    def test_with_a_list_of_namespaces_it_has_no_rights_in_the_others(self, module_namespace, namespace, settings):
        watched, other = module_namespace, namespace
        other.create("Sandbox", "ignored")
        watched.create("Sandbox", "noticed", spec={"suspended": True})
        watched.wait_condition("noticed", reason="Suspended")

        def may(account, verb, resource, where):
            user = f"--as=system:serviceaccount:{SYSTEM_NAMESPACE}:sandyard-{account}"
            return where.kubectl("auth", "can-i", verb, resource, user, check=False).stdout.strip()

        for right in [
            ("controller", "create", "pods"),
            ("controller", "get", "secrets"),
            ("ingress", "list", "sandboxes"),
        ]:
            assert (may(*right, watched), may(*right, other)) == ("yes", "no"), right
        assert may("ingress", "get", "secrets", watched) == "no"
        assert "status" not in other.get("Sandbox", "ignored")

    def test_a_watched_namespace_that_has_gone_holds_up_no_other(self, cluster, module_namespace, settings, served):
        settings.doomed.close(wait=True)
        assert run(served, "echo still") == "still\n"

        # Those that start now are refused their first list of it.
        replaced = operator_pods(cluster)
        ours = "--selector=app.kubernetes.io/name=sandyard"
        cluster.kubectl("delete", "pods", ours, f"--namespace={SYSTEM_NAMESPACE}", "--grace-period=1")
        assert not replaced & operator_pods(cluster)
        later = module_namespace.sandbox("later")
        assert wait_for(lambda: run(later, "echo later")) == "later\n"
        assert wait_for(lambda: run(served, "echo again")) == "again\n"
        wait_for(lambda: all(condition(pod)["status"] == "True" for pod in current_pods(cluster)), "every replica")


# `kubectl port-forward`, the way into another cluster, does not outlive the pod behind it.
@pytest.mark.local_cluster
def test_an_upgrade_fails_no_request_and_restarts_no_sandbox(cluster, module_namespace, install):
    sandbox = module_namespace.sandbox("steady")
    pod, replaced = sandbox.pod, operator_pods(cluster)
    done = threading.Event()

    def keep_calling():
        calls = 0
        while not done.wait(0.02):
            assert run(sandbox, f"echo {calls}") == f"{calls}\n"
            calls += 1
        return calls

    def finish_once_every_old_pod_is_leaving():
        wait_for(lambda: not replaced & set(map(uid, current_pods(cluster))), "the old pods to be stopped", 120)
        sandbox.run("touch finish")

    with ThreadPoolExecutor() as threads:
        try:
            command = {"command": "touch started; until [ -e finish ]; do sleep 0.1; done; echo whole", "timeout": 110}
            long_call = threads.submit(sandbox.http.post, "/v1/bash/exec", json=command)
            wait_for(lambda: run(sandbox, "ls started"), "the long command to start")
            traffic, finishing = threads.submit(keep_calling), threads.submit(finish_once_every_old_pod_is_leaving)
            install("controller.podLabels.upgraded=again", "ingress.podLabels.upgraded=again")
            finishing.result()
        finally:
            done.set()
        assert long_call.result().json()["data"]["stdout"] == "whole\n"
        assert traffic.result() > 10

    assert not replaced & operator_pods(cluster)
    assert uid(sandbox.pod) == uid(pod)
    assert sandbox.pod["status"]["containerStatuses"][0]["restartCount"] == 0


def test_uninstalling_keeps_sandboxes_and_a_reinstall_picks_them_up(cluster, module_namespace, install):
    namespace = module_namespace
    running = namespace.sandbox("running")
    suspended = namespace.sandbox("suspended", workspace={"size": "1Gi"})
    suspended.write("/home/gem/notes", "kept")
    namespace.patch("Sandbox", "suspended", spec={"suspended": True})
    namespace.wait_condition("suspended", reason="Suspended")
    pod, fleet_key = running.pod, cluster.fleet_key
    sandboxes = set(map(uid, namespace.all("Sandbox")))

    cluster.helm("uninstall", "sandyard", f"--namespace={SYSTEM_NAMESPACE}", "--wait")
    wait_for(lambda: not operator_pods(cluster), "the operator's pods to go")
    left = cluster.kubectl("get", "clusterroles,clusterrolebindings,validatingadmissionpolicies", "--output=name")
    assert "sandyard" not in left.stdout
    assert set(map(uid, namespace.all("Sandbox"))) == sandboxes
    namespace.patch("Sandbox", "suspended", spec={"suspended": False})

    notes = install()
    assert "kubectl -n default wait --for=condition=Ready sandbox/demo" in notes
    assert NO_STORAGE not in notes
    assert wait_for(lambda: run(running, "echo back")) == "back\n"
    assert uid(running.pod) == uid(pod)
    assert run(suspended, "cat notes") == "kept"
    assert cluster.fleet_key == fleet_key
