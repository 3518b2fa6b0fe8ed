"""Prints agent/shell/web/widths.js. Run it in the sandbox image, whose C library gives the shell its widths."""

import ctypes
import itertools
import locale
import textwrap

locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
wcwidth = ctypes.CDLL(None).wcwidth
runs = [(width, list(codes)) for width, codes in itertools.groupby(range(0x110000), wcwidth)]

print("// The ranges of characters that take no cell, and two. e2e/tests/workbench/widths.py prints this file.")
for name, wanted in [("ZERO", 0), ("WIDE", 2)]:
    ranges = " ".join(f"[{codes[0]:#x},{codes[-1]:#x}]," for width, codes in runs if width == wanted)
    print(f"\nexport const {name} = [\n{textwrap.fill(ranges, 120, initial_indent='  ', subsequent_indent='  ')}\n];")
