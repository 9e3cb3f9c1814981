"""Moves of tensors and layers. A move to another device copies, and any other does not."""

from __future__ import annotations

from typing import Any

import paddle

from ....accounting import policy
from ....introspection import frames
from ....patching.patches import Patches
from ...common.stubs import Function
from .. import compat
from ..core import default_place, placement, places
from ..core.placement import HOST, PINNED, UNDECIDED, Tensor
from ..core.places import CPUPlace, StandInPlace
from ..core.reporting import report
from ..core.state import before_operators, state
from ..operators import sparse
from . import factories

_copy_to = Tensor._copy_to


def install(patches: Patches) -> None:
    patches.around(Tensor, "cuda", _uploading)
    patches.around(Tensor, "cpu", _downloading)
    patches.wrap(Tensor, "pin_memory", _pin_memory)
    patches.wrap(Tensor, "_uva", _uva, optional=True)
    patches.redirect(Tensor, "to", _to_other, optional=True)
    patches.around(Tensor, "_to", _moving, optional=True)
    patches.around(Tensor, "_copy_to", _copying)
    before_operators.add(patches, lambda late: late.around(Tensor, "detach", _detaching))
    patches.wrap(paddle.nn.Layer, compat.MOVE_LAYER, _move_layer)
    for method in ("cuda", "xpu"):
        patches.wrap(paddle.nn.Layer, method, _upload_layer, optional=True)


def copy_of(tensor: Any, where: int) -> Any:
    """What a real transfer gives: a tensor with the same flags, and no gradient's way back to the source."""
    result = sparse.copy_of(tensor) if compat.is_sparse(tensor) else _copy_to(tensor, CPUPlace(), True)
    result.stop_gradient = tensor.stop_gradient
    result.persistable = tensor.persistable
    factories.mark_new_tensor(result, where)
    return result


def _where(tensor: Any) -> int:
    """The tensor's placement in our books, or in fact."""
    name = places.real_name_of(tensor.place) if state.found_gpu else None
    return placement.of(tensor) if name is None else places.placement_named(name)


def _report_upload(api: str, tensors: list[Any], device: Any, name: str, dtype: Any = None) -> bool:
    where, logged = places.placement_named(name), state.logged
    arriving = [each for each in tensors if _where(each) != where or (logged is not None and id(each) not in logged)]
    # The dtype changes first, so it is the new size that travels.
    sizes = (placement.size_as(tensor.shape, dtype) if dtype else placement.size_of(tensor) for tensor in arriving)
    kind, nbytes = ("allocation", sum(size or 0 for size in sizes)) if arriving else ("device", None)
    on_cpu = default_place.request(kind, api, device, name, nbytes)
    if state.logged is not None and arriving:
        state.logged.update((id(tensor), tensor) for tensor in arriving)
    return on_cpu


def _moved(tensor: Any, where: int) -> Any:
    if UNDECIDED in (_where(tensor), where):
        # Nothing may be copied in a program that has not asked for a GPU. A weight that is merely read stays undecided.
        if tensor.stop_gradient and where == HOST:
            placement.put(tensor, HOST, follow=False)
        return tensor
    return tensor if _where(tensor) == where else copy_of(tensor, where)


def _uploading(original: Function) -> Function:
    def cuda(self: Any, device_id: Any = None, blocking: bool = True) -> Any:
        if not isinstance(device_id, (int, type(None))):
            return original(self, device_id, blocking)
        if device_id is None and placement.current in (HOST, UNDECIDED, places.placement_named("gpu")):
            name = "gpu"
        else:
            name = f"gpu:{max(placement.current if device_id is None else device_id, 0)}"
        if _report_upload("paddle.Tensor.cuda", [self], name, name):
            return _moved(self, places.placement_named(name))
        with policy.already_counted():
            return original(self, device_id, blocking)

    return cuda


def _downloading(original: Function) -> Function:
    def cpu(self: Any) -> Any:
        return _moved(self, HOST) if placement.of(self) != HOST and policy.on_cpu() else original(self)

    return cpu


def _pin_memory(wrapped: Any, tensor: Any, args: Any, kwargs: Any) -> Any:
    if frames.caller().f_code in compat.PINNING and policy.on_cpu():
        # A factory that was given pin_memory=True has reported its tensor already.
        placement.put(tensor, PINNED)
        return tensor
    if _report_upload("paddle.Tensor.pin_memory", [tensor], "gpu_pinned", "gpu_pinned"):
        return _moved(tensor, PINNED)
    with policy.already_counted():
        return wrapped(*args, **kwargs)


