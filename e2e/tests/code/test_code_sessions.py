"""Bad input, limits, kernels started ahead, and images with more or fewer kernels."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness import wait_for

PYTHON = {"language": "python", "code": "1"}


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/v2/code/execute", {**PYTHON, "language": "ruby"}, 422, "Unsupported language 'ruby'. Supported: python, j"),
        ("/v1/code/execute", {**PYTHON, "language": "ruby"}, 422, '"location":["body","language"]'),
        ("/v2/code/execute", {**PYTHON, "code": ""}, 422, "code is empty"),
        ("/v2/code/execute", {"language": "python"}, 422, "missing field `code`"),
        ("/v2/code/execute", {**PYTHON, "timeout": 0}, 422, "from 1 to 900"),
        ("/v1/jupyter/execute", {"code": "1", "timeout": 301}, 422, "from 1 to 300"),
        ("/v2/code/execute", {**PYTHON, "cwd": "/etc/passwd"}, 422, "is not a directory"),
        ("/v1/jupyter/execute", {"code": "1", "cwd": "/no/such"}, 200, '"ename":"DirectoryError"'),
        ("/v2/code/execute", {**PYTHON, "user": "alice"}, 200, "ProcessError: no such user: alice"),
        ("/v2/code/execute", {**PYTHON, "session_id": "x" * 257}, 422, "at most 256 bytes"),
        ("/v1/nodejs/execute", {"code": "1", "files": {"../out.txt": ""}}, 400, "must be relative"),
        ("/v1/nodejs/execute", {"code": "1", "stateful": True, "stdin": "x"}, 422, "no standard input"),
        ("/v1/nodejs/sessions", {"max_idle_time": 5}, 422, "from 60 to 86400"),
    ],
)
def test_bad_input_is_refused_by_name_and_leaves_no_session(cells, path, body, status, words):
    before = cells.sessions().keys()
    answer = cells.sandbox.http.post(path, json=body)
    assert (answer.status_code, answer.json()["success"]) == (status, False)
    assert words in answer.text
    assert cells.sessions().keys() == before


def test_one_id_names_a_session_in_each_language(cells):
    http = cells.sandbox.http
    made = http.post("/v2/code/sessions", json={"language": "python3", "session_id": "s1", "cwd": "/tmp"}).json()[
        "data"
    ]
    assert (made["language"], made["cwd"], made["state"], made["kernel_name"]) == ("python", "/tmp", "idle", "python3")
    cells.python("x = 21", "s1")
    cells.node("var x = 4", "s1")
    assert [cells.python("print(x * 2)", "s1")["stdout"], cells.node("console.log(x)", "s1")["stdout"]] == [
        "42\n",
        "4\n",
    ]
    assert {"s1", "s1:javascript"} <= cells.sessions().keys()
    assert http.get("/v2/code/sessions/s1").json()["data"]["created_at"] == made["created_at"]

    ignored = cells.post("/v1/code/execute", language="js", code="console.log(typeof x)", session_id="s1")
    assert (ignored["stdout"], ignored["session_id"], "stateful" in ignored["hint"]) == ("undefined\n", None, True)
    other = http.post("/v1/jupyter/execute", json={"code": "x", "session_id": "s1", "kernel_name": "ir"})
    assert (other.status_code, "runs python, not r" in other.text) == (400, True)
    unknown = cells.post("/v1/jupyter/execute", code="x", session_id="s1", kernel_name="python3.10")
    assert (unknown["status"], "stands in for 'python3.10'" in unknown["hint"]) == ("ok", True)

    assert [http.delete("/v2/code/sessions/s1").json()["data"]["deleted"] for _ in range(2)] == [True, False]
    assert http.get("/v2/code/sessions/s1").status_code == 404


def test_the_languages_are_described_truthfully(sandbox):
    python, node = sandbox.run("python -V | cut -d' ' -f2; node --version").stdout.split()
    assert [(it.language, it.runtime_version) for it in sandbox.sdk.code.get_info().data.languages] == [
        ("python", python),
        ("javascript", node),
    ]
    info = sandbox.http.get("/v2/code/info").json()["data"]
    assert (info["backend"], info["kinds"]) == ("kernel", ["python", "nodejs", "jupyter"])
    assert info["python"] == {"available": True, "version": python}
    capability = sandbox.http.get("/v1/capabilities").json()["data"]["code_interpreter"]
    assert (capability["status"], capability["python_kernels"], capability["missing"]) == ("ready", ["python3"], [])


class TestSlimImage:
    @pytest.fixture(scope="class")
    @staticmethod
    def slim(make_module_sandbox, cells_of):
        env = {"AIO_CODE_MAX_SESSIONS": "2", "AIO_KERNEL_SESSION_TIMEOUT_SECS": "1", "AIO_CODE_BACKEND": "native"}
        return cells_of(make_module_sandbox(image="sandbox-slim", env=env))

    def test_a_full_pool_evicts_only_a_session_that_nobody_came_back_to(self, slim):
        forgotten, wanted = (slim.node("var n = 1", stateful=True)["session_id"] for _ in range(2))
        slim.node("n", wanted)
        slim.node("1", "named")
        assert slim.sessions().keys() == {wanted, "named"}
        refused = slim.sandbox.http.post("/v2/code/sessions", json={"language": "js", "session_id": forgotten})
        assert (refused.status_code, refused.json()["message"]) == (429, "Maximum number of sessions (2) reached")
        assert slim.sandbox.http.delete("/v2/code/sessions").json()["data"] == {"cleaned_sessions": 2}

    def test_a_session_expires_when_unused_but_never_during_a_cell(self, slim):
        with ThreadPoolExecutor() as pool:
            slim.sandbox.run("mkfifo /tmp/held")
            running = pool.submit(slim.python, "import os; open('/tmp/held').read(); print(os.getpid())", "brief")
            wait_for(lambda: slim.sessions().get("brief", {}).get("state") == "executing", "the cell to begin")
            slim.python("1", "younger")
            wait_for(lambda: "younger" not in slim.sessions(), "a session that was used later to expire")
            slim.sandbox.write("/tmp/held", "")
        pid = running.result()["stdout"]
        wait_for(lambda: "brief" not in slim.sessions() and not slim.is_running(pid), "it to expire")
        assert "without the earlier variables" in slim.python("1", "brief")["hint"]

    def test_a_missing_language_is_named(self, slim):
        for tool, language in [("execute_r", "R"), ("execute_java", "Java")]:
            result = slim.call(tool, code="1")
            assert result["isError"]
            assert f"this image has no {language} kernel" in result["content"][0]["text"]

    def test_a_kernel_that_the_user_adds_is_found_and_one_that_cannot_start_says_why(self, slim):
        argv = ["python", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        specs = {
            "mine": {"argv": argv, "language": "python", "env": {"GREETING": "hello ${USER}"}},
            "broken": {"argv": ["sh", "-c", "echo no licence >&2; exit 7"], "language": "none"},
        }
        for name, spec in specs.items():
            slim.sandbox.write(f"/home/gem/.local/share/jupyter/kernels/{name}/kernel.json", json.dumps(spec))
        result = slim.post("/v1/jupyter/execute", code="import os; print(os.environ['GREETING'])", kernel_name="mine")
        assert (result["kernel_name"], result["outputs"][0]["text"]) == ("mine", "hello gem\n")
        answer = slim.sandbox.http.post("/v1/jupyter/sessions/create", json={"kernel_name": "broken"})
        assert answer.status_code == 503
        assert answer.json()["message"] == "broken could not start: it exited with code 7\nno licence"

    def test_plain_python_follows_the_same_rules(self, slim):
        def run(code, **fields):
            return slim.tool("execute_python", code, **fields)

        first = run("import sys; kept = 2; print('IPython' in sys.modules); kept * 21")
        assert (first["logs"]["stdout"], first["results"]) == (["False\n"], ["42"])
        assert run("1/0")["error"]["value"] == "division by zero"
        assert run("input()")["error"]["name"] == "EOFError"
        assert run("while True: pass", timeout=1)["error"]["value"].endswith("was interrupted")
        assert run("import asyncio; await asyncio.sleep(0, kept)")["results"] == ["2"]
        assert run("import os; os._exit(0)")["error"]["name"] == "ProcessError"
        assert run("'kept' in dir()")["results"] == ["False"]
        assert slim.python("f = open('/tmp/plain', 'w'); f.write('flushed')")["status"] == "ok"
        assert slim.sandbox.read("/tmp/plain") == b"flushed"


def test_python_runs_in_an_image_with_no_ipykernel(cluster, namespace, cells_of):
    bare = cells_of(namespace.sandbox("bare", image=cluster.image("python")))
    bare.python("x = 6", "s")
    assert bare.python("print(x * 7)", "s")["stdout"] == "42\n"
    for path in ("/v1/jupyter/execute", "/v1/nodejs/execute"):
        answer = bare.sandbox.http.post(path, json={"code": "1"})
        assert (answer.status_code, "install" in answer.json()["hint"]) == (503, True)


def test_kernels_started_in_warm_pods_get_their_tenants_variables(namespace, cells_of):
    namespace.create("SandboxTemplate", "pool", spec={"warm": 2, "prestart": ["python"]})
    wait_for(lambda: namespace.get("SandboxTemplate", "pool").get("status", {}).get("ready") == 2, "the pool", 120)

    def kernel_of(pod):
        return namespace.cluster.execute(pod, namespace.name, ["pgrep", "-f", "ipykernel_launcher"], b"", 60).stdout

    pods = [pod["metadata"]["name"] for pod in namespace.all("Pod")]
    kernels = {pod: wait_for(lambda pod=pod: kernel_of(pod).strip(), "a kernel") for pod in pods}

    def claim(name, **env):
        variables = [{"name": name, "value": value} for name, value in env.items()]
        return cells_of(namespace.sandbox(name, template="pool", env=variables))

    ordinary = claim("ordinary", TOKEN='it\'s "漢"\n', TZ="Asia/Tokyo", WORKSPACE="/tmp/work")
    # Python reads this one only as it starts, so the waiting kernel will not do.
    demanding = claim("demanding", PYTHONPATH="/tmp/modules")

    code = "import os, time; print(os.getpid(), time.tzname[0], os.getcwd(), flush=True); print(os.environ['TOKEN'])"
    assert ordinary.python(code)["stdout"] == f'{kernels[ordinary.sandbox.pod_name]} JST /tmp/work\nit\'s "漢"\n\n'
    assert demanding.sandbox.pod_name in kernels
    assert demanding.python("import sys; print('/tmp/modules' in sys.path)")["stdout"] == "True\n"


def test_a_cell_keeps_the_sandbox_awake_after_its_caller_has_gone(namespace, cells_of):
    image = namespace.cluster.image("sandbox-slim")
    cells, witness = cells_of(namespace.sandbox("drowsy", image=image)), namespace.sandbox("witness", image=image)
    pod = cells.sandbox.pod_name
    body = json.dumps(
        {"code": "open('/tmp/begun', 'w'); import signal; signal.pause()", "session_id": "s", "timeout": 200}
    )
    url = httpx.URL(f"{cells.sandbox.url}/v1/jupyter/execute")
    with socket.create_connection((url.host, url.port)) as caller:
        head = f"POST {url.path} HTTP/1.1\r\nHost: {url.netloc.decode()}\r\nX-API-Key: {cells.sandbox.key}\r\n"
        caller.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_for(lambda: cells.sandbox.run("test -e /tmp/begun"), "the cell to begin")
    namespace.patch("Sandbox", "drowsy", spec={"deleteAfterIdle": "2s"})
    # The witness is used later and may idle for longer, so the other would have gone first.
    witness.bash("true")
    namespace.patch("Sandbox", "witness", spec={"deleteAfterIdle": "4s"})
    wait_for(lambda: not namespace.find("Sandbox", "witness"), "the idle witness to be deleted")
    assert cells.sandbox.pod_name == pod
    cells.sandbox.http.post("/v1/jupyter/sessions/s/interrupt")
    wait_for(lambda: not namespace.find("Sandbox", "drowsy"), "the idle sandbox to be deleted")
