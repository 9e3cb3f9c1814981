"""What the reader finds: the ways in which a frame can go on after one answer."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import NamedTuple, Optional, Tuple

from .values import Value


class Failure(NamedTuple):
    """An exception on its way. An exit with status 0 after real work is not `failed`."""

    error: type[BaseException]
    line: int
    failed: bool = True
    has_status: bool = True


Node = Tuple[int, Optional[Failure]]
"""An operation's index, and the exception that is being handled there."""


class Act(NamedTuple):
    """Something that the program does, besides testing conditions."""

    kind: int
    spelling: str
    line: int


# Kinds of act. A call into code that cannot be read, or an import, may reach a GPU kernel; arithmetic cannot.
SHOW, CHORE, ARITHMETIC, CALL = range(4)

# What becomes of the answer, or of a value made from it.
TESTED = "it decides a branch"
KEYED = "it is a key, or an operand of arithmetic"
ESCAPED = "it goes where it cannot be followed"
COMPARED = "it is compared with a variable"
YES_OR_NO = "the answer itself is tested, or compared with 0 or 1"
COUNTED = "the answer itself is used in another way"
SKIPPING = "it tells a test runner whether to skip"


class Future:
    def __init__(self, start: Node) -> None:
        self.start = start
        self.edges: dict[Node, set[Node]] = {}
        # A path that ends without an exception has None.
        self.endings: dict[Node, Failure | None] = {}
        self.acts: dict[Node, frozenset[Act]] = {}
        # The plain values that each call, branch or lasting store is given.
        self.operands: dict[Node, tuple[object, ...]] = {}
        self.uses: set[str] = set()
        self.returned: Value | None = None
        self.yields = False
        # The nodes at which a closer look would have told more, and those that store a variable.
        self.unread: set[Node] = set()
        self.stores: dict[Node, str] = {}
        # The operations that may read a variable which holds the answer.
        self.readers: set[int] = set()
        # Further questions about a tensor. True for those that come before any act, as in an `elif`.
        self.questions: dict[Node, bool] = {}
        # For each exception that is caught for good, whether by a clause for everything, and whether that sets a name.
        self.recoveries: list[tuple[bool, bool]] = []

    def after(self, nodes: Iterable[Node], barriers: Container[Node] = ()) -> set[Node]:
        """`nodes`, and all that can be reached from them without entering one of the `barriers`."""
        return _reach(self.edges, nodes, barriers)

    def before(self, nodes: Iterable[Node]) -> set[Node]:
        reverse: dict[Node, set[Node]] = {}
        for node, successors in self.edges.items():
            for successor in successors:
                reverse.setdefault(successor, set()).add(node)
        return _reach(reverse, nodes, ())

    def endings_after(self, node: Node) -> list[Failure | None]:
        return [self.endings[each] for each in sorted(self.after([node]) & self.endings.keys(), key=position)]

    def survivors(self) -> list[Node]:
        return [node for node, ending in self.endings.items() if not has_failed(ending)]


def has_failed(ending: Failure | None) -> bool:
    return ending is not None and ending.failed


def position(node: Node) -> tuple[int, int]:
    return node[0], node[1].line if node[1] else 0


def _reach(edges: dict[Node, set[Node]], nodes: Iterable[Node], barriers: Container[Node]) -> set[Node]:
    waiting = list(nodes)
    found = set(waiting)
    while waiting:
        for node in edges.get(waiting.pop(), ()):
            if node not in found and node not in barriers:
                found.add(node)
                waiting.append(node)
    return found
