"""A LangChain agent with the sandbox's MCP tools. The task is the first argument.

pip install langchain langchain-mcp-adapters langchain-openai
"""

import asyncio
import os
import sys

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI


async def main(task: str) -> None:
    server = {
        "transport": "streamable_http",
        # A model does better with fewer tools.
        "url": f"{os.environ['SANDBOX_URL']}/mcp?tools=core",
        "headers": {"Authorization": f"Bearer {os.environ['SANDBOX_API_KEY']}", "x-session-id": "example"},
    }
    tools = await MultiServerMCPClient({"sandbox": server}).get_tools()
    agent = create_agent(ChatOpenAI(model=os.environ["MODEL"]), tools)
    state = await agent.ainvoke({"messages": [{"role": "user", "content": task}]})
    print(state["messages"][-1].text)


asyncio.run(main(sys.argv[1]))
