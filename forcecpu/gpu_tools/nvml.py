"""NVML's Python bindings, for a machine without the driver's library or without the bindings themselves."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from ..accounting import errors, policy
from ..introspection import frames
from ..patching.patches import Patches
from . import absence, figures, sites, smi_command, stand_in

_ERRORS = {"Uninitialized": 1, "InvalidArgument": 2, "NotSupported": 3, "DriverNotLoaded": 9, "LibraryNotFound": 12}
_OTHER_ERRORS = {"NoPermission": 4, "NotFound": 6, "FunctionNotFound": 13, "GpuIsLost": 15, "Unknown": 999}
# A library that lacks the function that starts it is as good as none.
_ABSENT = (_ERRORS["DriverNotLoaded"], _ERRORS["LibraryNotFound"], _OTHER_ERRORS["FunctionNotFound"])
_CONSTANTS = {
    **dict.fromkeys(("NVML_SUCCESS", "NVML_TEMPERATURE_GPU", "NVML_CLOCK_GRAPHICS", "NVML_COMPUTEMODE_DEFAULT"), 0),
    "NVML_CLOCK_SM": 1,
    "NVML_CLOCK_MEM": 2,
    "nvmlMemory_v2": 0x02000028,
}
_PACKAGES = ("pynvml", "py3nvml", "nvidia_smi")


class Handle(NamedTuple):
    number: int


def _named(name: str | bytes) -> Handle:
    return Handle(smi_command.index_of(name.decode() if isinstance(name, bytes) else name))


def _memory(handle: Handle, version: int | None = None) -> SimpleNamespace:
    gpus = figures.now()
    # As in NVML, the first version counts reserved memory as used.
    parts = {"used": gpus.used, "reserved": gpus.reserved} if version else {"used": gpus.total - gpus.free}
    return SimpleNamespace(total=gpus.total, free=gpus.free, **parts)


def _processes(handle: Handle) -> list[SimpleNamespace]:
    gpus = figures.now()
    return [SimpleNamespace(pid=gpus.pid, usedGpuMemory=gpus.used)] if gpus.used else []


def _always(answer: object) -> Callable[..., object]:
    return lambda *args, **kwargs: answer


_SENSORS = "Temperature TemperatureV FanSpeed PowerUsage ClockInfo MaxClockInfo TotalEnergyConsumption"
_MODES = "ComputeMode PerformanceState PowerState DisplayMode DisplayActive PersistenceMode"
_CUDA_VERSION = int(float(smi_command.CUDA)) * 1000
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Init", "InitWithFlags", "Shutdown"), _always(None)),
    **dict.fromkeys(("SystemGetDriverVersion", "SystemGetNVMLVersion"), _always(smi_command.DRIVER)),
    **dict.fromkeys(("SystemGetCudaDriverVersion", "SystemGetCudaDriverVersion_v2"), _always(_CUDA_VERSION)),
    "SystemGetProcessName": lambda pid: sys.executable,
    "DeviceGetCount": absence.count,
    "DeviceGetHandleByIndex": lambda index: Handle(int(index)),
    **dict.fromkeys(("DeviceGetHandleByUUID", "DeviceGetHandleByPciBusId"), _named),
    **dict.fromkeys(("DeviceGetIndex", "DeviceGetMinorNumber"), lambda handle: handle.number),
    "DeviceGetName": lambda handle: figures.now().name,
    "DeviceGetUUID": lambda handle: smi_command.uuid(handle.number),
    "DeviceGetPciInfo": lambda handle: SimpleNamespace(
        busId=smi_command.bus_id(handle.number), domain=0, bus=handle.number, device=0
    ),
    "DeviceGetCudaComputeCapability": lambda handle: tuple(map(int, figures.now().capability.split("."))),
    "DeviceGetMemoryInfo": _memory,
    "DeviceGetUtilizationRates": lambda handle: SimpleNamespace(gpu=0, memory=0),
    **{f"DeviceGetComputeRunningProcesses{version}": _processes for version in ("", "_v2", "_v3")},
    **{f"DeviceGetGraphicsRunningProcesses{version}": lambda handle: [] for version in ("", "_v2", "_v3")},
    **{f"DeviceGet{name}": _always(0) for name in f"{_SENSORS} {_MODES}".split()},
    **dict.fromkeys(("DeviceGetPowerManagementLimit", "DeviceGetEnforcedPowerLimit"), _always(1000)),
}


def install(patches: Patches, module: Any) -> None:
    # A script of the program's own may have the name.
    if not hasattr(module, "_nvmlGetFunctionPointer") or not hasattr(module, "NVMLError"):
        return
    binding = _Binding(module)
    for name, function in _FUNCTIONS.items():
        if f"nvml{name}" in vars(module):
            patches.around(module, f"nvml{name}", partial(binding.answering, f"nvml{name}", function))
    patches.around(module, "_nvmlGetFunctionPointer", binding.refusing)


class _Binding:
    def __init__(self, module: Any) -> None:
        self._module = module
        # nvidia-ml-py has returned text since release 11.5, and py3nvml always has.
        self._returns_text = hasattr(module, "convertStrBytes") or module.__name__.startswith("py3nvml")
        self._is_absent = self._is_virtual = False

    def answering(self, name: str, virtual: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if not (self._is_virtual and policy.on_cpu()):
                try:
                    return original(*args, **kwargs)
                except self._module.NVMLError as error:
                    # After a failed start that was only reported, the next call finds NVML uninitialised.
                    self._is_absent |= "Init" in name and error.value in _ABSENT
                    if not self._is_absent or not self._is_served(name, type(error)):
                        raise
                    self._is_virtual = True
            result = virtual(*args, **kwargs)
            return result.encode() if isinstance(result, str) and not self._returns_text else result

        return call

    def refusing(self, original: Callable[[str], Any]) -> Callable[[str], Any]:
        def find(name: str) -> Any:
            if not (self._is_virtual and policy.on_cpu()):
                return original(name)
            error = self._module.NVMLError(_ERRORS["NotSupported"])
            if not absence.is_fatal(type(error)):
                raise error
            advice = "The virtual GPU has no such figure or setting. Leave the call out, or catch NVMLError."
            raise errors.UnsupportedOnCpuError(sites.refusal(f"pynvml.{name}", sites.leaving(_PACKAGES)[1], advice))

        return find

    def _is_served(self, name: str, error: type[Exception]) -> bool:
        site = frames.caller()
        # One of the binding's functions calls another, and the outer one decides.
        is_inner = site.f_globals is vars(self._module)
        return not is_inner and absence.is_served(f"pynvml.{name}", site, lambda: absence.is_fatal(error))


def missing(patches: Patches, name: str) -> ModuleSpec | None:
    return stand_in.if_needed(patches, name, _fill)


def _fill(module: ModuleType) -> None:
    """The binding as it is without the driver's library, which `install` then treats like the real one."""
    namespace = vars(module)
    by_value: dict[int, Any] = {}

    class NVMLError(Exception):
        def __new__(cls, value: int = 0) -> Any:
            error = Exception.__new__(by_value.get(value, cls))
            error.value = getattr(error, "value", value)
            return error

        def __str__(self) -> str:
            return type(self).__name__.rpartition("_")[2]

    def no_library(name: str) -> None:
        raise NVMLError(_ERRORS["LibraryNotFound"])

    def function(name: str) -> Callable[..., Any]:
        if not name.startswith("nvml"):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return lambda *args, **kwargs: namespace["_nvmlGetFunctionPointer"](name)

    for kind, value in {**_ERRORS, **_OTHER_ERRORS}.items():
        error = type(f"NVMLError_{kind}", (NVMLError,), {"value": value, "__module__": module.__name__})
        namespace[error.__name__] = by_value[value] = error
        namespace["NVML_ERROR" + "".join(f"_{each}" if each.isupper() else each.upper() for each in kind)] = value
    namespace.update(_CONSTANTS, NVMLError=NVMLError, convertStrBytes=None)
    namespace.update({f"nvml{name}": function(f"nvml{name}") for name in _FUNCTIONS})
    namespace.update(_nvmlGetFunctionPointer=no_library, __getattr__=function)
