"""Passes placement from an operator's arguments to its results, with a torch function mode in every thread.

The mode lies at the bottom of a thread's stack of modes, and is off the stack while `thread.running` is set. Where
torch has no modes, the wrappers in `backports` call `track` in its place.
"""

from __future__ import annotations

import threading
from functools import partial
from typing import Any, Callable, Dict

import torch

from ....patching import threads, warning_sites
from ....patching.patches import Patches
from ....state import State
from ...common.stubs import Function
from .. import compat
from . import autocast_flags, placement
from .devices import Placement
from .placement import PLAIN, Block, Tensor, thread, untyped_storage
from .triggers import first_request

Rule = Callable[[Function, Any, Dict[str, Any]], Any]

# These give a fact about a tensor, or a view, which has its mark already.
FACTS = """shape dtype ndim layout requires_grad is_leaf grad_fn data is_sparse is_nested is_quantized is_meta nbytes
    size dim stride numel nelement element_size is_contiguous is_floating_point is_complex data_ptr untyped_storage
    item view transpose permute t T squeeze unsqueeze expand detach narrow select chunk unbind requires_grad_""".split()

# Handlers of `__torch_function__` are given `Tensor.add` for `__add__`, and so on, so none notices a patch of these.
_SYMBOLS = "add radd iadd sub isub mul rmul imul truediv matmul lt le gt ge".split()

_Parameter = torch.nn.Parameter
_count, _at, _push, _pop = compat.function_mode_count, compat.function_mode_at, compat.push_mode, compat.pop_mode
_any_autocast, _bytes_in = compat.is_any_autocast_enabled, compat.bytes_in


class _Tracking(State):
    def __init__(self) -> None:
        self.is_on = False
        # Until a region has been entered, operators need not ask torch.
        self.has_met_autocast = False
        # The rule for a call with a `device` that no wrapper has seen, such as one through `torch.ops`.
        self.with_device: Rule = as_it_is


class _ThreadEnd:
    """torch would release a mode after Python has let go of the thread, which can hang."""

    def __init__(self) -> None:
        self._ident = threading.get_ident()

    def __del__(self, get_ident: Callable[[], int] = threading.get_ident) -> None:
        if self._ident == get_ident() and _count is not None:
            _lift()


