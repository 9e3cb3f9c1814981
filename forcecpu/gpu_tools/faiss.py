"""faiss's GPU indexes become their CPU counterparts, on its CPU build as on its GPU build."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import FrameType
from typing import Any

from .. import isolation
from ..accounting import errors, policy
from ..introspection import frames
from ..patching.patches import Patches

_CONFIGS = "Index IndexFlat IndexBinaryFlat IndexIVF IndexIVFFlat IndexIVFPQ IndexIVFScalarQuantizer"
_INDICES = ("INDICES_CPU", "INDICES_IVF", "INDICES_32_BIT", "INDICES_64_BIT")


class Options:
    """Any of faiss's configurations for a GPU. None of their settings has a meaning on the CPU."""

    device, useFloat16, shard = 0, False, False

    def __getattr__(self, name: str) -> Options:
        if name != "flatConfig":
            raise AttributeError(name)
        return Options()


class Resources:
    def __getattr__(self, name: str) -> Callable[..., None]:
        if not name.startswith(("set", "no", "sync", "revert")):
            raise AttributeError(name)
        return lambda *args: None


class Vector(list):  # type: ignore[type-arg]
    push_back = list.append
    size = list.__len__


def install(patches: Patches, module: Any) -> None:
    faiss = sys.modules["faiss"]
    if not hasattr(faiss, "IndexFlat"):
        return
    stand_ins = _stand_ins(faiss)
    if module is not faiss:
        # torch_utils has just put its own versions of these in, which go straight to the GPU.
        stand_ins = {name: stand_ins[name] for name in ("knn_gpu", "pairwise_distance_gpu")}
    for name in stand_ins.keys() & vars(faiss).keys():
        patches.set(faiss, name, stand_ins[name], stacks=True)
    if module is faiss and "__getattr__" not in vars(faiss):
        patches.set(faiss, "__getattr__", partial(_missing, stand_ins))


def _missing(stand_ins: dict[str, Any], name: str) -> Any:
    """The CPU build lacks these names, and goes on lacking them for a program that looks whether they are there."""
    if (name in stand_ins or name.startswith("Gpu")) and policy.on_cpu() and _is_needed(sys._getframe(1)):
        if name in stand_ins:
            return stand_ins[name]
        raise errors.unsupported(f"faiss.{name}", "Use one of faiss's CPU indexes, such as IndexHNSWFlat.")
    raise AttributeError(f"module 'faiss' has no attribute {name!r}")


def _is_needed(asker: FrameType) -> bool:
    with isolation.View():
        from ..introspection import handlers, instructions
        from . import rehearsal, sites
    if frames.owner(asker) < frames.LIBRARY or handlers.package(asker) == "faiss":
        return False
    operation, arguments = instructions.in_progress(asker)
    if "CALL" in operation and arguments == 3:
        return False
    if "CALL" in operation and "hasattr" in asker.f_code.co_names:
        return rehearsal.dies(asker, "hasattr", False)
    return sites.nearby_handler(asker, ImportError if operation == "IMPORT_FROM" else AttributeError) is None


