"""Makes values.schema.json and docs/reference/chart.md from the comments in values.yaml. --check only compares."""

import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parent.parent
CHART = ROOT / "charts" / "sandyard"
TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
FILES = {"Sandbox": "sandboxes.yaml", "SandboxTemplate": "sandboxtemplates.yaml"}
INTRODUCTION = """# Chart values

<!-- Generated from charts/sandyard/values.yaml by `make generate`. -->

Helm rejects a value that is not listed here. The [production tutorial](../tutorials/production.md) has an example.

| Value | Default | Meaning |
|---|---|---|
"""


@dataclass
class Note:
    description: str
    schema: dict[str, Any] = field(default_factory=dict)


def read_notes(text: str) -> dict[str, Note]:
    """The comments above each described value, by its dotted path."""
    notes: dict[str, Note] = {}
    path: list[str] = []
    note = None
    for line in text.splitlines():
        if description := re.match(r" *# -- (.*)", line):
            note = Note(description[1])
        elif note and (schema := re.match(r" *# @ (.*)", line)):
            note.schema = json.loads(schema[1])
        elif key := re.match(r"( *)(\w+):", line):
            path[len(key[1]) // 2 :] = [key[2]]
            if note:
                notes[".".join(path)], note = note, None
    return notes


def field_names(schema: dict[str, Any], depth: int) -> dict[str, Any]:
    """A schema that refuses the field names that a resource's schema lacks, down to `depth`."""
    if "items" in schema and (items := field_names(schema["items"], depth)):
        return {"items": items}
    if "properties" not in schema or depth == 0:
        return {}
    children = {name: field_names(child, depth - 1) for name, child in schema["properties"].items()}
    return {"additionalProperties": False, "properties": children}


def expand(extra: dict[str, Any]) -> dict[str, Any]:
    """`like` names a resource, or a field of its spec, whose fields the value has, apart from `without`."""
    if "like" not in extra:
        return extra
    kind, *path = extra["like"].split(".")
    definition = yaml.safe_load((CHART / "files" / FILES[kind]).read_text())
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    for name in ["spec", *path]:
        schema = schema["properties"][name]
    schema["properties"].pop(extra.get("without"), None)
    return field_names(schema, 3 - len(path))


def describe(value: Any, path: str, notes: dict[str, Note], rows: list[str]) -> dict[str, Any]:
    """The schema of one value. What lies below a described value is free in form."""
    if note := notes.get(path):
        default = json.dumps(value) if isinstance(value, dict | list | bool) or value == "" else value
        rows.append(f"| `{path}` | `{default}` | {note.description} |\n")
        bounds = {"minimum": 0} if type(value) is int else {}
        return {"description": note.description, "type": TYPES[type(value)], **bounds, **expand(note.schema)}
    if not isinstance(value, dict) or not value:
        sys.exit(f"values.yaml: {path} has no description")
    children = {name: describe(child, f"{path}.{name}".lstrip("."), notes, rows) for name, child in value.items()}
    return {"type": "object", "additionalProperties": False, "properties": children}


def main() -> None:
    text = (CHART / "values.yaml").read_text()
    rows: list[str] = []
    schema = describe(yaml.safe_load(text), "", read_notes(text), rows)
    # Helm adds this to a chart that is another's dependency.
    schema["properties"]["global"] = {"type": "object"}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", **schema}
    files = {
        CHART / "values.schema.json": json.dumps(schema, indent=2) + "\n",
        ROOT / "docs" / "reference" / "chart.md": INTRODUCTION + "".join(rows),
    }
    for path, wanted in files.items():
        if "--check" not in sys.argv:
            path.write_text(wanted)
        elif path.read_text() != wanted:
            sys.exit(f"{path} is out of date: run `make generate`")


if __name__ == "__main__":
    main()
