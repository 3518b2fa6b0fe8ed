"""An agent loop with no framework: the sandbox's MCP tools as OpenAI-style functions. The task is the first argument.

pip install fastmcp openai
"""

import asyncio
import json
import os
import sys
from typing import Any

from fastmcp import Client
from fastmcp.client.transports import StreamableHttpTransport
from mcp import MCPError
from mcp.types import TextContent
from openai import AsyncOpenAI

MAX_TURNS = 20


async def call(sandbox: Client[Any], name: str, arguments: str) -> str:
    """A failure goes back to the model as text, so that it can correct itself."""
    try:
        result = await sandbox.call_tool(name, json.loads(arguments), raise_on_error=False)
    except (MCPError, ValueError) as error:
        return f"Error: {error}"
    return "".join(part.text for part in result.content if isinstance(part, TextContent))


async def main(task: str) -> None:
    transport = StreamableHttpTransport(
        # A model does better with fewer tools.
        f"{os.environ['SANDBOX_URL']}/mcp?tools=core",
        headers={"Authorization": f"Bearer {os.environ['SANDBOX_API_KEY']}", "x-session-id": "example"},
    )
    async with Client(transport) as sandbox, AsyncOpenAI() as model:
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
            for tool in await sandbox.list_tools()
        ]
        tools: list[Any] = [{"type": "function", "function": function} for function in functions]
        messages: list[Any] = [{"role": "user", "content": task}]
        for _ in range(MAX_TURNS):
            reply = await model.chat.completions.create(model=os.environ["MODEL"], messages=messages, tools=tools)
            message = reply.choices[0].message
            if not message.tool_calls:
                print(message.content)
                return
            messages.append(message)
            for request in message.tool_calls:
                assert request.type == "function"
                result = await call(sandbox, request.function.name, request.function.arguments)
                messages.append({"role": "tool", "tool_call_id": request.id, "content": result})
    sys.exit(f"The model gave no answer in {MAX_TURNS} turns.")


asyncio.run(main(sys.argv[1]))
