"""The part of the reader that deals with a call."""

from __future__ import annotations

from types import FunctionType
from typing import TYPE_CHECKING, Any

from . import callees, future, values
from .callees import CONTAINER_CHORES, OUTPUT, PURE_METHODS, TENSOR_CHORES, Suppressing
from .future import Act
from .graph import NULL
from .scope import UNKNOWN, Live
from .values import ANSWER, NOTHING, Each, Value

if TYPE_CHECKING:
    from .lookahead import Reader

_MOST_DEPTH = 4
_MOST_BYTES = 6000
_RUNS_LATER = 0x20 | 0x80 | 0x200  # inspect.CO_GENERATOR, CO_COROUTINE and CO_ASYNC_GENERATOR
_HAS_VARARGS, _HAS_VARKEYWORDS = 4, 8
# These return what a method of their argument returns.
_PASSING_ON = tuple(f"builtins.{name}" for name in ("str", "repr", "format", "bool", "getattr", "isinstance"))


def attribute(owner: Value, name: str) -> Value:
    """Modules, classes and functions are looked up at once. Data is left for when it matters."""
    found = owner.object
    if found is OUTPUT:
        return owner
    if not callees.is_stable(found):
        return values.apply(values.attribute, owner, Value(name))
    result = values.attribute(found, name)
    return Value(result if callees.is_stable(result) else Live(values.attribute, (found, name)))


def take(reader: Reader, shape: tuple[int, Any], answer: Value, returned: bool, yielded: bool) -> None:
    """The call in progress gets the answer: as its result, or from a function or a generator that it runs."""
    callee, arguments, _ = _operands(reader, shape)
    # `print(x.device)` asks from inside the call.
    kind = callees.OPAQUE if type(callee.object) is Live and not yielded else _classify(reader, callee, [answer])
    if kind == callees.SHOWS:
        reader.state.stack.append(NOTHING)
    elif yielded and kind == callees.PURE:
        reader.push(values.apply(callees.result, callee, Value(Each(answer.object), "", True)))
    elif yielded or _is_dropped(reader) or (kind == callees.PURE and not _passes_on(callee, answer, returned)):
        # As in `list(filter(lambda p: p.is_cuda, tensors))` and `tensors.sort(key=...)`.
        reader.use(future.KEYED, answer)
        reader.state.stack.append(NOTHING)
    else:
        reader.asks(answer, _spell(callee, arguments))


def _passes_on(callee: Value, answer: Value, returned: bool) -> bool:
    return callees.name_of(callee.object) in _PASSING_ON or (type(answer.object) is str and not returned)


def call(reader: Reader, shape: tuple[int, Any]) -> None:
    callee, arguments, keywords = _operands(reader, shape)
    state, spelling = reader.state, _spell(callee, arguments)
    given = [callee, *arguments]
    reader.note(*given)
    if state.fresh and spelling and spelling == reader.question.spelling:
        reader.push(Value(UNKNOWN, spelling))
        return
    if not callee.spelling and [each.object for each in arguments] == [None] * 3:
        # The end of a `with` block.
        state.stack.append(NOTHING)
        return
    kind, result = _classify(reader, callee, arguments), NOTHING
    if kind == callees.PURE:
        if not callees.is_exception(callee.object) and callees.name_of(callee.object) not in _PASSING_ON:
            reader.future.uses.update([future.COUNTED] * any(each.spelling == ANSWER for each in arguments))
        if callee.spelling.endswith(".get") or callees.name_of(callee.object) == "builtins.getattr":
            reader.use(future.KEYED, *arguments)
        positional = arguments[: len(arguments) - len(keywords or ())]
        result = values.apply(callees.result, callee, *([NOTHING] if keywords is None else positional))
        result = result._replace(from_answer=any(each.from_answer for each in given))
    elif kind == callees.SHOWS:
        reader.act(future.SHOW, callee.spelling, *given)
        result = Value(OUTPUT, "", any(each.from_answer for each in given))
    elif kind == callees.EXITS:
        aborts = callees.name_of(_resolve(reader, callee)).endswith("abort")
        reader.fail(SystemExit, aborts or reader.known(callees.exit_status, arguments[0] if arguments else Value(None)))
    elif kind == callees.ASSERTS and keywords is not None and arguments:
        compares = callees.name_of(_resolve(reader, callee)).endswith("Equal")
        tested = values.apply(values.compare, Value("=="), *arguments[:2]) if compares else arguments[0]
        reader.use(future.TESTED, tested)
        if reader.known(values.truth, tested) is False:
            reader.fail(AssertionError)
    elif kind == callees.SUPPRESSES:
        result = Value(Suppressing(tuple(each.object for each in arguments)))
    elif kind == callees.SKIPS:
        reader.future.uses.update([future.SKIPPING] * any(each.from_answer for each in arguments))
    elif kind == callees.PYTHON and (returned := _follow(reader, callee, arguments, keywords)) is not None:
        result = returned
    else:
        _work(reader, callee, arguments, kind == callees.CHORE)
    reader.push(result if result.spelling == ANSWER else result._replace(spelling=spelling))


