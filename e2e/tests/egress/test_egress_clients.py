"""Real programs reach allowed hosts with no settings: untouched (`mirror`), or with a header (`api`, `git`)."""

import base64
import contextlib
import hashlib
import json
import os
import re
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from harness import wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.egress import gateway_log, read_binding

pytestmark = pytest.mark.local_cluster

HELLO = "hello from outside"
BOTH = pytest.mark.parametrize("name", ["mirror", "api"])
FETCH_JAVA = """
import java.net.URI;
import java.net.http.*;

class Fetch {
    public static void main(String[] urls) throws Exception {
        var client = HttpClient.newHttpClient();
        for (var url : urls) {
            var request = HttpRequest.newBuilder(URI.create(url)).build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""
SSHD_CONFIG = """
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
ForceCommand git upload-pack {folder}/repo.git
AuthenticationMethods publickey
DisableForwarding yes
PermitRootLogin yes
PermitUserRC no
StrictModes no
"""


def on_server(internet, script):
    return subprocess.run(
        ["bash", "-ec", script], cwd=internet.folder, check=True, capture_output=True, text=True
    ).stdout


@pytest.fixture(scope="module")
def box(start, internet):
    allow = [
        {"host": internet("mirror")},
        {"host": internet("api"), "headers": [internet.header()]},
        {"host": internet("git"), "ports": [22, 443], "headers": [internet.header(username="x-access-token")]},
    ]
    return start("clients", allow, image="sandbox")


@pytest.fixture(scope="module")
def repository(internet):
    on_server(
        internet,
        """git init -q -b main source; echo content >source/file; git -C source add file
        git -C source -c user.name=Test -c user.email=test@example.com commit -qm First
        git clone -q --bare source repo.git""",
    )


@BOTH
@pytest.mark.parametrize("version", ["1.1", "2"])
def test_curl_speaks_either_version_of_http(box, internet, name, version):
    printed = box.bash(f"curl -fsS --http{version} -w ' %{{http_version}}' https://{internet(name)}/hello")
    assert printed == f"{HELLO} {version}"


def test_only_a_host_with_headers_is_decrypted(box, internet):
    def issuer(name):
        return box.bash(f"curl -v https://{internet(name)}/hello 2>&1 | grep issuer:")

    assert "test-authority" in issuer("mirror")
    assert "Sandyard egress gateway" in issuer("api")


def test_python_and_wget_trust_the_gateway(box, internet):
    url = f"https://{internet('api')}/hello"
    script = f"""
