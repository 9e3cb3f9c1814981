"""The settings of a run, read from arguments and from the environment."""

from __future__ import annotations

import os

# `typing` costs more to import than the whole start-up budget allows.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

MODES = ("redirect", "strict", "audit", "follow", "selective", "fallback")
SHARING = ("selective", "fallback")
"""The modes in which some sub-models run on the CPU, and the rest on the GPU."""
PRETEND = ("guards", "always", "never")
OFF = "off"
YES = ("1", "true", "on", "yes")
NO = ("0", "false", "off", "no")
STRICT_DEFAULTS = "FORCECPU_STRICT_DEFAULTS"
ONLY, MEMORY, KERNELS = "FORCECPU_ONLY", "FORCECPU_MEMORY", "FORCECPU_KERNELS"
VARIABLES = (
    *("FORCECPU", "FORCECPU_LOG", "FORCECPU_QUIET", "FORCECPU_PRETEND", "FORCECPU_RULES", STRICT_DEFAULTS),
    *(ONLY, MEMORY, KERNELS),
)


class SettingsError(ValueError):
    """A setting cannot be used. The message is one line and names the cause."""

    __module__ = "forcecpu"

    def __reduce__(self) -> tuple[object, ...]:
        from .pickling import reduce_error

        return reduce_error(self)


class Settings:
    """Validated settings. Paths are absolute, so that they survive `chdir` and reach children."""

    def __init__(
        self,
        mode: str,
        log: str | None,
        quiet: bool,
        pretend: str,
        rules: str | None,
        strict_defaults: bool = False,
        only: tuple[str, ...] = (),
        memory: bool = False,
        kernels: str | None = None,
    ) -> None:
        self.mode, self.log, self.quiet, self.pretend, self.rules = mode, log, quiet, pretend, rules
        self.strict_defaults, self.only, self.memory, self.kernels = strict_defaults, only, memory, kernels

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and self.as_environment() == other.as_environment()

    @property
    def enforcing(self) -> bool:
        return self.mode in ("redirect", "strict")

    def with_mode(self, mode: str) -> Settings:
        return Settings(**{**vars(self), "mode": mode})

    def as_environment(self) -> dict[str, str]:
        """The variables that give a child these settings. Defaults are left out."""
        pretend = None if self.pretend == "guards" else self.pretend
        values = (self.mode, self.log, "1" * self.quiet, pretend, self.rules, "1" * self.strict_defaults)
        later = (",".join(self.only), "1" * self.memory, self.kernels)
        return {name: value for name, value in zip(VARIABLES, (*values, *later)) if value}


def parse_mode(value: object, source: str = "mode") -> str | None:
    """One of MODES, OFF, or None for an empty value."""
    text = _unquoted(value).strip().lower()
    if not text:
        return None
    if text in YES:
        return "redirect"
    if text in NO:
        return OFF
    if text in MODES:
        return text
    raise SettingsError(f"unknown {source} {value!r}: choose {', '.join(MODES)} or off")


def mode_in(environ: Mapping[str, str]) -> str | None:
    """The mode that the variables choose. Unless FORCECPU names one, strict defaults or targets imply theirs."""
    value = environ.get("FORCECPU", "")
    if _unquoted(value).strip().lower() in ("", *YES):
        if _switch(environ.get(STRICT_DEFAULTS, ""), STRICT_DEFAULTS):
            return "strict"
        if _targets(environ.get(ONLY, "")):
            return "selective"
    return parse_mode(value, "mode in FORCECPU:")


