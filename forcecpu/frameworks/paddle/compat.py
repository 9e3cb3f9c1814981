"""What differs between versions and builds of Paddle, and the private modules and names that we use.

This module loads before any patch. The names that are patched stand in the patches.

Paddle has two kinds of operators. Those of `ops` take their options by position, and run where their inputs are.
Those of `legacy_ops` take them as pairs of a name and a value, and up to Paddle 2.3 they are all that there is.
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable
from functools import reduce
from inspect import unwrap
from operator import attrgetter
from types import CodeType, FrameType, ModuleType, SimpleNamespace
from typing import Any

import paddle

from ...patching.patches import Patches
from ..common import host

_RELEASE = tuple(map(int, re.findall(r"\d+", paddle.__version__)[:2]))
_IS_PADDLE_2 = _RELEASE[:1] == (2,)
_Tensor = paddle.Tensor


def _before(*release: int) -> bool:
    # A build from source calls itself 0.0.0.
    return (2,) <= _RELEASE < release


def _absent(name: str) -> Any:
    """Takes the place of a module that this version lacks. Optional patches find nothing in it."""
    return ModuleType(f"paddle.{name}")


# Modules

base = getattr(paddle, "base", None) or paddle.fluid
BASE: str = base.__name__
core, framework = base.core, base.framework
TensorDesc = base.proto.framework_pb2.VarType.TensorDesc
ONLY_LEGACY_OPS = _Tensor is getattr(core, "VarBase", None) or _before(2, 4)
ops = _absent("_C_ops") if ONLY_LEGACY_OPS else paddle._C_ops
legacy_ops = core.ops if _Tensor is getattr(core, "VarBase", None) else getattr(paddle, "_legacy_C_ops", paddle._C_ops)
eager = _absent("eager") if ONLY_LEGACY_OPS else core.eager
_EARLIER_HOMES = {
    "amp.auto_cast": "fluid.dygraph.amp.auto_cast",
    "amp.grad_scaler": "fluid.dygraph.amp.loss_scaler",
    "io.dataloader.dataloader_iter": "fluid.dataloader.dataloader_iter",
    "jit.dy2static.program_translator": "fluid.dygraph.dygraph_to_static.program_translator",
    "jit.translated_layer": "fluid.dygraph.io",
    "static.amp.decorator": "fluid.contrib.mixed_precision.decorator",
}


def home(name: str) -> str:
    """The full name of the submodule that Paddle 3 calls `name`."""
    return f"paddle.{_EARLIER_HOMES.get(name, name) if _before(2, 5) else name}"


def module(name: str, optional: bool = False) -> Any:
    """A submodule that Paddle has loaded. A function often takes its name in the package."""
    return sys.modules.get(home(name), _absent(name)) if optional else sys.modules[home(name)]


def code_of(module_name: str, *names: str) -> frozenset[CodeType]:
    """The code of a submodule's functions, by which their frames are known. A missing name is an error."""
    return frozenset(unwrap(reduce(getattr, name.split("."), module(module_name))).__code__ for name in names)


# Names. They are None where the version or the build lacks them.

