"""A LangChain Deep Agent whose files and shell are a sandbox's. The task is the first argument.

pip install langchain-e2b langchain-openai
"""

import os
import sys

from deepagents import create_deep_agent
from e2b import Sandbox
from langchain_e2b import E2BSandbox
from langchain_openai import ChatOpenAI

with Sandbox.create() as sandbox:
    agent = create_deep_agent(ChatOpenAI(model=os.environ["MODEL"]), backend=E2BSandbox(sandbox=sandbox))
    state = agent.invoke({"messages": [{"role": "user", "content": sys.argv[1]}]})
    print(state["messages"][-1].text)
