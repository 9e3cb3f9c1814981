"""Hears what argparse has really parsed, with its abbreviations, defaults and `@file`s."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ..introspection import frames
from . import script_flags as flags
from .argparse_hook import Parse


def asks_for_cpu(parse: Parse, args: list[str] | None, namespace: Any, unknown: list[str], caller: FrameType) -> bool:
    command_line = getattr(sys, "argv", [])[1:]
    site = frames.call_site(caller)
    by_user = frames.owner(site) == frames.USER or site.f_globals.get("__name__") == "__main__"
    # An empty list is how code gets at a parser's defaults, whatever the command line says.
    if args is not None and not (args == command_line and (args or by_user)) and not (args and by_user):
        return False
    values = dict(getattr(namespace, "__dict__", {}))
    settings = [*_typed(parse, values), *flags.settings_in([str(word) for word in unknown])]
    typed = flags.statements(settings)
    for action, _ in parse.taken:
        values.pop(action.dest, None)
    # A library that only picks its own options out of the command line does not speak for the program.
    if not by_user and caller.f_code.co_name not in ("parse_args", "parse_intermixed_args"):
        values.clear()
    for action in filter(_is_inverted, parse.actions):
        values.pop(action.dest, None)
    default_configs = flags.configured((name, _path_in(value), True) for name, value in values.items())
    said = [*flags.standing([*default_configs, *flags.configured(settings)], typed), *typed]
    return flags.decide([*_defaults_left(flags.stored_in(values), said), *said])


def _typed(parse: Parse, values: dict[str, Any]) -> Iterator[flags.Setting]:
    for action, words in parse.taken:
        # A subcommand's words are taken again by its own parser.
        if action.nargs == "A...":
            continue
        spelling = max(action.option_strings, key=len, default="")
        words = [str(word) for word in words]
        by_value = (action.dest, flags.text_of(values.get(action.dest)), False)
        if not _is_inverted(action) and flags.statements([by_value]):
            yield by_value
        elif len(words) == 1 and "=" not in words[0]:
            yield spelling or action.dest, words[0], bool(spelling)
        elif words:
            yield from flags.settings_in(words)
        elif len({each.for_cpu for each in _spelled(action)}) == 1:
            yield spelling, None, True


def _spelled(action: Any) -> list[flags.Statement]:
    return flags.statements((spelling, None, True) for spelling in action.option_strings)


def _is_inverted(action: Any) -> bool:
    """`--no-cuda` with `store_false` and no `dest` leaves `no_cuda` true when the GPU is wanted."""
    return action.const is False and any(each.for_cpu for each in flags.statements([(action.dest, "true", False)]))


def _defaults_left(defaults: list[flags.Statement], said: list[flags.Statement]) -> list[flags.Statement]:
    """A GPU's index or a count of GPUs sets aside any default but a switch."""
    names_gpus = any(each.kind in (flags.INDEX, flags.COUNT) and not each.for_cpu for each in said)
    return [each for each in defaults if each.kind >= flags.SWITCH or not names_gpus]


def _path_in(value: Any) -> str | None:
    # An open file, from `argparse.FileType`.
    value = getattr(value, "name", None) if hasattr(type(value), "readline") else value
    return os.fsdecode(value) if isinstance(value, (str, os.PathLike)) else None
