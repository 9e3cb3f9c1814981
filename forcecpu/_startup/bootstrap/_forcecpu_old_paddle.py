"""Hides the GPU from Paddle 2.5 and older, whose GPU builds crash if the driver tells them that there is none.

They do not ask it if CUDA_VISIBLE_DEVICES is blank, so it is blank while their compiled module loads. That is when
the Windows build copies the environment. Pythons that are too old for forcecpu run this file too.
"""

import os
import re

_CORE = re.compile(r"paddle\.(fluid|base)\.(core_avx|core_noavx|libpaddle)$")
_VARIABLE = "CUDA_VISIBLE_DEVICES"
# Beneath os.putenv, which keeps the variable at -1.
_putenv = __import__(os.name).putenv


def expect_paddle():
    try:
        import _imp

        original = _imp.create_dynamic
    except (ImportError, AttributeError):
        # Python 2 has no hook round the loading.
        return _putenv(_VARIABLE, "") if os.name != "nt" else None

    def create_dynamic(spec, *args):
        found = _CORE.match(spec.name)
        if not found:
            return original(spec, *args)
        module = _counting_none(original, spec, *args) if found.group(1) == "fluid" else original(spec, *args)
        if _imp.create_dynamic is create_dynamic:
            _imp.create_dynamic = original
        return module

    _imp.create_dynamic = create_dynamic


def _counting_none(load, *args):
    try:
        _blank()
        module = load(*args)
        # Paddle keeps its first count. A CPU build has none.
        getattr(module, "get_cuda_device_count", int)()
        return module
    finally:
        _putenv(_VARIABLE, "-1")


def _blank():
    import ctypes

    # The driver reads the variable once, and NVIDIA does not say what a space means to it.
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0)
    except OSError:
        pass
    # Windows would delete an empty variable.
    _putenv(_VARIABLE, " " if os.name == "nt" else "")
