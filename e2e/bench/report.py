"""Results as Markdown, as JSON and as a chart."""

import json
import math
import os
import platform
import re
import time
from collections.abc import Iterable
from dataclasses import asdict
from html import escape
from itertools import groupby
from pathlib import Path

from bench.results import Result, Summary, show
from bench.runner import ROWS

type Results = dict[str, list[Result]]

# By module of bench/rows. The last leaves the cluster busy for minutes.
SECTIONS = {
    "starting": "Starting a sandbox",
    "image": "The default image",
    "fleet": "The fleet",
    "e2b": "The E2B-compatible API",
    "shell": "Commands, code and files",
    "code": "Commands, code and files",
    "files": "Commands, code and files",
    "browser": "The browser and the desktop",
    "desktop": "The browser and the desktop",
    "agent": "The agent's start and memory",
    "saving": "Saved files and snapshots",
    "snapshots": "Saved files and snapshots",
    "ingress": "The ingress",
    "egress": "The egress gateway",
    "scale": "Many sandboxes",
}
OTHER_SECTION = "Other measurements"
LEGEND = """\
Each figure is the median of `n` samples, and ± is half of their interquartile range. The ratio is Sandyard's median
divided by that of the first thing it is compared with, so a lower ratio is better for times and a higher one for rates.
A bare Pod is an ordinary Kubernetes Pod of the same image that only sleeps, timed from its creation until it is
`Ready`. A sandbox is timed until it has answered its first command through the ingress."""
WIDTH, LABEL_WIDTH, MARGIN, LINE = 1000, 570, 60, 36
BETTER, WORSE = "#0969da", "#bc4c00"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / (1 << 30)
    processor = model[1] if model else platform.machine()
    return f"{os.cpu_count()} cores ({processor}), {memory:.0f} GiB of memory and Linux {platform.release()}"


def _section(row: str) -> str:
    return SECTIONS.get(ROWS[row].__module__.rpartition(".")[2], OTHER_SECTION)


def in_order(rows: Iterable[str]) -> list[str]:
    """The order in which rows are run and shown. It leaves out saved rows that no longer exist."""
    places, known = {f"bench.rows.{module}": place for place, module in enumerate(SECTIONS)}, set(rows)
    return sorted((name for name in ROWS if name in known), key=lambda name: places.get(ROWS[name].__module__, -1))


def _cell(side: Summary, unit: str) -> str:
    median = show(side.median, unit)
    if side.count == 1:
        return median
    tail = f"{'p99' if side.count >= 100 else 'slowest'} {show(side.p99, unit)}, " if unit == "s" else ""
    return f"{median} ±{side.spread / 2:.0%} ({tail}n={side.count})"


def _table(results: list[Result]) -> list[str]:
    """Padded, so that it also reads well in a terminal."""
    lines = [["What is measured", "Sandyard", "Compared with", "Ratio", "Target"]]
    for result in results:
        ours, *peers = result.sides
        beside = [f"{peer.name}: {_cell(peer, result.unit)}" for peer in peers] or [""]
        ratio = "" if result.ratio is None else f"{result.ratio:.3g}×"
        targets = "; ".join(f"{text}: {'met' if met else '**missed**'}" for text, met in result.targets.items())
        lines.append([result.title, _cell(ours, result.unit), beside[0], ratio, targets])
        lines += [["", "", other, "", ""] for other in beside[1:]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]


def markdown(results: Results) -> str:
    """A table for each section, with its notes below it."""
    lines = [LEGEND, "", f"The machine had {machine()}."]
    for title, rows in groupby((row for row in in_order(results) if results[row]), _section):
        found = [result for row in rows for result in results[row]]
        notes = [f"- **{result.title}.** {result.note}" for result in found if result.note]
        lines += ["", f"## {title}", "", *_table(found), *([""] if notes else []), *notes]
    return "\n".join(lines) + "\n"


def chart(results: Results) -> str:
    """One bar for each comparison: how many times better than its peer, on a logarithmic scale."""
    bars = [
        (result, result.ratio if result.unit.endswith("/s") else 1 / result.ratio)
        for row in in_order(results)
        for result in results[row]
        if result.ratio
    ]
    powers = [math.log10(gain) for _, gain in bars]
    low, high = math.floor(min([*powers, 0])), math.ceil(max([*powers, 1]))
    bottom = 44 + LINE * len(bars)

    def x(power: float) -> float:
        return round(LABEL_WIDTH + (power - low) / (high - low) * (WIDTH - LABEL_WIDTH - MARGIN), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 28}" font-family="sans-serif"'
        ' font-size="13" fill="#1f2328"><rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="24" font-weight="bold">How many times better Sandyard is: left of 1× is worse</text>',
    ]
    for power in range(low, high + 1):
        parts.append(f'<path d="M{x(power)} 40V{bottom}" stroke="{"#d0d7de" if power else "#57606a"}"/>')
        parts.append(f'<text x="{x(power)}" y="{bottom + 18}" text-anchor="middle">{10**power:g}×</text>')
    for index, (result, gain) in enumerate(bars):
        top = 44 + LINE * index
        left, right = sorted([x(0), x(math.log10(gain))])
        parts += [
            f'<text x="12" y="{top + 14}">{escape(result.title)}</text>',
            f'<text x="12" y="{top + 28}" font-size="11" fill="#57606a">versus {escape(result.sides[1].name)}</text>',
            f'<path d="M{left} {top + 17}H{right}" stroke-width="18" stroke="{BETTER if gain >= 1 else WORSE}"/>',
            f'<text x="{right + 6}" y="{top + 22}">{show(gain, "")}×</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def load(folder: Path) -> Results:
    file = folder / "bench.json"
    rows = json.loads(file.read_text())["rows"] if file.exists() else {}
    return {
        name: [Result(**{**result, "sides": [Summary(**side) for side in result["sides"]]}) for result in row]
        for name, row in rows.items()
    }


def save(folder: Path, results: Results) -> None:
    """Rows that were not run this time keep their last results."""
    merged = load(folder) | results
    rows = {name: [asdict(result) for result in merged[name]] for name in in_order(merged)}
    folder.mkdir(parents=True, exist_ok=True)
    document = {"machine": machine(), "date": time.strftime("%Y-%m-%d"), "rows": rows}
    (folder / "bench.json").write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    (folder / "bench.md").write_text(markdown(merged))
    (folder / "bench.svg").write_text(chart(merged))
