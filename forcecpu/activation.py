"""Switching on and off, and changing the settings."""

from __future__ import annotations

import os
import sys
from _thread import RLock

from . import frameworks, gpu_tools, isolation, kernels, libraries, rules, state
from .accounting import exit_status, in_force
from .patching.patches import Patches
from .process import environment
from .settings import OFF, SHARING, VARIABLES, Settings, SettingsError, mode_in, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .accounting.logfile import LogFile
    from .rules.rule import Rule

SAID_CPU = "FORCECPU_SAID_CPU"
"""Tells a child that the command line asked for the CPU."""


class Activation:
    """The settings in force, and the patches that carry them out."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # Our variables as they were before we exported any.
        self.inherited = {name: os.environ[name] for name in VARIABLES if name in os.environ}
        self.mode_is_default = self.has_kernels = False
        names = ("process", *frameworks.NAMES, "sharing", "kernels", "tools", "libraries")
        self.groups = {name: Patches(name) for name in names}
        self.rules = rules.Installation(self.groups["libraries"], _stop_waiting)

    def start(self, log: LogFile | None, user_rules: list[Rule]) -> None:
        self.install(log)
        self.rules.said_cpu = SAID_CPU in os.environ
        self.rules.watch_classes()
        self.groups["libraries"].on_import("argparse", self._listen)
        for file, triggers in libraries.TRIGGERS.items():
            self.rules.watch_library(file, triggers, libraries.load)
        self.rules.use(user_rules)
        kernels.use(self.settings.kernels)

    def install(self, log: LogFile | None) -> None:
        """The GPU is hidden first, since patching a framework may ask it questions."""
        # A framework that is already loaded and has no GPU changes the mode, and installs that, before this returns.
        settings = self.settings
        in_force.change(settings, log)
        process = self.groups["process"]
        self._export = environment.install(process, settings)
        process.around(os, "_exit", _finishing_first)
        self._watch_status()
        if settings.mode in SHARING:
            with isolation.View():
                from .frameworks import sharing
            sharing.watch(self.groups, settings.mode == "fallback", self._is_supported, _stop_sharing)
        elif settings.mode != "follow":
            for name in frameworks.NAMES:
                frameworks.watch(name, self.groups[name], settings.enforcing, self._is_supported)
        if settings.mode != "follow" and not self.has_kernels:
            self.has_kernels = True
            kernels.install(self.groups["kernels"])
        if settings.enforcing:
            gpu_tools.install(self.groups["tools"])

    def has_patches_for(self, settings: Settings) -> bool:
        if settings.memory != self.settings.memory:
            return False
        return settings.mode == self.settings.mode or (settings.enforcing and self.settings.enforcing)

    def change(self, settings: Settings, log: LogFile | None, user_rules: list[Rule]) -> None:
        """Takes on such settings. No patch comes off, so other threads stay protected."""
        self.settings, self.mode_is_default = settings, False
        self._watch_status()
        in_force.change(settings, log)
        self._export(settings)
        self.rules.use(user_rules)
        kernels.use(settings.kernels)

    def hear_cpu(self) -> None:
        """The command line asks for the CPU."""
        if not self.rules.said_cpu:
            self.rules.said_cpu = True
            self.groups["libraries"].on_undo(lambda: os.environ.pop(SAID_CPU, None))
            os.environ[SAID_CPU] = "1"
        _stop_waiting()

    def _is_supported(self, name: str, framework: object) -> bool:
        """A release that is too old gets no patch, and one line that says so."""
        version, oldest = str(getattr(framework, "__version__", "")), frameworks.package(name).OLDEST
        release = tuple(int(part) for part in version.split(".")[:2] if part.isdecimal())
        # Paddle calls a build from source 0.0.0.
        if len(release) < 2 or not (0, 0) < release < oldest:
            return True
        problem = f"{name} {version} is older than {oldest[0]}.{oldest[1]}, the oldest that is supported"
        if problem not in self.groups[name].problems:
            self.groups[name].problems.append(problem)
            with isolation.View():
                from .accounting import console
            hidden = "the GPU stays hidden, but requests for it are not redirected or logged"
            console.error(f"{problem}: {hidden if self.settings.enforcing else 'its requests are not logged'}")
        return False

    def _listen(self, argparse: object) -> None:
        if not hasattr(argparse, "ArgumentParser"):  # a file of the script's own
            return
        with isolation.View():
            from .process import argparse_hook
        argparse_hook.install(self.groups["libraries"], argparse, self.hear_cpu)

    def _watch_status(self) -> None:
        process = self.groups["process"]
        if self.settings.mode == "strict" and (id(sys), "exit") not in process.applied:
            process.around(sys, "exit", _noting_status)
        process.rebind()


current: Activation | None = None
_lock = RLock()


def enable(
    mode: str | None = None,
    *,
    log: str | os.PathLike[str] | None = None,
    quiet: bool | None = None,
    pretend: str | None = None,
    rules: str | os.PathLike[str] | None = None,
    strict_defaults: bool | None = None,
    only: Any = None,
    memory: bool | None = None,
    kernels: str | os.PathLike[str] | None = None,
) -> None:
    """Switches forcecpu on, or changes its settings.

    A setting that is not given keeps its present value, or comes from its FORCECPU_* variable. A bad one
    raises SettingsError, a ValueError, and changes nothing.
    """
    environ = os.environ if current is None else current.settings.as_environment()
    apply(resolve(mode, log, quiet, pretend, rules, environ, strict_defaults, only, memory, kernels))


def enable_on_import(default_mode: str) -> None:
    """What `import forcecpu` does: FORCECPU has the last word, and a running enforcement is left alone."""
    if current is not None and not current.mode_is_default:
        return
    environ = os.environ if current is None else current.inherited
    mode = mode_in(environ)
    if mode != OFF:
        apply(resolve(mode or default_mode, environ=environ))
        if current is not None:
            current.mode_is_default = mode is None and default_mode == "redirect"


def apply(settings: Settings) -> None:
    """Puts validated settings into force, in place of any others."""
    if settings.mode == OFF:
        return disable()
    if isolation.BUNDLE and not os.path.exists(isolation.OWNERS_FILE):
        raise SettingsError("this program was frozen without our hook; install forcecpu with pip and build it again")
    said_cpu = _command_line_says_cpu()
    with _lock:
        _apply(settings.with_mode("redirect") if said_cpu and settings.mode == "follow" else settings)
        if said_cpu and current is not None:
            current.hear_cpu()


def _command_line_says_cpu() -> bool:
    if current is not None and current.rules.said_cpu:
        return True
    if not (arguments := getattr(sys, "argv", [])[1:]):
        return False
    with isolation.View():
        from .process.script_flags import asks_for_cpu
    return asks_for_cpu(arguments)


def _apply(settings: Settings) -> None:
    global current
    if current is not None and current.settings == settings:
        current.mode_is_default = False
        return
    # Whatever can be refused is tried before anything changes.
    user_rules, log = [*rules.read(settings.rules), *rules_for(settings.only)], _open_log(settings.log)
    if current is not None and current.has_patches_for(settings):
        return current.change(settings, log, user_rules)
    # The GPU is left to the program before this change or after it, so the gap takes no protection away.
    disable()
    try:
        current = Activation(settings)
        current.start(log, user_rules)
    except BaseException:
        disable()
        raise


def disable() -> None:
    """Undoes every patch and restores the environment. A driver that saw no GPU will go on seeing none."""
    global current
    with _lock:
        activation, current = current, None
        in_force.change(None)
        for group in reversed(activation.groups.values()) if activation else ():
            group.undo()
        state.reset()


def is_enabled() -> bool:
    """Whether attempts are being redirected, blocked or audited. False while follow mode is still waiting."""
    return current is not None and current.settings.mode != "follow"


def rules_for(targets: tuple[str, ...]) -> list[Rule]:
    """Those of `--only`. Raises SettingsError."""
    if not targets:
        return []
    with isolation.View():
        from .submodels.targets import Only
    return [Only(target) for target in targets]


def _open_log(path: str | None) -> LogFile | None:
    if path is None:
        return None
    from .accounting.logfile import LogFile

    return LogFile(path)


def _stop_waiting() -> None:
    """The program has asked for the CPU, which ends follow mode's wait."""
    _redirect_from(("follow",))


def _stop_sharing() -> None:
    """There is no GPU to share."""
    _redirect_from(SHARING)


def _redirect_from(modes: tuple[str, ...]) -> None:
    with _lock:
        if current is not None and current.settings.mode in modes:
            current.groups["process"].undo()
            current.settings = current.settings.with_mode("redirect")
            current.install(in_force.log)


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


def _renew_lock() -> None:
    """The thread that held it may be lost in a fork."""
    global _lock
    _lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
