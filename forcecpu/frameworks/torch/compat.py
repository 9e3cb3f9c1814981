"""What differs between versions of torch, and the private names that we use.

This module loads before any patch, so its functions are torch's own. A private name that a version lacks fails only
where it is used, which rolls that one step back. The names that are patched stand in the patches.
"""

from __future__ import annotations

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


_RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])

HAS_ACCELERATOR = _has("accelerator")
HAS_NCCL = _has("_C._nccl_version")
HAS_TORCHSCRIPT = _has("jit.script")
HAS_ATTENTION_SWITCHES = _has("_C._set_sdp_use_math")
MODES_SEE_INDEXING = _RELEASE >= (2, 2)
HAS_FAST_HALF_DOT = _RELEASE >= (2, 6)
HAS_HALF_EMBEDDING_BAG = _RELEASE >= (2, 1)
# Before this release the operators that refuse half on a CPU are too many to list.
HAS_FEW_HALF_GAPS = _RELEASE >= (2, 6)
# Before this release that private operator had other arguments and results.
HAS_PRESENT_SCALED_MM = _RELEASE >= (2, 5)
AUTOCAST_TAKES_DEVICE = _has("_C.get_autocast_dtype")
SCALER_TAKES_DEVICE = _has("amp.GradScaler")
CAN_INCLUDE_KEY = _has("_C._dispatch_tls_set_dispatch_key_included")
CAN_GET_KERNEL = _has("library.get_kernel")
CAN_FALL_THROUGH = _has("library.fallthrough_kernel")
CAN_REDISPATCH = _has("library") and "with_keyset" in inspect.signature(torch.library.Library.impl).parameters
# Memory that torch cannot resize belongs to NumPy, a buffer or a file. Before 2.2 it cannot be asked.
CAN_TELL_OWN_MEMORY = _has("UntypedStorage.resizable")
# In these versions a method's `self` holds the only reference to a temporary, and not to a variable.
REFERENCES_TO_TEMPORARY = 2 if (3, 11) <= sys.version_info < (3, 14) and _has("Tensor._use_count") else 0

# Decisions that rest on the wording of torch's errors. Gloo raises its own on every rank, before it sends anything.
GLOO_REFUSAL = re.compile(r"no support|not support|Cannot use ReduceOp|invalid tensor size|Invalid scalar type")
DTYPE_REFUSAL = re.compile(r"not implemented for|(doesn't|does not) support|not supported|[Uu]nsupported (dtype|input)")
OUT_OF_HOST_MEMORY = "DefaultCPUAllocator"

# The compiled module, as the owner of patched names and for accessors that are never patched there.
C = torch._C
TEST_HELPERS = "torch.testing._internal.common_utils"
TensorBase: Any = torch.Tensor.__base__
FftPlans: Any = getattr(torch.backends.cuda, "cuFFTPlanCacheManager", None)
BatchNorm = _find("nn.modules.batchnorm._BatchNorm")
untyped_storage = _find("Tensor.untyped_storage", lambda tensor: TensorBase._storage(tensor).untyped())
is_own_memory = _find("UntypedStorage.resizable", lambda storage: True)
storage_use_count = _find("_C._storage_Use_Count", lambda address: 0) if CAN_TELL_OWN_MEMORY else lambda address: 0
gpu_count = _find("_C._cuda_getDeviceCount", int)
size_of_dtype = attrgetter("itemsize") if _has("dtype.itemsize") else _find("_utils._element_size")
process_reducers = vars(ForkingPickler)["_extra_reducers"]
tensor_types = _find("_tensor_classes")
storage_restorers = _find("serialization._package_registry")
function_mode_count = _find("_C._len_torch_function_stack", lambda: 0)
function_mode_at = _find("_C._get_function_stack_at")
push_mode = _find("_C._push_on_torch_function_stack")
pop_mode = _find("_C._pop_torch_function_stack")
if _has("_C._set_torch_function_mode"):
    # In 1.13 the stack has a switch of its own, which these two keep in step.
    push_mode, pop_mode = _find("overrides._push_mode"), _find("overrides._pop_mode")
FunctionMode = _find("overrides.TorchFunctionMode", object)
is_any_autocast_enabled = _find(
    "_C._is_any_autocast_enabled", lambda: C.is_autocast_enabled() or C.is_autocast_cpu_enabled()
)
# Inside vmap and torch.func.grad a tensor is a wrapper without a storage.
is_transformed = _find("_C._functorch.is_functorch_wrapped_tensor", lambda tensor: False)
untransformed = _find("_C._functorch.get_unwrapped")
is_compiling = _find("compiler.is_compiling", lambda: False)
shape_as_tensor = _find("_shape_as_tensor")
PACKING = (_find("_pack_padded_sequence"), _find("_pad_packed_sequence"))
# The class through which custom functions reach the `apply` that is written in C.
FunctionParent = torch.autograd.Function
if inspect.ismethod(FunctionParent.apply):
    FunctionParent = _find("autograd.function._SingleLevelFunction")
compiled_nn = _find("_C._nn")
script_builtins = _find("jit._builtins._get_builtin_table")
script_modules = _find("jit._recursive")
tracing = _find("jit._trace")
is_tracing = _find("_C._is_tracing", lambda: False)
inline_graph = _find("_C._jit_pass_inline")
embedding_bag = _find("_embedding_bag_forward_only")
check_linalg_errors = _find("_linalg_check_errors")
parse_key = _find("_C._dispatch_key_parse")
keys_of = _find("_C._dispatch_keys")
keys_after = _find("_C._dispatch_keyset_full_after")
exclude_key = _find("_C._dispatch_tls_set_dispatch_key_excluded")
include_key = _find("_C._dispatch_tls_set_dispatch_key_included")
dispatch_mode_count = _find("_C._len_torch_dispatch_stack")
has_kernel = _find("_C._dispatch_has_kernel_for_dispatch_key")
has_computed_kernel = _find("_C._dispatch_has_computed_kernel_for_dispatch_key")
registrations = _find("_C._dispatch_get_registrations_for_dispatch_key")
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
    return importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode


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