nccl_version = getattr(core, "nccl_version", int)
tracer = framework._dygraph_tracer
cuda: Any = getattr(paddle, "cuda", None)
device_cuda: Any = getattr(paddle.device, "cuda", None)
device_xpu: Any = getattr(paddle.device, "xpu", None)
streams = paddle.device if hasattr(paddle.device, "Stream") else device_cuda
device_guard: Any = getattr(paddle.device, "device_guard", None)
Gloo: Any = None if ONLY_LEGACY_OPS else getattr(core, "ProcessGroupGloo", None)
kernel_name: Any = getattr(core, "_get_phi_kernel_name", None)
Device: Any = getattr(paddle.device, "Device", None)
after_backward: Any = getattr(eager, "_add_backward_final_hook", None)
DenseTensor = next(cls for cls in (getattr(core, "DenseTensor", None) or core.LoDTensor).__mro__ if "set" in vars(cls))
GENERATOR_LOADERS = [value for name, value in vars(base.reader).items() if name.endswith("GeneratorLoader")]
ParallelExecutor: Any = getattr(base, "ParallelExecutor", None)
Parameter = getattr(framework, "ParamBase" if ONLY_LEGACY_OPS else "EagerParamBase")
PyLayerBackward = getattr(
    module("autograd.py_layer"), "EagerPyLayerBackward" if _before(2, 5) else "PyLayerBackward", None
)
Value: Any = paddle.pir.Value if hasattr(paddle, "pir") else type("Value", (), {})
DTYPE_CLASSES = tuple(filter(None, (getattr(core, "DataType", None), core.VarDesc.VarType)))
custom_device_types = getattr(core, "get_all_custom_device_type", list)
is_grad_enabled = getattr(paddle, "is_grad_enabled", lambda: tracer()._has_grad)
enable_grad = getattr(paddle, "enable_grad", lambda: paddle.set_grad_enabled(True))
DEFAULT_PLACE = "_current_expected_place" + "_" * hasattr(framework, "_current_expected_place_")
default_place = getattr(framework, DEFAULT_PLACE)
TO_TENSOR = "_to_tensor_non_static" if hasattr(paddle.tensor.creation, "_to_tensor_non_static") else "to_tensor"
MOVE_LAYER = "_to_impl" if hasattr(paddle.nn.Layer, "_to_impl") else "to"
RECOMPUTING = ("RecomputeFunction.forward", *(() if _before(2, 5) else ("_recompute_without_reentrant",)))
TRACER_FOR_RECOMPUTING = framework if _before(2, 5) else paddle.framework
_set_eval_frame = getattr(core, "set_eval_frame", lambda callback: None)

# Facts

CUDA_BUILD = core.is_compiled_with_cuda()
TO_IS_IN_PLACE = _IS_PADDLE_2
# Paddle 2 returns only those outputs of a fused norm that were asked for.
NORMS_RETURN_ALL = not _IS_PADDLE_2
# The CPU kernels refuse an empty batch, or crash on it.
FAILS_ON_EMPTY_BATCHES = _before(3, 3)
TENSOR_HAS_IS_CUDA = isinstance(vars(_Tensor).get("is_cuda"), property)
CAN_SKIP_TRANSLATION = hasattr(core, "eval_frame_skip_file_prefix")
CAN_COUNT_GPUS = hasattr(core, "get_cuda_device_count")
HAS_NEW_EXECUTOR = hasattr(core.AnalysisConfig, "new_ir_enabled")
HAS_FLASH_2 = HAS_STRIDES = ASSIGNMENT_HAS_GRADIENT = not _before(2, 6)
HAS_SCALARS = not _before(2, 5)
AUTOCAST_PROMOTES = not _before(2, 5)
COUNTS_HOST_MEMORY = hasattr(core, "host_memory_stat_current_value")
# Then the factories of `legacy_ops` are in everyday use.
HAS_FLUID = BASE == "paddle.fluid"

# Decisions that rest on the wording of Paddle's errors.
NO_KERNEL = re.compile(r"kernel .* is not registered|does not have kernel|no kernels which are registered")
WRONG_DTYPE, WRONG_DTYPE_IN_GRAPH = "wrong DataType", "Check data type error"

_STEP_IS_NEEDED = {
    "compilers.parallel_executor": ParallelExecutor is not None,
    "distributed.collectives": not ONLY_LEGACY_OPS,
    "operators.attention": hasattr(ops, "flash_attn"),
    "precision.amp": not ONLY_LEGACY_OPS,
    "precision.master_gradients": not _before(2, 5),
    "precision.refusals": ONLY_LEGACY_OPS,
    "runtime.graphs": hasattr(core, "is_cuda_graph_capturing") or not _before(2, 6),
    "runtime.profiling": hasattr(paddle, "profiler"),
    "tensors.legacy_factories": HAS_FLUID,
}
LACKS = [
    lack
    for lack, applies in {
        "half precision and autocast on the GPU raise an error": ONLY_LEGACY_OPS,
        "CUDA graphs raise an error": ONLY_LEGACY_OPS,
        "memory statistics give the growth of the whole process": not COUNTS_HOST_MEMORY,
    }.items()
    if applies
]


