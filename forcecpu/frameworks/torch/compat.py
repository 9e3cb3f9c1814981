"""What differs between versions of torch, and the private names that we use.

This module loads before any patch, so its functions are torch's own. A private name that a version lacks fails only
where it is used, which rolls that one step back. The names that are patched stand in the patches.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import re
import sys
from multiprocessing.reduction import ForkingPickler
from operator import attrgetter
from typing import Any

import torch


class _Missing:
    def __init__(self, path: str) -> None:
        self._path = path

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise AttributeError(f"torch {torch.__version__} has no {self._path}")

    __getattr__ = __iter__ = __call__


def _find(path: str, default: Any = None) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        return default or _Missing(path)


def _has(path: str) -> bool:
    return type(_find(path)) is not _Missing


@functools.lru_cache(maxsize=None)
def _element_size(dtype: Any) -> int:
    return operators.empty(0, dtype=dtype, device="cpu").element_size()


_RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])

# Function modes, dispatch modes and kernels written in Python. Without them, `backports` wraps every operator.
HAS_MODES = _RELEASE >= (1, 13)
HAS_ACCELERATOR = _has("accelerator")
HAS_NCCL = _has("_C._nccl_version")
HAS_TORCHSCRIPT = _has("jit.script")
HAS_ATTENTION_SWITCHES = _has("_C._set_sdp_use_math")
CPU_TAKES_INDEX = _RELEASE >= (1, 10)
MODES_SEE_INDEXING = _RELEASE >= (2, 2)
HAS_FAST_HALF_DOT = _RELEASE >= (2, 6)
HAS_HALF_EMBEDDING_BAG = _RELEASE >= (2, 1)
# Before this release the operators that refuse half on a CPU are too many to list.
HAS_FEW_HALF_GAPS = _RELEASE >= (2, 6)
# Before this release that private operator had other arguments and results.
HAS_PRESENT_SCALED_MM = _RELEASE >= (2, 5)
AUTOCAST_TAKES_DEVICE = _has("_C.get_autocast_dtype")
HAS_CPU_AUTOCAST = _has("autocast")
SCALER_ASKS_FOR_GPU = _RELEASE < (1, 13) and not _has("cuda.amp.grad_scaler.amp_definitely_not_available")
SCALER_TAKES_DEVICE = _has("amp.GradScaler")
CAN_INCLUDE_KEY = _has("_C._dispatch_tls_set_dispatch_key_included")
CAN_GET_KERNEL = _has("library.get_kernel")
CAN_FALL_THROUGH = _has("library.fallthrough_kernel")
CAN_REDISPATCH = HAS_MODES and "with_keyset" in inspect.signature(torch.library.Library.impl).parameters
# Memory that torch cannot resize belongs to NumPy, a buffer or a file. Before 2.2 it cannot be asked.
CAN_TELL_OWN_MEMORY = _has("UntypedStorage.resizable")
# Before this release a storage's Python object does not last as long as its memory.
CAN_MEASURE_MEMORY = _RELEASE >= (2, 2)
# In these versions a method's `self` holds the only reference to a temporary, and not to a variable.
REFERENCES_TO_TEMPORARY = 2 if (3, 11) <= sys.version_info < (3, 14) and _has("Tensor._use_count") else 0

LACKS = (
    ()
    if HAS_MODES
    else (
        "CUDA graphs, LU without pivoting, complex32 and most TorchScript in half precision raise an error",
        "autocast does not reach into TorchScript, which computes in float32",
        "every operator is wrapped, which makes small ones slower",
    )
)

# Decisions that rest on the wording of torch's errors. Gloo raises its own on every rank, before it sends anything.
GLOO_REFUSAL = re.compile(r"no support|not support|Cannot use ReduceOp|invalid tensor size|Invalid scalar type")
DTYPE_REFUSAL = re.compile(r"not implemented for|(doesn't|does not) support|not supported|[Uu]nsupported (dtype|input)")
OUT_OF_HOST_MEMORY = "DefaultCPUAllocator"
GPU_AUTOCAST_KERNEL = re.compile(r"(?m)^Autocast(CUDA)?:")

# The compiled module, as the owner of patched names and for accessors that are never patched there.
C = torch._C
TEST_HELPERS = "torch.testing._internal.common_utils"
TensorBase: Any = torch.Tensor.__base__
FftPlans: Any = getattr(torch.backends.cuda, "cuFFTPlanCacheManager", None)
BatchNorm = _find("nn.modules.batchnorm._BatchNorm")
OutOfMemoryError = _find("cuda.OutOfMemoryError", RuntimeError)
Autocast = _find("autocast" if HAS_CPU_AUTOCAST else "cuda.amp.autocast")
AUTOCAST_PARAMETERS = (
    ("device_type", "dtype", "enabled", "cache_enabled") if _RELEASE >= (1, 11) else ("device_type", "enabled")
)[not HAS_CPU_AUTOCAST :]
inference_mode = _find("inference_mode", lambda mode: contextlib.nullcontext())
is_inferring = _find("is_inference_mode_enabled", lambda: False)
_device_of, _CPU = TensorBase.device.__get__, torch.device("cpu")
is_cpu = TensorBase.is_cpu.__get__ if _has("Tensor.is_cpu") else lambda tensor: _device_of(tensor) == _CPU
is_nested = attrgetter("is_nested") if _has("Tensor.is_nested") else lambda tensor: False
COMPLEX_HALF = _find("complex32")

# Before 1.11 a storage has a class for each dtype, and before 1.12 for each device.
_ONE_STORAGE_CLASS = _RELEASE >= (1, 12)
Storage = _find("UntypedStorage", _find("_UntypedStorage" if _ONE_STORAGE_CLASS else "storage._StorageBase"))
TypedStorage = _find("TypedStorage", _find("storage._TypedStorage", _find("storage.TypedStorage", Storage)))
CudaStorage = None if _ONE_STORAGE_CLASS else _find("cuda._CudaBase")
if _has("Tensor.untyped_storage"):
    untyped_storage = torch.Tensor.untyped_storage
elif HAS_MODES:
    untyped_storage = lambda tensor: TensorBase._storage(tensor).untyped()  # noqa: E731
else:
    _storage_of = getattr(TensorBase, "_storage", None) or TensorBase.storage

    def untyped_storage(tensor: Any) -> Any:
        # 1.10 crashes where later releases raise.
        if isinstance(tensor, TensorBase) and tensor.layout is not torch.strided:
            raise RuntimeError(f"a tensor with the layout {tensor.layout} has no storage")
        return _storage_of(tensor)


bytes_in = Storage.nbytes if _ONE_STORAGE_CLASS else lambda storage: storage.size() * storage.element_size()
# Before this release a checkpoint's records are named after their storages' addresses.
NUMBERS_RECORDS = _RELEASE >= (1, 9)
is_own_memory = _find("UntypedStorage.resizable", lambda storage: True)
storage_use_count = _find("_C._storage_Use_Count", lambda address: 0) if CAN_TELL_OWN_MEMORY else lambda address: 0
gpu_count = _find("_C._cuda_getDeviceCount", int)
size_of_dtype: Any = attrgetter("itemsize") if _has("dtype.itemsize") else _element_size
process_reducers = vars(ForkingPickler)["_extra_reducers"]
tensor_types = _find("_tensor_classes")
storage_restorers = _find("serialization._package_registry")
function_mode_count = _find("_C._len_torch_function_stack", lambda: 0)
function_mode_at = _find("_C._get_function_stack_at")
push_mode = _find("_C._push_on_torch_function_stack")
pop_mode = _find("_C._pop_torch_function_stack")
if HAS_MODES and _has("_C._set_torch_function_mode"):
    # In 1.13 the stack has a switch of its own, which these two keep in step.
    push_mode, pop_mode = _find("overrides._push_mode"), _find("overrides._pop_mode")
FunctionMode: Any = torch.overrides.TorchFunctionMode if HAS_MODES else object
is_any_autocast_enabled = _find(
    "_C._is_any_autocast_enabled",
    lambda: C.is_autocast_enabled() or (HAS_CPU_AUTOCAST and C.is_autocast_cpu_enabled()),
)
# Inside vmap and torch.func.grad a tensor is a wrapper without a storage.
is_transformed = _find("_C._functorch.is_functorch_wrapped_tensor", lambda tensor: False)
untransformed = _find("_C._functorch.get_unwrapped")
swap_frame_compiler = _find("_C._dynamo.eval_frame.set_eval_frame", lambda callback: None)
backward_pass_id = _find("_C._current_graph_task_id", lambda: -1)
is_compiling = _find("compiler.is_compiling", lambda: False)
shape_as_tensor = _find("_shape_as_tensor")
PACKING = (_find("_pack_padded_sequence"), _find("_pad_packed_sequence"))
# The class through which custom functions reach the `apply` that is written in C.
FunctionParent = torch.autograd.Function
if inspect.ismethod(FunctionParent.apply):
    FunctionParent = _find("autograd.function._SingleLevelFunction")
compiled_nn = _find("_C._nn")
operators, operators_module = _find("_C._VariableFunctions"), _find("_VF")
schemas_of = _find("_C._jit_get_schemas_for_operator")
describe_kernels = _find("_C._dispatch_dump")
script_builtins = _find("jit._builtins._get_builtin_table")
Inductor = _find("_TorchCompileInductorWrapper")
script_modules = _find("jit._recursive")
tracing = _find("jit._trace")
is_tracing = _find("_C._is_tracing", lambda: False)
inline_graph = _find("_C._jit_pass_inline")
embedding_bag = _find("_embedding_bag_forward_only")
check_linalg_errors = _find("_linalg_check_errors")
DispatchKey = _find("_C.DispatchKey")
parse_key = _find("_C._dispatch_key_parse")
keys_of = _find("_C._dispatch_keys")
keys_after = _find("_C._dispatch_keyset_full_after")
exclude_key = _find("_C._dispatch_tls_set_dispatch_key_excluded")
include_key = _find("_C._dispatch_tls_set_dispatch_key_included")
dispatch_mode_count = _find("_C._len_torch_dispatch_stack", lambda: 0)
Overload = _find("_ops.OpOverload")
dispatch_mode_at = _find("_C._get_dispatch_stack_at")
push_dispatch_mode = _find("_C._push_on_torch_dispatch_stack")
pop_dispatch_mode = _find("_C._pop_torch_dispatch_stack")
has_kernel = _find("_C._dispatch_has_kernel_for_dispatch_key")
has_computed_kernel = _find("_C._dispatch_has_computed_kernel_for_dispatch_key")
registrations: Any = _find("_C._dispatch_get_registrations_for_dispatch_key") if HAS_MODES else lambda key: ()
takes_numbers = _find(
    "_C._should_allow_numbers_as_tensors", lambda name: name.rstrip("_") in ("add", "sub", "mul", "div", "floor_divide")
)
# The module whose `_cast` serves `custom_fwd`.
autocast_mode = _find("amp.autocast_mode" if _has("amp.autocast_mode._cast") else "cuda.amp.autocast_mode")


def stream_bases(name: str) -> tuple[type, ...]:
    """What a "Stream" or an "Event" is expected to derive from."""
    base = getattr(torch, name) if HAS_ACCELERATOR else _find(f"_streambase._{name}Base")
    return (base,) if isinstance(base, type) else ()


def dispatch_mode() -> Any:
    return importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode if HAS_MODES else object


def gpu_autocast() -> Any:
    return Autocast("cuda") if HAS_CPU_AUTOCAST else Autocast()


def operator_tables() -> list[dict[str, Any]]:
    """Where torch keeps operators of its own from the time of its import."""
    return [torch.nn.modules.rnn._rnn_impls]


def schema_of(name: str) -> Any:
    return next(schema for schema in schemas_of(f"aten::{name}") if not schema.overload_name)


def has_record(archive: Any, name: str) -> bool:
    if hasattr(archive, "has_record"):
        return archive.has_record(name)
    return any(record.rpartition("/")[2] == name for record in archive.get_all_records())


def new_storage_like(storage: Any) -> Any:
    return (Storage if _ONE_STORAGE_CLASS else type(storage))(storage.size())


def is_device_context(mode: object) -> bool:
    return isinstance(mode, getattr(sys.modules.get("torch.utils._device"), "DeviceContext", ()))


def unproxied(module: Any) -> Any:
    """torch.backends.cudnn is a proxy for the module that holds its functions."""
    return getattr(module, "m", module)


def has_global_hooks() -> bool:
    module = torch.nn.modules.module
    return bool(module._global_forward_hooks or module._global_forward_pre_hooks)


def has_context() -> bool:
    return bool(getattr(torch.cuda, "_initialized", False))


def destroy(library: Any) -> None:
    """Removes a library's kernels. Where there is no `_destroy`, dropping the last reference does it."""
    getattr(library, "_destroy", tuple)()
