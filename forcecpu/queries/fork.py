"""Compares where the CPU's answer to a question leads with where the GPU's does."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..introspection import future, lookahead, values
from ..introspection.future import Failure, Future, Node, has_failed, position
from ..introspection.graph import graph_of
from ..introspection.lookahead import Focus, Reader
from ..introspection.scope import UNKNOWN, Scope

MOST_CALLERS = 4
_MOST_TRIED = 16


class Answers(NamedTuple):
    """The two answers, and how they reach the operation in progress."""

    cpu: Any
    gpu: Any
    how: int = lookahead.DIRECT


class Fork:
    """`facts` are the attributes of a tensor on the CPU, for the questions that follow the CPU's answer.

    Without them the program is not on the GPU, and what only the GPU's answer reaches is not worth a close look.
    """

    def __init__(self, scope: Scope, answers: Answers, facts: Mapping[str, object] | None = None) -> None:
        self.graph = graph_of(scope.frame.f_code)

        def read(cpu: Focus, gpu: Focus) -> None:
            self.cpu = Reader(scope, self.graph, cpu, facts).answer(answers.cpu, answers.how)
            self.gpu = Reader(scope, self.graph, gpu).answer(answers.gpu, answers.how)

        # A first reading finds where the answers differ, so that only the variables which matter there are read.
        read(Focus(), Focus())
        arms = self.cpu.edges.keys() ^ self.gpu.edges.keys()
        nodes = arms | {node for node, given in self.cpu.operands.items() if self.gpu.operands.get(node) != given}
        unset = {name for node, name in self.gpu.stores.items() if node in arms} - self.graph.parameters
        loads = {node for node in self.cpu.edges if self._loads(node, unset)}
        leading = self.cpu.before(nodes | loads) | self.gpu.before(nodes)
        nodes |= {node for node in leading if self._kind(node) == "branch"}
        on_gpu = nodes if facts else nodes & self.cpu.edges.keys()
        if loads or nodes & self.cpu.unread or on_gpu & self.gpu.unread:
            read(Focus(nodes, arms, unset), Focus(on_gpu, arms))

        self.uses = self.cpu.uses | self.gpu.uses
        if (self.cpu.readers | self.gpu.readers) - {index for index, _ in (*self.cpu.edges, *self.gpu.edges)}:
            self.uses |= {future.ESCAPED, future.COUNTED}
        common = sorted(self.cpu.edges.keys() & self.gpu.edges.keys(), key=position)
        self.partings = [node for node in common if self._course(self.cpu, node) != self._course(self.gpu, node)]

    def acts_differ(self) -> bool:
        return any(self.cpu.acts.get(node) != self.gpu.acts.get(node) for node in {**self.cpu.acts, **self.gpu.acts})

    def returned(self) -> Answers | None:
        """The answers as the caller gets them, if what is returned depends on them."""
        first, second = self.cpu.returned, self.gpu.returned
        if first is None or second is None:
            return None
        cpu, gpu = values.summary(first.object), values.summary(second.object)
        if not (first.from_answer or second.from_answer) and (cpu is UNKNOWN or cpu == gpu):
            return None
        return Answers(cpu, gpu, lookahead.YIELDED if self.cpu.yields else lookahead.RETURNED)

    def dead_ends(self, stopped: Future, other: Future) -> dict[Node, Failure]:
        """The partings after which `stopped` can only fail while `other` gets further, each with its failure."""
        found = {}
        for node in self.partings[:_MOST_TRIED]:
            endings, others = stopped.endings_after(node), other.endings_after(node)
            if not all(map(has_failed, endings)):
                continue
            # Both may end at one `sys.exit(0)`, which only the one that has worked takes for a success.
            shared = {ending.line for ending in others if ending and not ending.failed}
            own = [ending for ending in endings if ending and ending.line not in shared]
            if own and any(not has_failed(ending) or (ending and ending.line > own[-1].line) for ending in others):
                found[node] = own[-1]
        return found

    def exits_by_answer(self) -> bool:
        """Whether the program's status is 0 for the CPU's answer only, as in `sys.exit(x.is_cuda)`."""
        cpu, gpu = ({ending and ending.has_status for ending in way.endings.values()} for way in (self.cpu, self.gpu))
        return gpu == {True} and False in cpu

    def cpu_implementation(self) -> frozenset[int] | None:
        """Whether the answer chooses between two implementations, of which the CPU's is complete.

        If so, the lines of further questions that have to be answered alike for that one to run. Otherwise None.
        """
        if future.COMPARED in self.uses:
            return None
        cpu, gpu = self.cpu, self.gpu
        kernels = {
            node: calls
            for node, acts in gpu.acts.items()
            if (calls := {act.spelling for act in acts - cpu.acts.get(node, frozenset()) if act.kind == future.CALL})
        }
        for kernel in sorted(kernels, key=position)[:_MOST_TRIED]:
            before, after = gpu.before([kernel]), gpu.after([kernel])
            # Compilers copy short tails and `finally` blocks, so acts are compared and not only nodes.
            shared = {act for node in before | after for act in gpu.acts.get(node, ())}
            work = {node: {act for act in acts if act.kind >= future.ARITHMETIC} for node, acts in cpu.acts.items()}
            arm = {node for node, acts in work.items() if acts - shared}
            # Arms that call the same functions differ in their arguments: that is a choice between two values.
            on_cpu = {act.spelling for node in arm for act in work[node]}
            if all(any(_are_alike(call, other) for other in on_cpu) for call in kernels[kernel]):
                continue
            if any(node in before and self._always_passes(node, arm) for node in self.partings[:_MOST_TRIED]):
                asked = [node for node, at_once in cpu.questions.items() if at_once or node not in after]
                return frozenset(self.graph.operations[index].line for index, _ in asked)
        return None

    def _always_passes(self, start: Node, arm: set[Node]) -> bool:
        """Whether the CPU's answer can get through from `start`, and only by way of `arm`."""
        survivors = self.cpu.survivors()
        if self.cpu.after([start]).isdisjoint(survivors):
            return False
        # A loop that computes is complete, although it might have no rounds.
        loops = {node for node in self.cpu.edges if self._kind(node) == "next" and self._encloses(node, arm)}
        return start in arm or self.cpu.after([start], arm | loops).isdisjoint(survivors)

    def _encloses(self, loop: Node, nodes: Iterable[Node]) -> bool:
        return any(loop[0] < index < (self.graph.operations[loop[0]].target or 0) for index, _ in nodes)

    def _kind(self, node: Node) -> str:
        return self.graph.operations[node[0]].kind

    def _loads(self, node: Node, names: set[str]) -> bool:
        return self._kind(node) == "load" and self.graph.operations[node[0]].argument[0] in names

    @staticmethod
    def _course(way: Future, node: Node) -> object:
        return way.edges[node], way.endings.get(node, UNKNOWN), way.acts.get(node)


def _are_alike(first: str, second: str) -> bool:
    """A method of a result, as in `x.cpu().view(-1)`, is spelled without its object."""
    shorter, longer = sorted((first, second), key=len)
    return shorter == longer or (shorter.startswith(".") and longer.endswith(shorter))
