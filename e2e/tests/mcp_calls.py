"""MCP as a script speaks it: no handshake and no headers of MCP's."""

import json


def message(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def tool_message(name, /, **arguments):
    return message("tools/call", name=name, arguments=arguments)


def rpc(client, method, path="/mcp", **params):
    return client.post(path, content=json.dumps(message(method, **params))).raise_for_status().json()


def tool_names(client, query=""):
    return [tool["name"] for tool in rpc(client, "tools/list", f"/mcp{query}")["result"]["tools"]]


def call_tool(client, name, /, **arguments):
    """Whether it failed, and its text."""
    result = rpc(client, "tools/call", name=name, arguments=arguments)["result"]
    return result["isError"], result["content"][0]["text"]