def _stand_ins(faiss: Any) -> dict[str, Any]:
    def moving(name: str, position: int) -> Callable[..., Any]:
        def move(*args: Any, **kwargs: Any) -> Any:
            return _on_gpu(name, _clone(kwargs["index"] if "index" in kwargs else args[position]))

        return move

    def building(kind: str) -> Callable[..., Any]:
        def build(resources: Any, first: Any, *args: Any, config: Any = None) -> Any:
            rest = [each for each in args if not isinstance(each, Options)]
            if hasattr(first, "ntotal") and not rest:
                return _on_gpu(f"Gpu{kind}", _clone(first))
            if kind.startswith("IndexIVF") and not hasattr(first, "ntotal"):
                position = {"IndexIVFFlat": 1, "IndexIVFScalarQuantizer": 2, "IndexIVFPQ": 3}[kind]
                first, rest = faiss.IndexFlat(first, *rest[position : position + 1]), [first, *rest]
            return _on_gpu(f"Gpu{kind}", getattr(faiss, kind)(first, *rest))

        return build

    def knn_gpu(res: Any, xq: Any, xb: Any, k: int, D: Any = None, I: Any = None, *rest: Any, **options: Any) -> Any:  # noqa: E741
        index = _on_gpu("knn_gpu", faiss.IndexFlat(xb.shape[1], _metric(rest, options)))
        index.add(_as_input(xb))
        return _into(index.search(_as_input(xq), k), (D, I))

    def pairwise_distance_gpu(res: Any, xq: Any, xb: Any, D: Any = None, *rest: Any, **options: Any) -> Any:
        distances, order = knn_gpu(res, xq, xb, len(xb), None, None, *rest, **options)
        rows = [[row] for row in range(len(xq))]
        return _into([distances[rows, order.argsort(1)]], [D])[0]

    def get_num_gpus() -> int:
        with isolation.View():
            from ..queries import answers
        return answers.pretend_if_required("faiss", "faiss.get_num_gpus", "cuda", 0, 1)

    kinds = "Flat FlatL2 FlatIP BinaryFlat IVFFlat IVFPQ IVFScalarQuantizer".split()
    # Each with the position of its index.
    movers = {"all_gpus": 0, "gpus_list": 0, "gpu_multiple_py": 1, "gpu": 2, "gpu_multiple": 2}
    return {
        **{f"Gpu{name}Config": Options for name in _CONFIGS.split()},
        **{f"GpuIndex{kind}": building(f"Index{kind}") for kind in kinds},
        **{f"index_cpu_to_{name}": moving(f"index_cpu_to_{name}", position) for name, position in movers.items()},
        **{f"index_binary_cpu_to_{name}": moving(f"index_binary_cpu_to_{name}", 2) for name in ("gpu", "gpu_multiple")},
        **dict.fromkeys(("index_gpu_to_cpu", "index_binary_gpu_to_cpu"), _clone),
        **dict.fromkeys(("GpuClonerOptions", "GpuMultipleClonerOptions"), Options),
        **{name: number for number, name in enumerate(_INDICES)},
        "StandardGpuResources": Resources,
        "GpuResourcesVector": Vector,
        "GpuParameterSpace": faiss.ParameterSpace,
        "knn_gpu": knn_gpu,
        "pairwise_distance_gpu": pairwise_distance_gpu,
        "get_num_gpus": get_num_gpus,
    }


def _metric(rest: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return rest[0] if rest else options.get("metric", sys.modules["faiss"].METRIC_L2)


def _as_input(vectors: Any) -> Any:
    """The GPU's search takes float16 and either order of axes."""
    return vectors.float().contiguous() if hasattr(vectors, "contiguous") else vectors.astype("float32", order="C")


def _into(results: Any, outputs: Any) -> tuple[Any, ...]:
    for result, output in zip(results, outputs):
        if output is not None:
            output[...] = result
    return tuple(result if output is None else output for result, output in zip(results, outputs))


def _clone(index: Any) -> Any:
    faiss = sys.modules["faiss"]
    if isinstance(index, faiss.IndexBinary):
        return faiss.deserialize_index_binary(faiss.serialize_index_binary(index))
    return faiss.clone_index(index)


def _on_gpu(name: str, index: Any) -> Any:
    policy.request("constructor", "faiss", f"faiss.{name}", "cuda")
    _log_vectors(f"faiss.{name}", index, index.ntotal)
    index.__class__ = _gpu_class(index.__class__)
    return index


def _log_vectors(api: str, index: Any, number: int) -> None:
    if number:
        policy.request("allocation", "faiss", api, "cuda", number * getattr(index, "code_size", 4 * index.d))


@lru_cache(maxsize=None)
def _gpu_class(base: Any) -> Any:
    """The CPU's class, with what only a GPU's index has."""

    def adding(name: str) -> Callable[..., Any]:
        def add(index: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
            _log_vectors(f"faiss.Gpu{base.__name__}.{name}", index, len(x))
            return getattr(base, name)(index, x, *args, **kwargs)

        return add

    methods = {
        **{name: adding(name) for name in ("add", "add_with_ids")},
        "setNumProbes": lambda index, number: setattr(index, "nprobe", number),
        "getNumProbes": lambda index: index.nprobe,
        "getNumLists": lambda index: index.nlist,
        **dict.fromkeys(("reserveMemory", "reclaimMemory", "setPrecomputedCodes"), lambda *args: None),
    }
    return type(base.__name__, (base,), {**methods, "__module__": base.__module__})
