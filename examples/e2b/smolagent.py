"""A smolagents CodeAgent whose Python runs in a sandbox's interpreter. The task is the first argument.

pip install 'smolagents[e2b,openai]'
"""

import os
import sys

from smolagents import CodeAgent, LogLevel, OpenAIModel

model = OpenAIModel(model_id=os.environ["MODEL"])
with CodeAgent(tools=[], model=model, executor_type="e2b", verbosity_level=LogLevel.OFF) as agent:
    print(agent.run(sys.argv[1]))
