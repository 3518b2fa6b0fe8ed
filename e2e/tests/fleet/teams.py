import json
import secrets

import httpx

from harness import wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.own_ingress import FLEET_NAMESPACE


class Team:
    """A further entry in the fleet key's Secret, so that a test sees only its own sandboxes."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.name = f"test-{secrets.token_hex(4)}"
        self.http = httpx.Client(base_url=cluster.url, timeout=120, trust_env=False)
        self.rotate()

    def rotate(self):
        self.key = secrets.token_hex(16)
        self.http.headers["X-API-Key"] = self.key
        self.cluster.patch("Secret", "sandyard-fleet-key", SYSTEM_NAMESPACE, stringData={self.name: f"{self.key}\n"})
        # Each new connection may lead to another replica.
        fresh = {"Connection": "close"}
        wait_for(lambda: all(self.http.get("/api/sandboxes", headers=fresh).is_success for _ in range(6)), "the key")

    def resources(self):
        return self.cluster.all("Sandbox", FLEET_NAMESPACE, f"sandyard.dev/team={self.name}")

    def create(self, **fields):
        return self.http.post("/api/sandboxes", json=fields).raise_for_status().json()

    def run(self, session, command):
        """Its output. It must succeed."""
        failed, text = self.tool(session, "shell_run", command=command)
        assert not failed, text
        return json.loads(text)["stdout"].strip()

    def snapshots(self):
        return self.cluster.all("SandboxSnapshot", FLEET_NAMESPACE, f"sandyard.dev/team={self.name}")

    def rpc(self, method, params, session=None, url="/mcp"):
        """One message with no handshake, as a script sends it."""
        headers = {} if session is None else {"x-session-id": session.encode()}
        return self.http.post(
            url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers=headers
        )

    def tool(self, session, name, url="/mcp", /, **arguments):
        """Whether it failed, and its text."""
        result = self.rpc("tools/call", {"name": name, "arguments": arguments}, session, url).json()["result"]
        return result["isError"], result["content"][0]["text"]

    def remove_key(self):
        self.cluster.patch("Secret", "sandyard-fleet-key", SYSTEM_NAMESPACE, data={self.name: None})

    def close(self):
        self.http.close()
        self.remove_key()
        for resource in self.resources():
            self.cluster.delete("Sandbox", resource["metadata"]["name"], FLEET_NAMESPACE)
        for resource in self.snapshots():
            self.cluster.delete("SandboxSnapshot", resource["metadata"]["name"], FLEET_NAMESPACE)
