"""Reaches threads that are already running, for state that only a thread itself can change."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, repeat, takewhile
from typing import Any

_POINTER = ctypes.c_void_p
# C holds no reference to a callback.
_callbacks: dict[object, Any] = {}


class _ThreadState(ctypes.Structure):
    """The start of Python 3.8's PyThreadState. That version has no function to set another thread's hook."""

    _fields_ = (
        ("prev_next_interp_frame", _POINTER * 4),
        ("recursion_state_and_tracing", ctypes.c_int * 4),
        ("use_tracing", ctypes.c_int),
        ("c_profilefunc", _POINTER),
    )


def call_in_others(action: Callable[[], object]) -> None:
    """Has every other thread run `action` at its next call or return, through a profile hook that removes itself."""
    if len(sys._current_frames()) == 1:
        return
    caller = threading.get_ident()

    def hook(*event: object) -> int:
        sys.setprofile(getattr(threading, "_profile_hook", None))
        action()
        return 0

    if sys.version_info >= (3, 12):
        own = sys.getprofile()
        sys._setprofileallthreads(lambda *event: threading.get_ident() == caller or hook())  # type: ignore[attr-defined]
        sys.setprofile(own)
    else:
        signature = ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, _POINTER, ctypes.c_int, _POINTER)
        _set_profile_of_others(ctypes.cast(_callbacks.setdefault(action, signature(hook)), _POINTER))


def _set_profile_of_others(callback: object) -> None:
    def function(name: str, count: int) -> Any:
        return ctypes.PYFUNCTYPE(_POINTER, *[_POINTER] * count)((name, ctypes.pythonapi))

    is_old = sys.version_info < (3, 9)
    own, interpreter = function("PyThreadState_Get", 0)(), function("_" * is_old + "PyInterpreterState_Get", 0)()

    # Iterators written in C, so that no thread can run, and end, while we hold a pointer to its state.
    def others() -> Iterator[int]:
        first = map(function("PyInterpreterState_ThreadHead", 1), [interpreter])
        states = takewhile(bool, accumulate(chain(first, repeat(None)), function("PyThreadState_Next", 2)))
        return filter(own.__ne__, states)

    if is_old:
        for field, value in (("c_profilefunc", callback), ("use_tracing", 1)):
            list(map(setattr, map(_ThreadState.from_address, others()), repeat(field), repeat(value)))
    else:
        list(map(function("_PyEval_SetProfile", 3), others(), repeat(callback), repeat(None)))