def _operands(reader: Reader, shape: tuple[int, Any]) -> tuple[Value, list[Value], tuple[str, ...] | None]:
    """The callee, its arguments, and the keywords of the last ones. None if they are unpacked with stars."""
    slots, keywords = shape
    callee, *arguments = [each for each in reader.state.pop(slots) if each.object is not NULL] or [NOTHING]
    if keywords == "KW":
        keywords = arguments.pop().object
    return callee, arguments, keywords if type(keywords) is tuple else None


def _spell(callee: Value, arguments: list[Value]) -> str:
    words = [repr(each.object) if values.is_plain(each.object) else each.spelling for each in arguments]
    return f"{callee.spelling}({','.join(words)})" if callee.spelling and all(words) else ""


def _resolve(reader: Reader, callee: Value) -> Any:
    if type(callee.object) is not Live:
        return callee.object
    found = reader.scope.evaluate(callee.object)
    # Looking again at each question would make every tensor's method in an arm cost microseconds.
    if not callees.is_opaque_method(found):
        reader.scope.observe(callees.fingerprint, callee.object)
    return found


def _classify(reader: Reader, callee: Value, arguments: list[Value]) -> int:
    found = callee.object
    if type(found) is not Live and found is not UNKNOWN:
        return callees.classify(found)
    method = callee.spelling.rpartition(".")[2] if "." in callee.spelling else ""
    if method in TENSOR_CHORES:
        return callees.CHORE
    if _is_pytest_mark(found):
        return callees.SKIPS
    if found is not UNKNOWN and reader.looks_closely(callee, *arguments):
        if (found := _resolve(reader, callee)) is not UNKNOWN:
            return callees.classify(found)
    if method in PURE_METHODS:
        return callees.PURE
    return callees.CHORE if method in CONTAINER_CHORES and _is_dropped(reader) else callees.OPAQUE


def _is_dropped(reader: Reader) -> bool:
    return reader.graph.operations[reader.node[0] + 1].kind == "pop"


def _is_pytest_mark(found: Any) -> bool:
    """pytest makes `mark.skipif` when it is asked for."""
    if type(found) is not Live or found.operands[1:] not in (("skipif",), ("xfail",)):
        return False
    owner = found.operands[0]
    is_of_module = type(owner) is Live and callees.is_stable(owner.operands[0]) and owner.operands[1:] == ("mark",)
    return is_of_module and values.attribute(owner.operands[0], "__name__") == "pytest"


def _work(reader: Reader, callee: Value, arguments: list[Value], is_chore: bool) -> None:
    container, _, method = callee.spelling.rpartition(".")
    if is_chore and method in CONTAINER_CHORES and container[:1].isidentifier():
        is_filled = method in ("append", "insert")
        reader.remember(container, Value(Each(UNKNOWN) if is_filled else UNKNOWN))
    if is_chore and method == "append":
        reader.put(container, callee, *arguments)
    else:
        reader.use(future.ESCAPED, callee, *arguments)
    if not _is_condition(reader):
        reader.act(future.CHORE if is_chore else future.CALL, _origin(reader, callee), callee, *arguments)
    reader.state.worked = True


