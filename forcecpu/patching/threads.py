"""Reaches threads that are already running, for state that only a thread itself can change."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from itertools import accumulate, chain, repeat, takewhile
from typing import Any

_POINTER = ctypes.c_void_p
# C holds no reference to a callback.
_callbacks: dict[object, Any] = {}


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

    own, interpreter = function("PyThreadState_Get", 0)(), function("PyInterpreterState_Get", 0)()
    # Iterators written in C, so that no thread can run, and end, while we hold a pointer to its state.
    first = map(function("PyInterpreterState_ThreadHead", 1), [interpreter])
    states = takewhile(bool, accumulate(chain(first, repeat(None)), function("PyThreadState_Next", 2)))
    list(map(function("_PyEval_SetProfile", 3), filter(own.__ne__, states), repeat(callback), repeat(None)))
