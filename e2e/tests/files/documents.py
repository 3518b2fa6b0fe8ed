"""Making documents, and reading the tables that they become."""

import base64
import io
import re


def saved(document):
    buffer = io.BytesIO()
    document.save(buffer)
    return buffer.getvalue()


def data_uri(content, media_type="application/octet-stream"):
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def cells(markdown):
    """The rows of its tables, without the row of dashes."""
    lines = [line for line in markdown.split("\n") if line.startswith("|") and not line.startswith("| --- |")]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]
