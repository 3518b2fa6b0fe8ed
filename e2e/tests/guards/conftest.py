from contextlib import ExitStack, closing

import httpx
import pytest

from harness.forward import Forwarder
from harness.standalone import StandaloneSandbox
from tests.server.local_agent import AGENT
from tests.server.test_server_binding import CONTROL_SCOPE, CONTROLLER, POD_UID, binding, encode, ticket

POD_ENVIRONMENT = {
    "SANDYARD_POD_UID": POD_UID,
    "SANDYARD_CONTROLLER_KEY": encode(CONTROLLER.public_key().public_bytes_raw()),
    "SANDYARD_STATE_DIR": "/tmp",
}


class BoundSandbox(StandaloneSandbox):
    """The agent of a pod, in the real image, with the test as its controller and its ingress."""

    def __init__(self, image, options):
        super().__init__(AGENT, env=POD_ENVIRONMENT, image=image, options=options)
        self._control_port = Forwarder(self.network, ("127.0.0.1", 8079))
        url = f"https://127.0.0.1:{self._control_port.port}"
        self.control = httpx.Client(base_url=url, trust_env=False, verify=False)

    @property
    def headers(self):
        return ticket()

    def idle_ms(self):
        return self.control.post("/idle", json={}, headers=ticket(CONTROL_SCOPE)).raise_for_status().json()["idleMs"]

    def close(self):
        self.control.close()
        self._control_port.close()
        super().close()


def _binder():
    with ExitStack() as cleanup:

        def start(image="sandbox-slim", options=(), env=None, **pod):
            box = cleanup.enter_context(closing(BoundSandbox(image, options)))
            box.control.put("/binding", content=binding(1, env=env or {}, pod=pod)).raise_for_status()
            return box

        yield start


start_pod = pytest.fixture(_binder, name="start_pod")
start_module_pod = pytest.fixture(_binder, name="start_module_pod", scope="module")