def needs(step: str) -> bool:
    return _STEP_IS_NEEDED.get(step, True)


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
    homes = ("paddle.distributed.fleet.recompute", "paddle.distributed.fleet.utils.recompute")
    return str(frame.f_globals.get("__name__")).startswith(homes)


def modules_that_seed() -> list[Any]:
    """The homes of Paddle 3's `manual_seed`, `get_rng_state` and `set_rng_state` for one device."""
    homes = {getattr(owner, "manual_seed", id).__module__ for owner in (paddle.device, device_cuda)}
    return [sys.modules[name] for name in sorted(homes - {"builtins"})]


def ranks_are_joined() -> bool:
    if hasattr(paddle.distributed, "is_initialized"):
        return paddle.distributed.is_initialized()
    return base.dygraph.parallel_helper._is_parallel_ctx_initialized()


def disable_onednn(config: Any) -> None:
    # Where it cannot be switched off, it stays as the program left it.
    getattr(config, "disable_mkldnn", tuple)()


def is_autocast_on() -> bool:
    return bool(int(core._get_amp_level() if hasattr(core, "_get_amp_level") else getattr(tracer(), "_amp_level", 0)))


def save_names() -> Callable[[], None]:
    """Returns a function after which parameters can have the same names again, as an optimiser's checkpoint needs."""
    numbers = base.unique_name.generator.ids
    before = dict(numbers)

    def restore() -> None:
        numbers.clear()
        numbers.update(before)
        base.unique_name.dygraph_parameter_name_checker._name_set.clear()

    return restore


# Places

_PLACE_CLASSES = {"CUDAPlace": "gpu", "CUDAPinnedPlace": "gpu_pinned", "XPUPlace": "xpu", "NPUPlace": "npu"}


def place_name(place: Any) -> str:
    """A real place's name, such as "gpu:0"."""
    kind, _, inside = str(place).rstrip(")").partition("(")
    return inside if kind == "Place" else ":".join(filter(None, (_PLACE_CLASSES[kind], inside)))


def place_text(name: str) -> str:
    """What a real place of this name shows."""
    if not _before(2, 3):
        return f"Place({name})"
    kind, _, index = name.partition(":")
    shown = next((cls for cls in _PLACE_CLASSES if _PLACE_CLASSES[cls] == kind), kind)
    return f"{shown}({index})" if index else shown


def stored_default_place() -> Any:
    return framework._global_expected_place_


def store_default_place(place: Any) -> Any:
    """Changes the default without telling the tracer."""
    framework._global_expected_place_ = place
    return place


def set_default_place(place: Any) -> None:
    framework._set_expected_place(place)


# Tensors. These are Paddle's own methods where it has them.

memory_of = getattr(_Tensor, "get_tensor", lambda x: x.value().get_tensor())
is_dense = getattr(_Tensor, "is_dense", lambda x: x.type == core.VarDesc.VarType.LOD_TENSOR and not x._is_sparse())
is_sparse = getattr(_Tensor, "is_sparse", lambda x: False)
is_selected_rows = getattr(_Tensor, "is_selected_rows", lambda x: x._is_sparse())
is_contiguous = getattr(_Tensor, "is_contiguous", lambda x: True)
is_initialized = getattr(_Tensor, "_is_initialized", lambda x: is_dense(x) and memory_of(x)._is_initialized())
numel = getattr(_Tensor, "_numel", lambda x: math.prod(x.shape))
element_size = getattr(_Tensor, "element_size", lambda x: core.size_of_dtype(x.dtype))
# Before Paddle 2.3 only `detach()` relates two tensors, and they share their memory only until it is replaced.
are_one_tensor = getattr(_Tensor, "_is_shared_underline_tensor_with", lambda x, y: False)


def address(x: Any) -> int:
    """The same for tensors that share memory, as far as this version tells."""
    return x.data_ptr() - x._offset() if hasattr(x, "data_ptr") else id(x)


