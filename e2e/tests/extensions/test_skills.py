"""Registering, listing and loading skills."""

import io
import json
import uuid
import zipfile

import pytest

from tests.mcp_calls import call_tool


def manifest(name, description="Does a thing."):
    return f"---\nname: {name}\ndescription: {description}\n---\n\n# Steps of {name}\n"


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100755 if name.endswith(".sh") else 0o100644) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


@pytest.fixture
def root(sandbox):
    yield f"/tmp/skills-{uuid.uuid4().hex[:8]}"
    sandbox.sdk.skills.clear_skills()


def test_a_directory_of_skills_is_registered_listed_read_and_forgotten(sandbox, root):
    skills = sandbox.sdk.skills
    sandbox.write(f"{root}/a/SKILL.md", manifest("report", ">\n  Writes\n  reports.\ntags: [x, z]"))
    sandbox.write(
        f"{root}/more/b/SKILL.md", manifest("notes", "Use when: asked").replace("\n", "\r\n").encode("utf-8-sig")
    )
    sandbox.write(f"{root}/plain/SKILL.md", "No front matter.")
    assert skills.register_skills(file=None, path=root).data.count == 3
    notes, report = skills.list_metadata(names="report, notes").data.skills
    assert (notes.path, notes.metadata["description"]) == (f"{root}/more/b", "Use when: asked")
    assert report.metadata == {"name": "report", "description": "Writes reports.\n", "tags": ["x", "z"]}
    assert skills.get_content("notes").data.content == "# Steps of notes\n"
    sandbox.write(f"{root}/plain/SKILL.md", "Edited.")
    assert skills.get_content("plain").data.content == "Edited."
    assert skills.delete_skill("plain").data.name == "plain"
    assert sandbox.http.get("/v1/skills/plain/content").status_code == 404
    assert skills.clear_skills().data == {"count": 2}
    assert (skills.list_metadata().data.skills, sandbox.read(f"{root}/plain/SKILL.md")) == ([], b"Edited.")


@pytest.mark.parametrize("folder", ["", "wrapper/"])
def test_a_zip_is_unpacked_under_the_skill_s_name(sandbox, root, folder):
    archive = zipped(
        {f"{folder}SKILL.md": manifest("own"), f"{folder}bin/run.sh": "echo ran", "__MACOSX/x/SKILL.md": ""}
    )
    for name in (None, "given", "given"):
        (skill,) = sandbox.sdk.skills.register_skills(file=("a.zip", archive), path=root, name=name).data.registered
        assert (skill.name, skill.path) == (name or "own", f"{root}/{name or 'own'}")
    assert sandbox.run(f"{root}/given/bin/run.sh; ls -A {root}").stdout.split() == ["ran", "given", "own"]


def test_dependencies_are_installed_and_a_failure_is_told(sandbox, root):
    sandbox.write(f"{root}/library/package.json", json.dumps({"name": "library", "version": "1.0.0"}))
    sandbox.write(f"{root}/a/package.json", json.dumps({"dependencies": {"library": "file:../library"}}))
    sandbox.write(f"{root}/a/requirements.txt", "--no-index\n./missing.whl")
    sandbox.write(f"{root}/a/SKILL.md", manifest("a"))
    reply = sandbox.sdk.skills.register_skills(file=None, path=f"{root}/a")
    pip, npm = reply.data.registered[0].dependency_commands
    assert (pip.success, "missing.whl" in pip.stderr, npm.success) == (False, True, True)
    assert "not installed" in reply.hint
    assert b"library" in sandbox.read(f"{root}/a/node_modules/library/package.json")


def test_bad_skills_say_why_and_leave_nothing(sandbox, root):
    good = {"SKILL.md": manifest("a")}
    archives = {
        "cannot unpack": b"not a zip",
        "leads outside": zipped(good | {"../../out": ""}),
        "no SKILL.md": zipped({"README.md": ""}),
        "has no end": zipped({"SKILL.md": "---\nname: a\n"}),
        "not YAML": zipped({"SKILL.md": "---\n[\n---\n"}),
        "cannot name": zipped({"SKILL.md": manifest("../up")}),
        "two of the skills": zipped({"a/SKILL.md": manifest("same"), "b/SKILL.md": manifest("same")}),
    }
    for reason, archive in archives.items():
        reply = sandbox.http.post("/v1/skills/register", data={"path": f"{root}/in"}, files={"file": archive})
        assert (reply.status_code, reason in reply.json()["message"]) == (400, True), reply.text
    assert sandbox.run(f"test -e {root}", check=False).exit_code == 1
    assert sandbox.http.post("/v1/skills/register").status_code == 400
    assert sandbox.http.post("/v1/skills/register", json={"path": f"{root}/missing"}).status_code == 404
    assert sandbox.sdk.skills.list_metadata().data.skills == []


def test_an_archive_that_cannot_be_placed_whole_places_nothing(sandbox, root):
    sandbox.write(f"{root}/b", "a file")
    archive = zipped({f"{name}/SKILL.md": manifest(name) for name in "abc"})
    assert sandbox.http.post("/v1/skills/register", data={"path": root}, files={"file": archive}).status_code == 400
    assert sandbox.run(f"ls -A {root}").stdout == "b\n"


def test_the_limit_is_checked_before_anything_is_unpacked(sandbox, root):
    def register(folder, numbers):
        archive = zipped({f"{number}/SKILL.md": "" for number in numbers})
        return sandbox.http.post("/v1/skills/register", data={"path": f"{root}/{folder}"}, files={"file": archive})

    assert register("full", range(1000)).json()["data"]["count"] == 1000
    refusal = register("more", [999, 1000])
    assert (refusal.status_code, "1000 skills" in refusal.json()["message"]) == (429, True)
    assert sandbox.run(f"ls -A {root}").stdout == "full\n"
    assert register("again", [999]).is_success


def test_a_model_loads_the_skills_of_the_setting(make_sandbox):
    sandbox = make_sandbox(image="sandbox-slim", env={"AIO_SKILLS_PATH": "/tmp/missing:/tmp/skills"})
    sandbox.write("/tmp/skills/a/SKILL.md", manifest("report"))
    sandbox.write("/tmp/skills/broken/SKILL.md", "---\n")

    def load(**arguments):
        return call_tool(sandbox.http, "sandbox_load_skill", **arguments)

    assert load() == (False, "Skills Count: 1\n- report: Does a thing.")
    assert load(name="report") == (False, "Base Path: /tmp/skills/a\n\n# Steps of report\n")
    assert load(name="other") == (True, 'no skill is named "other"')
