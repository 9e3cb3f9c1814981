"""CuPy and numba.cuda cannot run on a CPU. Their own errors become ours too, and so stay what a probe catches."""

from __future__ import annotations

import linecache
import sys
from functools import lru_cache
from types import FrameType
from typing import Any

from ..accounting import errors, policy
from ..kernels.loading import fallbacks
from ..patching.patches import Patches
from . import sites

_CUPY = (
    "CuPy works only on a GPU. Use NumPy or SciPy for its arrays, which have the same interface, "
    "and write a raw kernel again with the framework's operators."
)
_NUMBA = (
    "numba.cuda works only on a GPU. Use numba.njit or the framework's operators instead, "
    "or set NUMBA_ENABLE_CUDASIM=1, which runs its kernels on NumPy arrays, very slowly."
)
# For each library: the advice, and the packages that its frames are in.
_LIBRARIES = {
    "cupy": (_CUPY, ("cupy", "cupyx", "cupy_backends")),
    "numba.cuda": (_NUMBA, ("numba", "numba_cuda")),
}
# With the GPU hidden, these can only mean that the library found none.
_ERRORS = ("CUDARuntimeError", "CUDADriverError", "CudaSupportError", "NvvmSupportError")


def install(patches: Patches, module: Any) -> None:
    library = "numba.cuda" if module.__name__.startswith("numba") else "cupy"

    def adopting(original: Any) -> Any:
        def __init__(error: Any, *args: Any, **kwargs: Any) -> None:
            original(error, *args, **kwargs)
            if policy.on_cpu() and not isinstance(error, errors.UnsupportedOnCpuError):
                _explain(error, library)

        return __init__

    for name in _ERRORS:
        if hasattr(module, name):
            patches.around(getattr(module, name), "__init__", adopting)


def missing(patches: Patches, name: str) -> None:
    """Raises our error for a CuPy that is not installed, unless the program is only trying it."""
    importer = fallbacks.requester()
    if policy.on_cpu() and not sites.nearby_handler(importer, ModuleNotFoundError):
        advice = f"{_CUPY} If the program has a path that does without it, install CuPy or make the import optional."
        ours = _also_ours(ModuleNotFoundError)(f"No module named {name!r}", name=name)
        ours.explanation = sites.refusal(f"import {name}", importer, advice)
        raise ours


def _explain(error: Any, library: str) -> None:
    advice, packages = _LIBRARIES[library]
    entry, site = sites.leaving(packages)
    api = _called(entry, library)
    # Nothing is redirected, and the call may be only a probe, which strict mode has to let pass.
    policy.query(library, api, "cuda", answer=False)
    source = linecache.getline(site.f_code.co_filename, site.f_lineno).strip()
    call = f"The call of {api} in `{source[:80]}`" if source and api == library else api
    error.explanation = sites.refusal(call, site, f"{advice} ({type(error).__name__}: {' '.join(str(error).split())})")
    error.__class__ = _also_ours(error.__class__)


def _called(entry: FrameType | None, library: str) -> str:
    """The function that the program called. One written in Cython has no frame."""
    if entry is not None:
        name, module = entry.f_code.co_name, str(entry.f_globals.get("__name__"))
        for owner in (library, module.partition("._")[0]):
            if not name.startswith("_") and name in vars(sys.modules.get(owner, sys)):
                return f"{owner}.{name}"
    return library


@lru_cache(maxsize=None)
def _also_ours(base: Any) -> Any:
    """A class that both `except base` and `except UnsupportedOnCpuError` catch. `args` stay the library's."""
    namespace = {
        "__module__": "forcecpu",
        "__str__": lambda error: error.explanation,
        "__reduce__": lambda error: errors.UnsupportedOnCpuError(str(error)).__reduce__(),
    }
    return type("UnsupportedOnCpuError", (base, errors.UnsupportedOnCpuError), namespace)
