"""Told to use the CPU, the processes of a `torchrun` job still train together. Without it each would train alone."""

from __future__ import annotations

from typing import Any

from ..queries import answers
from ..rules.vocabulary import AUTO, CPU, GPU, Argument, Rule, device, flag, read_device

NAME = "Accelerate"
FRAMEWORK = "torch"
TESTED = {"accelerate": ["1.16.0"]}

_STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")
_BECOMES = "becomes `True`, except under `--pretend always`"


def _read_map(value: Any) -> str | None:
    return AUTO if isinstance(value, str) and value in _STRATEGIES else read_device(value, unset=None)


def _map_on_cpu(value: Any) -> Any:
    # A strategy finds no GPU, unless one is pretended, and may still spread a model over memory and disk.
    if _read_map(value) not in ((GPU, AUTO) if answers.always_pretends() else (GPU,)):
        return value
    if isinstance(value, dict):
        return {part: "cpu" if read_device(place) == GPU else place for part, place in value.items()}
    return "cpu"


def _on_cpu(value: Any) -> Any:
    # Told that there is a GPU, Accelerate uses the virtual one. Its fp16 mode exists only there.
    return value if answers.always_pretends() else True


def _limits_on_cpu(limits: Any) -> Any:
    # The host's limit was set for the overflow alone, and would now push the GPU's share onto the disk.
    return None if isinstance(limits, dict) and read_device(list(limits)) == GPU else limits


def _device_map(**options: Any) -> Argument:
    return Argument('has every GPU replaced by `"cpu"`', _read_map, _map_on_cpu, **options)


def placement(**options: Any) -> dict[str, Argument]:
    """The arguments by which Hugging Face's libraries spread a model over devices."""
    return {
        "device_map": _device_map(**options),
        "max_memory": Argument("is dropped if it names a GPU", becomes=_limits_on_cpu),
    }


_EXECUTION_DEVICE = device("cpu", unset=None, follows=False)

RULES = [
    Rule("accelerate:Accelerator", cpu=Argument(_BECOMES, flag(on=CPU).says, _on_cpu, follows=True, label="")),
    # Built on every log message, so it is changed without being logged.
    Rule("accelerate:PartialState", cpu=Argument(_BECOMES, becomes=_on_cpu, when=(None,))),
    Rule("accelerate:load_checkpoint_and_dispatch", placement(loads=True)),
    Rule("accelerate:load_checkpoint_in_model", device_map=_device_map()),
    Rule("accelerate:dispatch_model", device_map=_device_map(loads=True), main_device=_EXECUTION_DEVICE),
    *(
        Rule(f"accelerate:{name}", execution_device=_EXECUTION_DEVICE)
        for name in ("cpu_offload", "cpu_offload_with_hook", "disk_offload")
    ),
]
