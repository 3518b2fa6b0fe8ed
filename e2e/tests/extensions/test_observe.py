"""Observing the use of resources."""

import io
import json
import tarfile

import pytest

from harness import wait_for


def caller(sandbox):
    def call(route, status=200, method="POST", **fields):
        options = {"json": fields} if method == "POST" else {"params": fields}
        reply = sandbox.http.request(method, f"/v1/sandbox/observe/{route}", **options)
        assert reply.status_code == status, reply.text
        return reply.json()["data"]

    return call


@pytest.fixture
def observe(sandbox):
    yield caller(sandbox)
    sandbox.http.post("/v1/sandbox/observe/stop")


def members(sandbox, report):
    packed = sandbox.http.get(f"/v1/sandbox/observe/reports/{report['report_id']}").content
    assert len(packed) == report["size_bytes"]
    with tarfile.open(fileobj=io.BytesIO(packed), mode="r:gz") as tar:
        return {name: tar.extractfile(name).read() for name in tar.getnames()}


def test_live_shows_a_busy_process(sandbox, observe):
    pid = sandbox.start("""exec timeout 60 python3 -c 'x = b"1" * (100 << 20)\nwhile True: pass'""")

    def seen():
        live = observe("live", method="GET", top_rows=1000)
        rows = [row for row in live["top_processes"] if row["ppid"] == pid and row["rss_mib"] > 100 and row["cpu_pct"]]
        return rows and (live, rows[0])

    try:
        live, process = wait_for(seen, "the process to be seen")
    finally:
        sandbox.run(f"kill {pid}")
    assert (process["user"], process["comm"], process["threads"], process["fds"]) == ("gem", "python3", 1, 3)
    assert live["cgroup"]["memory_anon_bytes"] > 100 << 20
    assert live["cgroup"]["cpu_usage_pct"] > 0
    size = int(sandbox.run("df -B1 --output=size /dev/shm").stdout.split()[1])
    assert {disk["path"]: disk["total_bytes"] for disk in live["disk"]}["/dev/shm"] == size
    assert len(observe("live", method="GET", top_rows=1)["top_processes"]) == 1


def test_a_capture_ends_by_itself_in_a_report(sandbox, observe):
    request = {"duration_seconds": 1, "interval_seconds": 0.1, "idempotency_key": "once", "include_disk": False}
    session = observe("start", **request)
    wait_for(lambda: observe("status", method="GET")["mode"] == "off", "the capture to end")
    assert observe("start", **request) == session
    assert observe("stop") == {"session_id": session["session_id"], "stopped": False, "report_ready": True}
    files = members(sandbox, observe("reports", method="GET")[0])
    samples = [json.loads(line) for line in files["samples.jsonl"].splitlines()]
    assert len(samples) > 1
    assert (samples[1]["disk"], bool(samples[1]["top_processes"])) == ([], True)
    assert json.loads(files["summary.json"])["session"] == session


def test_reports_are_exported_once_and_deleted(sandbox, observe):
    session = observe("start", mode="guardrail")
    assert observe("status", method="GET")["session_id"] == session["session_id"]
    observe("start", 409)
    report = observe("export", reason="slow build", idempotency_key="key")
    assert observe("export", idempotency_key="key") == report
    assert json.loads(members(sandbox, report)["summary.json"])["reason"] == "slow build"
    assert observe("stop", session_id=session["session_id"])["stopped"]
    assert observe(f"reports/{report['report_id']}", method="DELETE") == report
    observe(f"reports/{report['report_id']}", 404, "GET")
    sandbox.run(f"test ! -e {report['path']}")


def test_bad_requests(observe):
    for fields in ({"interval_seconds": 0}, {"duration_seconds": 0}, {"mode": "off"}):
        observe("start", 400, **fields)
    observe("start", 422, mode="other")
    observe("stop", 404, session_id="nonesuch")
    observe("export", 404, session_id="nonesuch")


def test_a_guardrail_reports_the_pod_s_own_limit_and_a_kill(namespace):
    sandbox = namespace.sandbox("small", resources={"limits": {"memory": "128Mi"}})
    observe = caller(sandbox)
    assert observe("live", method="GET")["cgroup"]["mem_max_bytes"] == 128 << 20
    observe("start", mode="guardrail", interval_seconds=0.1)
    sandbox.http.post("/v2/commands", json={"command": "python3 -c 'b\"1\" * (300 << 20)'"})
    wait_for(lambda: "oom_kill" in [report["reason"] for report in observe("reports", method="GET")], "a report")
    assert "oom_kill" in [event["type"] for event in observe("live", method="GET")["recent_events"]]
    holder = "python3 -c 'import time; held = b\"1\" * (103 << 20); time.sleep(600)' &"
    sandbox.bash(holder)
    wait_for(lambda: "memory_pressure" in [event["type"] for event in observe("live", method="GET")["recent_events"]])
