"""Moves Paddle's tensors across the border."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from inspect import unwrap
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import paddle

from ....accounting import errors, policy
from ....patching.patches import Patches
from ....submodels import border
from ....submodels.backend import Backend
from ...common.stubs import Function
from .. import compat
from ..core import places
from . import default_place, optimizers, predictors

_CPU = places.CPUPlace()
# Other operators follow their inputs, and take a host tensor as readily as the GPU's. Only a download is worth noting.
_downloaded: WeakValueDictionary[int, Any] = WeakValueDictionary()
kept_weights: WeakValueDictionary[int, Any] = WeakValueDictionary()
# Paddle's own, since the patches of these would only add their time.
_copy_to = unwrap(paddle.Tensor._copy_to)
_is_gpu, _is_cpu, _gpu_index = (
    unwrap(getattr(compat.core.Place, name)) for name in ("is_gpu_place", "is_cpu_place", "gpu_device_id")
)


def _copy(tensor: Any, place: Any) -> Any:
    return _copy_to(tensor, place, True)


class _Move(paddle.autograd.PyLayer):
    """Paddle's own transfers cut a tensor off from its gradient."""

    @staticmethod
    def forward(context: Any, tensor: Any, place: Any, origin: Any) -> Any:
        context.origin = origin
        return _copy(tensor, place)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return _copy(gradient, context.origin)


def _moved(tensor: Any, place: Any, origin: Any) -> Any:
    if not tensor.stop_gradient and compat.is_grad_enabled():
        return _Move.apply(tensor, place, origin)
    result = _copy_to(tensor, place, True)
    result.stop_gradient, result.persistable = tensor.stop_gradient, tensor.persistable
    return result


class Paddle(Backend):
    name, children, uploads, call = "paddle", "_sub_layers", (compat.MOVE_LAYER,), "__call__"
    Tensor, Parameter, Model = paddle.Tensor, compat.Parameter, paddle.nn.Layer

    def gpu_of(self, tensor: Any) -> str | None:
        place = tensor.place
        if _is_gpu(place):
            return f"gpu:{_gpu_index(place)}" if compat.is_initialized(tensor) else None
        name = None if _is_cpu(place) else places.real_name_of(place)
        # A loader gives pinned batches, and an operator that meets one runs on the GPU.
        return places.full_name(name.partition("_pinned")[0]) if name else None

    def home_of(self, tensor: Any, visited: str | None) -> str | None:
        if (
            not _is_cpu(tensor.place)
            or (_downloaded and id(tensor) in _downloaded)
            or not compat.is_initialized(tensor)
        ):
            return None
        return visited or places.real_name_of(compat.stored_default_place())

    def lower(self, tensor: Any, gpu: str) -> Any:
        # Autocast leaves the CPU's operators alone, and most of them take no half.
        if compat.element_size(tensor) == 2 and tensor.is_floating_point() and compat.is_autocast_on():
            tensor = tensor.astype("float32")
        return _moved(tensor, _CPU, default_place.real_place(gpu))

    def lift(self, tensor: Any, gpu: str) -> Any:
        return _moved(tensor, default_place.real_place(gpu), _CPU)

    def version(self, tensor: Any) -> int | None:
        return tensor.inplace_version if compat.is_initialized(tensor) else None

    def write(self, target: Any, source: Any) -> None:
        gpu, source = self.gpu_of(target), source if source.dtype == target.dtype else source.astype(target.dtype)
        moved = self.lift(source, gpu) if gpu else _moved(source, _CPU, default_place.real_place(self.gpu_of(source)))
        if not moved.stop_gradient and not target.is_leaf:
            paddle.assign(moved, target)
        else:
            target.copy_(moved.detach(), True)
            target._bump_inplace_version()

    def digest(self, tensor: Any) -> object:
        return compat.is_initialized(tensor) and hashlib.sha256(np.ascontiguousarray(tensor.numpy())).digest()

    def memory_of(self, tensor: Any) -> object:
        return compat.address(tensor)

    def move_down(self, weight: Any) -> None:
        for tensor in filter(lambda each: each is not None and self.gpu_of(each), (weight, weight._grad_ivar())):
            # get_tensor() does not keep its owner alive, so the copy needs a name.
            moved = _copy(tensor, _CPU)
            compat.memory_of(tensor)._share_data_with(compat.memory_of(moved))

    def set_home(self, weights: Iterable[Any], gpu: str) -> None:
        """The layer's mark is enough."""

    def note_kept(self, weights: Iterable[Any]) -> None:
        kept_weights.update((id(weight), weight) for weight in weights if not self.gpu_of(weight))

    enter = staticmethod(default_place.enter)
    leave = staticmethod(default_place.leave)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return errors.says_gpu_is_full(error)

    def release_cache(self) -> None:
        # Paddle does this by itself when it runs short, so a failure costs only other processes.
        with suppress(RuntimeError):
            getattr(compat.device_cuda, "empty_cache", tuple)()

    def records_gradients(self, weights: Iterable[Any]) -> bool:
        return compat.is_grad_enabled() and any(not weight.stop_gradient for weight in weights)

    def save_counters(self) -> Callable[[], object]:
        return compat.save_names()


BACKEND = Paddle()


def has_gpu() -> bool:
    """A GPU build has looked as it was imported."""
    counts = compat.CUDA_BUILD and compat.core.get_cuda_device_count()
    return bool(counts or places.real_name_of(compat.default_place()))


def install(patches: Patches, falls_back: bool) -> None:
    default_place.install(patches)
    optimizers.install(patches, BACKEND, kept_weights)
    predictors.install(patches, falls_back)
    for owner in (paddle.Tensor, compat.Parameter):
        patches.around(owner, "_copy_to", _copying, stacks=True)
    patches.around(paddle.Tensor, "cpu", _downloading, stacks=True)
    for name in ("set_value", "copy_"):
        patches.around(paddle.Tensor, name, _assigning, stacks=True)
    compat.install(patches)


def _copying(original: Function) -> Function:
    return lambda tensor, place, blocking: original(tensor, default_place.on_cpu(place), blocking)


def _downloading(original: Function) -> Function:
    def cpu(tensor: Any) -> Any:
        if border.current() is None or id(tensor) in _downloaded:
            return original(tensor)
        result = _copy(tensor, _CPU)
        result.stop_gradient = tensor.stop_gradient
        return _downloaded.setdefault(id(result), result)

    return cpu


def _assigning(original: Function) -> Function:
    def change(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        scope, is_kept = border.current(), id(tensor) in kept_weights
        if scope is None and is_kept:
            # Paddle would move it to the default place.
            with border.Scope("a checkpoint"), policy.already_counted():
                return original(tensor, *args, **kwargs)
        if scope is not None and not (is_kept or isinstance(tensor, compat.Parameter)):
            scope.has_uncounted_changes = True
        return original(tensor, *args, **kwargs)

    return change
