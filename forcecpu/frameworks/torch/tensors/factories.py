"""Functions that make a tensor and take `device=` or `pin_memory=`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from .. import compat
from ..core import devices, placement
from ..core.devices import CPU, gpu_name
from ..core.placement import is_own
from ..core.state import state
from ..core.triggers import first_request
from . import defaults, pinned, random, source_scan, transfers

# These build on the host and then move, which the kernels in `factory_kernels` cannot catch on a CPU build.
_FROM_DATA = """tensor as_tensor asarray sparse_coo_tensor sparse_compressed_tensor sparse_csr_tensor
    sparse_csc_tensor sparse_bsr_tensor sparse_bsc_tensor nested.nested_tensor nested.as_nested_tensor
    Tensor.new_tensor""".split()
_FROM_NOTHING = """arange range linspace logspace eye empty empty_strided empty_permuted empty_quantized zeros ones
    full scalar_tensor rand randn randint randperm normal tril_indices triu_indices from_file bartlett_window
    blackman_window hamming_window hann_window kaiser_window fft.fftfreq fft.rfftfreq _efficientzerotensor
    _empty_affine_quantized _empty_per_channel_affine_quantized _sparse_coo_tensor_unsafe""".split()
_FROM_TEMPLATE = """empty_like zeros_like ones_like full_like rand_like randn_like randint_like Tensor.new_empty
    Tensor.new_empty_strided Tensor.new_zeros Tensor.new_ones Tensor.new_full Tensor.new""".split()
_SHARING = ("torch.as_tensor", "torch.asarray")


def install(patches: Patches) -> None:
    _wrap(patches, _FROM_DATA)
    # A wrapper costs a fifth of `torch.zeros(2)`, so programs that cannot need one are spared.
    source_scan.devices_named.add(patches, lambda late: _wrap(late, _FROM_NOTHING + _FROM_TEMPLATE))


def allocate(api: str, name: str, make: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Runs a factory that was asked for the GPU `name`."""
    if not policy.on_cpu():
        policy.request("allocation", "torch", api, name, _size_unallocated(make, args, kwargs))
        with policy.already_counted():
            return make(*args, **kwargs)
    first_request.fire()
    try:
        with policy.already_counted():
            result = make(*args, **{**kwargs, "device": CPU})
    except (RuntimeError, MemoryError) as error:
        # It may be too large for the host as well, and is still an attempt.
        if nbytes := _size_unallocated(make, args, kwargs):
            policy.request("allocation", "torch", api, name, nbytes)
        if nbytes and (isinstance(error, MemoryError) or compat.OUT_OF_HOST_MEMORY in str(error)):
            # Programs catch this, or look for its words, to try a smaller size.
            raise torch.cuda.OutOfMemoryError(f"CUDA out of memory, with the host's in its place: {error}") from None
        raise
    policy.request("allocation", "torch", api, name, placement.size_of(result))
    return transfers.place(result, devices.gpu_named(name))


def _wrap(patches: Patches, paths: list[str]) -> None:
    for path in paths:
        parent, _, name = path.rpartition(".")
        owner = getattr(torch, parent, None) if parent else torch
        if owner is not None:
            patches.wrap(owner, name, _factory(f"torch.{path}", path in _FROM_NOTHING), optional=True)


def _factory(api: str, from_nothing: bool) -> Any:
    shares = api in _SHARING
    obeys_context = shares or api == "torch.tensor"
    draws = api.rpartition(".")[2] in random.FACTORIES

    def factory(wrapped: Any, instance: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not kwargs and not first_request.fired and not state.default_was_gpu and len(args) < 3:
            return wrapped(*args)
        if api == "torch.as_tensor" and len(args) == 3:
            args, kwargs = args[:2], {**kwargs, "device": args[2]}
        if kwargs.get("pin_memory"):
            return pinned.allocate(api, wrapped, args, kwargs)
        source = instance if instance is not None else args[0] if args else kwargs.get("input", kwargs.get("data"))
        follows = isinstance(source, torch.Tensor) and (not from_nothing or api == "torch.normal")
        device = kwargs.get("device")
        if device is not None:
            name = gpu_name(device)
        else:
            name = defaults.gpu_name(api, follows) if obeys_context or not follows else None
        if name is not None:
            return (
                _share_or_copy(api, name, wrapped, args, kwargs)
                if shares
                else allocate(api, name, wrapped, args, kwargs)
            )
        if not first_request.fired:
            return wrapped(*args, **kwargs)
        if device is None:
            where = placement.of(source) if follows else False
        else:
            where = devices.placement_of(device)
        if draws and where is False and state.host_generator is not None:
            result = random.draw_on_host(wrapped, args, kwargs)
        else:
            result = wrapped(*args, **kwargs)
        if api == "torch.Tensor.new" and where is not False and args and hasattr(args[0], "__array_interface__"):
            # The CPU's `new` shares memory with an array, and the GPU's cannot.
            result = result.clone()
        if shares and _is_alias(result, source):
            return result if device is None else transfers.finish_move(result, result, device)
        return result if "out" in kwargs else transfers.place(result, where)

    return factory


def _share_or_copy(api: str, name: str, make: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`as_tensor` and `asarray` share memory with a source that is already on the GPU, and copy any other."""
    source = args[0] if args else kwargs.get("data", kwargs.get("obj"))
    if not policy.on_cpu():
        if isinstance(source, torch.Tensor) and gpu_name(source.device):
            return make(*args, **kwargs)
        return allocate(api, name, make, args, kwargs)
    origin = isinstance(source, torch.Tensor) and first_request.fired and placement.of(source)
    if origin and not devices.differ(origin, devices.gpu_named(name)):
        return transfers.place(make(*args, **{**kwargs, "device": CPU}), origin)

    def copying(*args: Any, **kwargs: Any) -> Any:
        result = make(*args, **kwargs)
        return result.clone() if _is_alias(result, source) else result

    return allocate(api, name, copying, args, kwargs)


def _is_alias(result: Any, source: Any) -> bool:
    if not isinstance(result, torch.Tensor):
        return False
    can_tell = compat.CAN_TELL_OWN_MEMORY or isinstance(source, (torch.Tensor, list, tuple, int, float))
    if result is source or not can_tell:
        return True
    storage = placement.storage_of(result)
    other = placement.storage_of(source) if isinstance(source, torch.Tensor) else None
    return storage is not None and (not is_own(storage) or (other is not None and other._cdata == storage._cdata))


def _size_unallocated(make: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> int | None:
    harmless = {key: value for key, value in kwargs.items() if key not in ("generator", "out")}
    try:
        with policy.already_counted():
            return placement.size_of(make(*args, **{**harmless, "device": "meta"}))
    except Exception:
        return None
