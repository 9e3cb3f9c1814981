"""Notices each class whose constructor may have a GPU switch. Only this file runs at start-up."""

from __future__ import annotations

import builtins
import sys

from ..isolation import STANDARD_PREFIXES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import CodeType
    from typing import Any

    from ..patching.patches import Patches

# A code object's flags. A class's body has none of them.
_IS_FUNCTION, TAKES_ANY_NUMBER, TAKES_ANY_KEYWORD = 0x01, 0x04, 0x08
# It has a wrapper of its own round ours.
_DEFINITIONS = f"{__package__}.definitions"
CONSTRUCTORS = ("__init__", "__new__")
_FUNCTION, _CODE = type(lambda: None), type((lambda: None).__code__)
# A framework's own devices are redirected where they are used.
_PASSED_OVER = frozenset(("torch", "paddle", "forcecpu", "wrapt", "builtins"))
_MOST_SCANNED, _MOST_DECORATORS = 256, 20
# Goes round a metaclass's `__getattribute__`, which may import a back end or warn.
_namespace_of = type.__dict__["__dict__"].__get__


def install(patches: Patches, found: Callable[[type], None]) -> None:
    """Calls `found(cls)` as each is defined, and now for those that exist."""
    live = [True]

    def consider(cls: Any) -> Any:
        if live and isinstance(cls, type) and _may_have_switch(cls):
            found(cls)
        return cls

    def finishing(original: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: consider(original(*args, **kwargs))

    def watch_models(module: Any) -> None:
        meta, original = module.ModelMetaclass, module.ModelMetaclass.__init__
        patches.set(meta, "__init__", lambda cls, *args, **kwargs: original(consider(cls), *args, **kwargs))

    patches.on_undo(live.clear)
    patches.set(builtins, "__build_class__", _ClassBuilder(builtins.__build_class__, finishing))
    # These make a constructor out of a class's fields. The script may have a `dataclasses.py` of its own.
    quiet = {"optional": True, "rebind": False}
    patches.on_import("dataclasses", lambda module: patches.around(module, "_process_class", finishing, **quiet))
    patches.on_import("attr._make", lambda module: patches.around(module._ClassBuilder, "build_class", finishing))
    patches.on_import("pydantic._internal._model_construction", watch_models)
    for cls in _every_class():
        consider(cls)


class _ClassBuilder:
    """Stands in for `__build_class__`, without being on the stack while an ordinary class is built.

    Metaclasses such as pydantic's read their caller's frame, and tracebacks would show ours. So `__call__` is a
    property, which looks at the class statement that is running and returns the function to call.
    """

    def __init__(self, original: Any, finishing: Callable[[Any], Any]) -> None:
        self.__wrapped__, self.__name__, self._watching = original, "__build_class__", finishing(original)
        self._scanned: dict[int, tuple[CodeType, list[tuple[int, bool]] | None]] = {}

    @property
    def __call__(self) -> Any:
        frame = sys._getframe(1)
        code = frame.f_code
        known = self._scanned.get(id(code))
        if known is None:
            if len(self._scanned) >= _MOST_SCANNED:
                self._scanned.clear()
            known = self._scanned[id(code)] = (code, _bodies_in(code, frame.f_globals.get("__name__")))
        if known[1] is not None:
            line = frame.f_lineno
            if next((wanted for start, wanted in known[1] if start <= line), True):
                return self._watching
        return self.__wrapped__

    def __reduce__(self) -> tuple[Any, ...]:
        from ..pickling import module

        return getattr, (module("builtins"), "__build_class__")


def _bodies_in(code: CodeType, module: object) -> list[tuple[int, bool]] | None:
    """Each class's first line, last first, and whether it may have a switch. None if no class may."""
    if module != _DEFINITIONS and _is_passed_over(module, code.co_filename):
        return None
    blocks = [each for each in code.co_consts if type(each) is _CODE and not each.co_flags & _IS_FUNCTION]
    # Without a class statement, this is another patcher's wrapper, which may be building anything.
    if blocks and not any(map(_defines_switch, blocks)):
        return None
    return sorted(((block.co_firstlineno, _defines_switch(block)) for block in blocks), reverse=True)


def _defines_switch(body: CodeType) -> bool:
    if "__init__" not in body.co_names and "__new__" not in body.co_names:
        return False
    return any(type(each) is _CODE and each.co_name in CONSTRUCTORS and _names_switch(each) for each in body.co_consts)


def _names_switch(code: CodeType) -> bool:
    return _mentions_device(parameters_of(code)) or _mentions_device(keywords_of(code))


def _mentions_device(names: Iterable[str]) -> bool:
    text = " ".join(("", *names, "")).lower()
    return any(map(text.__contains__, ("gpu", "cuda", "cpu", "device", " accelerator ", " place ", "map_loc")))


def parameters_of(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def keywords_of(code: CodeType) -> list[str]:
    """The names that a function may look up in its `**kwargs`."""
    constants = code.co_consts if code.co_flags & TAKES_ANY_KEYWORD else ()
    return [each for each in constants if type(each) is str and each.isidentifier()]


def layers_of(function: Any) -> list[Any]:
    """A method's decorators, outermost first, and then its own function. Empty if that is not written in Python."""
    layers: list[Any] = []
    for _ in range(_MOST_DECORATORS):
        if not isinstance(function, (_FUNCTION, staticmethod, classmethod)):
            break
        # These and wrapt's proxies pass everything on.
        if type(function) is not _FUNCTION:
            function = getattr(function, "__wrapped__", None) or getattr(function, "__func__", None)
            continue
        layers.append(function)
        inner = getattr(function, "__wrapped__", None)
        if inner is None and function.__code__.co_name not in CONSTRUCTORS:
            inner = next((cell.cell_contents for cell in function.__closure__ or () if _is_constructor(cell)), None)
        if inner is None:
            return layers
        function = inner
    return []


def _is_constructor(cell: Any) -> bool:
    try:
        return type(cell.cell_contents) is _FUNCTION and cell.cell_contents.__name__ in CONSTRUCTORS
    except ValueError:  # an empty cell
        return False


def _may_have_switch(cls: type) -> bool:
    namespace = _namespace_of(cls)
    module = namespace.get("__module__", "builtins")
    if _is_passed_over(module, ""):
        return False
    for method in CONSTRUCTORS:
        for function in layers_of(namespace[method])[-1:] if method in namespace else ():
            if not _is_passed_over(module, function.__code__.co_filename) and _names_switch(function.__code__):
                return True
    return any(fields := fields_of(cls)) and _mentions_device(fields)


def fields_of(cls: type) -> dict[str, Any]:
    """Those of a pydantic model, whose constructor takes them all as `**data`."""
    namespace = _namespace_of(cls)
    is_model = "__pydantic_custom_init__" in namespace
    return (namespace.get("__pydantic_fields__") or namespace.get("model_fields") or {}) if is_model else {}


def _is_passed_over(module: object, file: str) -> bool:
    if type(module) is str and module.partition(".")[0] in _PASSED_OVER:
        return True
    return file.startswith(STANDARD_PREFIXES) and "-packages" not in file


def _every_class() -> Iterable[type]:
    seen: dict[int, type] = {}
    waiting: list[type] = [object]
    cls: type
    while waiting:
        for cls in type.__subclasses__(waiting.pop()):
            if id(cls) not in seen:
                seen[id(cls)] = cls
                waiting.append(cls)
    return seen.values()
