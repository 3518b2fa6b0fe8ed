"""A scripted model behind OpenAI's chat API, for the tests of example agents."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

Json = dict[str, Any]
Turn = Callable[[Json], Json]
"""Is given the request, and returns the model's message."""


@contextmanager
def scripted_model(*turns: Turn) -> Iterator[dict[str, str]]:
    """Yields the variables that point a client here. Every turn must have been played by the end."""
    remaining = list(turns)

    class Completions(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            message = {"role": "assistant", "content": None, **remaining.pop(0)(request)}
            reply = {
                "id": "1",
                "object": "chat.completion",
                "created": 0,
                "model": "scripted",
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
            }
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with HTTPServer(("127.0.0.1", 0), Completions) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/v1"
            yield {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "unused", "MODEL": "scripted"}
        finally:
            server.shutdown()
    assert remaining == []


def calls(name: str, **arguments: object) -> Turn:
    """A turn that calls one of the tools on offer."""

    def turn(request: Json) -> Json:
        offered = [tool["function"]["name"] for tool in request["tools"]]
        assert name in offered
        assert "browser_navigate" not in offered, "an example should offer the core set, not every tool"
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"tool_calls": [{"id": f"call-{len(request['messages'])}", "type": "function", "function": function}]}

    return turn


def last_text(request: Json) -> str:
    content = request["messages"][-1]["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def repeats(request: Json) -> Json:
    """A turn that answers with the last message, such as a tool's result."""
    return {"content": last_text(request)}
