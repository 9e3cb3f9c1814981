"""Plays a framework's part in the tests' programs, which get a copy of this file from the `probe` fixture.

It is also how those programs reach forcecpu's internal modules. Each is imported inside a function, because
importing forcecpu switches it on, and by a plain import statement, so that a rename fails loudly.
"""

import sys


def upload(nbytes=8, kind="allocation", api="Tensor.cuda", device="cuda:0"):
    """Does what a framework's wrapper does. True means that the work stays on the CPU."""
    return "forcecpu" in sys.modules and policy().request(kind, "torch", api, device, nbytes)


def sees_gpu():
    import ctypes

    return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0


def policy():
    from forcecpu.accounting import policy

    return policy


def console():
    from forcecpu.accounting import console

    return console


def loguru_is_loaded():
    return console()._logger is not None


def patches():
    from forcecpu.patching.patches import Patches

    return Patches("test")


def isolation():
    from forcecpu import isolation

    return isolation


def host():
    from forcecpu.frameworks.common import host

    return host


def settings():
    """The settings in force, as the variables that a child would inherit."""
    assert "forcecpu" in sys.modules, "forcecpu is not on"
    from forcecpu import activation

    return activation.current.settings.as_environment()
