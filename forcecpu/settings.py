"""The settings of a run, read from arguments and from the environment."""

from __future__ import annotations

import os

# `typing` costs more to import than the whole start-up budget allows.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

MODES = ("redirect", "strict", "audit", "follow")
PRETEND = ("guards", "always", "never")
OFF = "off"
YES = ("1", "true", "on", "yes")
NO = ("0", "false", "off", "no")
STRICT_DEFAULTS = "FORCECPU_STRICT_DEFAULTS"
VARIABLES = ("FORCECPU", "FORCECPU_LOG", "FORCECPU_QUIET", "FORCECPU_PRETEND", "FORCECPU_RULES", STRICT_DEFAULTS)


class SettingsError(ValueError):
    """A setting cannot be used. The message is one line and names the cause."""

    __module__ = "forcecpu"

    def __reduce__(self) -> tuple[object, ...]:
        from .pickling import reduce_error

        return reduce_error(self)


class Settings:
    """Validated settings. Paths are absolute, so that they survive `chdir` and reach children."""

    def __init__(
        self, mode: str, log: str | None, quiet: bool, pretend: str, rules: str | None, strict_defaults: bool = False
    ) -> None:
        self.mode, self.log, self.quiet, self.pretend, self.rules = mode, log, quiet, pretend, rules
        self.strict_defaults = strict_defaults

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and self.as_environment() == other.as_environment()

    @property
    def enforcing(self) -> bool:
        return self.mode in ("redirect", "strict")

    def with_mode(self, mode: str) -> Settings:
        return Settings(mode, self.log, self.quiet, self.pretend, self.rules, self.strict_defaults)

    def as_environment(self) -> dict[str, str]:
        """The variables that give a child these settings. Defaults are left out."""
        pretend = None if self.pretend == "guards" else self.pretend
        values = (self.mode, self.log, "1" * self.quiet, pretend, self.rules, "1" * self.strict_defaults)
        return {name: value for name, value in zip(VARIABLES, values) if value}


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
    """The mode that the variables choose. Strict defaults choose strict mode, unless FORCECPU names another."""
    value = environ.get("FORCECPU", "")
    if _unquoted(value).strip().lower() in ("", *YES) and _switch(environ.get(STRICT_DEFAULTS, ""), STRICT_DEFAULTS):
        return "strict"
    return parse_mode(value, "mode in FORCECPU:")


def resolve(
    mode: str | None = None,
    log: str | os.PathLike[str] | None = None,
    quiet: bool | None = None,
    pretend: str | None = None,
    rules: str | os.PathLike[str] | None = None,
    environ: Mapping[str, str] = os.environ,
    strict_defaults: bool | None = None,
) -> Settings:
    """Settings for an explicit request: arguments beat variables, and FORCECPU=0 does not switch it off."""
    demanded = strict_defaults is not None and _switch(strict_defaults, "strict_defaults")
    if strict_defaults is not None:
        environ = {**environ, STRICT_DEFAULTS: "1" * demanded}
    if mode is None:
        inherited = mode_in(environ)
        chosen = "strict" if demanded else mode_in({**environ, "FORCECPU": "1"}) if inherited == OFF else inherited
    else:
        chosen = parse_mode(mode)
        if chosen is None:
            raise SettingsError(f"the mode is empty: choose {', '.join(MODES)} or off")
    return Settings(
        chosen or "redirect",
        _path(log, "log", environ.get("FORCECPU_LOG", "")),
        _switch(environ.get("FORCECPU_QUIET", ""), "FORCECPU_QUIET") if quiet is None else _switch(quiet, "quiet"),
        _pretend(_unquoted(environ.get("FORCECPU_PRETEND", "")).strip() or "guards" if pretend is None else pretend),
        _path(rules, "rules", environ.get("FORCECPU_RULES", "")),
        _switch(environ.get(STRICT_DEFAULTS, ""), STRICT_DEFAULTS),
    )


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
