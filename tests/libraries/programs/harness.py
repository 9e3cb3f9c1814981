"""What the library programs share. Each takes "gpu" or "cpu", asks its library for that, and saves its answers."""

import importlib
import inspect
import json
import os
import sys

GPU = sys.argv[1] == "gpu"

os.environ.update(
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    NO_ALBUMENTATIONS_UPDATE="1",
    ORT_DISABLE_TELEMETRY="1",
    PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK="True",
    YOLO_AUTOINSTALL="false",
    YOLO_OFFLINE="1",
)

_answers = {}


def _stay_offline(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        address = arguments[1] if event == "socket.connect" else arguments
        if isinstance(address, tuple) and address[0] not in (None, "", "localhost", "127.0.0.1", "::1"):
            raise OSError(f"a test tried to reach {address[0]}")


sys.addaudithook(_stay_offline)


def pick(gpu, cpu):
    return gpu if GPU else cpu


def answer(name, value):
    _answers[name] = value


def finish(*files):
    """Saves the answers, and which rules of these library files are in place.

    A bare run switches forcecpu on only here, so that the two runs cover both orders of import.
    """
    import forcecpu
    from forcecpu import libraries

    forcecpu.enable()
    chosen = [rule for file in files for rule in libraries.catalogue()[file].RULES]
    rules = [rule for rule in chosen if _target(rule) is not None]
    unguarded = [rule.name for rule in rules if not _is_guarded(_target(rule))]
    forcecpu.disable()
    report = {
        "answers": _answers,
        "unguarded": unguarded,
        "left_behind": [rule.name for rule in rules if _is_guarded(_target(rule))],
        "missing": [name for rule in chosen for name in _missing(rule)],
    }
    with open(f"{sys.argv[1]}.json", "w") as file:
        json.dump(report, file, default=lambda value: value.tolist())


def _target(rule):
    [(module, path)] = rule.locations()
    try:
        target = importlib.import_module(module)
        for name in path:
            if name.endswith("*"):
                name = max(each for each in vars(target) if each.startswith(name[:-1]))
            target = getattr(target, name)
    except (ImportError, AttributeError):
        return None
    return target.__init__ if isinstance(target, type) else target


def _is_guarded(function):
    return type(getattr(function, "_self_wrapper", None)).__name__ == "RuleWrapper"


def _missing(rule):
    """The target, if this version lacks it, or else the arguments that it lacks."""
    target, names = _target(rule), {path[0] for path in rule.arguments}
    if target is None:
        return [rule.name]
    try:
        parameters = inspect.signature(target).parameters
    except ValueError:
        return [name for name in names if f"{name}: " not in target.__doc__]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return [] if takes_any else sorted(names - set(parameters))
