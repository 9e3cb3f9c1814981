"""Switching on and off, and which import triggers which patches."""

from __future__ import annotations

import os
import sys

from . import isolation
from .accounting import exit_status, policy
from .patching import imports
from .patching.patches import Patches
from .process import environment
from .settings import OFF, VARIABLES, Settings, mode_in, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .accounting.logfile import LogFile

FRAMEWORKS = ("torch", "paddle")


class Activation:
    """Everything that one `enable()` has changed."""

    def __init__(self, settings: Settings, log: LogFile | None, inherited: dict[str, str]) -> None:
        self.settings = settings
        self.log = log
        # Our variables as they were before we exported any.
        self.inherited = inherited
        self.mode_is_default = False
        self.groups: dict[str, Patches] = {}

    def group(self, name: str) -> Patches:
        return self.groups.setdefault(name, Patches(name))


current: Activation | None = None


def enable(
    mode: str | None = None,
    *,
    log: str | os.PathLike[str] | None = None,
    quiet: bool | None = None,
    pretend: str | None = None,
    rules: str | os.PathLike[str] | None = None,
) -> None:
    """Switches forcecpu on, or changes its settings.

    A setting that is not given keeps its present value, or comes from its FORCECPU_* variable. A bad one
    raises SettingsError, a ValueError, and changes nothing.
    """
    environ = os.environ if current is None else current.settings.as_environment()
    apply(resolve(mode, log, quiet, pretend, rules, environ))


def enable_on_import(default_mode: str) -> None:
    """What `import forcecpu` does: FORCECPU has the last word, and a running enforcement is left alone."""
    if current is not None and not current.mode_is_default:
        return
    environ = os.environ if current is None else current.inherited
    mode = mode_in(environ)
    if mode != OFF:
        apply(resolve(mode or default_mode, environ=environ))
        if current is not None:
            current.mode_is_default = mode is None and default_mode != "follow"


def apply(settings: Settings) -> None:
    """Puts validated settings into force, in place of any others."""
    global current
    if settings.mode == OFF:
        disable()
        return
    if settings.mode == "follow":
        from .process.script_flags import asks_for_cpu

        if asks_for_cpu(getattr(sys, "argv", [])[1:]):
            settings = settings.with_mode("redirect")
    if current is not None and current.settings == settings:
        current.mode_is_default = False
        return
    from . import libraries

    # Whatever can be refused is tried before anything changes.
    user_rules = libraries.read_rules(settings.rules)
    log = _open_log(settings.log)
    disable()
    current = activation = Activation(
        settings, log, {name: os.environ[name] for name in VARIABLES if name in os.environ}
    )
    try:
        _start(activation)
        libraries.install(activation.group("libraries"), user_rules, _follow_constructor)
    except BaseException:
        disable()
        raise


def disable() -> None:
    """Undoes every patch and restores the environment. A driver that saw no GPU will go on seeing none."""
    global current
    activation, current = current, None
    if activation is not None:
        policy.stop()
        for group in reversed(activation.groups.values()):
            group.undo()


def is_enabled() -> bool:
    """Whether attempts are being redirected, blocked or audited. False while follow mode is still waiting."""
    return current is not None and current.settings.mode != "follow"


def _open_log(path: str | None) -> LogFile | None:
    if path is None:
        return None
    from .accounting.logfile import LogFile

    return LogFile(path)


def _start(activation: Activation) -> None:
    settings = activation.settings
    policy.start(settings, activation.log)
    process = activation.group("process")
    environment.install(process, settings)
    process.around(os, "_exit", _finishing_first)
    if settings.mode == "strict":
        process.around(sys, "exit", _noting_status)
    process.rebind()
    if settings.mode == "follow":
        return
    for name in FRAMEWORKS:
        _watch_framework(activation, name)
    from . import kernels

    kernels.install(activation.group("kernels"))


def _follow_constructor() -> None:
    """A known constructor was told to use the CPU, which ends follow mode's wait."""
    if current is not None and current.settings.mode == "follow":
        current.groups.pop("process").undo()
        current.settings = current.settings.with_mode("redirect")
        _start(current)


def _watch_framework(activation: Activation, name: str) -> None:
    patches = activation.group(name)
    imported_earlier = name in sys.modules
    done: list[bool] = []

    def install(module: Any) -> None:
        # A script's own torch.py or paddle/ is no framework, and a reload leaves our patches in place.
        if done or not hasattr(module, "Tensor"):
            return
        done.append(True)
        patches.step(name, lambda: isolation.load(f"forcecpu.frameworks.{name}").install(patches, imported_earlier))
        if patches.problems and imported_earlier and policy.redirecting and _has_seen_gpu(module):
            raise RuntimeError(
                f"forcecpu cannot protect this program: {patches.problems[0]}, and {name} was imported too early"
                " for the GPU to be hidden. Run it with `python -m forcecpu`."
            )

    patches.on_undo(imports.when_imported(name, install))
    if name == "paddle" and policy.redirecting:
        patches.on_undo(imports.before_import(name, _prepare_for_paddle))


def _has_seen_gpu(framework: Any) -> bool:
    """Paddle looks at import. torch looks at first use, and its cached count says what it saw."""
    if framework.__name__ != "torch":
        return bool(getattr(framework.is_compiled_with_cuda, "__wrapped__", framework.is_compiled_with_cuda)())
    return bool(getattr(framework._C, "_cuda_getDeviceCount", int)())


def _prepare_for_paddle() -> None:
    isolation.load("forcecpu.frameworks.common.cores").note_thread_setting()
    # A GPU build says this only because we hid the GPU.
    message = "You are using .* version Paddle, but your .* device is not set properly"
    isolation.load("warnings").filterwarnings("ignore", message)


def _finishing_first(original: Callable[[int], None]) -> Callable[[int], None]:
    # Forked workers leave this way, without running exit hooks.
    def _exit(status: int) -> None:
        try:
            exit_status.note_status(status)
            if exit_status.finish():
                status = status or 1
        finally:
            original(status)

    return _exit


def _noting_status(original: Callable[[object], None]) -> Callable[[object], None]:
    def exit(status: object = None, /) -> None:
        exit_status.note_status(status)
        original(status)

    return exit
