"""The answers that the user's rules file fixes, each for one line."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from types import FrameType
from typing import NamedTuple

from .. import state
from ..introspection import frames


class Fixed(NamedTuple):
    """`file` is an absolute path, or the last parts of one. `on_use` is called with each question."""

    file: str
    line: int
    gpu: bool
    on_use: Callable[[], None]


by_line: dict[int, list[Fixed]] = {}
state.resets.append(by_line.clear)


def use(answers: Iterable[Fixed]) -> None:
    lines: dict[int, list[Fixed]] = {}
    for answer in answers:
        lines.setdefault(answer.line, []).append(answer)
    by_line.update(lines)
    for line in by_line.keys() - lines.keys():
        del by_line[line]


def answer(frame: FrameType) -> bool | None:
    """Whether the line that asks is to get the GPU's answer, or None if no rule says. The last rule wins."""
    frame = frames.call_site(frame)
    for fixed in reversed(by_line.get(frame.f_lineno, ())):
        path, wanted = (os.path.normcase(name) for name in (os.path.abspath(frames.file_name(frame)), fixed.file))
        if path == wanted or path.endswith(os.sep + wanted):
            fixed.on_use()
            return fixed.gpu
    return None
