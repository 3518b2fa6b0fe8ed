import secrets

import pytest

from tests.tools import clients


@pytest.fixture(scope="module")
def tools(sandbox):
    """Calls a tool of either set in the shared sandbox."""
    yield clients.script(sandbox.http, "?tools=core,shell,files,code,browser,desktop")
    sandbox.http.delete("/v2/code/sessions")


@pytest.fixture
def folder(sandbox):
    path = f"/tmp/tools-{secrets.token_hex(4)}"
    sandbox.run(f"mkdir {path}")
    yield path
    sandbox.run(f"rm -rf {path}")
