"""What surrounds the frameworks: GPU queries, Triton, and libraries that cannot run.

This file runs at start-up. Each of the others loads when the program meets its subject.
"""

from __future__ import annotations

import os
import sys

from .. import isolation
from ..patching import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

    from ..patching.patches import Patches

# For each module, the file whose `install(patches, module)` follows its import.
_ON_IMPORT = {
    "cupy_backends.cuda.api.runtime": "gpu_only",
    "cupy_backends.cuda.api.driver": "gpu_only",
    "numba.cuda.cudadrv.error": "gpu_only",
    **dict.fromkeys(("pynvml", "pynvml.nvml", "py3nvml.py3nvml"), "nvml"),
    "GPUtil": "gputil",
    **dict.fromkeys(("faiss", "faiss.contrib.torch_utils"), "faiss"),
    "cv2": "opencv",
    **{f"triton.runtime.{part}": "triton" for part in ("driver", "jit", "autotuner")},
}
# For each package that may not be installed, the file whose `missing(patches, name)` answers for it.
_IF_MISSING = {"cupy": "gpu_only", "cupyx": "gpu_only", "pynvml": "nvml", "GPUtil": "gputil"}


def install(patches: Patches) -> None:
    """Runs whenever the GPU is hidden."""

    def installing(file: str) -> Callable[[Any], object]:
        return lambda module: _load(file).install(patches, module)

    def find_spec(name: str, path: Sequence[str] | None, spec: ModuleSpec | None) -> ModuleSpec | None:
        if spec is not None or not _is_imported_by_program():
            return spec
        return _load(_IF_MISSING[name]).missing(patches, name)

    for module, file in _ON_IMPORT.items():
        patches.on_import(module, installing(file))
    patches.on_undo(imports.adapt_specs(_IF_MISSING.get, find_spec))
    _watch_commands(patches)


def _watch_commands(patches: Patches) -> None:
    """Until a command mentions nvidia-smi, each costs only a search of its words."""

    def system(original: Callable[[Any], int]) -> Callable[[Any], int]:
        return lambda command: original(_load("smi").for_system(command) if _mentions_smi(command) else command)

    def starting(original: Callable[..., None]) -> Callable[..., None]:
        def __init__(*args: Any, **kwargs: Any) -> None:
            command = args[1] if len(args) > 1 else kwargs.get("args")
            ours = _load("smi").for_popen(args, kwargs) if _mentions_smi(command) else None
            if not ours:
                return original(*args, **kwargs)
            kwargs.pop("args", None)
            original(args[0], ours, *args[2:], **kwargs)
            args[0].args = command

        return __init__

    def searching(original: Callable[..., Any]) -> Callable[..., Any]:
        def which(cmd: Any, *args: Any, **kwargs: Any) -> Any:
            found = original(cmd, *args, **kwargs)
            return _load("smi").for_which(cmd) if not found and cmd in ("nvidia-smi", "nvidia-smi.exe") else found

        return which

    patches.around(os, "system", system, rebind=False)
    patches.on_import("subprocess", lambda module: patches.around(module.Popen, "__init__", starting))
    patches.on_import("shutil", lambda module: patches.around(module, "which", searching, optional=True, rebind=False))


def _mentions_smi(command: object) -> bool:
    words = command if isinstance(command, (list, tuple)) else [command]
    return any(isinstance(word, (str, bytes, os.PathLike)) and "nvidia-smi" in os.fsdecode(word) for word in words)


def _load(file: str) -> Any:
    return isolation.load(f"{__name__}.{file}")


def _is_imported_by_program() -> bool:
    """Not when `find_spec` only asks, nor when a framework tries an optional import, as torch does with pynvml."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "_find_spec":
        frame = frame.f_back
    if frame is None or frame.f_back.f_code.co_name != "_find_and_load_unlocked":
        return False
    with isolation.View():
        from ..introspection import frames
    while frames.owner(frame) in (frames.OURS, frames.STANDARD) and frame.f_back is not None:
        frame = frame.f_back
    return frames.owner(frame) != frames.FRAMEWORK
