"""`startCommand` runs after every start, its output can be read, and its failure shows in status."""

from harness import wait_for


def read(box, **query):
    return box.http.get("/v2/sandbox/start-command", params=query).raise_for_status().json()["data"]


def test_it_runs_as_the_image_s_user_at_each_start_and_its_failure_is_told(namespace):
    script = 'echo "$(id -un) $PWD $GREETING"; until test -e /tmp/end; do sleep 0.05; done'
    script += '; echo "broke with $TOKEN" >&2; exit 3'
    env = [{"name": "GREETING", "value": "hello"}, {"name": "TOKEN", "value": "hunter2-hunter2"}]
    image = namespace.cluster.image("task-named")
    box = namespace.sandbox("box", image=image, allowRoot=True, keepFiles=False, env=env, startCommand=script)
    wait_for(lambda: read(box)["output"] == "dev /testbed hello\n")

    first = box.pod_name
    namespace.delete("Pod", first)
    wait_for(lambda: box.pod_name != first, "another pod", timeout=120)
    namespace.wait_condition("box", status="True")
    wait_for(lambda: read(box)["output"] == "dev /testbed hello\n")
    running = read(box)
    assert running["status"] == "running"

    box.bash("touch /tmp/end")
    failed = namespace.wait_condition("box", "Started", status="False", reason="StartCommandFailed")
    message = next(it["message"] for it in failed["status"]["conditions"] if it["type"] == "Started")
    assert "exit code 3" in message
    assert message.endswith("broke with $TOKEN")
    ended = read(box, offset=running["offset"])
    assert (ended["status"], ended["exit_code"], ended["output"]) == ("failed", 3, "broke with hunter2-hunter2\n")


def test_it_needs_no_shell_and_may_serve_on_port_8080(namespace):
    image = namespace.cluster.image("task-static")
    box = namespace.sandbox("box", image=image, allowRoot=True, startCommand="busybox httpd -f -p 8080 -h /testbed")
    wait_for(lambda: box.http.get("/proxy/8080/calc.sh").text.startswith("add()"))
    assert read(box)["status"] == "running"
