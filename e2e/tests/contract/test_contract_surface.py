"""Every operation and tool that we promise is described and served."""

import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from tests.mcp_calls import rpc


def promised(name):
    lines = Path(__file__).with_name(name).read_text().splitlines()
    return {line.split()[0]: line.split()[1:] for line in lines if line and not line.startswith("#")}


@pytest.fixture(scope="module")
def documents(sandbox):
    return {version: sandbox.http.get(f"/{version}/openapi.json").json() for version in ("v1", "v2")}


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_each_operation_stands_in_its_version_s_document(documents, version):
    paths = documents[version]["paths"].items()
    described = {(re.sub(r"{.*?}", "{}", path), method.upper()) for path, methods in paths for method in methods}
    wanted = {
        (path, method)
        for path, methods in promised("operations.txt").items()
        for method in methods
        if path.startswith("/v2/") == (version == "v2")
    }
    assert wanted
    assert wanted - described == set()


def test_each_path_is_routed(sandbox):
    # No operation has this method, so a known path answers 405 and does nothing.
    statuses = {
        path: sandbox.http.request("REPORT", path.replace("{}", "0")).status_code for path in promised("operations.txt")
    }
    assert {path: status for path, status in statuses.items() if status != 405} == {}
    assert sandbox.http.request("REPORT", "/v1/file/nonesuch").status_code == 404


def test_each_tool_takes_its_arguments_and_requires_no_more(sandbox):
    listed = rpc(sandbox.http, "tools/list")["result"]["tools"]
    schemas = {tool["name"]: tool["inputSchema"] for tool in listed}
    tools = promised("tools.txt")
    assert tools.keys() - schemas.keys() == set()
    for name, arguments in tools.items():
        Draft202012Validator.check_schema(schemas[name])
        assert {argument.rstrip("*") for argument in arguments} <= schemas[name]["properties"].keys(), name
        assert {f"{required}*" for required in schemas[name].get("required", [])} <= set(arguments), name
