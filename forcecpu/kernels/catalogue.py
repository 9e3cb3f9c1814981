"""Which extensions have stand-ins, ours and the user's. Data only: it is read at start-up."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Family:
    """An extension's kernels, each mapped to "file:function" under ops/, or to None if it has no stand-in."""

    __slots__ = ("checks_device", "framework", "helpers", "kernels", "lacks")

    def __init__(
        self,
        kernels: dict[str, str | None],
        checks_device: bool = False,
        helpers: str | None = None,
        lacks: str = "",
        framework: str = "torch",
    ) -> None:
        self.kernels, self.framework = kernels, framework
        # Most extensions hand a host pointer to the GPU unchecked, and return garbage instead of refusing.
        self.checks_device = checks_device
        # The file under ops/ whose `__all__` is the module's plain Python.
        self.helpers = helpers
        # A package's names that programs often import and seldom use. They fail when called.
        self.lacks = lacks.split()


def _in(file: str, *names: str) -> dict[str, str | None]:
    return {name: f"{file}:{name}" for name in names}


_DEFORM_CONV = _in(
    "deform_conv",
    "deform_conv_forward",
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "modulated_deform_conv_forward",
    "modulated_deform_conv_backward",
)
_DEFORM_POOL: dict[str, str | None] = dict.fromkeys(("deform_psroi_pooling_forward", "deform_psroi_pooling_backward"))


def _both_ways(target: str) -> Family:
    return Family({way: f"{target}_{way}" for way in ("forward", "backward")})


def _with_cuda_names(kernels: dict[str, str | None]) -> dict[str, str | None]:
    def older_name(name: str) -> str:
        return f"{name}_cuda" if name.startswith("deform_conv") else "_cuda_".join(name.rsplit("_", 1))

    return {**kernels, **{older_name(name): target for name, target in kernels.items()}}


DEFORM_CONV = Family(_with_cuda_names(_DEFORM_CONV))
DEFORM_POOL = Family(_with_cuda_names(_DEFORM_POOL))
PSROI = Family(
    _in("psroi", "ps_roi_align_forward", "ps_roi_align_backward", "ps_roi_pool_forward", "ps_roi_pool_backward")
)
MASKRCNN = Family(
    {
        **_in("nms", "nms"),
        **_in("roi", "roi_align_forward", "roi_align_backward", "roi_pool_forward", "roi_pool_backward"),
        **_in("focal_loss", "sigmoid_focalloss_forward", "sigmoid_focalloss_backward"),
        **_DEFORM_CONV,
        **_DEFORM_POOL,
    },
    checks_device=True,
)
FLASH_ATTN = Family(
    {
        **_in("flash.interface", "flash_attn_func", "flash_attn_kvpacked_func", "flash_attn_qkvpacked_func"),
        **_in("flash.cache", "flash_attn_with_kvcache"),
        **{
            name: f"flash.interface:{name}"
            for length in ("varlen", "unpadded")
            for name in (f"flash_attn_{length}{packing}_func" for packing in ("", "_kvpacked", "_qkvpacked"))
        },
    }
)
DCN_V2 = Family(
    {
        **_in("dcn_v2", "dcn_v2_forward", "dcn_v2_backward"),
        **dict.fromkeys(("dcn_v2_psroi_pooling_forward", "dcn_v2_psroi_pooling_backward")),
    },
    checks_device=True,
)
DEFORM_ATTENTION = Family(
    _in("deform_attention", "ms_deform_attn_forward", "ms_deform_attn_backward"), checks_device=True
)
FUSED_ACT = Family(_in("stylegan", "fused_bias_act"))
UPFIRDN = Family(_in("stylegan", "upfirdn2d"))
DETECTRON2 = Family(
    {
        **_DEFORM_CONV,
        **_in("roi", "roi_align_forward", "roi_align_backward"),
        "deform_conv_backward_filter": "deform_conv:deform_conv_backward_parameters",
    },
    checks_device=True,
)
MMCV = Family(
    {
        **_in("mmcv", *_DEFORM_CONV, *DEFORM_ATTENTION.kernels, "nms", "softnms", "roi_align_forward"),
        **_in("mmcv", "roi_align_backward", "sigmoid_focal_loss_forward", "sigmoid_focal_loss_backward"),
    },
    checks_device=True,
    helpers="mmcv",
)
_GROUPING = ("gather_points", "group_points", "three_interpolate")
_POINTNET = ("furthest_point_sampling", "ball_query", "three_nn", *_GROUPING, *(f"{name}_grad" for name in _GROUPING))
POINTNET = Family(_in("pointnet.operators", *_POINTNET), checks_device=True)
POINTNET_WRAPPERS = Family(
    _in("pointnet.wrappers", *(f"{name}_wrapper" for name in (*_POINTNET, "farthest_point_sampling")))
)
_NORMS = ("forward", "forward_affine", "forward_affine_mixed_dtypes", "backward", "backward_affine")
_CAUSAL_CONV = Family(_in("causal_conv", "causal_conv1d_fn", "causal_conv1d_update"))
_CONV_WAYS = {"fwd": "forward", "bwd": "backward", "update": "update"}
PADDLE_OPERATORS = Family({}, framework="paddle")
UNKNOWN = Family({})

