"""Tells PyInstaller what forcecpu needs in a frozen program. Importing the package here would switch it on.

The package and its dependencies go in as source files. It loads most of itself by name, runs loguru under names of
its own, and lends all of them to child Pythons, none of which works from PyInstaller's archive. As data they also
bring no framework along, where an analysis of their imports would.
"""

from __future__ import annotations

import ast
import contextlib
import os
import pkgutil
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PyInstaller.config import CONF

_DEPENDENCIES = ("wrapt", "loguru", "tomli", "colorama", "win32_setctime")
_STANDARD_FOLDER = os.path.dirname(os.__file__)
_STANDARD_FOLDERS = [_STANDARD_FOLDER, *(path for path in sys.path if Path(path).name in ("lib-dynload", "DLLs"))]
_STANDARD = {*sys.builtin_module_names, *(module.name for module in pkgutil.iter_modules(_STANDARD_FOLDERS))}

module_collection_mode = "py"
# Where it is not installed, PyInstaller would take setuptools' copy, and setuptools with it.
excludedimports = ["tomli"]


def hook(api: Any) -> None:
    needed = {"_forcecpu_gate"}
    for source, folder in _sources():
        api.add_datas([(str(source), str(folder))])
        needed.update(filter(_is_standard_module, _imported_by(source)))
    api.add_imports(*sorted(needed))
    table = Path(CONF["workpath"], "owners.txt")
    lines = (f"{owner} {name}\n" for name, owner in sorted(_owners(api.module_graph).items()))
    table.write_text("".join(lines), encoding="utf-8")
    api.add_datas([(str(table), "forcecpu")])


def _sources() -> Iterator[tuple[Path, Path]]:
    """Each file, and its folder in the bundle."""
    for spec in filter(None, map(find_spec, ("forcecpu", *_DEPENDENCIES))):
        package = Path(spec.origin or "").parent
        for source in sorted(package.rglob("*.py")):
            if Path(__file__).resolve().parent not in source.resolve().parents:
                yield source, source.parent.relative_to(package.parent)


def _imported_by(source: Path) -> Iterator[str]:
    """What may be a module's name, in an import statement or a call of `isolation.load`."""
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "load":
            yield from (str(each.value) for each in ast.walk(node) if isinstance(each, ast.Constant))


def _is_standard_module(name: str) -> bool:
    with contextlib.suppress(ImportError, ValueError):
        return name.partition(".")[0] in _STANDARD and find_spec(name) is not None
    return False


def _owners(graph: Any) -> dict[str, str]:
    """Whose each top-level name is, for introspection/bundle.py."""
    owners = {**dict.fromkeys(_STANDARD, "standard"), **dict.fromkeys(_DEPENDENCIES, "library")}
    for node in graph.iter_graph():
        file = str(node.filename or "")
        name = Path(file).stem if type(node).__name__ == "Script" else str(node.identifier).partition(".")[0]
        if "site-packages" in file or "dist-packages" in file:
            owners[name] = "library"
        elif os.path.isfile(file) and not file.startswith(tuple(folder + os.sep for folder in _STANDARD_FOLDERS)):
            owners[name] = "user"
    return owners
