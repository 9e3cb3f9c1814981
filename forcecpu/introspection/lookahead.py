"""Follows a frame's flow graph ahead, to see where one answer to the question in progress would lead.

Nothing of the program is executed. A condition that cannot be told is followed both ways, and where paths meet only
what they agree on is kept, so the time taken grows with the size of the code and not with the number of paths.
"""

from __future__ import annotations

import heapq
import itertools
import sys
from collections.abc import Container, Mapping
from types import CodeType
from typing import Any, NamedTuple

from . import callees, calls, future, values
from .callees import Suppressing
from .future import Act, Failure, Future, Node
from .graph import Graph, Operation, graph_of
from .path_state import State
from .scope import UNBOUND, UNKNOWN, Live, Scope
from .values import ANSWER, NOTHING, Device, Each, Fails, Value

MISREAD = (LookupError, ValueError, TypeError, AttributeError, RecursionError)
"""What reading raises on bytecode that it gets wrong."""

# How an answer reaches the operation in progress: as its result, as the result of a function that it may have called,
# as the items of a generator that it consumes, or as whether two devices that it compares are equal.
DIRECT, RETURNED, YIELDED, EQUAL = range(4)

_HORIZON = 2000
_REPLAYED = 120
_MOST_CALLEE_STEPS = 1500
_TESTS = {"TRUE": values.truth, "FALSE": values.negation}
_TESTS["NONE"] = lambda value: values.compare("is", value, None)
_TESTS["NOT_NONE"] = lambda value: values.compare("is not", value, None)


class Focus(NamedTuple):
    """Where to look closely, which means reading the program's variables and following its calls.

    `arms` are the nodes that only one answer reaches. `unset` are the variables that only the other answer sets.
    """

    nodes: Container[Node] = ()
    arms: Container[Node] = ()
    unset: Container[str] = ()