import ssl, urllib.request, requests
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen("{url}", context=strict).read().decode(), requests.get("{url}").text)"""
    assert box.bash(f"python -c '{script}'") == f"{HELLO} {HELLO}"
    assert box.bash(f"wget -qO- {url}") == HELLO


def test_the_images_own_authorities_stay_trusted_and_its_files_unchanged(box):
    image, ours = (
        int(box.bash(f"grep -c BEGIN {file}")) for file in ("/etc/ssl/certs/ca-certificates.crt", "$SSL_CERT_FILE")
    )
    assert image > 100
    assert image < ours <= image + 2


def test_git_clones_and_pushes_over_https_with_basic_authentication(box, internet, repository):
    box.bash(f"git clone -q https://{internet('git')}/repo.git ~/over-https")
    commit = "git -c user.name=Test -c user.email=test@example.com commit -q --allow-empty -m Second"
    box.bash(f"cd ~/over-https && {commit} && git push -q origin HEAD:pushed")
    assert on_server(internet, "git -C repo.git log -1 --format=%s pushed") == "Second\n"


def test_git_clones_over_ssh(box, internet, repository):
    on_server(internet, "for key in host_key user_key; do ssh-keygen -q -t ed25519 -N '' -f $key; done")
    (internet.folder / "sshd_config").write_text(SSHD_CONFIG.format(folder=internet.folder))
    os.makedirs("/run/sshd", exist_ok=True)
    box.write("/tmp/key", (internet.folder / "user_key").read_bytes())
    ssh = "ssh -i /tmp/key -o StrictHostKeyChecking=accept-new"
    box.bash(f"chmod 600 /tmp/key; GIT_SSH_COMMAND='{ssh}' git clone -q root@{internet('git')}:repo.git ~/over-ssh")
    assert box.bash("cat ~/over-ssh/file") == "content"


def test_pip_installs_from_a_private_index(box, internet):
    index = internet.folder / "www/simple/greeting"
    index.mkdir(parents=True)
    with zipfile.ZipFile(index / "greeting-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "print('from pip')")
        wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.0.dist-info/RECORD", "")
    (index / "index.html").write_text('<a href="greeting-1.0-py3-none-any.whl">greeting-1.0-py3-none-any.whl</a>')
    install = f"pip install -q --isolated --disable-pip-version-check -i https://{internet('api')}/simple greeting"
    assert box.bash(f"{install} && python -m greeting") == "from pip"


def test_npm_installs_from_a_private_registry(box, internet, tmp_path):
    registry, url = internet.folder / "www/npm", f"https://{internet('api')}/npm"
    registry.mkdir()
    version = {"name": "greeting", "version": "1.0.0"}
    (tmp_path / "package.json").write_text(json.dumps(version))
    (tmp_path / "index.js").write_text("console.log('from npm')")
    with tarfile.open(registry / "greeting.tgz", "w:gz") as archive:
        archive.add(tmp_path, "package")
    versions = {"1.0.0": {**version, "dist": {"tarball": f"{url}/greeting.tgz"}}}
    (registry / "greeting").write_text(
        json.dumps({"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": versions})
    )
    install = f"npm install --silent --no-audit --registry {url}/ greeting"
    assert box.bash(f"mkdir ~/app && cd ~/app && {install} && node -e 'require(\"greeting\")'") == "from npm"


def test_apt_installs_as_root_in_an_image_with_no_authorities(start, internet):
    on_server(
        internet,
        """mkdir -p www/debian package/DEBIAN package/opt; echo 'from apt' >package/opt/greeting
        printf 'Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: Test\nDescription: A test\n' \
            >package/DEBIAN/control
        dpkg-deb --build package www/debian/greeting.deb; cd www/debian
        { dpkg-deb --field greeting.deb; echo "Filename: ./greeting.deb"; echo "Size: $(stat -c %s greeting.deb)"
          echo "SHA256: $(sha256sum greeting.deb | cut -c-64)"; } >Packages""",
    )
    allow = [{"host": internet("mirror"), "ports": [8080]}, {"host": internet("api"), "headers": [internet.header()]}]
    box = start("apt", allow, image="python", allowRoot=True)
    for url in (f"http://{internet('mirror')}:8080", f"https://{internet('api')}"):
        source = f"echo 'deb [trusted=yes] {url}/debian ./' >/etc/apt/sources.list; rm -rf /etc/apt/sources.list.d/*"
        box.bash(
            f"{source}; apt-get clean; apt-get update --error-on=any && apt-get install --yes --reinstall greeting"
        )
        assert internet.events("request", host=url.partition("//")[2], path="/debian/./greeting.deb")
    assert box.bash("cat /opt/greeting") == "from apt"


def test_nodes_fetch_and_websockets(box, internet):
    script = f"""
for (const host of ["{internet("mirror")}", "{internet("api")}"]) {{
  console.log(await (await fetch(`https://${{host}}/hello`)).text());
}}
for (const url of ["ws://{internet("mirror")}", "wss://{internet("mirror")}", "wss://{internet("api")}"]) {{
  const socket = new WebSocket(url);
  socket.onopen = () => socket.send("echo");
  const message = await new Promise((onmessage, onerror) => Object.assign(socket, {{onmessage, onerror}}));
  console.log(message.data);
}}"""
    assert box.bash(f"node --input-type=module -e '{script}'").splitlines() == [HELLO] * 2 + ["echo"] * 3


def test_the_agents_own_requests(box, internet):
    assert HELLO in box.sdk.util.convert_to_markdown(uri=f"https://{internet('api')}/hello").data


def test_java(box, internet):
    box.write("/tmp/Fetch.java", FETCH_JAVA)
    urls = f"http://{internet('mirror')}/hello https://{internet('mirror')}/hello https://{internet('api')}/hello"
    assert box.bash(f"java -XX:TieredStopAtLevel=1 /tmp/Fetch.java {urls}").splitlines() == [HELLO] * 3


def test_the_browser(box, internet):
    for name in ("mirror", "api"):
        reply = box.http.post("/v1/browser/page/navigate", json={"url": f"https://{internet(name)}/hello"})
        assert reply.json()["success"], reply.text
        assert HELLO in box.http.get("/v1/browser/page/text").text
    blocked = box.http.post("/v1/browser/page/navigate", json={"url": f"https://{internet('other')}/hello"})
    assert "ERR_NAME_NOT_RESOLVED" in blocked.text
    assert internet("other") in box.http.get("/v1/network/hosts").text


@pytest.mark.parametrize(
    ("options", "scheme", "name"),
    [("", "http", "mirror"), ("", "https", "mirror"), ("--http1.1", "https", "api"), ("--http2", "https", "api")],
)
def test_events_arrive_as_they_are_sent_and_uploads_whole(box, internet, options, scheme, name):
    curl, url = f"curl -fsSN {options}", f"{scheme}://{internet(name)}"
    # The stream ends only once its first event has arrived.
    printed = box.bash(
        f'{curl} {url}/events | {{ read -r first; echo "$first"; {curl} -o /dev/null {url}/end-events; cat; }}'
    )
    assert printed.split() == ["data:", "first", "data:", "last"]
    digest = box.bash(f"head -c 5000000 /dev/zero | {curl} -T - {url}/digest")
    assert digest == hashlib.sha256(bytes(5_000_000)).hexdigest()


@pytest.mark.parametrize(("name", "megabytes"), [("mirror", 1024), ("api", 64)])
def test_a_large_download_arrives_whole(box, internet, name, megabytes):
    # TLS checks every byte.
    download = (
        f"curl -fsS --http1.1 -o /dev/null -w '%{{size_download}}' 'https://{internet(name)}/megabytes?{megabytes}'"
    )
    assert int(box.bash(download)) == megabytes << 20


def test_past_its_limit_of_http2_connections_a_sandbox_speaks_http1(box, internet):
    script = f"""
