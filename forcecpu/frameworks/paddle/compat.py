"""What differs between versions and builds of Paddle, and the private modules and names that we use.

This module loads before any patch. The names that are patched stand in the patches.
"""

from __future__ import annotations

import re
import sys
from functools import reduce
from inspect import unwrap
from types import CodeType, FrameType
from typing import Any

import paddle
from paddle import _C_ops, _legacy_C_ops

from ...patching.patches import Patches

base = paddle.base
core, framework = base.core, base.framework
TensorDesc = base.proto.framework_pb2.VarType.TensorDesc
ops, legacy_ops = _C_ops, _legacy_C_ops
nccl_version = getattr(core, "nccl_version", int)
tracer = framework._dygraph_tracer
# None where the version or the build lacks them.
cuda: Any = getattr(paddle, "cuda", None)
device_guard: Any = getattr(paddle.device, "device_guard", None)
Gloo: Any = getattr(core, "ProcessGroupGloo", None)
kernel_name: Any = getattr(core, "_get_phi_kernel_name", None)
Device: Any = getattr(paddle.device, "Device", None)
reset_allocator_peak = getattr(core, "host_memory_stat_reset_peak_value", lambda *_: None)
_set_eval_frame = getattr(core, "set_eval_frame", lambda callback: None)
after_backward: Any = getattr(core.eager, "_add_backward_final_hook", None)

_RELEASE = tuple(map(int, re.findall(r"\d+", paddle.__version__)[:2]))
_IS_PADDLE_2 = _RELEASE[:1] == (2,)

CUDA_BUILD = core.is_compiled_with_cuda()
TO_IS_IN_PLACE = _IS_PADDLE_2
# Paddle 2 returns only those outputs of a fused norm that were asked for.
NORMS_RETURN_ALL = not _IS_PADDLE_2
# The CPU kernels refuse an empty batch, or crash on it. A build from source calls itself 0.0.0.
FAILS_ON_EMPTY_BATCHES = (2,) <= _RELEASE < (3, 3)
TENSOR_HAS_IS_CUDA = isinstance(vars(paddle.Tensor).get("is_cuda"), property)
CAN_SKIP_TRANSLATION = hasattr(core, "eval_frame_skip_file_prefix")
CAN_COUNT_GPUS = hasattr(core, "get_cuda_device_count")
HAS_NEW_EXECUTOR = hasattr(core.AnalysisConfig, "new_ir_enabled")

# Decisions that rest on the wording of Paddle's errors.
NO_KERNEL = re.compile(r"kernel .* is not registered|does not have kernel|no kernels which are registered")
WRONG_DTYPE, WRONG_DTYPE_IN_GRAPH = "wrong DataType", "Check data type error"


def module(name: str) -> Any:
    """A submodule that Paddle has loaded. A function often takes its name in the package."""
    return sys.modules[f"paddle.{name}"]


def code_of(home: str, *names: str) -> frozenset[CodeType]:
    """The code of a submodule's functions, by which their frames are known. A missing name is an error."""
    return frozenset(unwrap(reduce(getattr, name.split("."), module(home))).__code__ for name in names)


def _pinning() -> frozenset[CodeType]:
    if "pin_memory" not in unwrap(paddle.full).__code__.co_varnames:
        return frozenset()
    creation = code_of("tensor.creation", "arange", "empty", "empty_like", "eye", "full", "full_like", "tensor")
    random = code_of("tensor.random", "rand", "randn", "randperm")
    return creation | random | code_of("audio.functional.window", "_apply_window_postprocess")


PINNING = _pinning()
"""The factories that refuse `pin_memory=True` unless their place is a GPU's."""


def untranslated(function: Any, *args: Any) -> Any:
    """Calls `function` out of sight of to_static's bytecode translator, which would take up the standard library."""
    translator = _set_eval_frame(None)
    try:
        return function(*args)
    finally:
        if translator is not None:
            _set_eval_frame(translator)


def is_recomputation(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("paddle.distributed.fleet.recompute")


def modules_that_seed() -> list[Any]:
    """The homes of Paddle 3's `manual_seed`, `get_rng_state` and `set_rng_state` for one device."""
    homes = {getattr(owner, "manual_seed", id).__module__ for owner in (paddle.device, paddle.device.cuda)}
    return [sys.modules[home] for home in sorted(homes - {"builtins"})]


def default_place() -> Any:
    return framework._current_expected_place_()


def stored_default_place() -> Any:
    return framework._global_expected_place_


def store_default_place(place: Any) -> Any:
    """Changes the default without telling the tracer."""
    framework._global_expected_place_ = place
    return place


def set_default_place(place: Any) -> None:
    framework._set_expected_place(place)


def install(patches: Patches) -> None:
    """Paddle 3 puts a copy in the place of paddle.device, whose functions go on using the original's names."""
    patches.rebind()
    original = vars(paddle.device).get("_self")
    for name, value in vars(paddle.device).items() if original is not None else ():
        if callable(value) and vars(original).get(name, value) is not value:
            patches.set(original, name, value)
