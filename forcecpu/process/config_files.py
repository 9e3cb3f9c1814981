"""Reads the top-level and `Global` settings of a config that the command line names. Nothing in the file is run."""

from __future__ import annotations

import os
import sys

from .. import isolation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

LARGEST = 1_000_000
DEEPEST = 100
_WORDS = (b"gpu", b"cuda", b"cpu", b"device", b"xpu", b"npu", b"mlu", b"mps")


def content_of(path: str) -> bytes:
    """Empty for a file that is left to the program, such as a pipe, which can be read only once."""
    try:
        if not os.path.isfile(path):
            return b""
        with open(path, "rb") as file:
            content = file.read(LARGEST + 1)
    except OSError:
        return b""
    return content if len(content) <= LARGEST else b""


def settings_in(path: str) -> dict[str, Any]:
    """Empty for a file that is broken or too large, or that this environment has no parser for."""
    content = content_of(path)
    # Most files need no parser. The zeros are those of UTF-16.
    letters = content.replace(b"\0", b"").lower()
    if not any(word in letters for word in _WORDS):
        return {}
    read = {"json": _json, "toml": _toml}.get(path.rpartition(".")[2].lower(), _yaml)
    try:
        top = _merged(read(content))
    except Exception:
        # Each parser has errors of its own, and reporting them is up to the program.
        return {}
    sections = [_merged(value) for key, value in top.items() if key.lower() == "global"]
    return {key: value for table in (top, *sections) for key, value in table.items()}


def _json(content: bytes) -> Any:
    json = isolation.load("json")
    return json.loads(_shallow(content.decode(json.detect_encoding(content))))


def _toml(content: bytes) -> Any:
    toml = isolation.load("tomllib" if sys.version_info >= (3, 11) else "tomli")
    return toml.loads(_shallow(content.decode("utf-8-sig")))


def _shallow(text: str) -> str:
    with isolation.View():
        from .nesting import line_past
    return text if line_past(text, DEEPEST) is None else ""


def _yaml(content: bytes) -> Any:
    """Only the parser's events are used, so no tag is ever constructed and no alias is expanded."""
    try:
        yaml = isolation.load("yaml")
    except ImportError:
        return _tree(isolation.load("ruamel.yaml").YAML(typ="safe").parse(content))
    return _tree(yaml.parse(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def _tree(events: Iterable[Any]) -> Any:
    """Dicts, lists and strings. None unless there is exactly one document, which is not nested too deeply."""
    anchors: dict[str, Any] = {}
    open_nodes: list[tuple[Any, list[Any]]] = [(None, [])]
    for event in events:
        kind = type(event).__name__
        if kind == "AliasEvent":
            open_nodes[-1][1].append(anchors[event.anchor])
        elif kind == "ScalarEvent":
            anchors[event.anchor] = event.value if _is_plain(event) else None
            open_nodes[-1][1].append(anchors[event.anchor])
        elif kind in ("MappingStartEvent", "SequenceStartEvent"):
            node = anchors[event.anchor] = {} if kind == "MappingStartEvent" else []
            open_nodes[-1][1].append(node if isinstance(node, dict) or _is_plain(event) else None)
            open_nodes.append((node, []))
            if len(open_nodes) > DEEPEST + 1:
                return None
        elif kind == "SequenceEndEvent":
            sequence, items = open_nodes.pop()
            sequence.extend(items)
        elif kind == "MappingEndEvent":
            mapping, items = open_nodes.pop()
            mapping.update((key, value) for key, value in zip(items[::2], items[1::2]) if isinstance(key, str))
    documents = open_nodes[0][1]
    return documents[0] if len(documents) == 1 else None


def _is_plain(event: Any) -> bool:
    """`!ENV USE_GPU`, `!!python/object/apply:f [cpu]` and the like get their value from the program."""
    return event.tag is None or event.tag.rpartition("yaml.org,2002:")[2].isalpha()


def _merged(table: Any) -> dict[str, Any]:
    """The table with what YAML's `<<` brings into it."""
    merged: dict[str, Any] = {}
    for source in _sources(table):
        for key, value in source.items():
            merged.setdefault(key, value)
    return merged


def _sources(table: Any) -> Iterator[dict[str, Any]]:
    waiting: list[Any] = [table] if isinstance(table, dict) else []
    seen = set()
    while waiting:
        node = waiting.pop()
        if id(node) not in seen:
            seen.add(id(node))
            if isinstance(node, dict):
                yield node
                waiting.append(node.get("<<"))
            elif isinstance(node, list):
                waiting += reversed(node)
