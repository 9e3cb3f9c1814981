"""Puts placeholders where a TORCH_LIBRARY block would put operators: under torch.ops, and in TorchScript's sight."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from ... import pickling
from ...accounting import errors
from ...patching.patches import Patches
from ..kernel import Kernel

_LIBRARY = re.compile(r"\bTORCH_LIBRARY(?:_FRAGMENT|_EXPAND)?\s*\(\s*(\w+)")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_DEFINITION = re.compile(r"""\.\s*def\s*\(\s*((?:"[^"]*"\s*)+)(?:,\s*(?:TORCH_FN\s*\()?\s*&?\s*([\w:]+))?""")
_NOISE = re.compile(r"\b(?:const|static|inline|extern)\b|\w+::|&")
_TYPES = {
    "void": "()",
    "int64_t": "int",
    "double": "float",
    "string": "str",
    "string_view": "str",
    "IntArrayRef": "int[]",
    "TensorList": "Tensor[]",
}


def declare(patches: Patches, extension: str, sources: Sequence[str]) -> None:
    sources = [_COMMENT.sub("", source) for source in sources]
    for source in sources:
        _, *blocks = _LIBRARY.split(source)
        for library, body in zip(blocks[::2], blocks[1::2]):
            library = extension if library == "TORCH_EXTENSION_NAME" else library
            for literals, function in _DEFINITION.findall(body):
                name, bracket, rest = "".join(literals.split('"')[1::2]).partition("(")
                signature = bracket + rest if bracket else _inferred(function.rpartition(":")[2], sources)
                _add(patches, library, name.strip().rpartition(":")[2].partition(".")[0], signature)


def _add(patches: Patches, library: str, name: str, signature: str | None) -> None:
    torch = sys.modules["torch"]
    namespace = getattr(torch.ops, library)
    if not name.isidentifier() or hasattr(namespace, name):
        return
    home = pickling.Call(attrgetter(f"ops.{library}"), pickling.module("torch"))
    kernel = Kernel(f"torch.ops.{library}", name, None, home=home)
    scriptable = getattr(getattr(torch.jit, "_builtins", None), "_get_builtin_table", None)

    def refuse(*args: Any) -> None:
        hint = "TorchScript needs its schema, which forcecpu could not read from the sources: call it from Python."
        raise errors.unsupported(f"The CUDA kernel torch.ops.{library}.{name}", hint)

    # The second compiles with any arguments, but is not handed them.
    for schema, function in ((signature, kernel), ("(...) -> Tensor", refuse)) if scriptable else ():
        if schema and _define(patches, torch, library, name, schema, function):
            table = scriptable()  # type: ignore[misc]
            patches.on_undo(lambda: table.pop(id(kernel), None))  # noqa: B023
            table[id(kernel)] = f"{library}::{name}"
            break
    patches.set(namespace, name, kernel)


def _define(patches: Patches, torch: Any, library: str, name: str, schema: str, function: Any) -> bool:
    try:
        fragment = torch.library.Library(library, "FRAGMENT")
        patches.on_undo(lambda: getattr(fragment, "_destroy", tuple)())
        # A schema inferred from C++ does not say which arguments are written to, so no call may be dropped.
        fragment.define(name + schema, "" if "!" in schema else "CONSERVATIVE")
        fragment.impl(name, function, "CompositeImplicitAutograd")
    except (AttributeError, RuntimeError, ValueError):
        return False
    return True


def _inferred(function: str, sources: Sequence[str]) -> str | None:
    """The schema that torch would infer from the C++ function's declaration."""
    declaration = re.compile(rf"([\w:]+(?:\s*<[^;(){{}}]*>)?)[\s&]+{function}\s*\(([^()]*)\)\s*[{{;]")
    matches = (match for source in sources for match in declaration.finditer(source) if match[1] != "return")
    found = next(matches, None) if function else None
    if found is None:
        return None
    result, parameters = (_NOISE.sub(" ", part) for part in found.groups())
    types = (
        _type(re.sub(r"(?<=[\w>])(\s+|(?<=>))\w+$", "", each.partition("=")[0].strip())) for each in _split(parameters)
    )
    return f"({', '.join(f'{each} _{index}' for index, each in enumerate(types))}) -> {_type(result)}"


def _type(cpp: str) -> str:
    outer, _, inner = (part.strip() for part in cpp.strip().partition("<"))
    parts = [_type(part) for part in _split(inner[:-1])]
    if outer in ("tuple", "pair"):
        return f"({', '.join(parts)})"
    return parts[0] + ("?" if outer == "optional" else "[]") if parts else _TYPES.get(outer, outer)


def _split(text: str) -> list[str]:
    """At the commas outside angle brackets."""
    parts = [""]
    for piece in text.split(","):
        is_open = parts[-1].count("<") > parts[-1].count(">")
        parts[-1:] = [f"{parts[-1]},{piece}"] if is_open else [parts[-1], piece]
    return [part for part in parts if part.strip()]