GENERIC_NAME = "_C"
# DCNv2's name for its extension, and that of many others.
DCN_V2_NAME = "_ext"
# Projects keep these under any package of their own.
BY_LAST_NAME = {
    "deform_conv_cuda": DEFORM_CONV,
    "deform_conv_ext": DEFORM_CONV,
    "deform_pool_cuda": DEFORM_POOL,
    "deform_pool_ext": DEFORM_POOL,
    "MultiScaleDeformableAttention": DEFORM_ATTENTION,
    "fused_act_ext": FUSED_ACT,
    "upfirdn2d_ext": UPFIRDN,
    "correlation_cuda": _both_ways("flownet:correlation"),
    "resample2d_cuda": _both_ways("flownet:resample"),
    "channelnorm_cuda": _both_ways("flownet:channel_norm"),
    "alt_cuda_corr": _both_ways("raft:correlation"),
    "selective_scan_cuda": Family(_in("selective_scan", "fwd", "bwd"), checks_device=True),
    "causal_conv1d_cuda": Family(
        {f"causal_conv1d_{way}": f"causal_conv:{name}_kernel" for way, name in _CONV_WAYS.items()}, checks_device=True
    ),
    "fused_layer_norm_cuda": Family(_in("apex.norm_kernels", *_NORMS, *(f"rms_{name}" for name in _NORMS))),
    "amp_C": Family(_in("apex.multi_tensor", *(f"multi_tensor_{name}" for name in "adam axpby l2norm scale".split()))),
    "pointnet2_cuda": POINTNET_WRAPPERS,
    "pointnet2_batch_cuda": POINTNET_WRAPPERS,
}
FLASH_MODULES = {
    "flash_attn": FLASH_ATTN,
    "flash_attn.flash_attn_interface": FLASH_ATTN,
    "flash_attn.bert_padding": Family({}, helpers="flash.padding"),
    "flash_attn.layers": Family({}),
    "flash_attn.layers.rotary": Family({}, helpers="flash.rotary_layers"),
    "flash_attn.ops": Family({}),
    "flash_attn.ops.triton": Family({}),
    "flash_attn.ops.triton.rotary": Family(_in("flash.rotary", "apply_rotary")),
}
_APEX_NORMS = Family({}, helpers="apex.norms")
_APEX_PARALLEL = Family({}, helpers="apex.parallel", lacks="Reducer create_syncbn_process_group")
# Python packages that cannot be installed without the CUDA toolkit. Where one is installed, only its kernels are ours.
PACKAGES = {
    **FLASH_MODULES,
    "apex": Family({}),
    "apex.amp": Family({}, helpers="apex.amp"),
    "apex.normalization": _APEX_NORMS,
    "apex.normalization.fused_layer_norm": _APEX_NORMS,
    "apex.optimizers": Family({}, helpers="apex.optimizers", lacks="FusedLAMB FusedNovoGrad FusedAdagrad FusedSGD"),
    "apex.optimizers.fused_adam": Family({}, helpers="apex.optimizers"),
    "apex.parallel": _APEX_PARALLEL,
    "apex.parallel.distributed": _APEX_PARALLEL,
    "apex.fp16_utils": Family({}, helpers="apex.utilities", lacks="FP16_Optimizer network_to_half"),
    "apex.multi_tensor_apply": Family({}, helpers="apex.utilities"),
    "causal_conv1d": _CAUSAL_CONV,
    "causal_conv1d.causal_conv1d_interface": _CAUSAL_CONV,
    "causal_conv1d.cpp_functions": Family(
        {f"causal_conv1d_{way}_function": f"causal_conv:{name}" for way, name in _CONV_WAYS.items()}
    ),
    "pointnet2_ops": Family({}),
    "pointnet2_ops.pointnet2_utils": Family(
        {
            **_in("pointnet.utils", "furthest_point_sample", "ball_query", "three_nn"),
            **_in("pointnet.utils", "gather_operation", "grouping_operation", "three_interpolate"),
        },
        lacks="QueryAndGroup GroupAll",
    ),
}
# These importers catch the failure only to fail later, where we cannot see it coming. By their last names.
ONLY_POSTPONED = {
    ("multi_tensor_apply", "amp_C"),
    ("deform_conv", "detectron2._C"),
    ("pointnet2_utils", "pointnet2._ext"),
}
# These install without a GPU, so a missing one is never served.
INSTALLED_ONLY = {
    "xformers.ops.fmha": Family(_in("xformers", "memory_efficient_attention", "memory_efficient_attention_forward")),
    "xformers.ops.indexing": Family(_in("xformers", "scaled_index_add", "index_select_cat")),
}

registered: dict[str, dict[str, Callable[..., Any]]] = {}
"""The user's stand-ins, by module and function."""
awaited: set[str] = set()
"""The modules that the user's file of stand-ins seems to name, until it has run."""


def registered_for(module: str) -> dict[str, Callable[..., Any]]:
    """The user's stand-ins for `module`, which they may have named by its last parts. The fullest name wins."""
    found: dict[str, Callable[..., Any]] = {}
    for name in sorted(registered, key=len):
        if f".{module}".endswith(f".{name}"):
            found.update(registered[name])
    return found


def may_have_stand_in(module: str) -> bool:
    last = module.rpartition(".")[2]
    if last == GENERIC_NAME and module.partition(".")[0] not in ("torch", "functorch", "torchvision", "paddle"):
        return True
    if last == DCN_V2_NAME or last in BY_LAST_NAME or module in PACKAGES or module in INSTALLED_ONLY:
        return True
    return bool(registered and registered_for(module)) or is_awaited(module)


def is_awaited(module: str) -> bool:
    return bool(awaited) and any(f".{module}".endswith(f".{name}") for name in tuple(awaited))
