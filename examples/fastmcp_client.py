"""An MCP client in Python. Variables stay from one call to the next.

pip install fastmcp
"""

import asyncio
import os

from fastmcp import Client
from fastmcp.client.transports import StreamableHttpTransport
from mcp.types import TextContent


async def main() -> None:
    transport = StreamableHttpTransport(
        f"{os.environ['SANDBOX_URL']}/mcp?tools=core",
        # At the fleet's address the session's name picks the sandbox. A single sandbox ignores it.
        headers={"Authorization": f"Bearer {os.environ['SANDBOX_API_KEY']}", "x-session-id": "example"},
    )
    async with Client(transport) as client:

        async def call(tool: str, **arguments: str) -> str:
            result = await client.call_tool(tool, arguments)
            return "".join(part.text for part in result.content if isinstance(part, TextContent))

        await call("write_file", path="/tmp/numbers.txt", text="3\n7\n12\n5\n")
        await call("run_code", code="numbers = [int(line) for line in open('/tmp/numbers.txt')]")
        print("Sum:", await call("run_code", code="print(sum(numbers))"), end="")


asyncio.run(main())
