"""What a call does, told from the object that is called. The name under which the program holds it plays no part."""

from __future__ import annotations

import io
import os
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from . import frames, values
from .scope import UNKNOWN
from .values import GAP, Device, Each

# What a call may be. A chore has an effect, but is no part of a computation: a move, a cast or bookkeeping.
PURE, SHOWS, CHORE, EXITS, ASSERTS, SUPPRESSES, SKIPS, PYTHON, OPAQUE = range(9)


class Raised(NamedTuple):
    """An exception object. `status` is the truth of an exit status."""

    error: type[BaseException]
    status: object = True


class Suppressing(NamedTuple):
    """A context manager that stops these exceptions."""

    errors: tuple[Any, ...]


class Constant(NamedTuple):
    """A method that returns `result`."""

    result: object


OUTPUT: Any = object()
"""What a function of a logging package returns, such as a logger. Its methods show things too."""

_BY_NAME = {
    **dict.fromkeys(("sys.exit", "posix._exit", "nt._exit", "_sitebuiltins.Quitter.__call__"), EXITS),
    **dict.fromkeys(("posix.abort", "nt.abort"), EXITS),
    **dict.fromkeys(("builtins.print", "builtins.input", "time.sleep", "json.dump", "_warnings.warn"), SHOWS),
    **dict.fromkeys(("click.utils.echo", "click.termui.secho", "IPython.core.display_functions.display"), SHOWS),
    **{f"tqdm.std.tqdm.{name}": SHOWS for name in ("write", "set_description", "set_postfix", "set_postfix_str")},
    **{f"argparse.ArgumentParser.{name}": SHOWS for name in ("print_usage", "print_help", "_print_message")},
    **dict.fromkeys(("torch._assert", "torch._check", "unittest.case.TestCase.assertEqual"), ASSERTS),
    **{f"unittest.case.TestCase.assertRaises{ending}": SUPPRESSES for ending in ("", "Regex")},
    **dict.fromkeys(("contextlib.suppress", "_pytest.python_api.raises", "_pytest.raises.raises"), SUPPRESSES),
    **dict.fromkeys(("unittest.case.skipIf", "unittest.case.skipUnless"), SKIPS),
    **dict.fromkeys(("posixpath.join", "ntpath.join", "time.time", "time.perf_counter", "gettext.gettext"), PURE),
}
SHOWING_PACKAGES = frozenset("logging loguru warnings pprint traceback rich termcolor structlog icecream".split())
_PURE_BUILTINS = frozenset(
    "abs all any bool dict enumerate float format frozenset getattr hasattr id int isinstance issubclass iter len list "
    "max min next range repr reversed round set sorted str sum super tuple type zip".split()
)
# forcecpu serves these on the CPU.
_RUNTIME = tuple(
    f"{name}."
    for name in "torch.cuda torch.accelerator torch.amp torch.backends paddle.device paddle.amp paddle.cuda".split()
)
# The frameworks' own words, for functions of theirs and for methods of an object that cannot be told.
TENSOR_CHORES = frozenset(
    "cpu cuda to type type_as pin_memory detach numpy clone contiguous copy_ float double half bfloat16 long int "
    "astype item tolist get_device size dim numel element_size is_contiguous record_stream Generator manual_seed "
    "zeros zeros_like new_zeros empty empty_like new_empty".split()
)
CONTAINER_CHORES = frozenset("append add extend insert update remove discard pop setdefault clear".split())
_TEXT_METHODS = frozenset("startswith endswith lower upper strip replace split rsplit partition count find".split())
PURE_METHODS = _TEXT_METHODS | {"get", "format", "join"}
_SKIPS = (("unittest.case", "SkipTest"), ("_pytest.outcomes", "Skipped"), ("_pytest.outcomes", "XFailed"))


def is_stable(found: object) -> bool:
    """Whether a global that holds this can be taken to go on holding it."""
    return issubclass(type(found), (types.ModuleType, type, types.FunctionType, types.BuiltinFunctionType)) or (
        _is_wrapper(found)
    )


def _is_wrapper(found: object) -> bool:
    return any(base.__name__ == "_FunctionWrapperBase" for base in type(found).__mro__)


def unbind(callee: Any) -> tuple[Any, Any]:
    """The function that a call runs, and the object that it gets as `self`, or UNKNOWN."""
    if type(callee) is types.MethodType:
        return callee.__func__, callee.__self__
    if not is_stable(callee) and type(method := values.attribute(callee, "__call__")) is types.MethodType:
        return method.__func__, callee
    return callee, UNKNOWN


def receiver(callee: Any) -> Any:
    return unbind(callee)[1]


def fingerprint(callee: Any) -> object:
    """Equal for callees that do the same."""
    kind = type(callee)
    if kind is types.BuiltinFunctionType:
        return callee.__qualname__
    function = callee.__func__ if kind is types.MethodType else callee
    if type(function) is types.FunctionType:
        return id(function.__code__)
    return id(callee if is_stable(callee) else kind)


def outer_variable(callee: Any, name: str) -> Any:
    """A global, a built-in or a variable of an enclosing function, as the callee sees it."""
    function = unbind(callee)[0]
    if type(function) is not types.FunctionType:
        return UNKNOWN
    if name in function.__code__.co_freevars:
        try:
            return (function.__closure__ or ())[function.__code__.co_freevars.index(name)].cell_contents
        except ValueError:
            return UNKNOWN
    return dict.get(function.__globals__, name, vars(sys.modules["builtins"]).get(name, UNKNOWN))


