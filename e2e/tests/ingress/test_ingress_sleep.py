"""Who wakes a sleeping sandbox, and who cannot."""

from concurrent.futures import ThreadPoolExecutor

from harness import wait_for


def test_only_a_real_call_wakes_a_sandbox_and_each_runs_once(web, cluster, namespace):
    spec = {"image": cluster.image("sandbox-slim"), "workspace": {"size": "100Mi"}, "idleTimeout": "5s"}
    sleeper = namespace.sandbox("sleeper", **spec)

    def sleeps_despite_probes():
        sleeper.http.get("/v1/ping")
        sleeper.http.get("/metrics")
        web.get(f"{sleeper.url}/vnc/index.html")
        assert web.get(f"{sleeper.url}/v1/sandbox?api_key=wrong").status_code == 401
        return sleeper.resource["status"]["phase"] == "Suspended"

    wait_for(sleeps_despite_probes, "the sandbox to sleep")
    probe = sleeper.http.get("/health")
    assert (probe.status_code, probe.headers["retry-after"]) == (503, "2")
    assert "Idle" in probe.json()["message"]
    assert probe.json()["code"] == "sandbox_asleep"
    assert sleeper.resource["status"]["starts"] == 1

    def run(command):
        return sleeper.http.post("/v1/bash/exec", json={"command": command}).raise_for_status().json()["data"]["stdout"]

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(run, [f"echo {number} >> ~/calls" for number in range(5)]))
    assert run("sort ~/calls").split() == list("01234")

    namespace.patch("Sandbox", "sleeper", spec={"suspended": True})
    wait_for(lambda: sleeper.http.get("/v1/sandbox").status_code == 409, "the refusal")
    assert "suspended by its owner" in sleeper.http.get("/v1/sandbox").json()["message"]


def test_a_request_held_for_a_wake_is_refused_if_its_key_is_rotated_meanwhile(web, cluster, namespace):
    namespace.create("Secret", "mine", stringData={"api-key": "old"})
    spec = {"image": cluster.image("sandbox-slim"), "workspace": {"size": "100Mi"}, "idleTimeout": "5s"}
    sleeper = namespace.sandbox("sleeper", apiKeySecretRef={"name": "mine"}, **spec)
    # It keeps the sandbox waking for as long as the test needs.
    namespace.create("ResourceQuota", "none", spec={"hard": {"pods": "0"}})
    asleep = namespace.wait_condition("sleeper", reason="Idle")["status"]

    def run(key, command):
        return web.post(f"{sleeper.url}/v1/bash/exec", json={"command": command}, headers={"x-api-key": key})

    with ThreadPoolExecutor() as pool:
        held = pool.submit(run, "old", "echo old >> ~/calls")
        namespace.wait_condition("sleeper", reason="QuotaExceeded")
        namespace.patch("Secret", "mine", stringData={"api-key": "new"})
        wait_for(lambda: sleeper.resource["status"]["keyDigest"] != asleep["keyDigest"], "the new key")
        namespace.delete("ResourceQuota", "none")
        assert held.result().status_code == 401
        assert "changed while this request waited" in held.result().json()["message"]
    assert run("new", "echo new >> ~/calls; cat ~/calls").json()["data"]["stdout"] == "new\n"
