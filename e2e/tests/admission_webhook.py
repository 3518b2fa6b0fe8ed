"""An admission webhook for one namespace of the local cluster. It imitates a platform, or holds a write back."""

import base64
import copy
import json
import ssl
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import wait_for
from harness.forward import in_network
from harness.own_ingress import issue_certificate

CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


def review(request, admit):
    changed = copy.deepcopy(request["object"])
    if refusal := admit(changed):
        return {"allowed": False, "status": {"message": refusal}}
    patch = [{"op": "replace", "path": "/spec", "value": changed["spec"]}]
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}


@contextmanager
def webhook(namespace, operation, resource, admit):
    """`admit` may change the `spec` of the object that it is given, or return why it is refused."""
    cluster, is_live = namespace.cluster, threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            request = message.pop("request")
            is_live.set()
            response = {"allowed": True} if request["dryRun"] else review(request, admit)
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({**message, "response": {"uid": request["uid"], **response}}).encode())

        def log_message(self, *_):
            pass

    with in_network(cluster.network):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    with tempfile.TemporaryDirectory() as folder:
        issue_certificate(Path(folder))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key")
        authority = base64.b64encode(Path(folder, "tls.crt").read_bytes()).decode()
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    hook = {
        "name": "platform.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        # The API server may call it for a moment after it has gone.
        "failurePolicy": "Ignore",
        "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": authority},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
        "rules": [
            {"apiGroups": ["*"], "apiVersions": ["*"], "operations": [verb], "resources": [name]}
            for verb, name in [(operation, resource), ("CREATE", "podtemplates")]
        ],
    }

    def has_been_called():
        trial = {"metadata": {"name": "trial"}}
        cluster.api.post(f"/api/v1/namespaces/{namespace.name}/podtemplates", json=trial, params={"dryRun": "All"})
        return is_live.is_set()

    try:
        configuration = {"metadata": {"name": namespace.name}, "webhooks": [hook]}
        cluster.api.post(CONFIGURATIONS, json=configuration).raise_for_status()
        wait_for(has_been_called, "the webhook to be in force")
        yield
    finally:
        cluster.api.delete(f"{CONFIGURATIONS}/{namespace.name}")
        server.shutdown()
        server.server_close()
