"""Reads the user's rules from TOML. The file is data: nothing in it is evaluated, and no target is imported."""

from __future__ import annotations

import codecs
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from ..accounting.text import printable, why_not_opened
from ..process import nesting
from ..settings import SettingsError
from .rule import DEEPEST, FixedAnswer, Rule

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LARGEST = 1_000_000

_SHAPE = 'a rule is a [[rule]] table with target = "package.module.Class" and force = { use_gpu = false }'
_ANSWER_SHAPE = 'an answer is an [[answer]] table with file = "models/net.py", line = 12 and value = "gpu" or "cpu"'
_ANSWERS = {"gpu": True, "yes": True, "true": True, "cpu": False, "no": False, "false": False}
_ANSWER_HEADER = re.compile(r"""\s*\[\[?\s*["']?answers?["']?\s*\]""")
_HEADER = re.compile(r"""\s*\[\[?\s*["']?rules?["']?\s*\]""")
_TARGET = re.compile(r"""\btarget["']?\s*=""")
_TOO_DEEP = f"this is nested too deeply: a rule's values may go {DEEPEST} levels down"


class _Refusal(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line = line
        self.cause = cause


def read(path: str) -> list[Rule]:
    """Raises SettingsError, with the file, the line and the cause."""
    try:
        with open(path, "rb") as file:
            content = file.read(LARGEST + 1)
    except OSError as error:
        raise SettingsError(printable(f"cannot read the rules file {path}: {why_not_opened(path, error)}")) from None
    try:
        return list(_rules_in(_decoded(content), path))
    except _Refusal as refusal:
        raise SettingsError(printable(f"{path}:{refusal.line}: {refusal.cause}")) from None


def _decoded(content: bytes) -> str:
    if len(content) > LARGEST:
        raise _Refusal(content.count(b"\n") + 1, "the rules file is too large: it passes 1 MB at this line")
    # Notepad's "Unicode", and what PowerShell's > writes.
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return re.sub("\r+\n|\r", "\n", content.decode(encoding))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _Refusal(line, "this is not UTF-8 text: save the rules file as UTF-8") from None


def _parsed(text: str) -> dict[str, Any]:
    # The parser's memory is quadratic in a key's parts. Three more levels are for `rule = [{force = {`.
    if deep := nesting.line_past(text, DEEPEST + 3):
        raise _Refusal(deep, _TOO_DEEP)
    try:
        return tomllib.loads(text)
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = int(place[1]) if place else text.rstrip().count("\n") + 1
        advice = _advice(text.split("\n")[line - 1])
        raise _Refusal(line, f"not valid TOML: {error}{advice}") from None


def _advice(line: str) -> str:
    if re.search(r"=\s*(True|False)\b", line):
        return "; true and false are lower case in TOML"
    if line.startswith("```"):
        return "; remove the ``` lines that were copied with the example"
    if re.search("[\xa0\u2018\u2019\u201c\u201d]", line):
        return "; the line has a non-breaking space or a curly quote, as text copied from a page often does"
    return ""


def _rules_in(text: str, path: str) -> Iterator[Rule]:
    document, lines = _parsed(text), text.split("\n")
    tables: list[Any] = []
    for key, value in document.items():
        if key in ("answer", "answers"):
            yield from _answers(value if isinstance(value, list) else [value], lines, path)
            continue
        if key not in ("rule", "rules") or not isinstance(value, (list, dict)):
            raise _Refusal(_line_of(key, lines, 0), f"unexpected {key[:80]!r}: {_SHAPE}")
        tables += value if isinstance(value, list) else [value]
    # tomllib keeps no positions, so they are looked up in the text.
    starts = [index for index, line in enumerate(lines) if _HEADER.match(line)]
    if len(starts) != len(tables):
        starts = [index for index, line in enumerate(lines) for _ in _TARGET.finditer(line.partition("#")[0])]
    if len(starts) != len(tables):
        starts = [_line_of("rule", lines, 0) - 1] * len(tables)
    for start, table in zip(starts, tables):
        rule = _rule(table, lines, start)
        rule.source = f"{path}:{start + 1}"
        yield rule


def _rule(table: Any, lines: list[str], start: int) -> Rule:
    if not isinstance(table, dict):
        raise _Refusal(_line_of("rule", lines, start), f"this rule is not a table: {_SHAPE}")
    for key in table:
        if key not in ("target", "force"):
            raise _Refusal(_line_of(key, lines, start), f"unknown key {key[:80]!r}: {_SHAPE}")
    if "target" not in table:
        raise _Refusal(start + 1, f"this rule has no target: {_SHAPE}")
    target, force = table["target"], table.get("force", {})
    key = "target"
    try:
        if not isinstance(target, str):
            raise SettingsError(f"target must be a string: {_SHAPE}")
        Rule(target)
        key = "force"
        if not isinstance(force, dict):
            raise SettingsError(f"force must be a table: {_SHAPE}")
        if nesting.levels_in(force) > DEEPEST:
            raise SettingsError(_TOO_DEEP)
        rule = Rule(target, force)
        for key, value in _leaves(force):
            if isinstance(value, str) and value.strip().lower() in ("true", "false"):
                # The string "false" is true to Python, and would switch the GPU on.
                raise SettingsError(f"{key[:80]} is the string {value!r}: write {value.strip().lower()} without quotes")
        return rule
    except SettingsError as error:
        raise _Refusal(_line_of(key, lines, start), str(error)) from None


def _answers(tables: list[Any], lines: list[str], path: str) -> Iterator[FixedAnswer]:
    starts = [index for index, line in enumerate(lines) if _ANSWER_HEADER.match(line)]
    if len(starts) != len(tables):
        starts = [_line_of("answer", lines, 0) - 1] * len(tables)
    for start, table in zip(starts, tables):
        if not isinstance(table, dict):
            raise _Refusal(start + 1, f"this answer is not a table: {_ANSWER_SHAPE}")
        for key in (*table, "file", "line", "value"):
            if fault := _fault_of_answer(key, table.get(key)):
                raise _Refusal(_line_of(key, lines, start) if key in table else start + 1, f"{fault}: {_ANSWER_SHAPE}")
        file, value = table["file"], table["value"]
        if file.startswith(("./", "../", ".\\", "..\\")):
            file = os.path.abspath(os.path.join(os.path.dirname(path), file))
        answer = FixedAnswer(os.path.normpath(file), table["line"], _ANSWERS[str(value).lower()])
        answer.source = f"{path}:{start + 1}"
        yield answer


def _fault_of_answer(key: str, value: object) -> str | None:
    if key not in ("file", "line", "value"):
        return f"unknown key {key[:80]!r}"
    if value is None:
        return f"this answer has no {key}"
    if key == "file":
        return None if isinstance(value, str) and value.strip() else "file must be a path"
    if key == "line":
        return None if type(value) is int and value > 0 else "line must be a whole number from 1 up, without quotes"
    is_known = isinstance(value, (str, bool)) and str(value).lower() in _ANSWERS
    return None if is_known else 'value must be "gpu", "cpu", "yes" or "no"'


def _leaves(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from _leaves(value) if isinstance(value, dict) else [(key, value)]


def _line_of(word: str, lines: list[str], start: int) -> int:
    pattern = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")
    found = (index for index in range(start, len(lines)) if pattern.search(lines[index].partition("#")[0]))
    return next(found, start) + 1
