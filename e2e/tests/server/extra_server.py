"""An MCP server on the official SDK. With a port as its argument it serves HTTP, and otherwise stdio."""

import os
import sys
from typing import Literal

from mcp.server import MCPServer

server = MCPServer("extra")


@server.tool()
def add(left: int, right: int) -> int:
    return left + right


@server.tool()
def plain_identity() -> str:
    return f"{os.getpid()} {os.environ.get('FLAVOUR')} {os.environ.get('SANDBOX_API_KEY')}"


@server.tool()
def flood(kind: Literal["rows"]) -> list[str]:
    return [f"{kind} {number}" for number in range(9000)]


@server.tool()
def crash() -> None:
    os._exit(1)


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