class Reader:
    """Reads one code object once. `facts` are the attributes that any tensor has, for further questions."""

    def __init__(
        self, scope: Scope, graph: Graph, focus: Focus | None = None, facts: Mapping[str, object] | None = None
    ) -> None:
        self.scope, self.graph, self.focus, self.facts = scope, graph, focus or Focus(), facts or {}
        # For a function that is being followed from a call: the callee, and how many calls deep it is.
        self.callee: Value | None = None
        self.depth = 0
        self.budget = [_MOST_CALLEE_STEPS]
        self.looks_everywhere = False
        self.future = Future((0, None))
        self.node: Node = (0, None)
        self.state = State()
        self.question = NOTHING
        self._site = -1
        self._loop_heads: Container[int] = ()
        self._states: dict[Node, State] = {}
        self._waiting: list[tuple[int, int, Node]] = []
        self._order = itertools.count()
        self._next: int | None = None
        self._replaying = False
        # Where an `and` or an `or` ends whose result the answer has chosen.
        self._chosen_by_answer: set[int | None] = set()

    def answer(self, answer: object, how: int) -> Future:
        """What follows if the operation in progress gets `answer`."""
        site = self._begin()
        self.state = self._replay(site)
        self._next = site + 1
        self._take(self.graph.operations[site], Value(answer, ANSWER, True), how)
        if self._next is not None:
            self._go(self._next, self.state)
        return self._run()

    def throw(self, error: type[BaseException]) -> Future:
        """What follows if the operation in progress raises `error`."""
        self._begin()
        self.fail(error)
        return self._run()

    def call(self, callee: Value, code: CodeType, parameters: dict[str, Value]) -> tuple[Future, bool]:
        """What the function `callee` does, and whether it was read to its end."""
        state = State()
        state.memory, state.fresh = parameters, self.state.fresh
        inner = Reader(self.scope, graph_of(code), facts=self.facts)
        inner.callee, inner.depth, inner.looks_everywhere = callee, self.depth + 1, True
        if self.depth:
            # Each call in the asking frame has its own budget, so that both answers get equally far in it.
            inner.budget = self.budget
        inner._enqueue((0, None), state)
        return inner._run(), inner.budget[0] >= 0

    def looks_closely(self, *operands: Value) -> bool:
        if self.looks_everywhere:
            return True
        if not self._replaying and (
            self.node in self.focus.nodes or self.node[1] or any(each.from_answer for each in operands)
        ):
            return True
        self.future.unread.add(self.node)
        return False

    def known(self, function: Any, value: Value) -> Any:
        """`function` of the value, for which the program's variables are read if that is worth while and sound."""
        if type(value.object) is not Live:
            return function(value.object)
        # The work of a branch may change what it then tests.
        is_stale = self.state.worked and (self.depth > 0 or self.node in self.focus.arms)
        return self.scope.observe(function, value.object) if not is_stale and self.looks_closely(value) else UNKNOWN

    def push(self, value: Value) -> None:
        if type(value.object) is Fails:
            self.fail(value.object.error)
            value = value._replace(object=UNKNOWN)
        elif self.state.fresh and value.spelling and value.spelling == self.question.spelling:
            self.future.questions[self.node] = True
            value = self.question._replace(spelling=ANSWER)
        self.state.stack.append(value)

    def use(self, use: str, *operands: Value) -> None:
        for operand in operands:
            if operand.from_answer:
                self.future.uses.add(use)
            if operand.spelling == ANSWER and use != future.TESTED:
                self.future.uses.add(future.COUNTED)

    def act(self, kind: int, spelling: str, *operands: Value) -> None:
        self.future.acts[self.node] = frozenset([Act(kind, spelling, self.graph.operations[self.node[0]].line)])
        self.note(*operands)
        self.state.fresh = False

    def note(self, *operands: Value) -> None:
        self.future.operands[self.node] = tuple(values.summary(operand.object) for operand in operands)

    def remember(self, spelling: str, value: Value) -> None:
        memory = self.state.memory
        parts = (f"{spelling}.", f"{spelling}[")
        for stale in [name for name in memory if name.startswith(parts)]:
            del memory[stale]
        memory[spelling] = value if value.spelling else value._replace(spelling=spelling)

    def put(self, container: str, *items: Value) -> None:
        """A report is often gathered in a list or a dictionary, and then printed."""
        if not any(each.from_answer for each in items) or self._replaying:
            return
        if not self.graph.is_own_container(container) or (not self.graph.is_function and self._is_exported()):
            self.use(future.ESCAPED, *items)
            return
        self.use(future.COUNTED, *items)
        self.state.memory[container] = Value(UNKNOWN, container, True)
        line, readers = self.graph.operations[self.node[0]].line, self.graph.readers(self.node[0], container)
        self.future.readers |= {index for index in readers if self.graph.operations[index].line != line}
        if not readers:
            self.use(future.ESCAPED, *items)

    def fail(self, error: type[BaseException], status: object = True) -> None:
        # Leaving with status 0 after real work is a branch that has finished.
        failed = status is True or not self.state.worked
        self._raise(Failure(error, self.graph.operations[self.node[0]].line, failed, status is True))

    def _begin(self) -> int:
        site = self._site = self.graph.in_progress(self.scope.frame.f_lasti)
        self._loop_heads = {*self.graph.path_to(site), site}
        self.node = (site, None)
        self.future = Future(self.node)
        self.future.edges[self.node] = set()
        return site

    def _replay(self, index: int, closely: bool = False) -> State:
        """The stack as it is before `index`. With `closely`, the last operation is looked at closely."""
        past = Reader(self.scope, self.graph)
        past.callee, past._replaying, past.budget = self.callee, True, [0]
        path = [*self.graph.path_to(index)[-_REPLAYED:], index]
        last = max((at for at in path[:-1] if self.graph.operations[at].kind != "copy"), default=None)
        for at, following in zip(path, path[1:]):
            kind, argument, target, _ = operation = self.graph.operations[at]
            past.node, past.looks_everywhere = (at, None), closely and at == last
            if kind == "branch":
                past.state.pop(not (argument[1] and following == target))
            elif kind in ("next", "fork"):
                past.state.adjust(argument[following == target])
            elif kind not in ("jump", "raise", "return"):
                getattr(past, f"_on_{kind}")(operation)
            # What was stored is in the frame by now, and another path may have led here.
            past.state.memory.clear()
            if following in self.graph.joins and past.state.stack:
                past.state.stack[-1] = NOTHING
        state = State()
        state.stack = past.state.stack
        return state

    def _take(self, operation: Operation, answer: Value, how: int) -> None:
        """Carries out the operation in progress."""
        kind, argument, state = operation.kind, operation.argument, self.state
        if kind == "call" and how != EQUAL:
            calls.take(self, argument, answer, how == RETURNED, how == YIELDED)
        elif kind == "next" and how == YIELDED:
            state.stack.append(answer)
        elif kind == "compare" and how == EQUAL:
            if Device("cpu") not in [values.summary(operand.object) for operand in state.pop(2)]:
                self.future.uses.add(future.COMPARED)
            state.stack.append(answer._replace(object=answer.object != (argument in ("!=", "not in"))))
        elif kind == "attribute" and how in (DIRECT, RETURNED):
            self.asks(answer, _spell(state.pop(1)[0], f".{argument}"))
        elif kind in ("format", "arithmetic") and how in (DIRECT, RETURNED) and type(answer.object) is str:
            state.pop(argument if kind == "format" else 2)
            state.stack.append(answer)
        elif kind == "extend" and how == YIELDED:
            state.pop(2)
            state.stack.append(Value(Each(answer.object), "", True))
        else:
            self.future.uses.update(() if kind == "show" else [future.ESCAPED, future.COUNTED])
            self._end(None)

    def asks(self, answer: Value, spelling: str) -> None:
        """The expression in progress is spelled so, and gives `answer`. So will it if it is repeated at once."""
        self.question = answer._replace(spelling=spelling)
        self.state.stack.append(answer)

    def _run(self) -> Future:
        while self._waiting:
            self.node = heapq.heappop(self._waiting)[2]
            self.state = self._states[self.node].copy()
            while self._step():
                pass
        return self.future

    def _step(self) -> bool:
        index = self.node[0]
        self.future.edges.setdefault(self.node, set())
        self.budget[0] -= self.depth > 0
        if self.budget[0] < 0 if self.depth else index > self._site + _HORIZON and self.node[1] is None:
            self.future.returned = self.future.returned and values.merge(self.future.returned, NOTHING)
            self._end(None)
            return False
        if index in self._chosen_by_answer:
            self.state.stack.append(self.state.pop(1)[0]._replace(from_answer=True))
        operation, self._next = self.graph.operations[index], index + 1
        getattr(self, f"_on_{operation.kind}")(operation)
        if self._next is None:
            return False
        if self._next in self.graph.joins:
            self._go(self._next, self.state)
            return False
        self.future.edges[self.node].add(following := (self._next, self.node[1]))
        self.node = following
        return True

    def _go(self, index: int, state: State, failure: Any = UNKNOWN) -> None:
        failure = self.node[1] if failure is UNKNOWN else failure
        if index in self._loop_heads and failure is None:
            # The next round of a loop asks again. Its other rounds are taken to go as this one does.
            kind, effects, target, _ = self.graph.operations[index]
            if kind != "next" or target is None:
                self.future.endings[self.node] = None
                return
            state.adjust(effects[1])
            index = target
        self.future.edges[self.node].add((index, failure))
        self._enqueue((index, failure), state)

    def _enqueue(self, node: Node, state: State) -> None:
        if self._states.setdefault(node, state) is state or self._states[node].absorb(state):
            if all(node != waiting[2] for waiting in self._waiting):
                heapq.heappush(self._waiting, (node[0], next(self._order), node))

    def _end(self, failure: Failure | None) -> None:
        self.future.endings[self.node], self._next = failure, None

    # One method for each kind of operation.

    def _on_const(self, operation: Operation) -> None:
        self.state.stack.append(Value(operation.argument))

    def _on_load(self, operation: Operation) -> None:
        name, kind = operation.argument
        if name in self.state.memory:
            self.state.stack.append(_as_named(self.state.memory[name], name))
            return
        if self.callee is None:
            expression, is_global = Live(None, operation.argument), kind != "local"
        else:
            is_global = kind == "global"
            is_outer = is_global or name in self.graph.code.co_freevars
            expression = Live(callees.outer_variable, (self.callee.object, name)) if is_outer else UNKNOWN
        if name in self.focus.unset and not self.graph.is_set_elsewhere(name):
            if self.scope.observe(_is_unbound, expression):
                self.fail(UnboundLocalError if kind == "local" else NameError)
                return
        if is_global and callees.is_stable(found := self.scope.evaluate(expression)):
            # At the top of a module, a loop's variable is a global too.
            if self.callee is None and not self.graph.is_function:
                self.scope.observe(id, expression)
            expression = found
        elif self.state.worked and self.graph.is_set_elsewhere(name):
            expression = UNKNOWN
        self.state.stack.append(Value(expression, name))

    def _on_store(self, operation: Operation) -> None:
        (name, kind), (value,) = operation.argument, self.state.pop(1)
        if self._replaying:
            return
        readers = self.graph.readers(self.node[0], name) if value.from_answer else set()
        self.future.readers |= readers
        self.future.stores[self.node] = name
        if kind == "global" or self.graph.is_read_elsewhere(name) or (kind == "name" and self._is_exported()):
            self.use(future.ESCAPED, value)
            self.act(future.CHORE, name, value)
        elif kind == "name" and not readers:
            # A notebook's next cell may read it.
            self.use(future.ESCAPED, value)
        # A list may be filled, and another function may set the variable.
        if not value.from_answer and (type(value.object) is tuple or self.graph.is_set_elsewhere(name)):
            value = NOTHING
        self.remember(name, value)
        self.state.fresh = False
        # `except Error as name` stores an unknown value, and clears the name on the way out.
        operations = self.graph.operations
        self.state.handler_stored |= operations[self.node[0] - 1].kind not in ("pop", "branch") and (
            operations[self.node[0] + 1].kind != "delete"
        )

    def _is_exported(self) -> bool:
        return self.graph.code.co_name != "<module>" or self.scope.frame.f_globals.get("__name__") != "__main__"

    def _on_delete(self, operation: Operation) -> None:
        self.remember(operation.argument[0], NOTHING)

    def _on_attribute(self, operation: Operation) -> None:
        name, (owner,) = operation.argument, self.state.pop(1)
        if self.node[0] in self.graph.joins:
            owner = _as_named(owner, "")
        spelling = _spell(owner, f".{name}")
        if spelling in self.state.memory:
            self.state.stack.append(_as_named(self.state.memory[spelling], spelling))
            return
        if name in self.facts and not owner.from_answer and not callees.is_stable(owner.object):
            if self.state.fresh or self.question.spelling.startswith(f"{owner.spelling}."):
                self.future.questions[self.node] = self.state.fresh
            if self.state.fresh:
                self.state.stack.append(Value(self.facts[name], spelling))
                return
        self.push(calls.attribute(owner, name)._replace(spelling=spelling))

    def _on_store_attribute(self, operation: Operation) -> None:
        value, owner = self.state.pop(2)
        self.use(future.ESCAPED, value)
        self._keep(_spell(owner, f".{operation.argument}"), value)

    def _on_item(self, operation: Operation) -> None:
        container, key = self.state.pop(2)
        self.use(future.KEYED, key)
        spelling = _spell_item(container, key)
        self.push(_as_named(self.state.memory.get(spelling) or values.apply(values.item, container, key), spelling))

    def _on_store_item(self, operation: Operation) -> None:
        value, container, key = self.state.pop(3)
        self.use(future.KEYED, key)
        self.put(container.spelling, value)
        self._keep(_spell_item(container, key), value)

    def _keep(self, spelling: str, value: Value) -> None:
        self.act(future.CHORE, spelling, value)
        self.state.handler_stored = True
        if spelling[:1].isidentifier():
            # A call may fill in a None or a list.
            is_open = not value.from_answer and type(value.object) in (tuple, type(None))
            self.remember(spelling, NOTHING if is_open else value)

    def _on_call(self, operation: Operation) -> None:
        calls.call(self, operation.argument)

    def _on_compare(self, operation: Operation) -> None:
        operands = self.state.pop(2)
        for side, (own, other) in enumerate((operands[:], operands[::-1])):
            is_written = values.summary(other.object) is not UNKNOWN or other.from_answer
            if own.from_answer and not is_written:
                self.future.uses.add(future.COMPARED)
            if own.spelling == ANSWER:
                is_bit = type(other.object) is int and other.object in (0, 1)
                self.future.uses.add(future.YES_OR_NO if is_bit else future.COUNTED)
                if type(own.object) is int and own.object == 0 and not is_written:
                    # Whatever a count of GPUs is compared with, none are too few.
                    operands[1 - side] = values.apply(_or_one, other)
        self.push(values.apply(values.compare, Value(operation.argument), *operands))

    def _on_arithmetic(self, operation: Operation) -> None:
        symbol, (left, right) = operation.argument, self.state.pop(2)
        is_text = str in (type(left.object), type(right.object))
        if not is_text:
            self.use(future.KEYED, left, right)
        # A counter is no computation.
        if not is_text and not values.is_plain(right.object if symbol.endswith("=") else values.merge(left, right)[0]):
            self.act(future.ARITHMETIC, symbol)
            self.state.worked = True
        operands = (_settled(left), _settled(right)) if is_text else (left, right)
        self.push(values.apply(values.arithmetic, Value(symbol.rstrip("=")), *operands))

    def _on_not(self, operation: Operation) -> None:
        self._test(values.negation)

    def _on_bool(self, operation: Operation) -> None:
        self._test(values.truth)

    def _test(self, function: Any) -> None:
        (value,) = self.state.pop(1)
        if value.spelling == ANSWER:
            self.future.uses.add(future.YES_OR_NO)
        self.state.stack.append(values.apply(function, value))

    def _on_format(self, operation: Operation) -> None:
        self.state.stack.append(values.apply(values.text, _settled(self.state.pop(operation.argument)[0])))

    def _on_concatenate(self, operation: Operation) -> None:
        self.state.stack.append(values.apply(values.concatenate, *map(_settled, self.state.pop(operation.argument))))

    def _on_build(self, operation: Operation) -> None:
        items = self.state.pop(operation.argument)
        if any(each.spelling == ANSWER for each in items):
            self.future.uses.add(future.COUNTED)
        self.state.stack.append(values.apply(values.collect, *items))

    def _on_append(self, operation: Operation) -> None:
        (value,) = self.state.pop(1)
        self.state.reach(operation.argument)
        held = self.state.stack[-operation.argument]
        items = Each(values.summary(value.object)) if value.from_answer else UNKNOWN
        self.state.stack[-operation.argument] = Value(items, "", value.from_answer or held.from_answer)
        self.note(value)

    def _on_extend(self, operation: Operation) -> None:
        (value,) = self.state.pop(1)
        self.state.reach(operation.argument)
        stack = self.state.stack
        stack[-operation.argument] = values.apply(values.extend, stack[-operation.argument], value)

    def _on_unpack(self, operation: Operation) -> None:
        (value,) = self.state.pop(1)
        fits = type(value.object) is tuple and len(value.object) == operation.argument
        items = value.object if fits else [UNKNOWN] * operation.argument
        self.state.stack += [Value(each, "", value.from_answer) for each in reversed(items)]

    def _on_copy(self, operation: Operation) -> None:
        self.state.reach(operation.argument)
        self.state.stack.append(self.state.stack[-operation.argument])

    def _on_swap(self, operation: Operation) -> None:
        self.state.reach(depth := operation.argument)
        stack = self.state.stack
        stack[-1], stack[-depth] = stack[-depth], stack[-1]

    def _on_pop(self, operation: Operation) -> None:
        self.state.pop(operation.argument)

    def _on_combine(self, operation: Operation) -> None:
        operands = self.state.pop(operation.argument)
        if any(each.spelling == ANSWER for each in operands):
            self.future.uses.add(future.COUNTED)
        self.state.stack.append(Value(UNKNOWN, "", any(each.from_answer for each in operands)))

    def _on_other(self, operation: Operation) -> None:
        popped, pushed = operation.argument
        self.use(future.ESCAPED, *self.state.pop(popped))
        self.state.stack += [NOTHING] * pushed

    def _on_show(self, operation: Operation) -> None:
        self.act(future.SHOW, "", *self.state.pop(1))
        # Python 3.12 pops the result in an instruction of its own.
        self.state.stack.append(NOTHING)

    def _on_block(self, operation: Operation) -> None:
        """The handler table has taken care of it."""

    _on_pop_block = _on_enter = _on_block

    def _on_import(self, operation: Operation) -> None:
        level, names = self.state.pop(2)
        namespace = self.scope.frame.f_globals
        has_package = namespace.get("__package__") or getattr(namespace.get("__spec__"), "parent", None)
        if level.object and not has_package and self.callee is None:
            self.fail(ImportError)
            return
        name = operation.argument if names.object else operation.argument.partition(".")[0]
        is_standard = not level.object and name in ("os", "sys", "logging", "warnings", "traceback")
        if not is_standard:
            self.act(future.CHORE if self.node[1] else future.CALL, f"import {operation.argument}")
        self.state.stack.append(Value(UNKNOWN if level.object else sys.modules.get(name, UNKNOWN)))

    def _on_import_from(self, operation: Operation) -> None:
        self.state.reach(1)
        self.state.stack.append(calls.attribute(self.state.stack[-1], operation.argument))

    def _on_jump(self, operation: Operation) -> None:
        self._go(operation.target or 0, self.state)
        self._next = None

    def _on_branch(self, operation: Operation) -> None:
        (test, keeps), (value,), state = operation.argument, self.state.pop(1), self.state
        self.note(value)
        if value.spelling == ANSWER:
            self.future.uses.add(future.YES_OR_NO)
        # In `a and b` the answer stays on the stack, and decides only if what it passes over does something.
        before = [self.graph.operations[self.node[0] - distance].kind for distance in (1, 2)]
        is_dropped = self.graph.operations[operation.target or 0].kind == "pop"
        if is_dropped or not (keeps or before[0] == "copy" or before == ["bool", "copy"]):
            self.use(future.TESTED, value)
        elif value.from_answer:
            self._chosen_by_answer.add(operation.target)
        taken = self.known(_TESTS[test], value) if test in _TESTS else UNKNOWN
        if value.from_answer and not self.depth:
            state.worked = False
        if taken is not False:
            jumping = state if taken is True else state.copy()
            jumping.stack += [value] * keeps
            self._go(operation.target or 0, jumping)
        if taken is True:
            self._next = None

    def _on_fork(self, operation: Operation) -> None:
        self.state.reach(1)
        source, leaving = self.state.stack[-1], self.state.copy()
        leaving.adjust(operation.argument[1])
        self._go(operation.target or 0, leaving)
        self.state.adjust(operation.argument[0])
        if source.from_answer:
            if type(source.object) not in (Each, tuple):
                self.use(future.TESTED, source)
            self.state.stack[-1] = Value(source.object.item if type(source.object) is Each else UNKNOWN, "", True)

    _on_next = _on_fork

    def _on_return(self, operation: Operation) -> None:
        (value,) = self.state.pop(1)
        if not self.depth and callees.is_implementation(value.object):
            self.act(future.CALL, value.spelling)
        self._hand_back(value)
        self._end(None)

    def _on_yield(self, operation: Operation) -> None:
        (value,) = self.state.pop(1)
        if self.graph.code.co_name == "<genexpr>":
            self.future.yields = True
            self._hand_back(value)
            self._end(None)
        else:
            self.use(future.ESCAPED, value)
            self.act(future.CHORE, "yield", value)
            self.state.stack.append(NOTHING)

    def _hand_back(self, value: Value) -> None:
        self.future.returned = values.merge(self.future.returned or value, value)

    def _on_raise(self, operation: Operation) -> None:
        raised = self._always(callees.raised, self.state.pop(operation.argument)[0]) if operation.argument else None
        if raised is None:
            self._raise(self.node[1] or Failure(Exception, operation.line))
        else:
            self.fail(*raised)

    def _raise(self, failure: Failure) -> None:
        if self._replaying:
            return
        if (handler := self.graph.handlers.get(self.node[0])) is None:
            self._end(failure)
            return
        state, self._next = self.state, None
        state.stack, state.fresh = [], False
        if self.node[1] is None:
            state.caught_broadly, state.handler_stored = True, False
        self._go(handler, state, failure)

    def _on_match(self, operation: Operation) -> None:
        errors = self._always(callees.exceptions, *self.state.pop(1))
        self.state.caught_broadly = errors is None or issubclass(Exception, errors)
        failure = self.node[1]
        self.state.stack.append(Value(UNKNOWN if errors is None or not failure else issubclass(failure.error, errors)))

    def _always(self, function: Any, value: Value) -> Any:
        """Like `known`, for the classes of exceptions, which matter wherever they stand and do not change."""
        return self.scope.observe(function, value.object) if type(value.object) is Live else function(value.object)

    def _on_suppresses(self, operation: Operation) -> None:
        entry, failure = self.graph.entry_of_with(self.node[0]), self.node[1]
        (manager,) = [NOTHING] if entry is None else self._replay(entry, closely=True).pop(1)
        named = manager.object.errors if type(manager.object) is Suppressing else ()
        errors = tuple(self._always(callees.exceptions, Value(each)) or () for each in named)
        stops = failure is not None and issubclass(failure.error, errors)
        self.state.caught_broadly = False
        self.state.stack.append(Value(stops))

    def _on_handled(self, operation: Operation) -> None:
        following = self.node[0] + 1
        if self.node[1] is not None and self.graph.operations[following][:2] != ("raise", 0):
            self.future.recoveries.append((self.state.caught_broadly, self.state.handler_stored))
            self._go(following, self.state, None)
            self._next = None


def _as_named(value: Value, spelling: str) -> Value:
    """Where a module or a class came from tells which function is called. Where a tensor came from does not."""
    keeps = value.spelling == ANSWER or (value.spelling and callees.is_stable(value.object))
    return value if keeps else value._replace(spelling=spelling)


def _spell(owner: Value, rest: str) -> str:
    return rest if owner.spelling == ANSWER else owner.spelling + rest


def _spell_item(container: Value, key: Value) -> str:
    return _spell(container, f"[{key.object!r}]") if values.is_plain(key.object) and container.spelling else ""


def _settled(value: Value) -> Value:
    """Text is not worth reading variables for."""
    return value._replace(object=UNKNOWN) if type(value.object) is Live and not value.from_answer else value


def _is_unbound(found: object) -> bool:
    return found is UNBOUND


def _or_one(found: object) -> object:
    return found if values.is_plain(found) else 1
