"""Runs the chosen rows, prints their tables, and saves the results as JSON, Markdown and SVG.

The results are saved after each row, and rows that are not run keep those of an earlier run.
"""

import argparse
import importlib
import pkgutil
import sys
import time
import traceback
from contextlib import ExitStack

from bench import report, rows
from bench.runner import ROWS, Bench, Run
from harness import localhost
from harness.paths import ARTIFACTS


def measure(name: str, run: Run, results: report.Results) -> None:
    """A row that fails keeps what it had measured and checked by then, and nothing of an earlier run."""
    with ExitStack() as cleanup:
        bench = Bench(cleanup, run)
        try:
            ROWS[name](bench)
        finally:
            results[name] = bench.results
            if not run.quick:
                report.save(ARTIFACTS, results)


def main() -> int:
    localhost.install()
    for module in pkgutil.iter_modules(rows.__path__):
        importlib.import_module(f"{rows.__name__}.{module.name}")
    names = report.in_order(ROWS)
    parser = argparse.ArgumentParser("e2e/bin/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all of them")
    parser.add_argument("--skip", action="append", default=[], metavar="ROW", help="leave this row out")
    parser.add_argument("--quick", action="store_true", help="only show that the rows work, and save no results")
    parser.add_argument("--list", action="store_true", help="name the rows")
    parser.add_argument("--report", action="store_true", help="print the last result of every row")
    options = parser.parse_args()
    if unknown := [name for name in options.rows + options.skip if name not in ROWS]:
        parser.error(f"no such row: {', '.join(unknown)}. The rows are {', '.join(names)}")
    if options.list or options.report:
        print("\n".join(names) if options.list else report.markdown(report.load(ARTIFACTS)))
        return 0

    results: report.Results = {}
    failed = []
    with ExitStack() as cleanup:
        run = Run(cleanup, options.quick)
        for name in [name for name in options.rows or names if name not in options.skip]:
            print(f"==> Measuring {name}", file=sys.stderr)
            start = time.monotonic()
            try:
                measure(name, run, results)
            except Exception:
                traceback.print_exc()
                failed.append(name)
            print(f"    {name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    print(report.markdown(results))
    if not options.quick:
        print(f"Saved in {ARTIFACTS}/bench.json, bench.md and bench.svg")
    if failed:
        print(f"error: these rows failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


sys.exit(main())
