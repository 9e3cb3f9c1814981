"""What one argument says about the device, and what it has to become on a CPU."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from .config_copy import ABSENT

# What a value can say. AUTO is "the GPU, if there is one". None is "nothing about the device".
GPU, AUTO, CPU = "gpu", "auto", "cpu"

KEEP: Any = object()
GPU_NAME = re.compile(r"(cuda|gpu|mps|xpu|npu|mlu)(:\d+)?", re.IGNORECASE)

_HOST_NAMES = ("cpu", "-1", "meta", "disk", "place(cpu)")
_OPEN_NAMES = ("", "auto", "none")
_DEVICE_WORDS = ("gpu", "cuda", "cpu", "device", "accelerator")
_OTHER_GPUS = ("xpu", "npu", "mlu")


class Argument:
    """One argument of a constructor. Its functions get ABSENT for a keyword or key that was left out.

    summary: what happens to it, for the compatibility page.
    says: classifies a value as GPU, AUTO, CPU or None.
    becomes: gives the value for a CPU. It is applied if the call as a whole says one of `when`.
    follows: the CPU's value here ends follow mode's wait.
    binding: the constructor obeys this argument.
    loads: the weights of the result would have gone to this device.
    label: names the device in the log, in place of the value.
    caveat: gives a warning if changing this value shows in the results.
    """

    def __init__(
        self,
        summary: str,
        says: Callable[[Any], str | None] = lambda value: None,
        becomes: Callable[[Any], Any] = lambda value: value,
        *,
        when: tuple[str | None, ...] = (GPU, AUTO),
        follows: bool = False,
        binding: bool = True,
        loads: bool = False,
        label: str | None = None,
        caveat: Callable[[Any], str | None] = lambda value: None,
    ) -> None:
        self.summary = summary
        self.says = says
        self.becomes = becomes
        self.when = when
        self.follows = follows
        self.binding = binding
        self.loads = loads
        self.label = label
        self.caveat = caveat


def read_device(value: Any, unset: str | None = AUTO) -> str | None:
    """Reads a name, an index, a framework's device object, or a collection of those."""
    if isinstance(value, (dict, list, tuple)):
        said = {read_device(item, unset) for item in (value.values() if isinstance(value, dict) else value)}
        return next((choice for choice in (GPU, AUTO, CPU) if choice in said), unset)
    if value is ABSENT or value is None:
        return unset
    if value is False:
        return CPU
    name = str(value).strip().lower()
    if name.partition(":")[0] in _HOST_NAMES:
        return CPU
    return AUTO if name in _OPEN_NAMES else GPU


def device(cpu: Any = KEEP, *, unset: str | None = AUTO, only_named: bool = False, **options: Any) -> Argument:
    """A device. Without `cpu` it is only read, and the framework redirects and logs each allocation.

    `only_named` leaves None and "auto" as they are.
    """

    def says(value: Any) -> str | None:
        return read_device(value, unset)

    def becomes(value: Any) -> Any:
        return cpu if cpu is not KEEP and says(value) in (GPU, GPU if only_named else AUTO) else value

    return Argument(_summary(cpu), says, becomes, **{"follows": True, **options})


def flag(cpu: Any = KEEP, *, unset: str | None = AUTO, on: str = GPU) -> Argument:
    """A switch such as `use_gpu`, or with `on=CPU` such as `use_cpu`. Without `cpu` it is only read."""

    def says(value: Any) -> str | None:
        if value is ABSENT or value is None:
            return unset
        return on if value else CPU if on == GPU else unset

    def becomes(value: Any) -> Any:
        return value if cpu is KEEP or says(value) == CPU else cpu

    return Argument(_summary(cpu), says, becomes, follows=True, label="")


def hint() -> Argument:
    """A switch that the constructor ignores. It still tells follow mode what the user wants."""
    return Argument("is read in follow mode", flag().says, follows=True, binding=False)


def needs_gpu(cpu: Any, *prefixes: str, label: str = "") -> Argument:
    """A feature that is itself a request for an accelerator: any true value, or a name with one of `prefixes`."""
    plain = along(cpu, *prefixes)

    def says(value: Any) -> str | None:
        return GPU if _is_on(value, prefixes) else None

    return Argument(plain.summary, says, plain.becomes, label=label)


def along(cpu: Any, *prefixes: str) -> Argument:
    """A setting that changes only along with the device: any true value, or a name with one of `prefixes`."""
    summary = _summary(cpu) + (f" if it starts with `{'` or `'.join(prefixes)}`" if prefixes else "")
    return Argument(summary, becomes=lambda value: cpu if _is_on(value, prefixes) else value)


def forced(name: str, wanted: Any) -> Argument:
    """A plain value in a rule. It is always put in, and tells of the device if its name or value does."""
    names_cpu = isinstance(wanted, str) and wanted.lower().startswith("cpu")
    # By whole words, since "input" holds "npu".
    other_gpu = not set(name.lower().split("_")).isdisjoint(_OTHER_GPUS)
    about_device = names_cpu or other_gpu or any(word in name.lower() for word in _DEVICE_WORDS)
    # `cpu_threads=4` and `gpu_mem=500` only look like it.
    about_device = about_device and (not isinstance(wanted, (int, float)) or wanted <= 0 or wanted is True)
    # A rule that keeps `use_gpu` on, or the device at "cuda", does not make that the CPU's value.
    if wanted is True and not re.search("cpu|no_?(gpu|cuda)|disable|without", name.lower()):
        about_device = False
    if isinstance(wanted, str) and GPU_NAME.fullmatch(wanted):
        about_device = False

    def says(value: Any) -> str | None:
        if not about_device:
            return None
        if other_gpu:
            # Not using one of these says nothing about the GPU.
            return None if value is ABSENT or value is None or _same(value, wanted) else GPU
        if _same(value, wanted):
            return CPU
        if isinstance(wanted, int) and isinstance(value, int):
            return CPU if value < 0 else AUTO if wanted is True else GPU
        return read_device(value)

    def becomes(value: Any) -> Any:
        return value if _same(value, wanted) else wanted

    return Argument(_summary(wanted), says, becomes, when=(GPU, AUTO, CPU, None), follows=True)


def _summary(cpu: Any) -> str:
    if cpu is KEEP:
        return "is read"
    return f'becomes `"{cpu}"`' if isinstance(cpu, str) else f"becomes `{cpu!r}`"


def _is_on(value: Any, prefixes: tuple[str, ...]) -> bool:
    if prefixes:
        return isinstance(value, str) and value.lower().startswith(prefixes)
    return value is not ABSENT and bool(value)


def _same(value: Any, wanted: Any) -> bool:
    # An array's == has no truth value.
    return value is wanted or (isinstance(value, (str, int, float, list, tuple)) and (value == wanted) is True)


to_cpu = device("cpu")
