"""Reaches Python children in which forcecpu is not installed. Their parent puts this folder on PYTHONPATH.

Any Python may run the files here, 2.7 included, so they keep to its syntax.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_FOLDER))
_OLDEST_PYTHON = (3, 8)


def _protect():
    mode = os.environ.get("FORCECPU", "").strip().strip('"').lower()
    # Where forcecpu is installed, its gate has had the first word.
    if mode in ("", "0", "false", "off", "no") or "_forcecpu_gate" in sys.modules or "forcecpu" in sys.modules:
        return
    if sys.version_info >= _OLDEST_PYTHON:
        _import_forcecpu()
    elif mode not in ("audit", "follow", "selective", "fallback"):
        import _forcecpu_old_python

        _forcecpu_old_python.keep_gpu_hidden()


def _import_forcecpu():
    """Takes the package alone: its neighbours in site-packages are built for another environment."""
    from _frozen_importlib import module_from_spec
    from _frozen_importlib_external import spec_from_file_location

    spec = spec_from_file_location("forcecpu", os.path.join(_PACKAGE, "__init__.py"))
    package = sys.modules["forcecpu"] = module_from_spec(spec)
    spec.loader.exec_module(package)


def _stop(error):
    """Left to itself, Python would print the error and then run the program unprotected."""
    try:
        if isinstance(error, SystemExit):
            sys.stderr.write(str(error) + "\n")
        else:
            sys.stderr.write("forcecpu: cannot start in " + sys.executable + " (" + repr(error) + ")\n")
        sys.stderr.flush()
    finally:
        os._exit(2)


def _make_way():
    """Leaves sys.path, and runs the sitecustomize that this one stood in front of."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _FOLDER]
    this = sys.modules.pop(__name__)
    # Python 2 empties a module that nothing refers to.
    sys.modules["_forcecpu_bootstrap"] = this
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", str(error).split(" ")[-1]) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


try:
    _protect()
except BaseException as error:
    _stop(error)
_make_way()
