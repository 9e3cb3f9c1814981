"""What tensors and places say about where they are. Paddle is told the truth, and the program by `answers`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from sys import _getframe
from types import FrameType
from typing import Any

from ....accounting import policy
from ....introspection.frames import FRAMEWORK, LIBRARY, owner, owners
from ....introspection.lookahead import DIRECT, EQUAL
from ....patching.patches import Patches
from ....queries import answers
from ...common.stubs import Function
from .. import compat
from ..compat import core, untranslated
from ..core import placement, places
from ..core.placement import HOST, Tensor
from ..core.places import CPUPlace, StandInPlace
from ..core.state import before_operators, first_request

_PLACE = "paddle.Tensor.place"
# Paddle's functions that have to take our places for a GPU's. paddle.Model gathers the ranks' predictions only there.
_TOLD_GPU = compat.PINNING | compat.code_of("hapi.model", "DynamicGraphAdapter.predict_batch")


def install(patches: Patches) -> None:
    patches.around(core.Place, "is_gpu_place", partial(_wrap_is_gpu, f"{_PLACE}.is_gpu_place", _gpu_of_place))
    if compat.TENSOR_HAS_IS_CUDA:
        is_cuda = _wrap_is_gpu("paddle.Tensor.is_cuda", _gpu_of_tensor, Tensor.is_cuda.fget)
        patches.set(Tensor, "is_cuda", property(is_cuda))
    places.first_stand_in.add(patches, _answer_isinstance)
    before_operators.add(patches, _answer_the_rest)


def _answer_the_rest(patches: Patches) -> None:
    def answer(cls: Any, name: str, api: str, find: Callable[[Any], Any], on_gpu: Callable[[str], Any]) -> None:
        patches.around(cls, name, partial(_answering, api, find, on_gpu), optional=True)

    def about_place(cls: Any, name: str, on_gpu: Callable[[str], Any]) -> None:
        answer(cls, name, f"{_PLACE}.{name}", _name_of_place, on_gpu)

    about_place(core.Place, "is_cpu_place", lambda name: False)
    about_place(core.Place, "is_cuda_pinned_place", lambda name: name == "gpu_pinned")
    for kind in ("xpu", "ipu", "mlu", "npu", "custom"):
        about_place(core.Place, f"is_{kind}_place", partial(_is_kind, kind))
    for cls in (core.Place, CPUPlace):
        for name in ("__str__", "__repr__"):
            about_place(cls, name, lambda name: compat.place_text(places.full_name(name)))
        patches.around(cls, "_equals", partial(_comparing_places, DIRECT))
    if "__eq__" in vars(core.Place):
        patches.around(core.Place, "__eq__", partial(_comparing_places, EQUAL))
        patches.around(core.Place, "__hash__", _hashing)
    for name in ("gpu_device_id", "xpu_device_id"):
        patches.around(core.Place, name, _numbering)
    answer(Tensor, "get_device", "paddle.Tensor.get_device", _gpu_of_tensor, _index)
    if compat.Device:
        _answer_for_devices(patches)


def _is_kind(kind: str, name: str) -> bool:
    return places.class_of(name).__name__.lower() == f"{kind}place"


def _index(name: str) -> int:
    return max(places.placement_named(name), -1)


def _name_of_place(place: Any) -> str | None:
    return places.name_of(place) if first_request.fired or type(place) is StandInPlace else None


def _gpu_of_place(place: Any) -> str | None:
    name = _name_of_place(place)
    return name if places.is_gpu(name) else None


def _gpu_of_tensor(tensor: Any) -> str | None:
    return places.name_for(placement.of(tensor)) if first_request.fired and placement.on_gpu(tensor) else None


def _wrap_is_gpu(api: str, find: Callable[[Any], str | None], original: Function) -> Function:
    def is_on_gpu(subject: Any) -> bool:
        truth, frame = original(subject), _getframe(1)
        if truth or owners.get(frame.f_code.co_filename) == FRAMEWORK or owner(frame) == FRAMEWORK:
            return truth or (frame.f_code in _TOLD_GPU and find(subject) is not None and policy.on_cpu())
        name = find(subject)
        return untranslated(answers.is_on_gpu, "paddle", api, "gpu", name is not None and _is_kind("cuda", name), frame)

    return is_on_gpu


def _choose(api: str, truth: Any, gpu_answer: Any, frame: FrameType, how: int = DIRECT) -> Any:
    if truth == gpu_answer:
        return truth
    return untranslated(answers.answer_for_gpu_tensor, "paddle", api, "gpu", truth, gpu_answer, frame, how)


def _answering(api: str, find: Callable[[Any], Any], on_gpu: Callable[[str], Any], original: Function) -> Function:
    def ask(subject: Any) -> Any:
        truth, frame = original(subject), _getframe(1)
        name = find(subject) if owner(frame) >= LIBRARY else None
        return truth if name is None else _choose(api, truth, on_gpu(name), frame)

    return ask


def _numbering(original: Function) -> Function:
    def device_id(place: Any) -> int:
        name = _gpu_of_place(place) if owner(_getframe(1)) >= LIBRARY else None
        return original(place) if name is None else places.placement_named(name)

    return device_id


def _placement_of(place: Any) -> int:
    return places.placement_named(_name_of_place(place))


def _comparing_places(how: int, original: Function) -> Function:
    def equals(first: Any, second: Any) -> Any:
        truth, frame = original(first, second), _getframe(1)
        if truth is not True or owner(frame) < LIBRARY or _placement_of(first) == _placement_of(second):
            return truth
        # Only a comparison with the CPU itself can be a check that forcecpu works.
        return CPUPlace in (type(first), type(second)) and _choose(_PLACE, True, False, frame, how)

    return equals


def _hashing(original: Function) -> Function:
    return lambda place: original(place) + _placement_of(place) - HOST


def _answer_isinstance(patches: Patches) -> None:
    usual: Any = type(CPUPlace)

    def __instancecheck__(cls: type, value: Any) -> bool:
        truth = usual.__instancecheck__(cls, value)
        if type(value) is not StandInPlace or (not truth and cls is not places.class_of(value.name)):
            return truth
        frame = _getframe(1)
        if owner(frame) < LIBRARY:
            return truth or (frame.f_code in _TOLD_GPU)
        # isinstance() asks about each class of a tuple in turn, and a place has to be one of the two.
        if value.denied == (frame.f_code, frame.f_lasti, not truth):
            return True
        answer = _choose(f"isinstance(paddle.{cls.__name__})", truth, not truth, frame)
        value.denied = None if answer else (frame.f_code, frame.f_lasti, truth)
        return answer

    answering = type(usual)(usual.__name__, (usual,), {"__instancecheck__": __instancecheck__})
    for cls in (CPUPlace, *places.CLASSES):
        patches.on_undo(partial(setattr, cls, "__class__", usual))
        cls.__class__ = answering


def _answer_for_devices(patches: Patches) -> None:
    """Paddle 3's `tensor.device` is the string "cpu", on which we note the placement."""
    api, cls = "paddle.Tensor.device", compat.Device
    read, pickled = Tensor.device.fget, Tensor.__reduce_ex__

    def as_on_gpu(device: Any) -> Any:
        name = getattr(device, places.DEVICE_NOTE, None)
        return device if name is None else cls(places.full_name(name).replace("gpu", "cuda"))

    def device(tensor: Any) -> Any:
        value = read(tensor)
        if placement.on_gpu(tensor):
            setattr(value, places.DEVICE_NOTE, places.name_for(placement.of(tensor)))
        return value

    def asking(original: Function, how: int = DIRECT) -> Function:
        def ask(subject: Any, *others: Any) -> Any:
            truth, frame = original(subject, *others), _getframe(1)
            if owner(frame) < LIBRARY:
                return truth
            return _choose(api, truth, original(*map(as_on_gpu, (subject, *others))), frame, how)

        return ask

    def reduce(tensor: Any, protocol: int) -> Any:
        # A noted device opens as the CPU where there is no forcecpu.
        rebuild, (data, dtype, place, *rest) = pickled(tensor, protocol)
        return rebuild, (data, dtype, device(tensor) if placement.on_gpu(tensor) else place, *rest)

    patches.set(Tensor, "device", property(device, doc=Tensor.device.__doc__))
    if "__reduce_ex__" in vars(Tensor):
        patches.set(Tensor, "__reduce_ex__", reduce)
    for name in ("type", "index"):
        patches.set(cls, name, property(asking(vars(cls)[name].fget)))
    patches.set(cls, "__eq__", asking(str.__eq__, EQUAL))
    # This asks __eq__, without a frame of its own.
    patches.set(cls, "__ne__", object.__ne__)
    for name in ("__str__", "__contains__", "startswith"):
        patches.set(cls, name, asking(getattr(str, name)))
    patches.set(cls, "__hash__", lambda device: str.__hash__(as_on_gpu(device)))
