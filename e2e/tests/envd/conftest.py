"""E2B's own SDK, pointed straight at one sandbox's agent. What the ingress adds is tested in ../e2b."""

import uuid
from contextlib import ExitStack, closing

import pytest
from e2b import ConnectionConfig
from e2b.envd.versions import Version
from e2b_code_interpreter import Sandbox

from harness import Cluster
from harness.standalone import StandaloneSandbox


@pytest.fixture(scope="session")
def sdk_for():
    def connect(sandbox, kind=Sandbox):
        base = sandbox.url
        if not isinstance(sandbox, StandaloneSandbox):
            # On a sandbox's own URL the ingress removes `Authorization`, in which the SDK names the user.
            cluster = cleanup.enter_context(closing(Cluster()))
            status = sandbox.resource["status"]
            base = cleanup.enter_context(cluster.forward(status["podIP"], status.get("agentPort", 8080)))
        ticket = sandbox.http.post("/tickets", json={"expires_in": 86400}).json()["ticket"]
        url = f"{base}/t/{ticket}/e2b"
        return kind(
            sandbox_id="direct",
            sandbox_domain="localhost",
            envd_version=Version("0.6.13"),
            envd_access_token=None,
            traffic_access_token=None,
            connection_config=ConnectionConfig(api_url=url, sandbox_url=url, domain="localhost", request_timeout=120),
        )

    with ExitStack() as cleanup:
        yield connect


@pytest.fixture(scope="session")
def box(sandbox, sdk_for):
    """The shared sandbox, which has no root and no account named `user`."""
    return sdk_for(sandbox)


@pytest.fixture
def folder(box):
    path = f"/tmp/envd-{uuid.uuid4().hex[:8]}"
    box.files.make_dir(path)
    yield path
    box.files.remove(path)
