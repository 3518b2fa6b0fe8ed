"""Readies an IPython kernel for its session. It runs silently, in a namespace of its own."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import importlib
import io
import json
import os
import site
import sys
import tempfile
import time
import warnings
from typing import Any


class StaleKernel(Exception):
    """Packages were installed or removed after this kernel had started."""


def shell() -> Any:
    return importlib.import_module("IPython").get_ipython()


def check_packages(since: float) -> None:
    for folder in [*site.getsitepackages(), site.getusersitepackages()]:
        with contextlib.suppress(OSError):
            if os.stat(folder).st_mtime > since and os.listdir(folder):
                raise StaleKernel(folder)


def watch_user_packages() -> None:
    """Python skips the user's package folder if it is missing, and would then not see a first `pip install`."""
    folder = site.getusersitepackages()
    if site.ENABLE_USER_SITE and folder not in sys.path:
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            system = [index for index, entry in enumerate(sys.path) if entry in site.getsitepackages()]
            sys.path.insert(min(system, default=len(sys.path)), folder)


def share_real_streams() -> None:
    """Let programs that a cell starts write to the real streams, after what the cell has printed so far."""
    streams: tuple[Any, Any] = (sys.stdout, sys.stderr)
    for descriptor, stream in enumerate(streams, start=1):
        stream.fileno = lambda descriptor=descriptor: descriptor
        stream.buffer = io.FileIO(descriptor, "w", closefd=False)
        stream.reconfigure = lambda **_: None  # It is UTF-8 already, and has no lines to buffer.

    def flush_before_spawn(event: str, _: object) -> None:
        if event in {"subprocess.Popen", "os.system"}:
            for stream in streams:
                stream.flush()

    sys.addaudithook(flush_before_spawn)


def suit_scripts() -> None:
    """Code that was written as a script parses its arguments, calls `asyncio.run` and ends with `sys.exit`."""
    del sys.argv[1:]
    warnings.filterwarnings("ignore", "To exit: use")
    # IPython's own `exit` ignores its status and lets the cell run on.
    for names in (shell().user_ns, shell().user_ns_hidden):
        names.update(exit=sys.exit, quit=sys.exit)
    run, kernel_loop = asyncio.run, asyncio._get_running_loop()

    @functools.wraps(run)
    def run_beside_kernel(*arguments: Any, **options: Any) -> Any:
        if kernel_loop is None or asyncio._get_running_loop() is not kernel_loop:
            return run(*arguments, **options)
        asyncio._set_running_loop(None)  # The kernel's loop stands still for as long as the cell runs.
        try:
            return run(*arguments, **options)
        finally:
            asyncio.set_event_loop(kernel_loop)
            asyncio._set_running_loop(kernel_loop)

    asyncio.run = run_beside_kernel


def bound_messages(max_chars: int) -> None:
    """Cut output that the agent would cut anyway, since it has to hold each message whole."""
    session = shell().kernel.session
    pack = session.pack

    def pack_bounded(part: Any) -> Any:
        if isinstance(part, dict) and isinstance(part.get("text"), str):
            # Half a surrogate pair would make the whole message unreadable.
            return pack({**part, "text": part["text"][: max_chars + 1].encode(errors="replace").decode()})
        packed = pack(part)
        if len(packed) <= 8 * max_chars or not isinstance(part, dict):
            return packed
        note = f"[output of {len(packed)} bytes dropped]"
        short = {"data": {"text/plain": note}, "evalue": note, "traceback": [note], "code": ""}
        return pack({key: short.get(key, value) for key, value in part.items()})

    session.pack = pack_bounded


def assign(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def prepare(settings_json: str) -> None:
    settings = json.loads(settings_json)
    if settings["waiting_since"] is not None:
        check_packages(settings["waiting_since"])
    assign(settings["env"])
    time.tzset()
    tempfile.tempdir = None
    os.chdir(settings["cwd"])
    os.environ["PWD"] = settings["cwd"]
    watch_user_packages()
    importlib.invalidate_caches()
    # The pause gives output a head start on the reply. The agent waits for the end of the output anyway.
    shell().kernel._execute_sleep = 0
    share_real_streams()
    suit_scripts()
    bound_messages(settings["max_chars"])


def set_variables(variables: dict[str, str]) -> None:
    shell().earlier_variables = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)


def restore_variables() -> None:
    assign(shell().earlier_variables)


def release_variables() -> None:
    """Close the files that the cells left open, as the end of a script would, but without the wait for an exit."""
    names = shell().user_ns
    for name in reversed([name for name in names if name not in shell().user_ns_hidden]):
        names.pop(name, None)