def as_it_is(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """The rule that leaves results unmarked."""
    return function(*args, **kwargs)


tracking = _Tracking()
_facts: set[Any] = set()
_rules: dict[Any, Rule] = {}
_unusual: set[Any] = set()
_faster: dict[Any, Function] = {}


def track(_: object, function: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Every operator of a program on the GPU comes through here, so the usual cases are spelled out."""
    where: Placement = False
    if function in _unusual:
        if function in _facts and type(args[0]) in PLAIN:
            return function(*args, **kwargs) if kwargs else function(*args)
    elif args and (type(args[0]) is Tensor or type(args[0]) is _Parameter):
        try:
            where = untyped_storage(args[0])._forcecpu_gpu
        except RuntimeError:
            where = False
    try:
        if not where or (tracking.has_met_autocast and _any_autocast()) or (kwargs and "device" in kwargs):
            thread.running = False
            return _rules.get(function, _follow_operator)(function, args, kwargs or {})
        thread.running = where
        result = function(*args, **kwargs) if kwargs else _faster.get(function, function)(*args)
    finally:
        thread.running = None
    if type(result) is Tensor:
        try:
            storage = untyped_storage(result)
        except RuntimeError:
            placement.mark_new((result,), where)
            return result
        if storage._forcecpu_gpu is None:
            storage._forcecpu_gpu = where
            if _bytes_in(storage) >= Block.smallest_result:
                storage._forcecpu_block = Block(where, _bytes_in(storage))
    elif isinstance(result, (Tensor, tuple, list)):
        # Functions such as `broadcast_tensors` return views of all their arguments.
        placement.mark_new(args, False)
        placement.mark_new((result,), where)
    return result


class _Mode(compat.FunctionMode):
    __torch_function__ = track


_MODE = _Mode()


def _shortcut(original: Function) -> Function:
    """Saves the half of an operator's cost that torch spends on its way to the mode."""

    def operator(self: Any, other: Any) -> Any:
        if _count() == 1:
            # Popping a mode costs less than looking at it.
            mode = _MODE
            try:
                if (mode := _pop()) is _MODE:
                    return track(None, original, (), (self, other))
            finally:
                _push(mode)
        return original(self, other)

    return operator


def _shortcut_from_python(original: Function) -> Function:
    """The same for the operators that are written in Python, as dropout and the norms are."""

    def handle(function: Function, operands: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _count() == 1:
            mode = _MODE
            try:
                if (mode := _pop()) is _MODE:
                    return track(None, function, (), args, kwargs)
            finally:
                _push(mode)
        return original(function, operands, *args, **kwargs)

    return handle


def as_one_operator(function: Function, tensor: Any) -> Any:
    """`function(tensor)`, for a function whose other operands are wherever `tensor` is, if that is a GPU."""
    if _count() == 1:
        mode = _MODE
        try:
            if (mode := _pop()) is _MODE and placement.of(tensor):
                return track(None, function, (), (tensor,))
        finally:
            _push(mode)
    where = placement.of(tensor)
    return placement.mark(run_on(where, function, tensor), where) if where else function(tensor)


def add_rule(patches: Patches, rule: Rule, *functions: Any) -> None:
    """For functions whose results are not simply where their arguments are."""
    for function in filter(None, functions):
        patches.on_undo(partial(_rules.pop, function, None))
        _rules[function] = rule
        _unusual.add(function)


def has_rule(function: Function) -> bool:
    return function in _rules


def add_faster(patches: Patches, function: Function, faster: Function) -> None:
    """Has `faster` take the calls of `function` on the GPU that have no keywords, outside autocast."""
    patches.on_undo(partial(_faster.pop, function, None))
    _faster[function] = faster


def follow(function: Function, args: Any, kwargs: dict[str, Any], otherwise: Placement = False) -> Any:
    """Calls `function` as one operator: on the GPU if an argument is there, and with its results in the same place."""
    values = (*args, *kwargs.values()) if kwargs else args
    where = placement.among(values) or otherwise
    if not where and thread.running is False:
        return function(*args, **kwargs)
    if where and not thread.running:
        if _takes_numbers_from_gpu(values):
            return run_on(False, function, *args, **kwargs)
        # A result may be a host argument or its view, as in `host.copy_(gpu)`.
        placement.mark_new(values, False)
    result = run_on(where, function, *args, **kwargs)
    if where:
        placement.mark_new((result,), where)
    return result


def _takes_numbers_from_gpu(values: Any) -> bool:
    """As in `host.topk(k)`, where `k` is a scalar on the GPU."""
    if not (values and isinstance(values[0], Tensor)) or placement.of(values[0]):
        return False
    with placement.without_overrides():
        on_gpu = values[0].dim() and [value for value in values if isinstance(value, Tensor) and placement.of(value)]
        return bool(on_gpu) and not any(map(Tensor.dim, on_gpu))


def run_on(where: Placement, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function` without tracking, for work that is all in one place. The caller marks its results."""
    outer = thread.running
    switches = where and not outer and _any_autocast() and not autocast_flags.is_shared()
    flags = autocast_flags.current() if switches else None
    try:
        thread.running = where
        if outer is None:
            _lift()
        if flags:
            # The tensors are really the CPU's, so its autocast has to do the GPU's work.
            autocast_flags.lend_to_gpu(flags.gpu, flags.gpu_dtype)
        return function(*args, **kwargs)
    finally:
        thread.running = outer
        if flags:
            autocast_flags.set_cpu(flags.cpu, flags.cpu_dtype)
        if outer is None:
            update_thread()


def untracked(function: Function, /, *args: Any) -> Any:
    """Calls a function of ours that sets its own marks, and whose operators then cost nothing extra."""
    if thread.running is not None:
        return function(*args)
    try:
        thread.running = False
        _lift()
        return function(*args)
    finally:
        thread.running = None
        update_thread()


def tracked(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Tracks inside an operator that calls back into the program, as `backward` does."""
    outer = thread.running
    try:
        thread.running = None
        update_thread()
        return function(*args, **kwargs)
    finally:
        thread.running = outer
        if outer is not None:
            _lift()


def update_thread() -> None:
    """Puts the mode on this thread's stack or takes it off, as the state of tracking requires."""
    if not tracking.is_on or thread.running is not None:
        _lift()
    elif compat.HAS_MODES and (not (count := _count()) or _at(0) is not _MODE):
        if thread.end is None:
            thread.end = _ThreadEnd()
        above = [_pop() for _ in range(count)] if count else ()
        _push(_MODE)
        for mode in reversed(above):
            _push(mode)


def _lift() -> None:
    count = _count()
    if count and _at(0) is _MODE:
        above = [_pop() for _ in range(count - 1)] if count > 1 else ()
        _pop()
        for mode in reversed(above):
            _push(mode)


def _follow_operator(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    if kwargs.get("device") is not None:
        return tracking.with_device(function, args, kwargs)
    return follow(function, args, kwargs)


def _like_first(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    return placement.mark(function(*args, **kwargs), placement.of(args[0]))


def _with_lengths_on_host(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    result = follow(function, args, kwargs)
    placement.mark(result[1], False)
    return result


@first_request.defers
def install(patches: Patches) -> None:
    for member in filter(None, (getattr(Tensor, name, None) for name in FACTS)):
        _facts.add(member if callable(member) else member.__get__)
    _unusual.update(_facts)
    add_rule(patches, _with_lengths_on_host, *compat.PACKING)
    add_rule(patches, _like_first, Tensor.reshape_as)
    add_rule(patches, as_it_is, compat.shape_as_tensor, Tensor.__deepcopy__, Tensor.__reduce_ex__)
    warning_sites.install(patches)
    if compat.HAS_MODES:
        _make_room_for_mode(patches)
    patches.on_undo(lambda: _switch(False))
    tracking.has_met_autocast |= _any_autocast()
    _switch(True)


def _make_room_for_mode(patches: Patches) -> None:
    for name in _SYMBOLS:
        patches.around(Tensor, f"__{name}__", _shortcut)
    patches.around(torch.nn.functional, "handle_torch_function", _shortcut_from_python, rebind=False)
    patches.wrap(threading.Thread, "_bootstrap_inner", _begin_thread)
    # torch's fused attention layers ask this, and would leave their fast path, which also zeroes the padding.
    patches.wrap(torch.overrides, "has_torch_function", _call_untracked, rebind=False)
    patches.on_import("torch.utils._device", lambda module: _patch_context(patches, module.DeviceContext))


def _patch_context(patches: Patches, context: type) -> None:
    """The default device is a mode too, and insists on the bottom of the stack."""
    for name in ("__enter__", "__exit__"):
        patches.wrap(context, name, _call_untracked)


def _call_untracked(wrapped: Function, _: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return untracked(as_it_is, wrapped, args, kwargs)


def _begin_thread(wrapped: Function, _: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    update_thread()
    return wrapped(*args, **kwargs)


def _switch(is_on: bool) -> None:
    tracking.is_on = is_on
    update_thread()
    if compat.HAS_MODES:
        threads.call_in_others(update_thread)
