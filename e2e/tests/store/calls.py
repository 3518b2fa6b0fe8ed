"""Calling a store as an agent does, and making a real sandbox save and restore."""

import base64
import contextlib
import hmac
import json
import os
import signal
from pathlib import Path

import httpx
from blake3 import blake3

from harness import wait_for
from harness.cluster import SYSTEM_NAMESPACE


def sign(cluster, **grant):
    """The token that the controller would make of a grant."""

    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    root = cluster.secret("sandyard-root-secret", SYSTEM_NAMESPACE, "root-secret").strip().encode()
    payload = encode(json.dumps(grant).encode())
    signed = b"".join(len(field).to_bytes(8) + field for field in (b"store grant", payload))
    return (payload + b"." + encode(hmac.digest(root, signed, "sha256"))).decode()


def name_of(content):
    return blake3(content).hexdigest()


def outcome(reply):
    return "Ok" if reply.is_success else reply.json()["code"]


class Caller:
    def __init__(self, url, token):
        self.url, self.headers = url, {"Authorization": f"Bearer {token}"}

    def call(self, method, path, **body):
        """It is tried once more if the store is unavailable: MinIO drops a connection after a failed condition."""
        with httpx.Client(base_url=self.url, headers=self.headers, timeout=120, trust_env=False, verify=False) as http:
            reply = http.request(method, f"/v1/{path}", **body)
            return http.request(method, f"/v1/{path}", **body) if reply.status_code == 503 else reply

    def open(self):
        return self.call("POST", "open")

    def upload(self, content):
        return self.call("PUT", f"objects/{name_of(content)}", content=content)

    def commit(self, manifest, *objects):
        return self.call("PUT", "save", json={"manifest": name_of(manifest), "objects": list(map(name_of, objects))})

    def save(self, *contents):
        """The outcome of the first call that fails, or of the commit."""
        calls = [self.open, *(lambda it=it: self.upload(it) for it in contents), lambda: self.commit(*contents)]
        return next((code for call in calls if (code := outcome(call())) != "Ok"), "Ok")

    def restore(self):
        manifest = self.open().raise_for_status().json()["save"]["manifest"]
        return self.call("GET", f"objects/{manifest}").raise_for_status().content


def set_suspended(sandbox, suspended):
    sandbox.namespace.patch("Sandbox", sandbox.name, spec={"suspended": suspended})


def suspend(sandbox):
    set_suspended(sandbox, True)
    sandbox.namespace.wait_condition(sandbox.name, reason="Suspended")


def resume(sandbox):
    set_suspended(sandbox, False)
    wait_until_it_answers(sandbox)


def wait_until_it_answers(sandbox):
    sandbox.namespace.wait_condition(sandbox.name, status="True")
    wait_for(lambda: sandbox.http.get("/v1/ping").is_success, "the ingress to reach the sandbox")


def kill(cluster, pod):
    """With no warning. The pod is deleted too, so that the kubelet's growing pauses hold nothing up."""
    with contextlib.suppress(KeyError, ProcessLookupError):
        for process in cluster.processes(pod):
            os.kill(int(process.folder.name), signal.SIGKILL)
    metadata = pod["metadata"]
    wait_for(lambda: [cluster.delete("Pod", metadata["name"], metadata["namespace"])], "deleting a pod", 180)


def has_gone(namespace, pod):
    """The successor of a pod that never served has the same name."""
    found = namespace.find("Pod", pod["metadata"]["name"])
    return not found or found["metadata"]["uid"] != pod["metadata"]["uid"]


def volume_folder(cluster, namespace):
    """Where the local cluster keeps a namespace's part of the installed store's volume."""
    claim = cluster.get("PersistentVolumeClaim", "sandyard-store", SYSTEM_NAMESPACE)
    volume = cluster.get("PersistentVolume", claim["spec"]["volumeName"])
    return Path(volume["spec"]["local"]["path"], "v1", "namespaces", namespace)
