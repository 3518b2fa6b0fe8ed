"""The operator's own pods."""

from harness.cluster import SYSTEM_NAMESPACE

DEPLOYMENTS = ("sandyard-controller", "sandyard-egress", "sandyard-ingress", "sandyard-store")
OURS = "app.kubernetes.io/name=sandyard"


def uid(resource):
    return resource["metadata"]["uid"]


def current_pods(cluster):
    """Those of the installed Deployments, apart from any on their way out."""
    names = [it["metadata"]["name"] for it in cluster.all("Deployment", SYSTEM_NAMESPACE, OURS)]
    return [pod for name in names for pod in cluster.pods_of(name)]


def operator_pods(cluster):
    return {uid(pod) for pod in cluster.all("Pod", SYSTEM_NAMESPACE, OURS)}
