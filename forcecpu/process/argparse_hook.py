"""Notes what argparse does with a command line."""

from __future__ import annotations

import sys
from _contextvars import ContextVar

from .. import isolation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..patching.patches import Patches


class Parse:
    """One parse, with those of its subcommands."""

    def __init__(self) -> None:
        self.actions: list[Any] = []
        self.taken: list[tuple[Any, list[str]]] = []


_parse: ContextVar[Parse | None] = ContextVar("forcecpu_parse", default=None)


def install(patches: Patches, argparse: Any, on_cpu: Callable[[], None]) -> None:
    live = [True]

    def hearing(original: Callable[..., Any]) -> Callable[..., Any]:
        def parse(self: Any, args: Any = None, *more: Any, **options: Any) -> Any:
            outer = _parse.get()
            token = _parse.set(this := outer or Parse())
            this.actions += self._actions
            args = None if args is None else list(args)
            try:
                result = original(self, args, *more, **options)
            finally:
                _parse.reset(token)
            if live and outer is None:
                with isolation.View():
                    from .parsed_flags import asks_for_cpu
                if asks_for_cpu(this, args, result[0], result[1], sys._getframe(1)):
                    on_cpu()
            return result

        return parse

    def noting(original: Callable[..., Any]) -> Callable[..., Any]:
        def get_values(self: Any, action: Any, words: list[str], *more: Any) -> Any:
            if (parse := _parse.get()) is not None and (words or action.option_strings):
                parse.taken.append((action, list(words)))
            return original(self, action, words, *more)

        return get_values

    patches.on_undo(live.clear)
    # The namespace alone does not tell a value that was typed from a default, or which came last.
    patches.around(argparse.ArgumentParser, "_get_values", noting)
    for method in ("parse_known_args", "parse_known_intermixed_args"):
        patches.around(argparse.ArgumentParser, method, hearing, optional=True)
