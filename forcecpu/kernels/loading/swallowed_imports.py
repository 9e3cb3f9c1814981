"""Serves an extension whose failed import is swallowed with no fallback, which would end in a NameError.

The import still fails, so the handler runs as it did. Only the name that the import would have bound is filled in.
"""

from __future__ import annotations

import itertools
from types import FrameType, ModuleType
from typing import Any

from ...introspection import instructions
from ...patching.patches import Patches
from ..catalogue import Family
from . import fallbacks, modules

_PARTS_OF_AN_IMPORT = ("IMPORT_FROM", "STORE_NAME", "SWAP", "ROT_TWO", "POP_TOP")
_BINDINGS = ("IMPORT_NAME", "STORE_NAME", "STORE_GLOBAL")


def stranded_name(importer: FrameType, module: str) -> str | None:
    """The global that the import in progress would bind, if it is unbound and functions only take its attributes."""
    name = _bound_name(importer, module.rpartition(".")[2])
    if name is None or name in importer.f_globals or importer.f_locals is not importer.f_globals:
        return None
    uses = [
        (step.opname, following)
        for code in instructions.nested(importer.f_code)
        for steps in [instructions.of(code)]
        for step, following in zip(steps, steps[1:])
        if step.argval == name and (step.opname.endswith(("_GLOBAL", "_NAME")) or step.opname == "LOAD_CONST")
    ]
    # Another binding replaces ours. Any other use may be a way to ask whether the name exists.
    if any(use not in _BINDINGS and not _takes_a_kernel(following) for use, following in uses):
        return None
    return name if any(use == "LOAD_GLOBAL" for use, _ in uses) and not _is_named_outside(importer, name) else None


def bind(patches: Patches, importer: FrameType, name: str, module: str, family: Family) -> None:
    namespace, stand_in = importer.f_globals, ModuleType(module)

    def on_first_use(attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(f"module {module!r} has no attribute {attribute!r}")
        if fallbacks.is_expected(NameError):
            raise NameError(f"name {name!r} is not defined")
        modules.fill(stand_in, family)
        return getattr(stand_in, attribute)

    def unbind() -> None:
        if namespace.get(name) is stand_in:
            del namespace[name]

    vars(stand_in)["__getattr__"] = on_first_use
    namespace[name] = stand_in
    patches.on_undo(unbind)


def _bound_name(importer: FrameType, last: str) -> str | None:
    steps = instructions.of(importer.f_code)
    current, *rest = (step for step in steps if step.offset >= importer.f_lasti)
    if current.opname != "IMPORT_NAME":
        return None
    statement = [current, *itertools.takewhile(lambda step: step.opname in _PARTS_OF_AN_IMPORT, rest)]
    stores = ((before, step) for before, step in zip(statement, statement[1:]) if step.opname == "STORE_NAME")
    return next((step.argval for before, step in stores if before.argval == last), None)


def _takes_a_kernel(step: instructions.Instruction) -> bool:
    return step.opname in ("LOAD_ATTR", "LOAD_METHOD") and not step.argval.startswith("_")


def _is_named_outside(importer: FrameType, name: str) -> bool:
    """The code that is importing the module may ask it for the name, with hasattr() or an import of its own."""
    callers = (frame.f_code for frame in fallbacks.program_frames() if frame is not importer)
    return any(
        name in code.co_names or any(type(constant) is str and constant == name for constant in code.co_consts)
        for caller in callers
        for code in instructions.nested(caller)
    )
