"""A sandbox keeps the image that its files came from, against a real registry."""

import hashlib
import json

import httpx
import pytest

from harness import wait_for
from harness.namespace import condition

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.local_cluster]
MANIFESTS = "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"


def push(cluster, tag, version):
    """Pushes the busybox image under `tag`, with a variable that tells its versions apart."""
    registry, _, name = cluster.image("busybox").partition("/")
    repository, _, original = name.partition(":")
    with httpx.Client(base_url=f"http://{registry}/v2/{repository}/", trust_env=False) as client:
        found = client.get(f"manifests/{original}", headers={"Accept": MANIFESTS}).raise_for_status()
        manifest = found.json()
        config = client.get(f"blobs/{manifest['config']['digest']}").raise_for_status().json()
        config["config"]["Env"] = [*config["config"].get("Env", []), f"VERSION={version}", f"TAG={tag}"]
        blob = json.dumps(config).encode()
        manifest["config"] |= {"digest": f"sha256:{hashlib.sha256(blob).hexdigest()}", "size": len(blob)}
        upload = httpx.URL(client.post("blobs/uploads/").raise_for_status().headers["Location"])
        client.put(upload.copy_add_param("digest", manifest["config"]["digest"]), content=blob).raise_for_status()
        kind = {"Content-Type": found.headers["Content-Type"]}
        client.put(f"manifests/{tag}", content=json.dumps(manifest), headers=kind).raise_for_status()
    return f"{registry}/{repository}:{tag}"


def test_a_tag_that_moves_changes_nothing_for_a_sandbox_that_has_files(cluster, namespace):
    spec = {"image": push(cluster, namespace.name, 1), "pod": {"imagePullPolicy": "Always"}}
    box = namespace.sandbox("box", **spec)
    box.bash("echo kept > /tmp/note")
    assert box.resource["status"]["files"]["image"].startswith(f"{spec['image']}@sha256:")

    push(cluster, namespace.name, 2)
    namespace.create("Sandbox", "new", spec=spec)
    namespace.delete("Pod", pod := box.pod_name)
    wait_for(lambda: box.resource["status"].get("podName") not in (pod, None))
    assert box.bash("echo $VERSION; cat /tmp/note") == "1\nkept"
    assert condition(box.resource, "UpToDate")["status"] == "True"
    assert namespace.connect("new").bash("echo $VERSION") == "2"
