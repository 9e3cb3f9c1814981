"""Gives a constructor's GPU switch the CPU's value, with no rule written, once the program has said CPU."""

from __future__ import annotations

import operator
import sys
import weakref
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from ..accounting import policy
from ..introspection import frames
from ..patching import names, proxy
from . import enclosing, scope
from .arguments import CPU
from .classes import CONSTRUCTORS, TAKES_ANY_KEYWORD, fields_of, layers_of, parameters_of
from .switches import Switch, field_switches, parameter_switches, verdict

if TYPE_CHECKING:
    from ..patching.patches import Patches
    from . import Installation


class Constructors:
    """The wrappers of one activation. They are not `Patches`, which would keep each class alive."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._handles: weakref.WeakValueDictionary[int, _Constructor] = weakref.WeakValueDictionary()
        self._models: dict[type, _Wrapper] = {}
        patches = installation.patches
        patches.on_undo(self._unwrap)
        hide_from_lightning(patches)

    def watch(self, cls: type) -> None:
        for method in CONSTRUCTORS:
            original = vars(cls).get(method)
            if type(original) is _Constructor:
                if original._self_home[0] is cls:
                    continue
                # The class is a copy, as `slots=True` makes.
                original = original.__wrapped__
            layers = layers_of(original)
            if layers and (switches := parameter_switches(layers[-1])):
                enclosing.state.watched.add(layers[-1].__code__)
                self._wrap(cls, method, original, _Wrapper(cls, method, layers, switches, self._installation))
        if switches := field_switches(fields_of(cls)):
            self._watch_model(cls, switches)

    def _watch_model(self, cls: type, switches: list[Switch]) -> None:
        """pydantic's models share one constructor. Giving one its own would cut a later base's out of the MRO."""
        base = sys.modules["pydantic.main"].BaseModel
        original = vars(base)["__init__"]
        if not self._models:
            self._wrap(base, "__init__", original, self._build_model)
        self._models[cls] = _Wrapper(cls, "__init__", layers_of(original), switches, self._installation)

    def _build_model(self, wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        wrapper = self._models.get(type(instance))
        return wrapped(*args, **kwargs) if wrapper is None else wrapper(wrapped, instance, args, kwargs)

    def _wrap(self, cls: type, method: str, original: object, wrapper: object) -> None:
        handle = _Constructor(cls, method, original, wrapper, False)
        self._handles[id(handle)] = handle
        _assign(cls, method, handle)

    def _unwrap(self) -> None:
        for handle in list(self._handles.values()):
            handle._self_live.clear()
            cls, method = handle._self_home
            if vars(cls).get(method) is handle:
                _assign(cls, method, handle.__wrapped__)
            elif method in vars(cls):
                proxy.remove(cls, method, handle)


def hide_from_lightning(patches: Patches) -> None:
    """Lightning reads hyperparameters from the frames of a model's constructors, up to the first other frame."""

    def patch(module: Any) -> None:
        patches.around(module, "collect_init_args", _past_us, optional=True, stacks=True)

    for name in ("lightning.pytorch.utilities.parsing", "pytorch_lightning.utilities.parsing"):
        patches.on_import(name, patch)


def _past_us(original: Any) -> Any:
    def collect_init_args(frame: Any, *args: Any, **kwargs: Any) -> Any:
        while frames.owner(frame) == frames.OURS and frame.f_back is not None:
            frame = frame.f_back
        return original(frame, *args, **kwargs)

    return collect_init_args


def _assign(cls: type, method: str, value: object) -> None:
    """A metaclass in Python may refuse new attributes, and one in C, such as pybind11's, may not be bypassed."""
    setters = (vars(meta).get("__setattr__") for meta in type.mro(type(cls)))
    next(each for each in setters if type(each) is type(type.__setattr__))(cls, method, value)


