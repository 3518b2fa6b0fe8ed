"""Each module has a fleet team of its own, at which E2B's SDKs are pointed as a user would point them."""

import secrets
import shlex
import subprocess

import httpx
import pytest
from e2b import Sandbox

from harness import BINARIES, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.own_ingress import FLEET_NAMESPACE


class Team:
    def __init__(self, cluster):
        self.cluster = cluster
        self.name = f"e2b-{secrets.token_hex(4)}"
        self.http = httpx.Client(base_url=f"{cluster.url}/e2b", timeout=120, trust_env=False)
        self.rotate()

    def rotate(self):
        # The SDKs' check would refuse this key as it is.
        self.key = f"Key-{secrets.token_urlsafe(16)}"
        self.cluster.patch("Secret", "sandyard-fleet-key", SYSTEM_NAMESPACE, stringData={self.name: self.key})
        command = [BINARIES / "sandyard", "env", "e2b", f"--team={self.name}"]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        self.env = dict(word.split("=", 1) for word in shlex.split(printed) if word != "export")
        assert self.env["E2B_API_URL"] == self.env["E2B_SANDBOX_URL"] == f"{self.cluster.url}/e2b"
        self.http.headers["X-API-Key"] = self.env["E2B_API_KEY"]
        # Each new connection may lead to another replica.
        fresh = {"Connection": "close"}
        wait_for(lambda: all(self.http.get("/sandboxes", headers=fresh).is_success for _ in range(6)), "the key")

    def resources(self, kind="Sandbox"):
        return self.cluster.all(kind, FLEET_NAMESPACE, f"sandyard.dev/team={self.name}")

    def resource(self, sandbox):
        """The Sandbox behind one of the SDK's, or None."""
        annotated = ((it["metadata"]["annotations"]["sandyard.dev/session"], it) for it in self.resources())
        return dict(annotated).get(sandbox.sandbox_id)

    def remove(self, *kinds):
        for kind in kinds:
            for resource in self.resources(kind):
                self.cluster.delete(kind, resource["metadata"]["name"], FLEET_NAMESPACE)

    def close(self):
        self.http.close()
        self.cluster.patch("Secret", "sandyard-fleet-key", SYSTEM_NAMESPACE, data={self.name: None})
        self.remove("Sandbox", "SandboxSnapshot", "ConfigMap")


@pytest.fixture(scope="module", autouse=True)
def team(cluster):
    team = Team(cluster)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in team.env.items():
            patch.setenv(name, value)
        yield team
    team.close()


@pytest.fixture
def rival(cluster):
    team = Team(cluster)
    yield team
    team.close()


@pytest.fixture
def create():
    """`Sandbox.create`, for sandboxes that go when the test ends."""
    made = []

    def create(*arguments, **options):
        made.append(Sandbox.create(*arguments, **options))
        return made[-1]

    yield create
    for sandbox in made:
        sandbox.kill()


@pytest.fixture
def fleet_flags(cluster):
    """What makes an ingress of a test's own serve the fleet as the installed one does."""
    pod = cluster.get("Deployment", "sandyard-ingress", SYSTEM_NAMESPACE)["spec"]["template"]["spec"]
    return [flag for flag in pod["containers"][0]["args"] if flag.startswith("--fleet-")]
