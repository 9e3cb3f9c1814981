"""Patches types written in C, which refuse `setattr`, while they stay the same types.

Replacing `torch.device` or `torch.Generator` by a look-alike would break `type(x) is ...` all over torch.
"""

from __future__ import annotations

import ctypes
import functools
import gc
from collections.abc import Callable
from typing import Any

from . import names
from .patches import Patches

# Objects of these classes may outlive the patch, and C does not hold a reference for us.
_keep_alive: list[object] = []
# The words of a type object, counted from its header, from tp_repr to tp_richcompare.
_METHOD_SLOTS = range(9, 24)
# The word tp_as_sequence, and the public number of its fourth slot.
_AS_SEQUENCE, _SEQUENCE_ITEM = 11, 44
_OWN_SLOT, _COMPARISONS = ("__str__", "__repr__", "__hash__"), ("__eq__", "__ne__")


def patch_call(patches: Patches, cls: type, construct: Callable[..., Any]) -> None:
    """Makes `cls(...)` call `construct(real_constructor, *args, **kwargs)`, by giving `cls` a new metaclass."""
    metaclass: Any = type(cls)
    slot = ctypes.c_void_p.from_address(id(cls) + object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p))
    if slot.value != id(metaclass):
        raise RuntimeError("this interpreter's objects have an unknown layout")
    real = metaclass.__call__.__get__(cls)

    def __call__(called: type, *args: Any, **kwargs: Any) -> Any:
        return construct(real, *args, **kwargs) if called is cls else metaclass.__call__(called, *args, **kwargs)

    # A metaclass's own `__module__` and `__doc__` would hide those of a type written in C.
    namespace = {"__call__": __call__, "__module__": vars(type)["__module__"], "__doc__": vars(type)["__doc__"]}
    intercepting = type(metaclass)(metaclass.__name__, (metaclass,), namespace)
    _keep_alive.append(intercepting)

    def restore() -> None:
        if slot.value == id(intercepting):
            slot.value = id(metaclass)

    patches.on_undo(restore)
    patches.record(cls, "()", None, intercepting)
    slot.value = id(intercepting)


def patch_getter(patches: Patches, cls: type, name: str, make: Callable[[Any], Callable[[Any], Any]]) -> None:
    """Replaces a read-only attribute of `cls`. `make` gets the function that reads the real value."""
    _set(patches, cls, name, property(make(vars(cls)[name].__get__)))


def patch_methods(patches: Patches, cls: type, **methods: Callable[..., Any]) -> None:
    """Gives `cls` these methods. Special ones, which C reaches through slots, may be comparisons or `_OWN_SLOT`."""
    # The slots that differ between these two hold the C functions that look a method up by its name.
    slotted = {name: method for name, method in methods.items() if name in _OWN_SLOT or name in _COMPARISONS}
    plain, special = (type("probe", (), {"__hash__": object.__hash__, **namespace}) for namespace in ({}, slotted))
    numbers = [
        number
        for number in _METHOD_SLOTS
        if _word(plain, number).value == _word(object, number).value != _word(special, number).value
    ]
    if len(numbers) != len({name if name in _OWN_SLOT else "comparison" for name in slotted}):
        raise RuntimeError("this interpreter's types have an unknown layout")
    for name, method in methods.items():
        _set(patches, cls, name, method)
    for number in numbers:
        slot = _word(cls, number)
        patches.on_undo(functools.partial(setattr, slot, "value", slot.value))
        slot.value = _word(special, number).value


def clear_sequence_item(cls: type) -> None:
    """Keeps C from taking objects of `cls` for sequences, as it does once `__getitem__` is written in Python."""
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
    slot = ctypes.c_void_p.from_address((_word(cls, _AS_SEQUENCE).value or 0) + 3 * ctypes.sizeof(ctypes.c_void_p))
    if slot.value != get_slot(cls, _SEQUENCE_ITEM):
        raise RuntimeError("this interpreter's types have an unknown layout")
    slot.value = None


def _word(cls: type, number: int) -> ctypes.c_void_p:
    return ctypes.c_void_p.from_address(id(cls) + object.__basicsize__ + number * ctypes.sizeof(ctypes.c_void_p))


def _set(patches: Patches, cls: type, name: str, value: object) -> None:
    (namespace,) = gc.get_referents(vars(cls))
    original = namespace.get(name)

    def assign(attribute: object) -> None:
        _keep_alive.append(attribute)
        if attribute is None:
            namespace.pop(name, None)
        else:
            namespace[name] = attribute
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))

    names.rename(value, cls, name)
    patches.on_undo(lambda: assign(original))
    patches.record(cls, name, None, value)
    assign(value)
