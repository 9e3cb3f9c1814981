"""Reads a script's own command line, for follow mode: does it ask for the CPU?"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

# Names are compared in lower case, without dashes and underscores.
_TRUE = ("1", "true", "t", "yes", "y", "on")
_FALSE = ("0", "false", "f", "no", "n", "off")
_NO_GPU = ("-1", "", "none", "null", "cpu", "false", "no", "off")
_GPUS = ("gpu", "gpus", "cuda")
_NEGATIONS = ("no", "not", "dont", "disable", "without")
_BEFORE = ("", "use", "using", "with", "enable", "on", "is", "force", "only", "runon")
_AFTER = ("", "only", "mode", "enabled")
_DEVICES = ("device", "devices", "devicetype", "devicename", "devicemap", "accelerator", "place", "selectdevice")
_GPU_KINDS = ("cuda", "gpu", "xpu", "npu", "mlu", "mps", "auto")
_INDEXES = ("gpuid", "gpuids", "gpuidx", "gpuindex", "gpudevice", "gpudevices", "gpulist", "cudaid", "cudadevice")
_DEVICE_INDEXES = ("deviceid", "deviceids")
_COUNTS = ("ngpu", "ngpus", "numgpu", "numgpus", "gpunum", "gpucount")
_OTHER_GPUS = ("usexpu", "usenpu", "usemlu", "usemps")


def asks_for_cpu(arguments: Sequence[str]) -> bool:
    """Whether the last of `arguments` that chooses between CPU and GPU chooses the CPU."""
    by_choice = by_index = other_gpu = False
    for name, value, is_option in _settings(arguments):
        if name in _INDEXES + _DEVICE_INDEXES:
            # `--gpu_id 0` says which GPU, if any: it does not take back `--use_gpu=False`.
            by_index = _gpu_list(value) is True
        elif name in _OTHER_GPUS:
            other_gpu = value in _TRUE or (is_option and value not in _FALSE)
        else:
            choice = _choice(name, value, is_option)
            if choice is not None:
                by_choice, by_index = choice, False
    return (by_choice or by_index) and not other_gpu


def _settings(arguments: Sequence[str]) -> Iterator[tuple[str, str | None, bool]]:
    """Each argument as a name, the value that may belong to it, and whether it has an option's dash."""
    for position, argument in enumerate(arguments):
        if argument == "--":
            return
        name, equals, attached = argument.partition("=")
        is_option = name.startswith("-")
        value: str | None = attached
        if is_option and "=" in attached:  # --opt=Global.use_gpu=False
            yield from _settings([attached])
            continue
        if not equals:
            # A bare word names a setting only as in `MODEL.DEVICE cpu`.
            if not is_option and "." not in name and "_" not in name and not name.isupper():
                continue
            value = arguments[position + 1] if position + 1 < len(arguments) else None
        name = name.rpartition(".")[2].lower().lstrip("+").replace("-", "").replace("_", "")
        yield name, None if value is None else value.strip(" '\"[]").lower(), is_option


def _choice(name: str, value: str | None, is_option: bool) -> bool | None:
    """True for the CPU, False for a GPU, None for a setting that is about something else."""
    if name in _DEVICES:
        return _device(name, value)
    if name in _COUNTS:
        return value == "0" if value and value.isdigit() else None
    if name in _GPUS and _gpu_list(value) is not None:
        return _gpu_list(value)
    if name == "cpu" and value and value.isdigit() and value not in ("0", "1"):  # a number of cores
        return None
    means_cpu = _switch(name)
    if means_cpu is None:
        return None
    if value in _FALSE:
        return not means_cpu
    if value == "-1" and not means_cpu:
        return True
    return means_cpu if is_option or value in _TRUE else None


def _device(name: str, value: str | None) -> bool | None:
    kind = (value or "").partition(":")[0]
    # To Lightning, `--devices -1` means every GPU.
    if kind == "cpu" or (name == "device" and kind == "-1"):
        return True
    return False if kind in _GPU_KINDS or (name == "device" and kind[:1].isdigit()) else None


def _gpu_list(value: str | None) -> bool | None:
    """Whether a value such as "0,1" or "-1" names no GPU; None if it is no such list."""
    if value in _NO_GPU:
        return True
    return False if value and value[0].isdigit() else None


def _switch(name: str) -> bool | None:
    """Whether turning on the switch `name` means the CPU; None if it is no such switch."""
    for negation in ("", *_NEGATIONS):
        for device in ("cpu", *_GPUS):
            before, found, after = name.removeprefix(negation).partition(device)
            if found and name.startswith(negation) and before in _BEFORE and after in _AFTER:
                return (device == "cpu") != bool(negation)
    return None
