"""Moves torch's tensors across the border."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

import torch

from ....accounting import errors
from ....patching.patches import Patches
from ....submodels import border, models
from ....submodels.backend import Backend
from ...common import trees
from .. import compat
from ..core import devices, placement
from ..core.devices import CPU
from . import mode

_Base = compat.TensorBase
_MODE = mode.Mode()
_BEFORE_TORCHS_OWN = 7
_gpu_named = lru_cache(maxsize=None)(devices.gpu_named)


class Torch(Backend):
    name, children, uploads = "torch", "_modules", ("cuda", "xpu", "to", "to_empty")
    Tensor, Parameter, Model = torch.Tensor, torch.nn.Parameter, torch.nn.Module
    # `torch.compile` follows a module's call only while `__call__` is torch's own.
    call = "_call_impl" if hasattr(Model, "_wrapped_call_impl") else "__call__"

    gpu_of = staticmethod(mode.real_gpu)

    def home_of(self, tensor: Any, visited: str | None) -> str | None:
        home = mode.home_of(tensor)
        if home is None or not compat.is_cpu(tensor):
            return None
        # A checkpoint is computing a part of the sub-model again.
        return None if compat.backward_pass_id() != -1 else home.name

    def lower(self, tensor: Any, gpu: str) -> Any:
        return mode.lower(tensor, _gpu_named(gpu))

    def lift(self, tensor: Any, gpu: str) -> Any:
        # `to` takes twice as long.
        return _Base.cuda(tensor, devices.parse(gpu)) if gpu[:4] == "cuda" else _Base.to(tensor, gpu)

    def same_view(self, result: Any, inputs: Iterable[tuple[Any, ...]]) -> Any:
        base = result._base
        for _, on_gpu, on_cpu, _ in inputs if base is not None else ():
            is_plain = (
                result.dtype is base.dtype and not result.is_conj() and result.requires_grad == base.requires_grad
            )
            if base is on_cpu and is_plain and on_gpu.stride() == on_cpu.stride():
                offset = on_gpu.storage_offset() + result.storage_offset()
                return on_gpu.as_strided(result.shape, result.stride(), offset)
        return None

    def version(self, tensor: Any) -> int | None:
        try:
            return tensor._version
        except RuntimeError:
            # It was made in inference mode.
            return None

    def write(self, target: Any, source: Any) -> None:
        # A change to a leaf can only have been made without gradients.
        with torch.set_grad_enabled(torch.is_grad_enabled() and not (target.is_leaf and target.requires_grad)):
            if target.shape != source.shape:
                target.resize_(source.shape)
            target.copy_(source)

    def digest(self, tensor: Any) -> object:
        with placement.without_overrides():
            if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_meta:
                return None
            values = _Base.to(tensor.detach(), CPU).resolve_conj().contiguous()
            memory = (ctypes.c_char * (values.numel() * values.element_size())).from_address(values.data_ptr())
            return values.shape, hashlib.sha256(memory).digest()

    def memory_of(self, tensor: Any) -> object:
        return getattr(placement.storage_of(tensor), "_cdata", id(tensor))

    def move_down(self, weight: Any) -> None:
        with placement.without_overrides():
            gradient = weight.grad if weight.is_leaf else None
            weight.data = _Base.to(weight.data, CPU)
            if gradient is not None:
                gradient.data = _Base.to(gradient.data, CPU)

    def set_home(self, weights: Iterable[Any], gpu: str) -> None:
        for weight in weights:
            mode.set_home(weight, devices.gpu_named(gpu))

    def enter(self) -> Any:
        if not compat.HAS_MODES:
            raise errors.unsupported("One sub-model", "That needs torch 1.13 or later: use --mode redirect.")
        compat.push_mode(_MODE)
        # A compiled parent would go on to compile the frames of the sub-model.
        return compat.swap_frame_compiler(None)

    def leave(self, token: Any) -> None:
        compat.swap_frame_compiler(token)
        if (top := compat.pop_mode()) is _MODE:
            return
        # The sub-model has set a default device, which is a mode too.
        above = [top, *iter(compat.pop_mode, _MODE)]
        for other in reversed(above):
            compat.push_mode(other)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, RuntimeError) and errors.says_gpu_is_full(error)

    def release_cache(self) -> None:
        torch.cuda.empty_cache()

    def records_gradients(self, weights: Iterable[Any]) -> bool:
        return torch.is_grad_enabled() and any(weight.requires_grad for weight in weights)

    def save_counters(self) -> Callable[[], object]:
        return partial(torch.default_generator.set_state, torch.default_generator.get_state())


BACKEND = Torch()


def has_gpu() -> bool:
    """Counts without starting the driver where torch can, since the program may yet choose its GPUs, or fork."""
    others = (getattr(torch, "xpu", None), getattr(torch.backends, "mps", None))
    return bool(torch.cuda.device_count()) or any(other.is_available() for other in others if other)


def install(patches: Patches, falls_back: bool) -> None:
    placement.keep_on_storages(patches, "_forcecpu_home")
    patches.append(compat.storage_restorers, (_BEFORE_TORCHS_OWN, lambda storage: None, _restore))
    compat.storage_restorers.sort(key=lambda entry: entry[0])
    patches.wrap(compat.Autocast, "__init__", _autocast, stacks=True)
    for kind in (compat.C.ScriptMethod, compat.C.ScriptFunction):
        patches.wrap(kind, "__call__", _call_script, stacks=True)
    patches.wrap(torch.nn.DataParallel, "forward", _on_one_device, stacks=True)
    patches.wrap(torch.jit, "load", _load_script, stacks=True)
    if compat.HAS_MODES:
        patches.around(torch.overrides, "has_torch_function", _overlooking_mode, rebind=False, stacks=True)


def _restore(storage: Any, location: Any) -> Any:
    scope, name = border.current(), devices.gpu_name(location)
    if scope is None or name is None:
        return None
    scope.gpu, storage._forcecpu_home = name, devices.gpu_named(name)
    return storage


def _autocast(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> None:
    """`autocast(x.device.type, enabled=False)` is meant for the GPU's tensors."""
    if type(border.current()) is border.Crossing and (args[0] if args else kwargs.get("device_type")) == "cpu":
        args, kwargs = (("cuda", *args[1:]), kwargs) if args else (args, {**kwargs, "device_type": "cuda"})
    wrapped(*args, **kwargs)


