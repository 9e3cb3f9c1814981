"""Tells which family an extension belongs to. Thousands of projects call theirs `_C`, so that name takes evidence."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from types import CodeType

from ...introspection import instructions
from ...introspection.instructions import nested
from .. import catalogue
from ..catalogue import DCN_V2, DCN_V2_NAME, DEFORM_CONV, DEFORM_POOL, GENERIC_NAME, MASKRCNN, PSROI, Family

_MOST_FILES = 2000
_NATIVE_SUFFIXES = (".cpp", ".cc", ".cxx", ".cu")
_EXPORT = re.compile(r"""\b\w+\s*\.\s*def\s*\(\s*"(\w+)""")
_USE = re.compile(rf"\b{GENERIC_NAME}\.(\w+)")

_WELL_KNOWN = {
    "PSROIAlign.model._C": PSROI,
    "maskrcnn_benchmark._C": MASKRCNN,
    "fcos_core._C": MASKRCNN,
    "detectron2._C": catalogue.DETECTRON2,
    "mmcv._ext": catalogue.MMCV,
    "pointnet2._ext": catalogue.POINTNET,
    "pointnet2_ops._ext": catalogue.POINTNET,
}
_SAMPLING = {"furthest_point_sampling", "ball_query"}
# faster-rcnn.pytorch's name for it, where even a bare `nms` is maskrcnn's.
_FASTER_RCNN = ".model._C"
_ROI = {"roi_align_forward", "roi_align_backward", "roi_pool_forward", "roi_pool_backward"}


def by_name(module: str) -> Family | None:
    well_known = (family for name, family in _WELL_KNOWN.items() if f".{module}".endswith(f".{name}"))
    last = module.rpartition(".")[2]
    return catalogue.PACKAGES.get(module) or catalogue.BY_LAST_NAME.get(last) or next(well_known, None)


def by_exports(exported: Collection[str]) -> Family | None:
    """The family whose functions are among those that an extension's sources define."""
    signs = (
        (MASKRCNN, {"nms", *_ROI}),
        (PSROI, {"ps_roi_align_forward", "ps_roi_align_backward"}),
        (DEFORM_CONV, {"deform_conv_forward_cuda", "deform_conv_backward_parameters_cuda"}),
        (DEFORM_POOL, {"deform_psroi_pooling_cuda_forward"}),
        (DCN_V2, {"dcn_v2_forward", "dcn_v2_backward"}),
        (catalogue.DEFORM_ATTENTION, {"ms_deform_attn_forward", "ms_deform_attn_backward"}),
        (catalogue.FUSED_ACT, {"fused_bias_act"}),
        (catalogue.UPFIRDN, {"upfirdn2d"}),
        (catalogue.POINTNET, {*_SAMPLING, "group_points_grad"}),
        (catalogue.POINTNET_WRAPPERS, {"ball_query_wrapper", "gather_points_wrapper", "group_points_grad_wrapper"}),
    )
    found = next((family for family, names in signs if names.issubset(exported)), None)
    # An extension that has more than deformable convolution, as detectron2's has, is of another family.
    if found is None and "deform_conv_backward_parameters" in exported and set(exported) <= DEFORM_CONV.kernels.keys():
        return DEFORM_CONV
    return found


def by_use(module: str, names: Collection[str]) -> Family | None:
    """The family of a `_C` or `_ext` that has, or is asked for, these names."""
    last = module.rpartition(".")[2]
    if last == DCN_V2_NAME and "dcn_v2_forward" in names:
        return DCN_V2
    if last == DCN_V2_NAME and _SAMPLING.issubset(names):
        return catalogue.POINTNET
    if last != GENERIC_NAME:
        return None
    if not _ROI.isdisjoint(names) or ("nms" in names and f".{module}".endswith(_FASTER_RCNN)):
        return MASKRCNN
    return None if PSROI.kernels.keys().isdisjoint(names) else PSROI


def of_missing(module: str, folders: Iterable[str], importer: CodeType) -> Family | None:
    """The family of an extension that cannot be loaded, judged by its package's sources or else by its users."""
    family = by_name(module)
    if family is None and module.rpartition(".")[2] == DCN_V2_NAME:
        return by_use(module, {name for code in nested(importer) for name in code.co_names})
    if family is not None or not module.endswith(f".{GENERIC_NAME}"):
        return family
    files = list(itertools.islice((file for folder in folders for file in Path(folder).rglob("*.*")), _MOST_FILES))
    exported = exports(read(file) for file in files if file.suffix in _NATIVE_SUFFIXES)
    if exported:
        return by_exports(exported)
    used = {name for file in files if file.suffix == ".py" for name in _USE.findall(read(file))}
    mentioned = {name for code in nested(importer) for name in (*code.co_names, *code.co_consts) if type(name) is str}
    # The importer may have renamed it, but a name that it also defines, or takes from torchvision, says nothing.
    used |= set(_attributes_used(importer)) or mentioned & {"nms", *_ROI, *PSROI.kernels}
    if not used and module == "model._C":
        return MASKRCNN
    return by_use(module, used)


def exports(sources: Iterable[str]) -> list[str]:
    """The function names that C++ sources bind with pybind11 or TORCH_LIBRARY."""
    return [name for source in sources for name in _EXPORT.findall(source)]


def read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _attributes_used(importer: CodeType) -> Iterator[str]:
    """What the importer takes from `_C`, by `_C.name` or `from package._C import name`."""
    for code in nested(importer):
        source = ""
        steps = instructions.of(code)
        for before, step in zip(steps, steps[1:]):
            if step.opname == "IMPORT_NAME":
                source = step.argval
            elif step.opname == "IMPORT_FROM" and source.rpartition(".")[2] == GENERIC_NAME:
                yield step.argval
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and before.argval == GENERIC_NAME:
                if not step.argval.startswith("__"):
                    yield step.argval
