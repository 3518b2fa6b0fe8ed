"""Other releases of the SDKs, and each example as its reader would run it. The model is a script."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, venv_python
from harness.model import calls, repeats, scripted_model
from harness.own_ingress import free_port, own_ingress

HERE = Path(__file__).parent
EXAMPLES = ROOT / "examples" / "e2b"
# These libraries would otherwise call their makers.
OFFLINE = {
    "HARBOR_TELEMETRY": "0",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


@pytest.fixture
def run(team, tmp_path):
    def run(*command, **env):
        env = os.environ | OFFLINE | {"HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)} | env
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    yield run
    team.remove("Sandbox")


@pytest.mark.parametrize(("program", "script"), [(sys.executable, "quickstart.py"), ("node", "quickstart.mts")])
def test_quickstart(run, program, script):
    assert run(program, EXAMPLES / script) == "Sum: 27\nStill running: True\nLines in the copy: 4\n"


def test_the_npm_interpreter(run):
    assert run("node", HERE / "interpreter.mjs") == "42\n"


@pytest.mark.parametrize("venv", ["e2b-2.20", pytest.param("e2b-openai-agents", marks=pytest.mark.nodes)])
def test_the_releases_that_frameworks_pin(run, venv):
    run(venv_python(venv), HERE / "older_sdk.py")


@pytest.mark.local_cluster
def test_the_domain_alone_does_with_wildcard_dns_and_tls(run, cluster, fleet_flags, tmp_path):
    python, port = venv_python("e2b-2.20"), free_port()
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=e2b -keyout tls.key -out tls.crt"
    run("openssl", *options.split(), "-addext", "subjectAltName=DNS:*.e2b.localhost")
    flags = ["--domain=e2b.localhost", f"--tls-dir={tmp_path}", f"--tls-listen=127.0.0.1:{port}"]
    with own_ingress(cluster, *fleet_flags, *flags):
        env = {"E2B_DOMAIN": f"e2b.localhost:{port}", "E2B_API_URL": "", "E2B_SANDBOX_URL": ""}
        run(python, HERE / "older_sdk.py", "code", **env, SSL_CERT_FILE=str(tmp_path / "tls.crt"))


def test_openai_agents(run):
    with scripted_model(
        calls("exec_command", cmd="printf '3\\n7\\n12\\n5\\n' > numbers.txt", yield_time_ms=60_000),
        calls("exec_command", cmd="echo $PWD $(($(paste -sd+ numbers.txt))); exit", tty=True, yield_time_ms=60_000),
        repeats,
    ) as model:
        printed = run(venv_python("e2b-openai-agents"), EXAMPLES / "openai_agents.py", "Add up some numbers.", **model)
    assert "/workspace 27" in printed


@pytest.mark.nodes
def test_deep_agent(run):
    with scripted_model(
        calls("write_file", file_path="/home/user/sum.py", content="print(sum([3, 7, 12]))\n"),
        calls("edit_file", file_path="/home/user/sum.py", old_string="12", new_string="12, 5"),
        calls("execute", command="python3 sum.py"),
        repeats,
    ) as model:
        printed = run(venv_python("e2b-frameworks"), EXAMPLES / "deep_agent.py", "Add up some numbers.", **model)
    assert printed.startswith("27\n")


@pytest.mark.nodes
def test_smolagents(run):
    with scripted_model(
        lambda _: {"content": "<code>\nimport math\nnumbers = [3, 7, 12, 5]\nprint(numbers)\n</code>"},
        lambda _: {"content": "<code>\nfinal_answer(int(math.fsum(numbers)))\n</code>"},
    ) as model:
        assert run(venv_python("e2b-frameworks"), EXAMPLES / "smolagent.py", "Add up some numbers.", **model) == "27\n"


@pytest.mark.nodes
def test_harbor(run, cluster, tmp_path):
    task = shutil.copytree(EXAMPLES / "harbor-task", tmp_path / "task")
    # The local cluster pulls no image.
    dockerfile = task / "environment" / "Dockerfile"
    dockerfile.write_text(dockerfile.read_text().replace("debian:bookworm-slim", cluster.image("task-root")))
    harbor = venv_python("e2b-frameworks").with_name("harbor")
    for agent, reward in [("oracle", 1), ("nop", 0)]:
        printed = run(harbor, "run", "--path", task, "--env", "e2b", "--agent", agent, "--job-name", agent)
        [result] = (json.loads(path.read_text()) for path in tmp_path.glob(f"jobs/{agent}/*/result.json"))
        assert result["exception_info"] is None, printed
        assert result["verifier_result"]["rewards"] == {"reward": reward}


def test_every_example_is_run_here_and_listed():
    tests, readme = Path(__file__).read_text(), (EXAMPLES / "README.md").read_text()
    names = [path.name for path in EXAMPLES.iterdir() if path.name not in ("README.md", "tsconfig.json")]
    assert [name for name in names if f'"{name}"' not in tests or name not in readme] == []
