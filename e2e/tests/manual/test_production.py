"""The production tutorial, run over the installed release, which is put back afterwards."""

import os
import subprocess
from contextlib import ExitStack

import pytest
import yaml

from harness import ROOT, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from tests.install.conftest import install  # noqa: F401
from tests.install.pods import current_pods, operator_pods, uid
from tests.manual.pages import block, blocks, replaced

pytestmark = [pytest.mark.reinstalls, pytest.mark.local_cluster]

PAGE = "docs/tutorials/production.md"
DOMAIN = "sandboxes.localhost"
PROMETHEUS_KINDS = ("ServiceMonitor", "PrometheusRule")


def schemaless_definition(kind):
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def load_balancer(cluster):
    """The reader's cluster: the Prometheus Operator's kinds, and a way in to port 443. Yields that loopback port."""
    definitions = yaml.safe_dump_all(map(schemaless_definition, PROMETHEUS_KINDS))
    with ExitStack() as cleanup:
        cluster.kubectl("create", "--filename=-", stdin=definitions)
        cleanup.callback(cluster.kubectl, "delete", "--filename=-", stdin=definitions)
        cluster.kubectl("wait", "--for=condition=Established", "--filename=-", stdin=definitions)
        for name in ("sandyard-tls", "sandyard-teams"):
            cleanup.callback(cluster.delete, "Secret", name, SYSTEM_NAMESPACE)
        address = cluster.get("Service", "sandyard-ingress", SYSTEM_NAMESPACE)["spec"]["clusterIP"]
        yield cleanup.enter_context(cluster.forward(address, 443)).rpartition(":")[2]


@pytest.fixture(scope="module")
def host(load_balancer, request):
    # Requested last, so that the release is put back while its Secrets and kinds still exist.
    request.getfixturevalue("install")
    return f"localhost:{load_balancer}"


def issue_certificate(folder):
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=yard -keyout tls.key -out tls.crt"
    extensions = [f"subjectAltName=DNS:localhost,DNS:*.{DOMAIN}", "basicConstraints=critical,CA:FALSE"]
    command = ["openssl", *options.split(), *(word for it in extensions for word in ("-addext", it))]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return str(folder / "tls.crt")


def test_every_command_of_the_production_tutorial_works(cluster, host, shell, tmp_path):
    installed = cluster.helm("get", "values", "sandyard", f"--namespace={SYSTEM_NAMESPACE}", "--output=yaml").stdout
    values = replaced(block(PAGE, "yaml", "publicUrl"), "sandboxes.example.com", host)
    values = replaced(values, "example-sandboxes.net", DOMAIN)
    values = replaced(values, "registry.example.com", f"'{yaml.safe_load(installed)['image']['registry']}'")
    (tmp_path / "values.yaml").write_text(values)
    (tmp_path / "installed.yaml").write_text(installed)
    (tmp_path / "charts").symlink_to(ROOT / "charts")
    certificate = issue_certificate(tmp_path)

    secrets, helm, *checks = blocks(PAGE, "sh")
    # The namespace exists, and the images have the tags of this build.
    secrets = replaced(secrets, f"kubectl create namespace {SYSTEM_NAMESPACE}\n", "")
    helm = replaced(helm, "--values", "--force-conflicts --values installed.yaml --values")
    assert "LoadBalancer" in shell(secrets, helm)
    wait_for(lambda: operator_pods(cluster) == {uid(pod) for pod in current_pods(cluster)}, "old pods to go", 120)

    trust = {"SSL_CERT_FILE": certificate, "CURL_CA_BUNDLE": certificate}
    no_proxy = {name: "" for name in os.environ if name.lower().endswith("_proxy")}
    printed = shell(replaced("\n".join(checks), "sandboxes.example.com", host), **trust, **no_proxy)
    for part in (
        '"stdout":"still here\\n"',
        f"https://{host} answers",
        '"stdout":"Linux\\n"',
        '"ok":true',
        "sandyard_resident_memory_bytes",
    ):
        assert part in printed
    for kind in PROMETHEUS_KINDS:
        cluster.kubectl("get", kind, "sandyard", f"--namespace={SYSTEM_NAMESPACE}")
