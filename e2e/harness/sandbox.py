"""A running sandbox as its user sees it, wherever it runs."""

import shlex
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import httpx

if TYPE_CHECKING:
    import agent_sandbox

CALL_TIMEOUT = 120


@dataclass(frozen=True)
class Output:
    exit_code: int
    raw: bytes
    stderr: str

    @property
    def stdout(self) -> str:
        return self.raw.decode(errors="replace")


class Sandbox(ABC):
    def __init__(self, url: str, host_url: str, key: str) -> None:
        self.url = url
        """The base for programs, with no slash at its end. In a cluster it has a path."""
        self.host_url = host_url
        """The sandbox's own origin, for browsers."""
        self.key = key

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"}

    @property
    def ws_url(self) -> str:
        return "ws" + self.url.removeprefix("http")

    @cached_property
    def http(self) -> httpx.Client:
        """Takes paths such as `/v1/sandbox`, and sends the key."""
        return httpx.Client(base_url=self.url, headers=self.headers, timeout=CALL_TIMEOUT, trust_env=False)

    @cached_property
    def sdk(self) -> "agent_sandbox.Sandbox":
        """AIO Sandbox's own client."""
        import agent_sandbox

        return agent_sandbox.Sandbox(base_url=self.url, headers=self.headers, timeout=CALL_TIMEOUT)

    def bash(self, command: str) -> str:
        """Runs a command through the API, as the tenant does, and returns what it printed. It must succeed."""
        reply = self.http.post("/v1/bash/exec", json={"command": command})
        assert reply.is_success, f"{reply.status_code} {reply.text}"
        assert reply.json()["data"]["exit_code"] == 0, reply.text
        return str(reply.json()["data"]["stdout"] or "").strip()

    def run(self, script: str, *, stdin: bytes = b"", check: bool = True, timeout: float = CALL_TIMEOUT) -> Output:
        """Runs bash beside the agent, as `kubectl exec` does, so that a test can check the agent from outside.

        The script does not see the tenant's `env`. A process left running must have its output redirected.
        """
        output = self.execute(["bash", "-c", script], stdin, timeout)
        assert not check or output.exit_code == 0, f"{script!r} exited {output.exit_code}: {output.stderr}"
        return output

    def start(self, script: str) -> int:
        """Like `run`, but leaves the script running, with its output discarded. Returns its process id."""
        return int(self.run(f"setsid bash -c {shlex.quote(script)} &>/dev/null </dev/null & echo $!").stdout)

    def read(self, path: str) -> bytes:
        return self.capture(f"cat -- {shlex.quote(path)}")

    def capture(self, script: str) -> bytes:
        """Like `run`, for a script whose output may be long."""
        return self.run(script).raw

    def write(self, path: str, content: bytes | str) -> None:
        data = content.encode() if isinstance(content, str) else content
        quoted = shlex.quote(path)
        self.run(f'mkdir -p -- "$(dirname -- {quoted})" && cat >{quoted}', stdin=data)

    @abstractmethod
    def execute(self, command: list[str], stdin: bytes = b"", timeout: float = CALL_TIMEOUT) -> Output:
        """Runs a program in the sandbox's container, with no shell."""

    @abstractmethod
    def logs(self) -> str:
        """What the agent has printed."""

    def close(self) -> None:
        if "http" in self.__dict__:
            self.http.close()