def without_rows(x: Any) -> Any:
    if not _before(2, 5):
        return x[:0]
    # Slicing cannot make one, and a legacy operator's caller may hold on to this very tensor.
    memory_of(x).set(x.numpy()[:0], core.CPUPlace())
    x.stop_gradient = True
    return x


# Paddle's allocator, which has its GPU tensors too

_RESIDENT_AT_IMPORT = 0 if COUNTS_HOST_MEMORY else host.resident_memory()
reset_allocator_peak = getattr(core, "host_memory_stat_reset_peak_value", lambda *_: None)


def allocated(peak: bool = False) -> int:
    if not COUNTS_HOST_MEMORY:
        return max(0, host.resident_memory() - _RESIDENT_AT_IMPORT)
    return (core.host_memory_stat_peak_value if peak else core.host_memory_stat_current_value)("Allocated", 0)


# Operators

_LEGACY_NAMES = {
    "adam_": "adam",
    "add": "elementwise_add",
    "cross_entropy_with_softmax": "softmax_with_cross_entropy",
    "divide": "elementwise_div",
    "flatten": "flatten_contiguous_range",
    "matmul": "matmul_v2",
    "mean": "reduce_mean",
    "mean_all": "mean",
    "multiply": "elementwise_mul",
    "subtract": "elementwise_sub",
    "sum": "reduce_sum",
}
_IS_2_4 = _before(2, 5) and not ONLY_LEGACY_OPS
RENAMED_DRAWS = ("gaussian_random", "uniform_random") if _IS_2_4 else ()
"""The names that `gaussian` and `uniform` have among `ops`, where they have others."""
HOLD_THEIR_OPERATOR = ("__pow__",) if _IS_2_4 else ()
"""A tensor's methods that took their operator from `ops` at import, before any patch."""
main_ops = legacy_ops if ONLY_LEGACY_OPS else ops
"""The operators that Paddle's Python functions call, and which `operator_name` and `option` are about."""


def operator_name(name: str) -> str:
    return _LEGACY_NAMES.get(name, name) if ONLY_LEGACY_OPS else name


def option(args: tuple[Any, ...], position: int, name: str, default: Any = None) -> Any:
    """An operator's option, which has this position or, for a legacy operator, this name."""
    if not ONLY_LEGACY_OPS:
        return args[position]
    return next((value for key, value in zip(args, args[1:]) if type(key) is str and key == name), default)


def flash_options(options: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of a flash kernel after its tensors. The second is a mask, which Paddle 2.5 does not take."""
    return options if HAS_FLASH_2 else (options[0], None, *options[1:])


def first_beta_power(args: tuple[Any, ...]) -> int:
    """Its position among Adam's arguments. Paddle 3 has one more moment before it."""
    return 5 if ONLY_LEGACY_OPS or len(args) <= 16 else 6


def _unpatched() -> Any:
    if not ONLY_LEGACY_OPS:
        return SimpleNamespace(cast=ops.cast, add=ops.add, min=ops.min, max=ops.max, scale=ops.scale)
    cast, add, scale, least, most = attrgetter("cast", "elementwise_add", "scale", "reduce_min", "reduce_max")(
        legacy_ops
    )
    return SimpleNamespace(
        cast=lambda x, dtype: cast(x, "in_dtype", x.dtype, "out_dtype", dtype),
        add=add,
        scale=lambda x, factor, *_: scale(x, "scale", factor),
        min=lambda x, *_: least(x, "reduce_all", True),
        max=lambda x, *_: most(x, "reduce_all", True),
    )


unpatched = _unpatched()
"""Operators of which autocast, the log and the placements know nothing."""


def install(patches: Patches) -> None:
    """Paddle 3 puts a copy in the place of paddle.device, whose functions go on using the original's names."""
    patches.rebind()
    original = vars(paddle.device).get("_self")
    for name, value in vars(paddle.device).items() if original is not None else ():
        if callable(value) and vars(original).get(name, value) is not value:
            patches.set(original, name, value, stacks=True)