def _uva(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    if not report("device", "paddle.Tensor._uva", f"gpu:{args[0] if args else kwargs.get('device_id', 0)}"):
        wrapped(*args, **kwargs)


def _to_other(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    other = args[0] if args else kwargs.get("other")
    if not (isinstance(other, Tensor) and _where(other) >= 0):
        return wrapped(*args, **kwargs)
    kwargs.pop("other", None)
    return wrapped(device=other.place, dtype=other.dtype, **dict(zip(["blocking"], args[1:])), **kwargs)


def _moving(original: Function) -> Function:
    def _to(self: Any, device: Any = None, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        name = places.name_of(device)
        if not (_report_upload("paddle.Tensor.to", [self], device, name, dtype) if name else _is_download(device)):
            with policy.already_counted():
                return original(self, device, dtype, *args, **kwargs)
        where = places.placement_of(device)
        stays = _where(self) in (where, UNDECIDED)
        with policy.already_counted():
            converted = original(self, None if stays else CPUPlace(), dtype, *args, **kwargs)
        if compat.TO_IS_IN_PLACE:
            return _move_in_place(self, where)
        placement.put(converted, placement.of(self))
        return converted if _where(self) == where else _moved(converted, where)

    return _to


def _is_download(device: Any) -> bool:
    """Whether this names the host, and the move is ours to carry out."""
    if isinstance(device, str):
        return device.lower() == "cpu" and policy.on_cpu()
    return (isinstance(device, CPUPlace) or places.is_borrowed(device)) and policy.on_cpu()


def _move_in_place(tensor: Any, where: int) -> Any:
    if _where(tensor) in (where, UNDECIDED) or where == UNDECIDED:
        if _where(tensor) != where:
            placement.put(tensor, where, follow=False)
        return tensor
    # The old memory is freed here, unless a view still holds it as it would on a GPU.
    if compat.is_initialized(tensor) and compat.is_dense(tensor):
        # get_tensor() does not keep its owner alive, so the copy needs a name.
        moved = _copy_to(tensor, CPUPlace(), True)
        compat.memory_of(tensor)._share_data_with(compat.memory_of(moved))
    placement.move(tensor, where)
    return tensor


def _detaching(original: Function) -> Function:
    def detach(self: Any) -> Any:
        placement.relate(self, twin := original(self))
        return twin

    return detach


def _copying(original: Function) -> Function:
    def _copy_to(self: Any, place: Any, blocking: bool) -> Any:
        name = places.name_of(place)
        if name is not None:
            default_place.request("allocation", "paddle.Tensor._copy_to", place, name, placement.size_of(self))
        if not policy.on_cpu():
            return original(self, place, blocking)
        result = original(self, CPUPlace(), blocking)
        placement.put(result, places.placement_of(place))
        return result

    return _copy_to


def _move_layer(wrapped: Any, layer: Any, args: Any, kwargs: Any) -> Any:
    given = {**dict(zip(("device", "dtype", "blocking", "include_sublayers", "floating_only"), args)), **kwargs}
    device = given.get("device")
    name = places.name_of(device)
    if name is None and not _is_download(device):
        return wrapped(*args, **kwargs)
    tensors = _tensors_of(layer, given.get("include_sublayers", True))
    if name is not None and not _report_upload("paddle.nn.Layer.to", tensors, device, name, given.get("dtype")):
        with policy.already_counted():
            return wrapped(*args, **kwargs)
    where = places.placement_of(device)
    # Weights that were really on the GPU before we were switched on need not come back.
    wrapped(**{**given, "device": None if where >= 0 and state.found_gpu else CPUPlace()})
    for tensor in tensors:
        _move_in_place(tensor, where)
    return layer


def _tensors_of(layer: Any, include_sublayers: bool) -> list[Any]:
    layers = layer.sublayers(include_self=True) if include_sublayers else [layer]
    held = [tensor for part in layers for tensor in (*part._parameters.values(), *part._buffers.values())]
    return list({id(tensor): tensor for tensor in held if isinstance(tensor, Tensor)}.values())


def _upload_layer(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    device = args[0] if args else kwargs.get("device")
    return wrapped(device.get_device_id() if type(device) is StandInPlace else device)
