"""All that can be done in a Python too old for forcecpu: the GPU stays hidden, whatever the script sets."""

import os
import subprocess
import sys

import _forcecpu_old_paddle

# As in process/environment.py, which this Python cannot read. A test keeps the two equal.
HIDDEN = {name + "_VISIBLE_DEVICES": "-1" for name in ("CUDA", "HIP", "ROCR", "XPU", "ASCEND_RT", "MLU")}
HIDDEN["ZE_AFFINITY_MASK"] = "9999"
_POPEN_ENV_POSITION = 11


def keep_gpu_hidden():
    # A shell script between the parent and us may have changed them.
    os.environ.update(HIDDEN)
    # What our parent gave us is not what this script gives its own workers.
    os.environ["_FORCECPU_GIVEN"] = ";"
    _forcecpu_old_paddle.expect_paddle()
    os.putenv = _sparing(os.putenv)
    if hasattr(os, "unsetenv"):
        os.unsetenv = _sparing(os.unsetenv)
    if hasattr(os.environ, "putenv"):
        os.environ.putenv, os.environ.unsetenv = os.putenv, _sparing(os.environ.unsetenv)
    os.execve = _passing_on(os.execve, 2)
    subprocess.Popen.__init__ = _passing_on(subprocess.Popen.__init__, _POPEN_ENV_POSITION)
    if os.environ.get("FORCECPU_QUIET", "").strip().lower() not in ("1", "true", "on", "yes") and sys.stderr:
        version = ".".join(map(str, sys.version_info[:2]))
        sys.stderr.write("forcecpu: Python " + version + " is too old to redirect or log; the GPU stays hidden\n")


def _sparing(original):
    def write(name, *value):
        if (name.decode("latin-1") if isinstance(name, bytes) else name) not in HIDDEN:
            original(name, *value)

    return write


def _passing_on(original, position):
    def start(*args, **kwargs):
        args = list(args)
        if len(args) > position and args[position] is not None:
            args[position] = dict(args[position], **HIDDEN)
        elif kwargs.get("env") is not None:
            kwargs["env"] = dict(kwargs["env"], **HIDDEN)
        return original(*args, **kwargs)

    return start
