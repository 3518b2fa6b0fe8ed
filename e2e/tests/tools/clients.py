"""The official MCP clients, each as a function from a tool's name and arguments to its result."""

import base64
import io
import json
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import mcp
from anyio.from_thread import start_blocking_portal
from PIL import Image

from tests.mcp_calls import rpc

HERE = Path(__file__).parent


class Result:
    def __init__(self, fields):
        self.fields = fields
        self.failed = fields["isError"]
        self.texts = [part["text"] for part in fields["content"] if part["type"] == "text"]
        self.text = "\n".join(self.texts)

    def __repr__(self):
        return f"{'failed' if self.failed else 'succeeded'}: {self.text[:1000]} ... {self.text[1000:][-500:]}"

    def json(self):
        return json.loads(self.texts[0])

    @property
    def images(self):
        parts = [part for part in self.fields["content"] if part["type"] == "image"]
        images = [Image.open(io.BytesIO(base64.b64decode(part["data"], validate=True))) for part in parts]
        assert [image.get_format_mimetype() for image in images] == [part["mimeType"] for part in parts]
        return images


def script(http, query=""):
    def call(name, /, **arguments):
        return Result(rpc(http, "tools/call", f"/mcp{query}", name=name, arguments=arguments)["result"])

    return call


def url_of(sandbox, query=""):
    ticket = sandbox.http.post("/tickets", json={"expires_in": 900}).json()["ticket"]
    return f"{sandbox.url}/t/{ticket}/mcp{query}"


@contextmanager
def python(url, mode="auto"):
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(mcp.Client(url, mode=mode)) as client:

        def call(name, options=None, /, **arguments):
            result = portal.call(partial(client.call_tool, name, arguments, **options or {}))
            return Result(result.model_dump(by_alias=True, mode="json"))

        yield call


@contextmanager
def typescript(url):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", HERE / "client.mjs", url], **pipes) as node:

        def call(name, options=None, /, **arguments):
            print(json.dumps({"name": name, "arguments": arguments, "options": options}), file=node.stdin, flush=True)
            return Result(json.loads(node.stdout.readline()))

        yield call


def count_tokens(*texts):
    command = ["node", HERE / "count_tokens.mjs"]
    return json.loads(
        subprocess.run(command, input=json.dumps(texts).encode(), stdout=subprocess.PIPE, check=True).stdout
    )
