"""Flags and the other calls into the CUDA runtime."""

from __future__ import annotations

import re
from typing import Any

from ....patching.patches import Patches
from ...common.stubs import check_error, first_argument, nothing
from .. import compat
from ..compat import core, framework
from ..core.reporting import report
from ..core.state import state
from ..core.stubs import Stubs

_ACCELERATOR_FLAG = re.compile(
    r"FLAGS_\w*(gpu|cuda|cudnn|cublas|nccl|xpu|npu|cinn|flash_attn|conv|gemm|deterministic)\w*"
)
_FLAG_DEFAULTS = {
    "FLAGS_conv2d_disable_cudnn": False,
    "FLAGS_conv_workspace_size_limit": 512,
    "FLAGS_cudnn_batchnorm_spatial_persistent": False,
    "FLAGS_cudnn_deterministic": False,
    "FLAGS_cudnn_exhaustive_search": False,
    "FLAGS_cudnn_exhaustive_search_times": -1,
    "FLAGS_embedding_deterministic": 0,
    "FLAGS_enable_cublas_tensor_op_math": False,
    "FLAGS_flash_attn_version": 2,
    "FLAGS_selected_gpus": "",
    "FLAGS_sync_nccl_allreduce": True,
}
_IDLE = (
    "_cuda_synchronize _device_synchronize cuda_empty_cache nvprof_disable_record_event nvprof_enable_record_event"
    " nvprof_init nvprof_nvtx_pop nvprof_nvtx_push nvprof_start nvprof_stop"
).split()
_NO_EQUIVALENT = {
    "cudart": "Take out the direct call to the CUDA runtime.",
    "allocate_record_table": "The GPU's allocator keeps no record here: read forcecpu's log instead.",
    "allocate_record_plot": "The GPU's allocator keeps no record here: read forcecpu's log instead.",
}

_CORE_ANSWERS = dict.fromkeys(_IDLE, nothing)


def install(patches: Patches) -> None:
    patches.redirect(framework, "set_flags", _set_flags)
    patches.redirect(framework, "get_flags", _get_flags)
    Stubs(patches, core, "gpu", f"{compat.BASE}.core").queries(**_CORE_ANSWERS)
    for module in filter(None, (compat.device_cuda, compat.cuda)):
        stubs = Stubs(patches, module, "gpu")
        stubs.silently(check_error=check_error)
        for name, hint in _NO_EQUIVALENT.items():
            stubs.unsupported(hint, name)


def install_hidden(patches: Patches) -> None:
    Stubs(patches, core, "gpu", f"{compat.BASE}.core").provide(**_CORE_ANSWERS)


def _is_lacking(flag: Any) -> bool:
    """Whether this is a flag that only other builds have."""
    return isinstance(flag, str) and bool(_ACCELERATOR_FLAG.fullmatch(flag)) and not core.globals().is_public(flag)


def _set_flags(wrapped: Any, _: None, args: Any, kwargs: Any) -> None:
    flags = args[0] if args else kwargs.get("flags")
    if isinstance(flags, dict) and (lacking := {flag: flags[flag] for flag in flags if _is_lacking(flag)}):
        report("device", "paddle.set_flags", "gpu", explicit=False)
        state.flags.update(lacking)
        flags = {flag: value for flag, value in flags.items() if flag not in lacking}
    wrapped(flags)


def _get_flags(wrapped: Any, _: None, args: Any, kwargs: Any) -> dict[str, Any]:
    try:
        return wrapped(*args, **kwargs)
    except ValueError:
        flags, known = first_argument(args, kwargs), {**_FLAG_DEFAULTS, **state.flags}
        names = [flags] if isinstance(flags, str) else flags
        kept = {name: known[name] for name in names if name in known and _is_lacking(name)}
        if not kept:
            raise
    return {name: kept[name] if name in kept else wrapped(name)[name] for name in names}
