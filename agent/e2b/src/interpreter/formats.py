"""Gives an IPython kernel the formats that E2B's SDKs read. It runs silently, in a namespace of its own.

pandas and Matplotlib are slow to import, so their types are looked for only once a cell has imported them.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import sys
from collections.abc import Callable
from typing import Any

ipython: Any = importlib.import_module("IPython")


def is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def plain(value: object, otherwise: Callable[[Any], object] | None = None) -> Any:
    """The value in JSON's own types, with null for NaN. `otherwise` converts what JSON has no form for."""

    def convert(item: Any) -> object:
        for method in ("isoformat", "tolist"):
            if hasattr(item, method):
                return getattr(item, method)()
        if otherwise is None:
            raise TypeError(type(item))
        return otherwise(item)

    return json.loads(json.dumps(value, default=convert), parse_constant=lambda _: None)


def as_json(value: object) -> object:
    return plain(value) if isinstance(value, (dict, list)) else None


def as_columns(value: Any) -> object:
    if not is_a(value, "pandas", "DataFrame"):
        return None
    columns = value.astype(object).where(value.notna(), None).items()
    return {str(name): plain(column.tolist(), str) for name, column in columns}


def as_chart(value: object) -> object:
    if not is_a(value, "matplotlib.figure", "Figure"):
        return None
    return plain(importlib.import_module("e2b_charts").chart_figure_to_dict(value), str) or None


def add_format(media_type: str, convert: Callable[[Any], object]) -> None:
    """A value that `convert` has no form for, or fails on, is left to IPython's own rules."""
    display = ipython.get_ipython().display_formatter
    has_own_rules = media_type in display.formatters
    base: Any = type(display.formatters[media_type]) if has_own_rules else ipython.core.formatters.BaseFormatter

    def format_value(self: Any, value: object) -> object:
        with contextlib.suppress(Exception):
            if (converted := convert(value)) is not None:
                return converted
        return base.__call__(self, value) if has_own_rules else None

    formatter = type(base.__name__, (base,), {"__call__": format_value})
    display.formatters[media_type] = formatter(parent=display, format_type=media_type)


def show_pictures() -> None:
    """On E2B, a picture that Pillow shows, or saves under a name, becomes a result."""
    image = importlib.import_module("PIL.Image").Image
    save = image.save

    @functools.wraps(save)
    def show_and_save(self: Any, fp: object, *arguments: Any, **options: Any) -> None:
        save(self, fp, *arguments, **options)
        if isinstance(fp, str):
            ipython.display.display(self)

    image.save = show_and_save
    image.show = lambda self, title=None: ipython.display.display(self)


importlib.import_module("IPython.display")
ipython.get_ipython().display_formatter.formatters["text/plain"].max_seq_length = 0
add_format("application/json", as_json)
add_format("e2b/data", as_columns)
add_format("e2b/chart", as_chart)
with contextlib.suppress(ImportError):
    show_pictures()
