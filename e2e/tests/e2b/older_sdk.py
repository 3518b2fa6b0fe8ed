"""Runs under an older release of the SDKs. With the argument `code` it also uses the interpreter and a port."""

import runpy
import sys
from pathlib import Path

import e2b
import e2b_code_interpreter
import httpx

runpy.run_path(str(Path(__file__).parents[2] / "harness" / "localhost.py"))["install"]()
has_code = sys.argv[1:] == ["code"]
Sandbox = e2b_code_interpreter.Sandbox if has_code else e2b.Sandbox

with Sandbox.create(metadata={"release": "older"}) as made:
    sandbox = Sandbox.connect(made.sandbox_id)
    sandbox.files.write("note", "27")
    assert sandbox.commands.run("cat note").stdout == httpx.get(sandbox.download_url("note")).text == "27"
    [listed] = Sandbox.list(e2b.SandboxQuery(metadata={"release": "older"})).next_items()
    assert listed.sandbox_id == sandbox.get_info().sandbox_id == made.sandbox_id
    if has_code:
        assert sandbox.run_code("int(open('note').read()) + 1").text == "28"
        assert sandbox.run_code("1", context=sandbox.create_code_context()).text == "1"
        sandbox.commands.run(
            "python -m http.server 3000 &>/dev/null & until curl -sI 127.0.0.1:3000; do sleep 0.1; done"
        )
        url, token = f"https://{sandbox.get_host(3000)}/note", {"E2B-Traffic-Access-Token": made.traffic_access_token}
        assert (httpx.get(url).status_code, httpx.get(url, headers=token).text) == (403, "27")
    else:
        sandbox.pause()
        assert Sandbox.connect(made.sandbox_id).files.read("note") == "27"
assert not made.is_running()
assert made.kill() is False
