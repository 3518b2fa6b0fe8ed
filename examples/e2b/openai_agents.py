"""An agent of the OpenAI Agents SDK with a shell in a sandbox. The task is the first argument.

pip install 'openai-agents[e2b]'
"""

import os
import sys

from agents import OpenAIChatCompletionsModel, RunConfig, Runner
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from openai import AsyncOpenAI

agent = SandboxAgent(
    name="Programmer",
    model=OpenAIChatCompletionsModel(os.environ["MODEL"], AsyncOpenAI()),
    capabilities=[Shell()],
    default_manifest=Manifest(),
)
sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=E2BSandboxClientOptions(sandbox_type="e2b", timeout=600))
print(Runner.run_sync(agent, sys.argv[1], run_config=RunConfig(sandbox=sandbox, tracing_disabled=True)).final_output)
