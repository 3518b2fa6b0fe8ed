"""`Template.build`, through the newest Python SDK."""

import httpx
import pytest
from e2b import BuildException, Sandbox, SandboxException, Template, wait_for_port, wait_for_timeout

from harness import wait_for
from harness.own_ingress import FLEET_NAMESPACE, own_ingress


@pytest.fixture
def context(tmp_path):
    files = {"src/a.txt": "a", "src/.hidden": "h", "src/deep/b.txt": "b", "one.json": "1", "two.json": "2"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def build(template, name, **options):
    """The build, and its log."""
    entries = []
    info = Template.build(template, name, on_build_logs=entries.append, **options)
    return info, [entry.message for entry in entries]


def test_a_template_is_built_from_an_image_tagged_and_cached(team, cluster, context, create):
    def template(last):
        return (
            Template(file_context_path=context)
            .from_image(cluster.image("task-root"))
            .set_envs({"PATH": "/app/bin:$PATH", "QUOTED": '"$(date)" `date`'})
            .set_workdir("/app")
            .copy("src", "lib")
            .copy("*.json", "conf/", user="root", mode=0o600)
            .run_cmd("echo $RANDOM$RANDOM > stamp; echo built as $(whoami)")
            .set_user("builder")
            .run_cmd(f"echo {last} > /tmp/last")
        )

    first, log = build(template("one"), "tasks:v1", cpu_count=1, memory_mb=512)
    assert "built as user" in log and not [line for line in log if "CACHED" in line]
    sandbox = create("tasks:v1")
    printed = sandbox.commands.run('echo "$(whoami) $PWD $TASK $QUOTED ${PATH%%:/usr*}"').stdout
    assert printed == 'builder /app root "$(date)" `date` /app/bin:/opt/task/bin\n'
    assert sandbox.commands.run("find lib conf -type f -printf '%p %u %m\\n' | sort").stdout.splitlines() == [
        "conf/one.json root 600",
        "conf/two.json root 600",
        "lib/.hidden user 644",
        "lib/a.txt user 644",
        "lib/deep/b.txt user 644",
    ]
    assert (sandbox.get_info().memory_mb, sandbox.get_info().template_id) == (512, first.template_id)

    second, log = build(template("two"), "tasks")
    assert [line.split()[2] for line in log if line.startswith("CACHED")] == ["ENV", "WORKDIR", "COPY", "COPY", "RUN"]
    assert "Skipping upload of 'src', already cached" in log
    newer = create("tasks")
    assert newer.commands.run("cat stamp /tmp/last").stdout == sandbox.files.read("/app/stamp") + "two\n"

    assert Template.assign_tags("tasks:v1", ["stable", "old"]).build_id == first.build_id
    Template.assign_tags("tasks", "stable")
    Template.remove_tags("tasks", "old")
    tags = {tag.tag: tag.build_id for tag in Template.get_tags("tasks")}
    assert tags == {"v1": first.build_id, "default": second.build_id, "stable": second.build_id}
    assert [it.build_id for it in Template.list_builds("tasks", tags=["v1"]).next_items()] == [first.build_id]
    assert Template.get_info("tasks").default_build.build_id == second.build_id
    assert first.template_id in [it.template_id for it in Template.list().next_items()]

    assert (Template.exists("tasks"), Template.delete("tasks"), Template.exists("tasks")) == (True, True, False)
    assert Template.exists("base") and Template.get_info("base").is_default and not Template.delete("base")

    def only_the_cache_is_left():
        return all("sandyard.dev/e2b-step" in it["metadata"]["labels"] for it in team.resources("SandboxSnapshot"))

    wait_for(only_the_cache_is_left, "its snapshots to go")
    assert newer.files.read("/app/lib/a.txt") == "a"


def test_a_sandbox_is_handed_over_once_its_start_command_is_ready(create):
    server = "sleep 1; echo started >> starts; python3 -m http.server 8000"
    build(Template().from_base_image().set_workdir("/srv/site").set_start_cmd(server, wait_for_port(8000)), "site")
    sandbox = create("site")
    assert sandbox.commands.run("curl -s 127.0.0.1:8000/starts").stdout == "started\n"
    sandbox.pause(mode="filesystem")
    assert sandbox.connect().commands.run("curl -s 127.0.0.1:8000/starts").stdout == "started\nstarted\n"


def test_a_failed_step_is_named_and_leaves_no_template(team):
    with pytest.raises(BuildException, match=r"exit 7.*exit status 7\nthe cause"):
        build(Template().from_template("base").run_cmd("echo the cause; exit 7"), "broken")
    assert not Template.exists("broken")
    with pytest.raises(SandboxException, match="does not exist"):
        Sandbox.create("broken")
    with pytest.raises(BuildException, match="fromImageRegistry"):
        build(Template().from_image("registry.example/private", username="a", password="b"), "broken")
    with pytest.raises(BuildException, match="nonesuch"):
        build(Template().from_template("nonesuch"), "broken")
    with pytest.raises(BuildException, match="invalid name"):
        build(Template().from_base_image(), "no spaces")
    sessions = [it["metadata"]["annotations"]["sandyard.dev/session"] for it in team.resources()]
    assert [session for session in sessions if session.startswith("e2b-build-") and "files" not in session] == []


def test_an_upload_needs_its_link(team):
    made = team.http.post("/v3/templates", json={"name": "links"}).json()
    link = team.http.get(f"/templates/{made['templateID']}/files/{'a' * 64}").json()
    assert link["present"] is False
    assert team.http.put(link["url"].replace("a" * 64, "b" * 64), content=b"x").status_code == 401


@pytest.mark.nodes
def test_without_root_all_steps_run_as_one_user(team, cluster, context, create):
    cluster.create("SandboxTemplate", team.name, FLEET_NAMESPACE, spec={"image": cluster.image("e2b-base")})
    try:
        template = Template(file_context_path=context).from_template(team.name).set_user("root").copy("src", "lib")
        _, log = build(template.run_cmd("id -u > lib/uid"), "rootless")
        assert [line for line in log if "allowRoot" in line]
        assert create("rootless").commands.run("cat lib/a.txt lib/uid").stdout == "a1000\n"
    finally:
        cluster.delete("SandboxTemplate", team.name, FLEET_NAMESPACE)


@pytest.mark.nodes
def test_a_fixed_wait_becomes_a_wait_for_the_ports_that_opened(create):
    server = "sleep 1; python3 -m http.server 8000"
    build(Template().from_base_image().set_start_cmd(server, wait_for_timeout(10_000)), "waits")
    assert create("waits").commands.run("curl -sf 127.0.0.1:8000").exit_code == 0


@pytest.mark.nodes
@pytest.mark.local_cluster
def test_another_replica_takes_over_a_build(team, cluster, fleet_flags, create):
    template = Template().from_base_image().run_cmd("echo saved > note").run_cmd("echo waiting; sleep 5")
    made = team.http.post("/v3/templates", json={"name": "survivor"}).json()
    path = f"/templates/{made['templateID']}/builds/{made['buildID']}"

    def log(client):
        return [entry["message"] for entry in client.get(f"{path}/status").json()["logEntries"]]

    # The SDK's own threads are not in the cluster's network.
    with (
        own_ingress(cluster, *fleet_flags) as ingress,
        httpx.Client(base_url=f"{ingress.url}/e2b", headers=team.http.headers, trust_env=False) as doomed,
    ):
        assert doomed.post(f"/v2{path}", content=Template.to_json(template)).status_code == 202
        wait_for(lambda: "waiting" in log(doomed), "the second step")
    wait_for(lambda: team.http.get(f"{path}/status").json()["status"] == "ready", "the build", 180)
    assert "CACHED [1/2] RUN echo saved > note" in log(team.http)
    assert create("survivor").files.read("note") == "saved\n"