def _on_one_device(wrapped: Callable[..., Any], parallel: Any, args: Any, kwargs: Any) -> Any:
    """DataParallel refuses weights on the CPU, although with one GPU it only uploads the inputs."""
    if len(parallel.device_ids) != 1 or not any(map(models.is_kept, BACKEND.layers(parallel))):
        return wrapped(*args, **kwargs)
    gpu = parallel.src_device_obj
    args, kwargs = trees.convert((args, kwargs), lambda x: x.to(gpu) if isinstance(x, torch.Tensor) else x)
    return parallel.module(*args, **kwargs)


def _load_script(wrapped: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    if border.current() is None:
        return wrapped(*args, **kwargs)
    given = {**dict(zip(("f", "map_location", "_extra_files"), args)), **kwargs}
    script = wrapped(given.pop("f"), **{**given, "map_location": CPU})
    return script if (name := devices.gpu_name(given.get("map_location"))) is None else script.to(name)


def _call_script(wrapped: Callable[..., Any], script: Any, args: Any, kwargs: Any) -> Any:
    """The mode does not see TorchScript's operators, whose results are taken to be where its inputs would be."""
    scope = border.current()
    result = wrapped(*args, **kwargs)
    if scope is not None and (home := next(filter(None, map(mode.home_of, trees.find(torch.Tensor, args))), None)):
        for tensor in trees.find(torch.Tensor, (result,)):
            mode.set_home(tensor, home)
    return result


def _overlooking_mode(original: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """torch's fused attention layers ask this, and would leave their fast path, which also zeroes the padding."""

    def has_torch_function(values: Any) -> bool:
        if compat.function_mode_count() != 1 or compat.function_mode_at(0) is not _MODE:
            return original(values)
        try:
            compat.pop_mode()
            return original(values)
        finally:
            compat.push_mode(_MODE)

    return has_torch_function
