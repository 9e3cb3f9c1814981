"""Measures how deeply TOML or JSON is nested, before a parser spends its stack or quadratic memory on it."""

from __future__ import annotations

import re

# Each closing quote is optional, so that every match succeeds and nothing is read twice.
_TOKEN = re.compile(
    r'''"""(?:[^"\\]+|\\.|"(?!""))*"{0,5}|"(?:[^"\\\n]+|\\.)*"?'''
    r"""|'''(?:[^']+|'(?!''))*'{0,5}|'[^'\n]*'?"""
    r"|#[^\n]*|[][{}.,=\n]",
    re.DOTALL,
)


def line_past(text: str, limit: int) -> int | None:
    """The first line with more than `limit` open brackets, or with a dotted key of more than `limit` parts."""
    depth, parts = 0, 1
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == ".":
            parts += 1
        elif token[0] not in "\"'":
            depth, parts = max(0, depth + (token in "[{") - (token in "]}")), 1
        if depth > limit or parts > limit:
            return text.count("\n", 0, match.start()) + 1
    return None


def levels_in(value: object) -> int:
    """How many tables and lists deep a parsed value goes. Keys and brackets that are each within a limit multiply."""
    levels, level = 0, [value]
    while containers := [each for each in level if isinstance(each, (dict, list))]:
        levels += 1
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    return levels
