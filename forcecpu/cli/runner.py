"""Runs a program in this process as `python` itself would: argv, sys.path, __main__, tracebacks and status."""

from __future__ import annotations

import builtins
import os
import sys
from _frozen_importlib_external import SourceFileLoader, SourcelessFileLoader

from .. import activation, isolation
from ..accounting import exit_status
from ..patching import imports
from ..settings import OFF, Settings, SettingsError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType, TracebackType
    from typing import Any

    Start = Callable[[dict[str, Any]], None]

# With -P or -I, Python puts no folder in front of sys.path.
SAFE_PATH = bool(getattr(sys.flags, "safe_path", sys.flags.isolated))

# Our own frames run in the former __main__, which must outlive them.
_former_mains: list[ModuleType] = []


def prepare(action: str, operands: list[str], settings: Settings) -> Start:
    """Finds the program and switches forcecpu on. Raises SettingsError for bad input."""
    target, arguments = operands[0], operands[1:]
    if action == "-m":
        folder, start = _unless_safe(os.getcwd()), _module(target)
    elif action == "-c":
        folder, start = _unless_safe(""), _command(target)
    elif target == "-":
        # Windows' Python takes the dash for a script in the current folder.
        folder, start = _unless_safe(os.getcwd() if os.name == "nt" else ""), _standard_input()
    else:
        folder, start = _path(target)
    _set_orig_argv(sys.argv[-len(operands) - (action != "script" and sys.argv[-len(operands)] == target) :])
    sys.argv[:] = [target if action == "script" else action, *arguments]
    if settings.mode == OFF:
        os.environ["FORCECPU"] = OFF
    activation.apply(settings)
    if folder is not None:
        sys.path.insert(0, folder)
        # Modules are listed as they finish loading: `python script.py` would have only those up to `site`.
        loaded = list(sys.modules)
        isolation.release_shadowed(loaded[loaded.index("site" if "site" in loaded else "__main__") + 1 :], [folder])
    return start


def run(start: Start) -> None:
    """Returns when the program does. Its exceptions, SystemExit included, go on up to the interpreter."""
    namespace = _new_main()
    try:
        start(namespace)
    except SystemExit as request:
        exit_status.note_status(request.code)
        raise
    except BaseException:
        _hide_our_frames(namespace)
        raise
    exit_status.note_status(None)
    _forget_file(namespace)


def _unless_safe(folder: str) -> str | None:
    return None if SAFE_PATH else folder


def _module(name: str, alter_argv: bool = True) -> Start:
    # The function that the interpreter itself calls for -m, a folder or a zip.
    run_as_main = isolation.load("runpy")._run_module_as_main

    def start(namespace: dict[str, Any]) -> None:
        run_as_main(name, alter_argv)

    return start


def _command(source: str) -> Start:
    if sys.version_info >= (3, 14) and source[:1].isspace():
        source = isolation.load("textwrap").dedent(source)

    def start(namespace: dict[str, Any]) -> None:
        code = compile(source + "\n", "<string>", "exec", dont_inherit=True)
        if sys.version_info >= (3, 13):
            _show_in_tracebacks(code, source)
        exec(code, namespace)

    return start


def _show_in_tracebacks(code: object, source: str) -> None:
    linecache = isolation.load("linecache")
    if hasattr(linecache, "_register_code"):
        linecache._register_code(code if hasattr(linecache, "_interactive_cache") else "<string>", source, "<string>")


def _standard_input() -> Start:
    return _file("<stdin>", b"" if sys.stdin is None else sys.stdin.buffer.read(), None)


def _path(target: str) -> tuple[str | None, Start]:
    # Absolute, but not normalised, as Python has it from 3.9 on.
    path = target if os.path.isabs(target) or sys.version_info < (3, 9) else os.path.join(os.getcwd(), target)
    if os.name == "nt" and sys.version_info >= (3, 9):
        path = os.path.abspath(target)
    if target == "." and sys.version_info >= (3, 11):
        path = os.getcwd()
    if _is_importable_from(path):
        return path, _module("__main__", alter_argv=False)
    try:
        with open(path, "rb") as file:
            content = file.read()
    except OSError as error:
        hint = "" if os.sep in target or "." in target else "; for a command, use --exec"
        raise SettingsError(f"can't open file {path!r}: {error.strerror}{hint}") from None
    loader = (SourcelessFileLoader if path.endswith(".pyc") else SourceFileLoader)("__main__", path)
    # On Windows, Python keeps a junction or a mapped drive as it was given.
    real = os.path.abspath(path) if os.name == "nt" else os.path.realpath(path)
    return _unless_safe(os.path.dirname(real)), _file(path, content, loader)


def _is_importable_from(path: str) -> bool:
    for hook in sys.path_hooks:
        try:
            hook(path)
        except ImportError:
            continue
        return True
    return False


def _file(path: str, content: bytes, loader: Any) -> Start:
    def start(namespace: dict[str, Any]) -> None:
        namespace.update(__file__=path, __loader__=loader or namespace["__loader__"])
        if sys.version_info < (3, 15):
            namespace["__cached__"] = None
        if isinstance(loader, SourcelessFileLoader):
            exec(loader.get_code("__main__") or "", namespace)
        else:
            exec(compile(content, path, "exec", dont_inherit=True), namespace)

    return start


def _forget_file(namespace: dict[str, Any]) -> None:
    """Python takes these from a script, though not from a module, unless it ends by SystemExit."""
    if namespace.get("__spec__") is None:
        namespace.pop("__file__", None)
        namespace.pop("__cached__", None)


def _set_orig_argv(program: list[str]) -> None:
    original: list[str] = getattr(sys, "orig_argv", [])
    interpreter = original[: len(original) - len(sys.argv)]
    if interpreter:
        last = interpreter.pop()
        if interpreter and last.startswith("-") and last.endswith("m"):  # -m, or -um
            last = last[:-1]
        original[:] = [*interpreter, *([] if last == "-" else [last]), *program]


def _new_main() -> dict[str, Any]:
    """A module of its own, which stays: pickle, spawn and exit hooks look the program up there."""
    _former_mains.append(sys.modules["__main__"])
    main = sys.modules["__main__"] = type(sys)("__main__")
    namespace = vars(main)
    namespace["__loader__"] = builtins.__loader__
    if sys.version_info < (3, 14):
        namespace["__annotations__"] = {}
    namespace["__builtins__"] = builtins
    imports.notify("__main__", main)
    return namespace


def _hide_our_frames(namespace: dict[str, Any]) -> None:
    """Lets the interpreter report the exception, so that Ctrl-C and -i work as ever, but without our frames."""
    programs_hook = getattr(sys, "excepthook", sys.__excepthook__)

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        sys.excepthook = programs_hook
        while trace is not None and trace.tb_frame.f_globals is not globals():
            trace = trace.tb_next
        while trace is not None and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        sys.last_traceback = error.__traceback__ = trace
        programs_hook(kind, error, trace)
        _forget_file(namespace)

    sys.excepthook = hook