def name_of(callee: Any) -> str:
    """Where the callee was defined, as in "sys.exit". Empty if that cannot be told."""
    function = unbind(callee)[0]
    while _is_wrapper(function):
        function = function.__wrapped__
    if type(function) is types.BuiltinFunctionType:
        return f"{function.__module__ or ''}.{function.__qualname__}"
    if type(function) is types.FunctionType or issubclass(type(function), type):
        return f"{function.__module__}.{function.__qualname__}"
    return ""


def classify(callee: Any) -> int:
    if type(callee) is Constant or is_exception(callee):
        return PURE
    name, (function, owner) = name_of(callee), unbind(callee)
    package, last = name.partition(".")[0], name.rpartition(".")[2]
    if name in _BY_NAME:
        return _BY_NAME[name]
    if callee is OUTPUT or package in SHOWING_PACKAGES or name.startswith("absl.logging."):
        return SHOWS
    if name in _FUNCTIONS or (package == "builtins" and last in _PURE_BUILTINS) or owner is os.environ:
        return PURE
    if type(callee) is types.BuiltinFunctionType and not package:
        owner = callee.__self__
        if issubclass(type(owner), (str, dict, list, set, tuple)):
            return CHORE if last in CONTAINER_CHORES else PURE
    if issubclass(type(owner), io.TextIOBase):
        return SHOWS
    is_frameworks = frames.is_ours_or_framework(name) or not package
    if name.startswith(_RUNTIME) or (is_frameworks and last in TENSOR_CHORES):
        return CHORE
    return PYTHON if type(function) is types.FunctionType and not is_frameworks else OPAQUE


def is_opaque_method(callee: Any) -> bool:
    """Whether it is a method of a framework's class, or of one written in C."""
    is_bound = type(callee) in (types.MethodType, types.BuiltinMethodType) and not is_stable(callee.__self__)
    return is_bound and callee.__self__ is not None and classify(callee) == OPAQUE


def is_implementation(found: Any) -> bool:
    """Whether it is a module, a class or a function that computes, such as one back end among several."""
    if issubclass(type(found), types.ModuleType):
        return not f"{values.attribute(found, '__name__')}.".startswith(_RUNTIME)
    return is_stable(found) and classify(found) in (PYTHON, OPAQUE)


def is_exception(found: Any) -> bool:
    return issubclass(type(found), type) and issubclass(found, BaseException)


def exceptions(found: Any) -> tuple[type[BaseException], ...] | None:
    """The classes that an except clause names, or None if they cannot be told."""
    classes = found if type(found) is tuple else (found,)
    return classes if all(map(is_exception, classes)) else None


def raised(found: Any) -> Raised | None:
    """What a raise statement raises, or None if that cannot be told."""
    if is_exception(found):
        return Raised(found, not issubclass(found, SystemExit))
    return found if type(found) is Raised else Raised(type(found)) if is_exception(type(found)) else None


def is_skip(error: type[BaseException]) -> bool:
    return any(vars(sys.modules[module]).get(name) in error.__mro__ for module, name in _SKIPS if module in sys.modules)


def result(callee: Any, *given: Any) -> Any:
    """What a call returns, for a callee that is PURE. UNKNOWN for any other."""
    if type(callee) is Constant:
        return callee.result
    if is_exception(callee):
        return Raised(callee, exit_status(*given[:1]) if issubclass(callee, SystemExit) else True)
    name = name_of(callee)
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](*given[:3]) if given else UNKNOWN
    method = name.rpartition(".")[2]
    owner = callee.__self__ if type(callee) in (types.BuiltinFunctionType, types.MethodType) else None
    is_plain = all(values.is_plain(each) for each in given)
    if type(owner) is str and method in ("format", "join"):
        return GAP.join((owner, *map(values.text, given)))
    if type(owner) is str and method in _TEXT_METHODS and is_plain:
        return values.attempt(getattr(str, method), owner, *given)
    if method == "get" and given and values.is_plain(given[0]):
        if owner is os.environ:
            return _getenv(*given[:2])
        if type(callee) is types.BuiltinFunctionType and issubclass(type(owner), dict):
            return callee(*given[:2])
    return UNKNOWN


def exit_status(status: Any = None) -> object:
    return values.truth(status)


def _getenv(name: Any, default: Any = None, *_: Any) -> Any:
    return os.environ.get(name, default) if type(name) is str else UNKNOWN


def _of_items(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda items, *_: function(known) if type(known := values.summary(items)) in (tuple, Each) else UNKNOWN


def _total(items: Any) -> Any:
    """Enough to tell none from some."""
    return values.some(items) if type(items) is Each else UNKNOWN


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "builtins.bool": lambda value, *_: values.truth(value),
    "builtins.int": lambda *given: values.attempt(int, *given) if all(map(values.is_plain, given)) else UNKNOWN,
    "builtins.len": lambda sized, *_: len(sized) if type(sized) in (tuple, list, dict, set) else UNKNOWN,
    "builtins.getattr": lambda owner, name=None, *_: values.attribute(owner, name) if type(name) is str else UNKNOWN,
    **dict.fromkeys(("builtins.str", "builtins.format"), lambda value, *_: values.text(value)),
    **dict.fromkeys(("builtins.repr", "json.dumps"), lambda value, *_: GAP + values.text(value)),
    **{f"builtins.{name}": _of_items(lambda items: items) for name in ("list", "tuple")},
    **{f"builtins.{name}": lambda items, *_: items if type(items) is Each else UNKNOWN for name in ("set", "sorted")},
    "builtins.next": lambda items, *_: items.item if type(items) is Each else UNKNOWN,
    "builtins.any": _of_items(values.some),
    "builtins.all": _of_items(values.every),
    "builtins.sum": _of_items(_total),
    "os.getenv": _getenv,
    "torch.device": lambda name, *_: (
        Device(name.partition(":")[0]) if type(name) is str and name[:1] != GAP else UNKNOWN
    ),
}
