"""The agent as a plain process on loopback, for tests of how it starts, stops and is bound."""

import json
import os
import subprocess
from pathlib import Path

import httpx

from harness import BINARIES, wait_for

AGENT = Path(os.environ.get("AGENT_BIN") or BINARIES / "sandyard-agent")
KEY = "key-of-the-local-agent"


class LocalAgent:
    """`folder` holds its home, its temporary files and its output."""

    def __init__(self, folder, env, flags=(), host="127.0.0.1", program=(AGENT,)):
        self.home, self.temporary, self._output = folder / "home", folder / "tmp", folder / "output"
        for made in (self.home, self.temporary):
            made.mkdir(parents=True, exist_ok=True)
        env = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "TMPDIR": str(self.temporary), **env}
        with self._output.open("wb") as output:
            command = [*program, "--host", host, "--port", "0", *flags]
            self.process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        self.address = wait_for(self._address, "the agent to listen")
        self.url = f"http://{self.address}"
        self.http = self.client(Authorization=f"Bearer {KEY}")
        self.anonymous = self.client()

    def _address(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the agent exited {self.process.returncode}: {self.output()}")
        return next((line["address"] for line in self.log("listening")), None)

    def client(self, **headers):
        return httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=60, verify=False)

    def output(self):
        return self._output.read_text()

    def log(self, message):
        lines = [json.loads(line) for line in self.output().split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["message"] == message]

    def ticket(self, **wanted):
        return self.http.post("/tickets", json=wanted).raise_for_status().json()["ticket"]

    def stop(self):
        self.process.terminate()
        return self.process.wait(40)


def run(client, command, **options):
    """What a command prints when the agent runs it."""
    data = client.post("/v1/bash/exec", json={"command": command}, **options).raise_for_status().json()["data"]
    return data["stdout"] or ""
