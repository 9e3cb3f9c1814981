"""Functions that make a tensor and take `device=` or `pin_memory=`."""

from __future__ import annotations

from typing import Any

import torch

from ....accounting import policy
from ....patching.patches import Patches
from ...common import trees
from ...common.stubs import Function
from .. import compat
from ..core import devices, placement, tracking
from ..core.devices import CPU, gpu_name
from ..core.placement import is_own, thread
from ..core.state import state
from ..core.tracking import untracked
from ..core.triggers import first_request, notice
from . import defaults, pinned, transfers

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
_OBEYING_CONTEXT = ("torch.tensor", "torch.as_tensor", "torch.asarray")
_SHARING = {*_OBEYING_CONTEXT[1:], "torch.Tensor.new", *(f"torch.{path}" for path in _FROM_DATA if "sparse" in path)}


def install(patches: Patches) -> None:
    for path in (*_FROM_DATA, *_FROM_NOTHING, *_FROM_TEMPLATE):
        parent, _, name = path.rpartition(".")
        owner = getattr(torch, parent, None) if parent else torch
        if owner is not None:
            patches.wrap(owner, name, _factory(f"torch.{path}"), optional=True)
    first_request.add(patches, lambda _: setattr(tracking.tracking, "with_device", _unwrapped_factory))


def allocate(api: str, name: str, make: Function, args: Any, kwargs: dict[str, Any], logged: bool = True) -> Any:
    """Runs a factory that was asked for the GPU `name`."""
    if not policy.on_cpu():
        policy.request("allocation", "torch", api, name, _size_unallocated(make, args, kwargs))
        with policy.already_counted():
            return make(*args, **kwargs)
    first_request.fire()
    gpu = devices.gpu_named(name)
    try:
        with policy.already_counted():
            result = tracking.run_on(gpu, make, *args, **({**kwargs, "device": CPU} if "device" in kwargs else kwargs))
    except (RuntimeError, MemoryError) as error:
        # It may be too large for the host as well, and is still an attempt.
        if nbytes := _size_unallocated(make, args, kwargs):
            policy.request("allocation", "torch", api, name, nbytes)
        if nbytes and (isinstance(error, MemoryError) or compat.OUT_OF_HOST_MEMORY in str(error)):
            # Programs catch this, or look for its words, to try a smaller size.
            raise compat.OutOfMemoryError(f"CUDA out of memory, with the host's in its place: {error}") from None
        raise
    if logged:
        policy.request("allocation", "torch", api, name, placement.size_of(result))
    return transfers.place(result, gpu)


def _factory(api: str) -> Any:
    has_positional_device = api == "torch.as_tensor"

    def factory(wrapped: Any, instance: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if first_request.fired or state.default_was_gpu or (has_positional_device and len(args) == 3):
            return untracked(_create, api, wrapped, instance, args, kwargs, thread.running is None)
        if not kwargs:
            return wrapped(*args)
        if "device" in kwargs or "pin_memory" in kwargs:
            return untracked(_create, api, wrapped, instance, args, kwargs, True)
        if type(kwargs.get("dtype")) is torch.dtype:
            notice(kwargs["dtype"])
        return wrapped(*args, **kwargs)

    return factory


def _unwrapped_factory(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    name = str(getattr(function, "__name__", function)).partition(".")[0]
    return _create(f"torch.{name}", function, None, args, kwargs, True)


def _create(api: str, make: Function, instance: Any, args: Any, kwargs: dict[str, Any], by_program: bool) -> Any:
    """`by_program` is false inside an operator, whose temporaries follow its arguments and are no attempts."""
    if api == "torch.as_tensor" and len(args) == 3:
        args, kwargs = args[:2], {**kwargs, "device": args[2]}
    if kwargs.get("pin_memory"):
        return pinned.allocate(api, make, args, kwargs)
    sources, device = _sources(api, instance, args, kwargs), kwargs.get("device")
    if device is not None:
        name, named = gpu_name(device), not devices.placement_of(device)
    else:
        name = defaults.gpu_name(api, bool(sources)) if not sources or api in _OBEYING_CONTEXT else None
        named = name is not None
        if not named and (gpu := first_request.fired and placement.among(sources)):
            name = gpu.name
    if name is not None:
        create = _share_or_copy if api in _SHARING else allocate
        return create(api, name, make, args, kwargs, named or by_program)
    result = tracking.run_on(False, make, *args, **kwargs)
    if not first_request.fired:
        if type(result) in placement.PLAIN:
            notice(result.dtype)
        return result
    if api in _SHARING and any(placement.of(each) and _is_alias(result, each) for each in sources):
        return transfers.copy_to(result, False)
    return transfers.place(result, False)


def _sources(api: str, instance: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The tensors whose device the result takes, if it is given none."""
    if instance is not None:
        return [instance]
    if "out" in kwargs:
        given = [kwargs["out"]]
    elif api == "torch.normal" or "sparse" in api:
        given = [*args, *kwargs.values()]
    elif api[len("torch.") :] in _FROM_NOTHING:
        return []
    else:
        given = args[:1] or [kwargs.get(name) for name in ("input", "data", "obj", "tensor_list")]
        if "nested" in api:
            return list(trees.find(torch.Tensor, given))
    return [value for value in given if isinstance(value, torch.Tensor)]


def _share_or_copy(api: str, name: str, make: Function, args: Any, kwargs: dict[str, Any], logged: bool) -> Any:
    """For the factories that share memory with their data, which they can only if it is on the same GPU."""
    given = [*args, *kwargs.values()]
    tensors = [value for value in given if isinstance(value, torch.Tensor)]
    if not policy.on_cpu():
        if tensors and all(gpu_name(tensor.device) for tensor in tensors):
            return make(*args, **kwargs)
        return allocate(api, name, make, args, kwargs)
    gpu = devices.gpu_named(name)
    if tensors and all(placement.of(tensor) is gpu for tensor in tensors):
        first_request.fire()
        return transfers.place(make(*args, **{**kwargs, "device": CPU}), gpu)

    def copying(*args: Any, **kwargs: Any) -> Any:
        result = make(*args, **kwargs)
        return result.clone() if any(_is_alias(result, source) for source in tensors or given[:1]) else result

    return allocate(api, name, copying, args, kwargs, logged)


def _is_alias(result: Any, source: Any) -> bool:
    if not isinstance(result, torch.Tensor):
        return False
    can_tell = compat.CAN_TELL_OWN_MEMORY or isinstance(source, (torch.Tensor, list, tuple, int, float))
    if result is source or not can_tell:
        return True
    storage = placement.storage_of(result)
    return storage is not None and (not is_own(storage) or placement.shares_memory(result, source))


def _size_unallocated(make: Function, args: Any, kwargs: dict[str, Any]) -> int | None:
    harmless = {key: value for key, value in kwargs.items() if key not in ("generator", "out")}
    try:
        with policy.already_counted():
            return placement.size_of(make(*args, **{**harmless, "device": "meta"}))
    except Exception:
        return None
