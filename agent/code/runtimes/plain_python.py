"""Runs Python cells for the agent in an image with no ipykernel. The first argument names a Unix socket.

Requests and replies are lines of JSON on that socket; what a cell prints goes to the real stdout and stderr.
"""

from __future__ import annotations

import ast
import base64
import contextlib
import inspect
import io
import json
import linecache
import os
import signal
import socket
import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any


def evaluate(code: str, filename: str, names: dict[str, Any]) -> object:
    """Run a cell and give the value of its last expression."""
    linecache.cache[filename] = (len(code), None, code.splitlines(keepends=True), filename)
    body: Any = compile(code, filename, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    parts: list[tuple[Any, str]] = [(body, "exec")]
    if body.body and isinstance(body.body[-1], ast.Expr):
        parts.append((ast.Expression(body.body.pop().value), "eval"))
    value = None
    for tree, mode in parts:
        compiled = compile(tree, filename, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(compiled, names)
        if compiled.co_flags & inspect.CO_COROUTINE:
            import asyncio  # Slow to import, and seldom needed.

            value = asyncio.run(value)
    return value


def describe(error: BaseException, max_chars: int) -> dict[str, object]:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    return {
        "ename": type(error).__name__,
        "evalue": str(error)[:max_chars],
        "traceback": text[-max_chars:].splitlines(),
    }


def pictures(value: object, max_bytes: int) -> list[dict[str, object]]:
    """What IPython would draw: the open figures of Matplotlib, and a value that can show itself as a PNG."""
    images = []
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for number in pyplot.get_fignums():
            pyplot.figure(number).savefig(file := io.BytesIO(), format="png")
            images.append(file.getvalue())
        pyplot.close("all")
    with contextlib.suppress(Exception):
        images.append(bytes(value._repr_png_()))  # type: ignore[attr-defined]
    while sum(map(len, images)) > max_bytes:
        images.pop()
    return [{"data": {"image/png": base64.b64encode(image).decode()}} for image in images]


def run(request: dict[str, Any], filename: str, names: dict[str, Any]) -> dict[str, object]:
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            value = evaluate(request["code"], filename, names)
            result = None if value is None else repr(value)[: request["max_chars"]]
            return {"result": result, "displays": pictures(value, 4 * request["max_chars"])}
        finally:
            signal.signal(signal.SIGINT, lambda *_: None)
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return {}
        return {"error": describe(error, request["max_chars"])}


@contextlib.contextmanager
def variables(wanted: dict[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in wanted if name in os.environ}
    os.environ.update(wanted)
    yield
    for name in wanted:
        os.environ.pop(name, None)
    os.environ.update(earlier)


def serve() -> None:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(sys.argv.pop())
    main = types.ModuleType("__main__")
    sys.modules["__sandyard__"], sys.modules["__main__"] = sys.modules["__main__"], main
    sys.path[0] = ""
    pid = os.getpid()
    for count, line in enumerate(connection.makefile("rb"), start=1):
        request = json.loads(line)
        with variables(request["env"]):
            reply = run(request, f"<cell-{count}>", vars(main))
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        if os.getpid() != pid:
            os._exit(0)  # The cell forked, and only the parent may answer.
        text = json.dumps({**reply, "done": True}, ensure_ascii=False) + "\n"
        connection.sendall(text.encode(errors="replace"))


if __name__ == "__main__":
    serve()
