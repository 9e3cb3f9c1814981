"""The wrapper that carries out the rules of one target."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..accounting import console, errors, policy
from ..introspection import frames
from . import enclosing, scope, unmatched
from .arguments import AUTO, CPU, GPU, Argument
from .calls import Call, Parameters
from .config_copy import ABSENT, UNREACHABLE
from .rule import Enclosing, Replacement, Rule


class ArgumentValue:
    """What one argument says in one call."""

    def __init__(self, path: tuple[str, ...], argument: Argument, call: Call) -> None:
        self.path = path
        self.argument = argument
        self.value = call.read(path)
        self.given = call.was_given(path[0])
        self.says = None if self.value is UNREACHABLE else argument.says(self.value)


class RuleWrapper:
    """Where several rules name one argument, a user's beats ours, and a later one an earlier."""

    def __init__(self, owner: Any, attribute: str, on_cpu_flag: Callable[[], None]) -> None:
        self._owner = owner
        self._attribute = attribute
        self._on_cpu_flag = on_cpu_flag
        self._rules: list[Rule] = []
        self._arguments: dict[tuple[str, ...], Argument] = {}
        self._idle = True
        self._enclosing: Enclosing | None = None
        self._is_noted = False
        self._parameters: Parameters | None = None
        self._framework: str | None = None
        self.on_result: Callable[[Any], object] | None = None

    def add(self, rule: Rule, framework: str | None) -> None:
        if isinstance(rule, Enclosing):
            self._enclosing, self._is_noted = rule, False
        elif rule not in self._rules:
            self._use(sorted([*([] if self._idle else self._rules), rule], key=lambda each: bool(each.source)))
            self._framework = framework or self._framework

    def retire(self, rules: set[Rule]) -> None:
        if self._enclosing in rules:
            self._enclosing = None
        kept = [rule for rule in self._rules if rule not in rules]
        # A call in another thread may still be reading the last rule.
        if kept:
            self._use(kept)
        else:
            self._idle = True

    def _use(self, rules: list[Rule]) -> None:
        self._arguments = {path: each for rule in rules for path, each in rule.arguments.items()}
        self._rules, self._idle = rules, False

    def __call__(self, wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (rule := self._enclosing) is None:
            return self._carry_out(wrapped, instance, args, kwargs)
        if not self._is_noted:
            self._is_noted = True
            unmatched.note(rule, ())
        call = wrapped if self._idle else lambda *args, **kwargs: self._carry_out(wrapped, instance, args, kwargs)
        return rule.enclose(self._attribute, wrapped, instance, call, args, kwargs)

    def _carry_out(self, wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._idle:
            return wrapped(*args, **kwargs)
        if self._parameters is None:
            self._parameters = self._signature(wrapped, instance)
        call = Call(self._parameters, args, kwargs)
        readings = [ArgumentValue(path, argument, call) for path, argument in self._arguments.items()]
        self._note_use(readings)
        readings = [each for each in readings if each.value is not UNREACHABLE]
        says, asker = self._verdict(readings)
        first, name = self._rules[0], self._name(instance)
        told = enclosing.current()
        if _is_told_cpu(readings):
            told = enclosing.Told(name, frames.call_site())
            if self._speaks_for_the_program():
                self._on_cpu_flag()
        framework = self._framework or scope.framework_in_use()
        asked = _device_asked(asker, framework)
        moved = False
        loads = asker is not None and asker.argument.loads
        # An "auto" that is handed down to the loaders beneath is still one request for one set of weights.
        handed_down = loads and scope.holds(scope.WEIGHED)
        if says == GPU or (says == AUTO and not handed_down):
            nbytes = first.size(lambda argument: call.read([argument]))
            moved = policy.request(first.kind, framework, name, asked, nbytes, explicit=says == GPU)
        # Beside a real GPU, a rule only changes the arguments. There is no virtual GPU to tell.
        is_real = policy.in_sub_model()
        if moved and not is_real and framework in scope.state.on_moved:
            scope.state.on_moved[framework]()
        if on_cpu := moved or is_real or policy.on_cpu():
            for reading in readings:
                if says in reading.argument.when:
                    _rewrite(call, reading, name)
        weighs = moved and loads and not handed_down
        told_cpu = moved and asker is not None and asker.argument.says(call.read(asker.path)) == CPU
        facts = {scope.DECIDED: asker is not None, scope.MOVED: moved, scope.TOLD_CPU: told_cpu, scope.WEIGHED: weighs}
        places = weighs and not is_real and says == GPU and framework in scope.state.place_weights
        if (told_cpu or weighs) and not (places or is_real):
            scope.state.unplaced.add(framework)
        # Our own rules know their class, and leave nothing of it to be guessed.
        decided = {path[0] for path in self._arguments} if first.source else ()
        built = args[0] if self._attribute == "__new__" and args else instance
        with scope.constructor(name, facts, built, decided), enclosing.told_cpu(told):
            if on_cpu and isinstance(first, Replacement):
                return first.instead(wrapped, instance, call.args, call.kwargs)
            result = wrapped(*call.args, **call.kwargs)
            if weighs:
                tensors = _count_weights(result, framework, name, asked)
                if places:
                    scope.state.place_weights[framework](result, tensors, asked)
            if self.on_result is not None:
                self.on_result(result)
            return result

    def _verdict(self, readings: list[ArgumentValue]) -> tuple[str | None, ArgumentValue | None]:
        """What the call as a whole says, and the argument that says it."""
        binding = sorted((each for each in readings if each.argument.binding), key=lambda each: not each.given)
        for choice in (GPU, CPU, AUTO):
            for reading in binding:
                if reading.says == choice:
                    return (AUTO if choice == GPU and not reading.given else choice), reading
        first = self._rules[0]
        return (None if binding and not first.source else first.unasked), None

    def _speaks_for_the_program(self) -> bool:
        # A library that keeps one of its own parts on the CPU does not speak for the program.
        caller = str(frames.caller().f_globals.get("__name__")).partition(".")[0]
        first = self._rules[0]
        return not scope.holds(scope.DECIDED) and (bool(first.source) or caller != first.name.partition(".")[0])

    def _name(self, instance: Any) -> str:
        name = self._rules[0].name
        if isinstance(instance, type) and (instance is not self._owner or "*" in name):
            # A class method is known by the class that it was called on.
            return f"{instance.__module__.partition('.')[0]}.{instance.__name__}.{self._attribute}"
        return name

    def _signature(self, wrapped: Any, instance: Any) -> Parameters:
        if instance is None or not isinstance(self._owner, type):
            return Parameters([wrapped])
        # Not `wrapped`: in a call such as `Base.__init__(self, ...)` its signature still has `self`.
        stored = [vars(base)[self._attribute] for base in self._owner.__mro__ if self._attribute in vars(base)]
        return Parameters([getattr(each, "__func__", each) for each in stored], bound=True)

    def _note_use(self, readings: list[ArgumentValue]) -> None:
        reached = {each.path for each in readings if each.value is not UNREACHABLE}
        for rule in self._rules:
            if rule.source:
                unmatched.note(rule, reached)


def _is_told_cpu(readings: list[ArgumentValue]) -> bool:
    passed = [each for each in readings if each.given and each.argument.follows]
    # A config that still says GPU does not outvote the flag: that is the very fault to be prevented.
    outvoted = any(each.says == GPU and len(each.path) == 1 for each in passed)
    return not outvoted and any(each.says == CPU for each in passed)


def _rewrite(call: Call, reading: ArgumentValue, name: str) -> None:
    value = reading.argument.becomes(reading.value)
    if value is reading.value:
        return
    try:
        call.write(reading.path, value)
    except Exception as error:
        cause = f"Its {'.'.join(reading.path)} cannot be changed in a copy ({type(error).__name__}: {error})."
        raise errors.unsupported(name, f"{cause} Set that value where the config is made.") from error
    caveat = reading.argument.caveat(reading.value)
    if caveat is not None and caveat not in scope.state.warned:
        scope.state.warned.add(caveat)
        console.warning(f"{name}: {caveat}")


def _count_weights(model: Any, framework: str, name: str, asked: str) -> list[Any]:
    """Logs the weights that were loaded for the GPU without passing through a transfer of the framework's."""
    # A pipeline holds its model, or several.
    held = [model] if hasattr(model, "buffers") else getattr(model, "__dict__", {}).values()
    modules = [each for each in held if hasattr(type(each), "buffers")]
    tensors = {id(tensor): tensor for each in modules for tensor in (*each.parameters(), *each.buffers())}.values()
    if tensors:
        nbytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        policy.request("allocation", framework, name, asked, nbytes, explicit=False)
    return list(tensors)


def _device_asked(asker: ArgumentValue | None, framework: str) -> str:
    usual = "gpu" if framework == "paddle" else "cuda"
    if asker is None or asker.value is ABSENT or asker.value is None:
        return usual
    if asker.argument.label is not None or isinstance(asker.value, bool):
        return asker.argument.label or usual
    return str(asker.value)[:200] or usual