import socket, ssl
context = ssl.create_default_context()
context.set_alpn_protocols(["h2", "http/1.1"])
host, links = "{internet("api")}", []
while len(links) < 200 and (not links or links[-1].selected_alpn_protocol() == "h2"):
    links.append(context.wrap_socket(socket.create_connection((host, 443)), server_hostname=host))
links[-1].sendall(b"GET /hello HTTP/1.0\\r\\n\\r\\n")
print(len(links) > 16, links[-1].recv(999).split()[1].decode())"""
    assert box.bash(f"python -c '{script}'") == "True 200"


def memory_of(process):
    regions = re.findall(r"^(\w+)-(\w+) rw", (process.folder / "maps").read_text(), re.MULTILINE)
    with (process.folder / "mem").open("rb", buffering=0) as memory:
        for first, end in regions:
            with contextlib.suppress(OSError):
                yield os.pread(memory.fileno(), int(end, 16) - int(first, 16), int(first, 16))


def files_of(cluster, sandbox):
    """The content of every file that differs from the image, by its path."""
    process = cluster.processes(sandbox.pod)[0]
    script = "find / /home/gem /dev/shm /run/sandyard -xdev -type f -cnewer /etc/hostname -print0 2>/dev/null; true"
    found = {}
    for path in filter(None, sandbox.capture(script).decode(errors="surrogateescape").split("\0")):
        with contextlib.suppress(FileNotFoundError):
            found[path] = Path(f"{process.folder}/root{path}").read_bytes()
    return found


def test_no_secret_is_in_the_pods_memory_files_or_snapshot_or_in_the_log(cluster, start, internet, module_namespace):
    headers = {"api": internet.header(), "git": internet.header(username="x-access-token")}
    box = start("searched", [{"host": internet(name), "headers": [header]} for name, header in headers.items()])
    for name in headers:
        box.bash(f"curl -fv --trace-ascii ~/{name}.trace https://{internet(name)}/hello; env >~/env")
    key = cluster.secret("sandyard-egress-ca", SYSTEM_NAMESPACE, "tls.key").splitlines()[2].encode()
    secrets = [internet.token.encode(), base64.b64encode(f"x-access-token:{internet.token}".encode()), key]

    def assert_clean(contents, witness):
        """`witness` is there, which shows that the search sees what it should."""
        assert any(witness.encode() in content for content in contents)
        assert not [secret for secret in secrets for content in contents if secret in content]

    binding = read_binding(box.read("/run/sandyard/binding"))
    memory = [region for process in cluster.processes(box.pod) for region in memory_of(process)]
    assert_clean(memory, binding["egress"]["credential"])
    assert_clean([json.dumps(binding).encode(), *files_of(cluster, box).values()], HELLO)

    def logged():
        return [line for line in gateway_log(cluster, module_namespace.name) if line["sandbox"] == "searched"]

    wait_for(lambda: len(logged()) == 2, "one line for each connection")
    assert {(line["protocol"], line["outcome"], line["requests"]) for line in logged()} == {("https", "allowed", 1)}
    assert_clean([json.dumps(logged()).encode()], internet("git"))

    snapshot = {"apiVersion": "sandyard.dev/v1alpha1", "kind": "SandboxSnapshot", "metadata": {"name": "searched"}}
    module_namespace.apply({**snapshot, "spec": {"sandbox": "searched"}})
    restored = files_of(cluster, start("fork", [], snapshot="searched"))
    assert_clean(list(restored.values()), HELLO)
    assert not [path for path, content in restored.items() if b"BEGIN CERTIFICATE" in content]
