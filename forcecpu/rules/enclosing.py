"""Whether a constructor around the call in progress was told to use the CPU."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any

from ..accounting import policy
from ..introspection import frames
from ..patching import names
from ..patching.patches import Patches
from ..state import State
from . import _current, scope
from .arguments import CPU
from .classes import TAKES_ANY_KEYWORD, TAKES_ANY_NUMBER, layers_of, parameters_of
from .switches import REQUIRED, Switch, defaults_of, kind_of, verdict


class Told:
    """A constructor, of `cls` if that is known, which `caller` told to use the CPU."""

    def __init__(self, name: str, caller: FrameType, cls: type | None = None) -> None:
        self.name = name
        outer = current()
        # A library, or a model on the GPU, that keeps one of its parts on the CPU does not speak for the program.
        self.speaks: bool = (outer is not None and outer.speaks) or (
            not scope.holds(scope.DECIDED) and (_is_users(cls) or _comes_from_user(caller))
        )


class _State(State):
    def __init__(self) -> None:
        self.watched: weakref.WeakSet[CodeType] = weakref.WeakSet()
        # By id: the objects whose base class was told, while a subclass's constructor goes on.
        self.objects: dict[int, tuple[Told, object]] = {}
        self.threads_follow = False


state = _State()
_told: ContextVar[Told | None] = ContextVar("forcecpu_told", default=None)


@contextmanager
def told_cpu(told: Told | None) -> Iterator[None]:
    if told is not None and not state.threads_follow:
        state.threads_follow = True
        for installation in _current:
            _follow_into_threads(installation.patches)
    token = _told.set(told)
    try:
        yield
    finally:
        _told.reset(token)


def name_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def remember(instance: object, told: Told) -> None:
    objects, key = state.objects, id(instance)
    with suppress(TypeError):  # It has no weak references.
        objects[key] = (told, weakref.ref(instance, lambda _: objects.pop(key, None)))


def current() -> Told | None:
    """The watched constructor that was told. It is in `inside` already."""
    return _told.get()


def on_the_stack() -> Told | None:
    """An unwatched constructor that was told, such as one with `device=None`, or with only `**kwargs`."""
    # A value that a rule has forced is not the program's word.
    frame: FrameType | None = None if scope.holds(scope.MOVED) else sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code.co_name in ("__init__", "__post_init__") and code.co_argcount and frames.owner(frame) >= frames.LIBRARY:
            is_told = code not in state.watched and _was_passed_cpu(frame)
            instance = frame.f_locals.get(code.co_varnames[0]) if is_told or state.objects else None
            if is_told and not scope.is_ruled(instance):
                return Told(name_of(type(instance)), frames.call_site(frame.f_back), type(instance))
            if known := state.objects.get(id(instance)):
                return known[0]
        frame = frame.f_back
    return None


def _was_passed_cpu(frame: FrameType) -> bool:
    """A frame does not tell a default from a value that was passed, so a value that equals the default says nothing."""
    code = frame.f_code
    parameters = parameters_of(code)
    switches = [name for name in parameters if kind_of(name)]
    takes_any = code.co_flags & TAKES_ANY_KEYWORD
    if not switches and not takes_any:
        return False
    variables = frame.f_locals
    rest = code.co_varnames[len(parameters) + bool(code.co_flags & TAKES_ANY_NUMBER)] if takes_any else ""
    values = dict(variables[rest]) if type(variables.get(rest)) is dict else {}
    defaults = _defaults_in(frame) if switches else {}
    values.update({name: variables.get(name) for name in switches if defaults is not None})
    passed = {
        Switch(name, kind, (defaults or {}).get(name, REQUIRED)): value
        for name, value in values.items()
        if (kind := kind_of(str(name)))
    }
    return verdict({each: value for each, value in passed.items() if each.says(value) != each.by_default}) == CPU


def _defaults_in(frame: FrameType) -> dict[str, Any] | None:
    """Those of the frame's function. None if it is neither a global nor a method."""
    code = frame.f_code
    first: Any = frame.f_locals.get(code.co_varnames[0])
    owners = (first if issubclass(type(first), type) else type(first)).__mro__
    for namespace in (frame.f_globals, *map(vars, owners)):
        layers = layers_of(namespace.get(code.co_name))
        if layers and layers[-1].__code__ is code:
            return defaults_of(layers[-1])
    return None


def _is_users(cls: type | None) -> bool:
    """A library such as Hydra builds the user's class from the user's values."""
    layers = layers_of(names.lookup(cls, "__init__")) if cls is not None else []
    file = layers[-1].__globals__.get("__file__") if layers else None
    return isinstance(file, str) and frames.owner_of_file(file) == frames.USER


def _comes_from_user(caller: FrameType) -> bool:
    """Whether the user's code made the call, or passed the CPU to the library function that did."""
    frame: FrameType | None = caller
    entry = None
    while frame is not None and frames.owner(frame) != frames.USER and frame.f_globals.get("__name__") != "__main__":
        entry = frame if frames.owner(frame) == frames.LIBRARY else entry
        frame = frame.f_back
    return entry is None or _was_passed_cpu(entry)


def _follow_into_threads(patches: Patches) -> None:
    """From now on, the work that such a constructor hands to a thread or a pool is inside it too."""
    patches.on_import("threading", lambda module: patches.around(module.Thread, "start", _starting, stacks=True))
    pool = "concurrent.futures.thread"
    patches.on_import(pool, lambda module: patches.around(module.ThreadPoolExecutor, "submit", _submitting))


def _within(told: Told, work: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        # Where threads inherit the context, it is there already.
        with nullcontext() if current() is told else policy.inside(told.name), told_cpu(told):
            return work(*args, **kwargs)

    return run


def _starting(original: Callable[..., None]) -> Callable[..., None]:
    def start(self: Any, *args: Any, **kwargs: Any) -> None:
        if (told := current()) is not None:
            work = _within(told, self.run)
            # Left on the thread, it would keep the thread's target alive.
            self.run = lambda: (vars(self).pop("run", None), work())
        original(self, *args, **kwargs)

    return start


def _submitting(original: Callable[..., Any]) -> Callable[..., Any]:
    def submit(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (told := current()) is None or not args:
            return original(self, *args, **kwargs)
        # The worker that this may start goes on to serve other callers.
        with told_cpu(None):
            return original(self, _within(told, args[0]), *args[1:], **kwargs)

    return submit
