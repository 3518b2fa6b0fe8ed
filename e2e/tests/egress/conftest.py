import pytest

from harness.egress import small_internet


@pytest.fixture(scope="session")
def internet(cluster):
    with small_internet(cluster) as internet:
        yield internet


@pytest.fixture(scope="module")
def start(module_namespace, internet):
    """Makes a sandbox that reaches only what `allow` names. The Secret `token` is in its namespace."""
    module_namespace.create("Secret", "token", stringData={"value": f"{internet.token}\n"})

    def start(name, allow, image="sandbox-slim", egress="None", **spec):
        network = {"egress": egress, "allow": allow}
        return module_namespace.sandbox(name, image=module_namespace.cluster.image(image), network=network, **spec)

    return start


@pytest.fixture(scope="session")
def attempt():
    """Runs a command that may fail, and returns its exit code, all that it printed, and the answer's hint."""

    def attempt(sandbox, command):
        reply = sandbox.http.post("/v1/bash/exec", json={"command": command}).json()
        result = reply["data"]
        return result["exit_code"], (result["stdout"] or "") + (result["stderr"] or ""), reply["hint"] or ""

    return attempt
