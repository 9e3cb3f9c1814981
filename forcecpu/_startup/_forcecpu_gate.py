"""Runs as Python starts, from the .pth or .start file, and imports forcecpu only if FORCECPU asks for it.

PYTEST_DONT_REWRITE: pytest would warn that this module was imported before it.
"""

import os
import sys


def start() -> None:
    if os.environ.get("FORCECPU", "").strip().lower() in ("", "0", "false", "off", "no"):
        return
    try:
        loaded = len(sys.modules)
        # Python may run a .pth file twice, and the runner's options have to beat the variables.
        if "forcecpu" not in sys.modules and not _is_the_runner():
            _switch_on(loaded)
    except BaseException as error:
        _stop(error)


def main() -> int:
    """The `forcecpu` command. Imported from here, the package leaves the settings to the command line."""
    from forcecpu import cli

    return cli.main()


def _switch_on(loaded: int) -> None:
    from forcecpu import activation, isolation

    activation.enable_on_import("redirect")
    isolation.release_shadowed(list(sys.modules)[loaded:], [os.path.dirname(sys.argv[0])])


def _is_the_runner() -> bool:
    if sys.argv[0] != "-m":
        return os.path.basename(sys.argv[0]).lower() in ("forcecpu", "forcecpu.exe", "forcecpu-script.py")
    command = getattr(sys, "orig_argv", None) or _command_before_python_3_10()
    module = command[-len(sys.argv)] if len(command) > len(sys.argv) else ""
    return module == "forcecpu" or (module.startswith("-") and module.partition("m")[2] == "forcecpu")


def _command_before_python_3_10() -> "list[str]":
    import ctypes

    count, words = ctypes.c_int(), ctypes.POINTER(ctypes.c_wchar_p)()
    if sys.platform == "win32":
        # Python 3.8 does not export its own copy there.
        runtime = ctypes.CDLL("ucrtbase")
        runtime.__p___argc.restype = ctypes.POINTER(ctypes.c_int)
        runtime.__p___wargv.restype = ctypes.POINTER(type(words))
        count, words = runtime.__p___argc().contents, runtime.__p___wargv().contents
    else:
        ctypes.pythonapi.Py_GetArgcArgv(ctypes.byref(count), ctypes.byref(words))
    return words[: count.value] if words else []


def _stop(error: BaseException) -> None:
    """Left to itself, Python would print the error and then run the program unprotected."""
    try:
        kind = type(error).__name__
        reason = str(error)
        if kind != "SettingsError":
            reason = f"cannot start ({kind}: {reason}); reinstall it, or unset FORCECPU to run unprotected"
        line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in reason)
        print(f"forcecpu: {line}", file=sys.__stderr__ or open(os.devnull, "w"), flush=True)
    finally:
        os._exit(2)
