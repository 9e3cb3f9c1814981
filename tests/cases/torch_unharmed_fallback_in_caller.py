"""A check's exception is caught by its caller or importer, which has the CPU path."""

import contextlib
import os
import sys
import tempfile

import torch

import forcecpu  # noqa: F401


def fast(x):
    assert x.is_cuda
    return x.half().sum().item()


def total(x):
    try:
        return fast(x)
    except AssertionError:
        return x.sum().item()


with tempfile.TemporaryDirectory() as folder:
    with open(os.path.join(folder, "gpu_backend.py"), "w") as f:
        f.write("import torch\nif not torch.cuda.is_available():\n    raise ImportError('needs CUDA')\n")
    sys.path.insert(0, folder)
    try:
        import gpu_backend  # noqa: F401

        backend = "gpu"
    except ImportError:
        backend = "cpu"
path = "cpu"
with contextlib.suppress(AssertionError):
    assert torch.cuda.is_available()
    path = "gpu"
got = (total(torch.ones(100_000)), backend, path)
print(got)
sys.exit(got != (100000.0, "cpu", "cpu"))