def resolve(
    mode: str | None = None,
    log: str | os.PathLike[str] | None = None,
    quiet: bool | None = None,
    pretend: str | None = None,
    rules: str | os.PathLike[str] | None = None,
    environ: Mapping[str, str] = os.environ,
    strict_defaults: bool | None = None,
    only: Any = None,
    memory: bool | None = None,
    kernels: str | os.PathLike[str] | None = None,
) -> Settings:
    """Settings for an explicit request: arguments beat variables, and FORCECPU=0 does not switch it off."""
    demanded = strict_defaults is not None and _switch(strict_defaults, "strict_defaults")
    if strict_defaults is not None:
        environ = {**environ, STRICT_DEFAULTS: "1" * demanded}
    targets = _targets(environ.get(ONLY, "") if only is None else only)
    if only == "" or (isinstance(only, (list, tuple)) and "" in only):
        raise SettingsError("the target of --only is empty")
    environ = {**environ, ONLY: ",".join(targets)}
    if mode is None:
        inherited = mode_in(environ)
        chosen = "strict" if demanded else mode_in({**environ, "FORCECPU": "1"}) if inherited == OFF else inherited
        chosen = "selective" if only and not demanded and chosen not in SHARING else chosen
    else:
        chosen = parse_mode(mode)
        if chosen is None:
            raise SettingsError(f"the mode is empty: choose {', '.join(MODES)} or off")
    chosen = chosen or "redirect"
    if only and chosen not in SHARING:
        raise SettingsError(f"--only leaves the GPU to the rest of the program, and cannot be used in {chosen} mode")
    measures = _switch(environ.get(MEMORY, ""), MEMORY) if memory is None else _switch(memory, "memory")
    if memory and measures and chosen not in ("redirect", "follow"):
        raise SettingsError(f"--memory runs the whole program on the CPU, and cannot be used in {chosen} mode")
    return Settings(
        chosen,
        _path(log, "log", environ.get("FORCECPU_LOG", "")),
        _switch(environ.get("FORCECPU_QUIET", ""), "FORCECPU_QUIET") if quiet is None else _switch(quiet, "quiet"),
        _pretend(_unquoted(environ.get("FORCECPU_PRETEND", "")).strip() or "guards" if pretend is None else pretend),
        _path(rules, "rules", environ.get("FORCECPU_RULES", "")),
        _switch(environ.get(STRICT_DEFAULTS, ""), STRICT_DEFAULTS),
        targets,
        measures,
        _file_or_module(kernels, environ.get(KERNELS, "")),
    )


def _targets(given: Any) -> tuple[str, ...]:
    """The names of one target or several. Their spelling is checked with the rules'."""
    items: Iterable[Any] = given if isinstance(given, (list, tuple, set, frozenset)) else [given]
    names = (f"{item.__module__}:{item.__qualname__}" if hasattr(item, "__qualname__") else item for item in items)
    parts = (part.strip() for name in names for part in _unquoted(name).split(","))
    return tuple(dict.fromkeys(filter(None, parts)))


def _file_or_module(given: str | os.PathLike[str] | None, inherited: str) -> str | None:
    name = _unquoted(inherited if given is None else os.fsdecode(given)).strip()
    is_module = all(part.isidentifier() for part in name.split(".")) and not name.lower().endswith(".py")
    return name if is_module and not isinstance(given, os.PathLike) else _path(given, "kernels", inherited)


def _unquoted(value: object) -> str:
    """cmd's `set NAME="a b" && ...` keeps the quotes and the last space. No file on Windows has such a name."""
    return str(value).replace('"', "").strip() if os.name == "nt" else str(value)


def _path(given: str | os.PathLike[str] | None, name: str, inherited: str) -> str | None:
    if given is None:
        given = _unquoted(inherited)
        if not given.strip():
            return None
    path = os.fsdecode(given)
    if not path:
        raise SettingsError(f"the name of the {name} file is empty")
    return os.path.abspath(os.path.expanduser(path))


def _switch(value: object, source: str) -> bool:
    text = _unquoted(value).strip().lower()
    if text and text not in YES + NO:
        raise SettingsError(f"unknown value {value!r} for {source}: choose 1 or 0")
    return text in YES


def _pretend(value: str) -> str:
    text = str(value).strip().lower()
    if text not in PRETEND:
        raise SettingsError(f"unknown pretend value {value!r}: choose {', '.join(PRETEND)}")
    return text
