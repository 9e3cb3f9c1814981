"""Libraries that need a GPU of their own, which no redirection of torch or Paddle can give them."""

from __future__ import annotations

import re
import traceback

from ...introspection import frames

_REWRITE = "that part needs a CPU implementation"
# By module, what to use in its place.
_INSTEAD = {
    "cupy": "NumPy has the same interface for arrays, and a raw kernel needs a CPU implementation",
    "cupyx": "SciPy has the same interface",
    "cupy_backends": "NumPy has the same interface for arrays",
    "cudf": "pandas has the same interface",
    "cuml": "scikit-learn has the same interface",
    "cugraph": "NetworkX has the same algorithms",
    "cuvs": "faiss-cpu has such indexes",
    "cucim": "scikit-image has the same interface",
    "tensorrt": "run the model that the engine was built from",
    "torch_tensorrt": "run the model uncompiled",
    "torch2trt": "run the model unconverted",
    "numba.cuda": "NUMBA_ENABLE_CUDASIM=1 runs its kernels on NumPy arrays, slowly",
    "nvidia.dali": "load the data with the framework's own DataLoader",
    "transformer_engine": "use torch's own layers",
    **dict.fromkeys(("pycuda", "cuda", "tinycudann", "nvdiffrast", "flashinfer", "gsplat"), _REWRITE),
    **dict.fromkeys(("diff_gaussian_rasterization", "sageattention"), _REWRITE),
}
# These run under forcecpu, once they are installed: by module, the package to install.
_TO_INSTALL = {
    "triton": "triton",
    "faiss": "faiss-cpu",
    "py3nvml": "py3nvml",
    "nvidia_smi": "nvidia-ml-py3",
}
# These have stand-ins for their most used kernels only.
_PARTLY_SERVED = ("apex", "mamba_ssm", "causal_conv1d")
_FINDS_NO_GPU = re.compile(
    r"lib(cuda|cudart|nvidia-ml|nvinfer|nvrtc)\.so|nvcuda\.dll|cudaError(NoDevice|InsufficientDriver)"
    r"|CUDA_ERROR_NO_DEVICE|no CUDA-capable device|CUDA driver version is insufficient|0 active drivers"
    r"|cuInit|CudaSupportError"
)
_ABOUT_THE_GPU = re.compile(r"cuda|gpu|driver|nvml|cpu tensor", re.IGNORECASE)
_EXTENSION = re.compile(r"(^|[._])cuda(_ext|_kernels?|_ops)?$|(^|\.)cuda_\w+$")


def hint(error: BaseException) -> str | None:
    message = f"{type(error).__name__}: {error}"
    missing = str(error.name) if isinstance(error, ModuleNotFoundError) else ""
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)]
    if missing in _TO_INSTALL:
        return f"forcecpu can run {missing} without a GPU, once it is installed: pip install {_TO_INSTALL[missing]}"
    # An error of the library's that is not about the GPU is an ordinary bug.
    raisers = [type(error).__module__, *modules] if _ABOUT_THE_GPU.search(message) else []
    for module in (missing, *raisers):
        for library, instead in _INSTEAD.items():
            if f"{module}.".startswith(f"{library}."):
                return f"{library} works only on a GPU, and forcecpu cannot redirect it: {instead}"
        if (library := module.partition(".")[0]) in _PARTLY_SERVED:
            return f"forcecpu has stand-ins for parts of {library}, but not for this one: {_REWRITE}"
    if _EXTENSION.search(missing):
        return f"{missing} looks like a CUDA extension, and has no stand-in: forcecpu.register_kernel adds one"
    # A framework that cannot load its own libraries is badly installed.
    in_framework = any(map(frames.is_ours_or_framework, modules[-1:]))
    if _FINDS_NO_GPU.search(message) and not in_framework:
        return f"a library went to the GPU's driver by itself, and forcecpu cannot redirect it: {_REWRITE}"
    return None
