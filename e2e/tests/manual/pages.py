"""Reads the code blocks of the manual's pages."""

import re

from harness import ROOT


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def block(page, language, holding):
    [found] = (text for text in blocks(page, language) if holding in text)
    return found


def replaced(text, old, new):
    assert old in text
    return text.replace(old, new)
