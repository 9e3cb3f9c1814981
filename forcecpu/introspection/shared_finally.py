"""Gives each way through a `finally` clause or a `with` exit its own copy, as later Pythons' compilers do.

Python 3.8 compiles the clause once, and keeps on the stack how it is to be left.
"""

from __future__ import annotations

from collections import ChainMap
from typing import Any

# What Python 3.9 compiles for the call of `__exit__` when nothing was raised.
_PLAIN_EXIT = [("const", None), ("copy", 1), ("copy", 1), ("call", (4, ())), ("pop", 1)]


def unshared(operations: list[Any], offsets: list[int]) -> tuple[list[Any], list[int], list[int]]:
    """The new operations, their offsets, and the index that each had before.

    A copy has the offset of the operation in whose place it stands.
    """
    copier = _Copier(operations, offsets)
    copier.copy(range(len(operations)), ChainMap())
    resolved = [each._replace(target=labels.get(each.target)) for each, labels in copier.copied]
    return resolved, copier.offsets, copier.origins


class _Copier:
    """A label is the index of an original operation, or a name and such an index for one that is added."""

    def __init__(self, operations: list[Any], offsets: list[int]) -> None:
        self.copied: list[tuple[Any, ChainMap[object, int]]] = []
        self.offsets: list[int] = []
        self.origins: list[int] = []
        self._operations, self._own_offsets = operations, offsets
        self._ends: dict[int, int] = {}
        handlers = []
        for index, operation in enumerate(operations):
            if operation.kind == "block":
                handlers.append(operation.target)
            elif operation.kind == "end_finally":
                start = handlers.pop()
                # An `except` clause begins by testing or dropping the exception, and `async for` by ending.
                if operations[start].kind not in ("copy", "pop") and operation.argument != "END_ASYNC_FOR":
                    self._ends[start] = index
        self._starts = {end: start for start, end in self._ends.items()}

    def copy(self, span: range, labels: ChainMap[object, int], offset: int | None = None, raised: bool = False) -> None:
        for index in span:
            labels[index] = len(self.copied)
            self._copy_one(index, labels, self._own_offsets[index] if offset is None else offset, raised)
        labels[span.stop] = len(self.copied)

    def _copy_one(self, index: int, labels: ChainMap[object, int], offset: int, raised: bool) -> None:
        operation = self._operations[index]

        def add(kind: str, argument: object = None, target: object = None) -> None:
            self.copied.append((operation._replace(kind=kind, argument=argument, target=target), labels))
            self.offsets.append(offset)
            self.origins.append(index)

        if operation.kind == "block" and operation.target in self._ends:
            add("block", None, ("handler", operation.target))
        elif operation.kind == "call_finally":
            self.copy(range(operation.target, self._ends[operation.target]), labels.new_child(), offset)
        elif operation.kind == "exit_with":
            for step in _PLAIN_EXIT:
                add(*step)
        elif operation.kind == "pop_finally":
            # A `return` or a `break` in the clause drops the exception.
            if raised and self._operations[index - 1].kind != "exit_with":
                add("handled")
        elif operation.kind != "end_finally":
            add(*operation[:3])
        elif index not in self._starts:
            add("handled") if operation.argument == "END_ASYNC_FOR" else add("raise", 0)
        else:
            start = self._starts[index]
            add("jump", None, index + 1)
            labels["handler", start] = len(self.copied)
            if self._operations[start].kind == "exit_with":
                add("suppresses")
                add("branch", ("TRUE", False), ("suppressed", start))
                add("raise", 0)
                labels["suppressed", start] = len(self.copied)
                add("handled")
            else:
                self.copy(range(start, index), labels.new_child(), offset, raised=True)
                add("raise", 0)