class _Constructor(proxy._PatchedPythonMethod):
    _self_home: tuple[Any, str]

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Reached when cloudpickle or dill saves a class by value, which then gets its own function back."""
        return operator.getitem, ((self.__wrapped__,), 0)


class _Wrapper:
    def __init__(
        self, cls: type, method: str, layers: list[Any], switches: list[Switch], installation: Installation
    ) -> None:
        self._cls, self._method, self._function = cls, method, layers[-1]
        self._switches, self._installation = switches, installation
        self._settable = {each for each in switches if each.on_cpu is not None and _passes(layers[:-1], each.name)}

    def __call__(self, wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # To `__new__`, the class is an ordinary first argument.
        skip = int(instance is None)
        built = next(iter(args), None) if skip else instance
        passed, left = self._read(built, args[skip:], kwargs)
        says = verdict(passed)
        if says is None and not left:
            return wrapped(*args, **kwargs)
        name = self._name(built if self._method == "__new__" else type(built))
        told = enclosing.current()
        unwatched = enclosing.on_the_stack() if says is None and told is None else None
        if says == CPU:
            told = enclosing.Told(name, frames.call_site(), self._cls)
            if names.lookup(type(built), self._method) is not vars(self._cls).get(self._method):
                enclosing.remember(built, told)
        told = told or unwatched
        is_due = bool(left) and says in (None, CPU) and (told is not None or self._is_cpu_wanted())
        on_cpu = is_due or says == CPU
        for_cpu = (*left, *(switch for switch, value in passed.items() if switch.says(value) == CPU))
        if on_cpu and told is not None and told.speaks and any(switch.follows for switch in for_cpu):
            self._installation.on_cpu_flag()
        with nullcontext() if unwatched is None else policy.inside(unwatched.name):
            if is_due and self._request(name, left[0], built):
                args, kwargs = self._changed(args, kwargs, left, skip)
            is_new = on_cpu and not scope.is_named(built)
            facts = {scope.DECIDED: not on_cpu}
            with scope.constructor(name if is_new else None, facts, built), enclosing.told_cpu(told):
                return wrapped(*args, **kwargs)

    def _is_cpu_wanted(self) -> bool:
        return self._installation.said_cpu or policy.in_sub_model()

    def _read(
        self, built: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[Switch, Any], list[Switch]]:
        """The values that were passed, and the switches that were left at a GPU default which we can change."""
        passed, left = {}, []
        for switch in self._switches:
            if scope.is_ruled(built, switch.name):
                continue
            if switch.name in kwargs:
                passed[switch] = kwargs[switch.name]
            elif switch.position is not None and switch.position < len(args):
                passed[switch] = args[switch.position]
            elif switch in self._settable:
                left.append(switch)
        return passed, left

    def _name(self, called: Any) -> str:
        """A subclass goes by its own name where it inherits this constructor."""
        inherits = isinstance(called, type) and names.lookup(called, self._method) is vars(self._cls).get(self._method)
        return enclosing.name_of(called if inherits else self._cls)

    def _request(self, name: str, switch: Switch, built: object) -> bool:
        has_init = self._method == "__new__" and type(names.lookup(self._cls, "__init__")) is _Constructor
        # A call is logged once: by its rule, or else by `__init__`.
        if has_init or scope.has_rule(built):
            return policy.on_cpu() or policy.in_sub_model()
        framework = scope.framework_in_use()
        asked = switch.default if type(switch.default) is str else "gpu" if framework == "paddle" else "cuda"
        return policy.request("constructor", framework, name, asked, explicit=False)

    def _changed(self, args: tuple[Any, ...], kwargs: dict[str, Any], left: list[Switch], skip: int) -> tuple[Any, Any]:
        code, defaults = self._function.__code__, self._function.__defaults__ or ()
        listed, kwargs = list(args[skip:]), dict(kwargs)
        for switch in left:
            if switch.position is None or switch.position + 1 >= code.co_posonlyargcount:
                kwargs[switch.name] = switch.on_cpu
            elif (first := len(listed) + 1 - (code.co_argcount - len(defaults))) >= 0:
                listed += [*defaults[first : first + switch.position - len(listed)], switch.on_cpu]
        return (*args[:skip], *listed), kwargs


def _passes(decorators: list[Any], name: str) -> bool:
    """Whether a keyword gets through these. One that spells the name out may be supplying it."""
    for code in (each.__code__ for each in decorators):
        spelled = any(name in (each if type(each) is tuple else (each,)) for each in code.co_consts)
        if name not in parameters_of(code) and (spelled or not code.co_flags & TAKES_ANY_KEYWORD):
            return False
    return True
