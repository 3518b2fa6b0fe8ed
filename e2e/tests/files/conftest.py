import uuid

import pytest


@pytest.fixture
def root(sandbox):
    """An empty directory of the test's own."""
    path = f"/tmp/files-{uuid.uuid4().hex[:8]}"
    sandbox.http.post("/v2/fs/mkdir", json={"path": path}).raise_for_status()
    return path


@pytest.fixture
def v1(sandbox):
    """Posts to /v1/file, checks the status, and returns the body."""

    def call(name, /, status=200, **fields):
        response = sandbox.http.post(f"/v1/file/{name}", json=fields)
        assert response.status_code == status, response.text
        return response.json()

    return call


@pytest.fixture
def v2(sandbox):
    """Calls /v2/fs, checks the status, and returns `data`."""

    def call(name, /, status=200, **fields):
        if name in {"read", "stat", "list", "search"}:
            response = sandbox.http.get(f"/v2/fs/{name}", params=fields)
        else:
            response = sandbox.http.post(f"/v2/fs/{name}", json=fields)
        assert response.status_code == status, response.text
        assert response.json()["success"] is (status == 200)
        return response.json()["data"]

    return call


@pytest.fixture(scope="session")
def convert(sandbox):
    """Converts to Markdown, checks the status, and returns one field: by default the Markdown, or the refusal."""

    def call(uri, status=200, field=None, **options):
        reply = sandbox.http.post("/v1/util/convert_to_markdown", json={"uri": uri} | options)
        assert reply.status_code == status, reply.text
        return reply.json().get(field or ("data" if status == 200 else "message"))

    return call