def _origin(reader: Reader, callee: Value) -> str:
    """The callee as it was spelled before a variable took it. A method of a result is spelled without that."""
    held = reader.state.memory.get(callee.spelling, callee)
    return held.spelling.rpartition(")")[2] or held.spelling


def _is_condition(reader: Reader) -> bool:
    """Whether the result of the call is only tested."""
    ahead = (operation.kind for operation in reader.graph.operations[reader.node[0] + 1 : reader.node[0] + 6])
    return next((kind for kind in ahead if kind not in ("not", "bool", "const", "copy")), None) in ("branch", "compare")


def _follow(reader: Reader, callee: Value, arguments: list[Value], keywords: tuple[str, ...] | None) -> Value | None:
    """Reads a function written in Python. Returns its result, or None if it has not been read."""
    given = [callee, *arguments]
    if reader.depth >= _MOST_DEPTH or reader.budget[0] <= 0 or not reader.looks_closely(*given):
        return None
    # Once a callee is known to work, only whether it always raises is left to find out.
    if reader.depth and reader.state.worked and not _is_dropped(reader) and not any(each.from_answer for each in given):
        return None
    function, owner = callees.unbind(_resolve(reader, callee))
    if function.__code__.co_flags & _RUNS_LATER or len(function.__code__.co_code) > _MOST_BYTES:
        return None
    if keywords is None:
        reader.use(future.ESCAPED, *arguments)
        arguments = []
    bound = [] if owner is UNKNOWN else [values.apply(callees.receiver, callee)]
    inner, is_whole = reader.call(callee, function.__code__, _parameters(function, bound + arguments, keywords))
    if not is_whole:
        return None
    state, own = reader.state, reader.future
    own.uses |= inner.uses | ({future.ESCAPED} if inner.readers - {index for index, _ in inner.edges} else set())
    if any(inner.questions.values()):
        own.questions[reader.node] = True
    acts = frozenset().union(*inner.acts.values())
    if acts and not _is_condition(reader):
        reader.act(max(act.kind for act in acts), _origin(reader, callee), *given)
        # What it does with this answer may differ from what it does with the other.
        own.acts[reader.node] |= {Act(act.kind, act.spelling, 0) for act in acts if act.spelling}
    endings = list(inner.endings.values())
    if endings and None not in endings:
        last = max(filter(None, endings), key=lambda failure: (not failure.failed, failure.line))
        state.worked |= not last.failed
        reader.fail(last.error, last.has_status)
        return NOTHING
    # A helper of the program's that only prints may be the whole of a report.
    state.worked |= not _is_condition(reader)
    returned = inner.returned or NOTHING
    return returned if returned.spelling == ANSWER else returned._replace(spelling="")


def _parameters(function: FunctionType, arguments: list[Value], keywords: tuple[str, ...] | None) -> dict[str, Value]:
    code, split = function.__code__, len(arguments) - len(keywords or ())
    positional = code.co_varnames[: code.co_argcount]
    count = code.co_argcount + code.co_kwonlyargcount
    defaults = {**dict(zip(positional[::-1], (function.__defaults__ or ())[::-1])), **(function.__kwdefaults__ or {})}
    found = {name: Value(value) for name, value in defaults.items() if values.is_plain(value) and keywords is not None}
    found.update(zip(positional, arguments[:split]))
    named = dict(zip(keywords or (), arguments[split:]))
    found.update({name: value for name, value in named.items() if name in code.co_varnames[:count]})
    rest = [*arguments[len(positional) : split], *(value for name, value in named.items() if name not in found)]
    stars = bool(code.co_flags & _HAS_VARARGS) + bool(code.co_flags & _HAS_VARKEYWORDS)
    for name in code.co_varnames[count : count + stars]:
        found[name] = Value(UNKNOWN, "", any(each.from_answer for each in rest))
    return {name: value if value.spelling == ANSWER else value._replace(spelling=name) for name, value in found.items()}
