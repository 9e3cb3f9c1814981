"""Reads a script's own command line, and the configs that it names: does it ask for the CPU?"""

from __future__ import annotations

from .. import isolation
from ..compat import removeprefix, removesuffix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence

    # A name, the value that may belong to it, and whether it has an option's dash.
    Setting = tuple[str, str | None, bool]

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
# The sections that are about the whole run, where `loader.device` is about one part.
_SECTIONS = {"global", "trainer", "model", "fabric", "train", "training", "infer", "inference", "predict", "run"}
_SECTIONS |= {"runtime", "system", "engine", "env", "general", "common", "cfg", "config", "args"}
_CONFIGS = (".yaml", ".yml", ".json", ".toml")
# An earlier run's results may record the device that it had.
_OUTPUTS = ("out", "save", "log", "dump", "result", "report", "export")

# The kinds of statement. A number says which GPUs or how many, if any: it does not take back `--no_cuda`.
INDEX, COUNT, DEVICE, SWITCH, OTHER_GPU = range(5)


class Statement:
    """What one setting says."""

    def __init__(self, name: str, kind: int, for_cpu: bool) -> None:
        self.name, self.kind, self.for_cpu = name, kind, for_cpu


def asks_for_cpu(arguments: Sequence[str]) -> bool:
    """The answer before the program has parsed `arguments`. It cannot be taken back, so in doubt it is no."""
    if not _reads_as_cpu(arguments):
        return False
    # The program may take `@file` for more arguments.
    has_file = any(argument.startswith("@") for argument in arguments)
    return not has_file or _reads_as_cpu([word for argument in arguments for word in _words_in(argument)])


def _reads_as_cpu(arguments: Sequence[str]) -> bool:
    settings = list(settings_in(arguments))
    typed = list(_with_abbreviations(settings))
    if any(each.kind in (DEVICE, SWITCH) for each in typed):
        return decide(typed)
    stored = configured(settings)
    return decide([*standing(stored, typed), *_possible_overrides(arguments, stored), *typed])


def standing(stored: list[Statement], typed: list[Statement]) -> list[Statement]:
    """`--gpu 0` overrides a config's `device: cpu`, though like any number it leaves a switch alone."""
    names_gpu = any(each.name in _GPUS and not each.for_cpu for each in typed)
    return [each for each in stored if each.kind != DEVICE or not names_gpu]


def decide(heard: Iterable[Statement]) -> bool:
    """Whether the last choice between CPU and GPU is the CPU."""
    latest: dict[str, Statement] = {}
    for statement in heard:
        latest.pop(statement.name, None)
        latest[statement.name] = statement
    for_cpu: dict[int, bool] = {}
    for statement in latest.values():
        if statement.kind in (DEVICE, SWITCH):
            for_cpu = {SWITCH: statement.for_cpu}
        else:
            for_cpu[statement.kind] = statement.for_cpu
    other_gpu = any(each.kind == OTHER_GPU and not each.for_cpu for each in latest.values())
    return any(for_cpu.get(kind) for kind in (INDEX, COUNT, SWITCH)) and not other_gpu


def settings_in(arguments: Sequence[str]) -> Iterator[Setting]:
    """Each argument as it would be read if it were a setting."""
    for position, argument in enumerate(arguments):
        if argument == "--":
            return
        name, equals, attached = argument.partition("=")
        is_option = name.startswith("-")
        if is_option and "=" in attached:  # --opt=Global.use_gpu=False
            yield from settings_in([attached])
        elif equals:
            yield name, attached, is_option
        elif is_config(argument):
            before = arguments[position - 1] if position else ""
            if not before.startswith("-") or "=" in before:
                yield "", argument, False
        # A bare word names a setting only as in `MODEL.DEVICE cpu`.
        elif is_option or "." in name or "_" in name or name.isupper():
            yield name, arguments[position + 1] if position + 1 < len(arguments) else None, is_option


def statements(settings: Iterable[Setting]) -> list[Statement]:
    heard = (_hear(_plain(name), _word(value), is_option) for name, value, is_option in settings)
    return [statement for statement in heard if statement is not None]


def configured(settings: Iterable[Setting]) -> list[Statement]:
    """What the configs that are values of `settings` say, in the order named."""
    paths = [value for name, value, _ in settings if value and is_config(value) and not _is_output(name)]
    if not paths:
        return []
    with isolation.View():
        from .config_files import settings_in as read
    return [statement for path in dict.fromkeys(paths) for statement in stored_in(read(path))]


def stored_in(table: Mapping[str, object]) -> list[Statement]:
    """What a config or a parser's defaults say. Their order means nothing, so the plainest statement comes last."""
    heard = []
    for key, value in table.items():
        name, word = "" if "." in key else _plain(key), _word(text_of(value))
        statement = _hear(name, word, False) if word and word not in ("none", "null") else None
        if type(value) in (list, tuple) and not value and name in _INDEXES + _GPUS:
            statement = Statement(name, INDEX, True)
        # Nobody typed these: `cpu: 1` is a core, and `gpus: -1` may be every GPU.
        if statement is not None and (name, word) not in (("cpu", "1"), ("gpus", "-1")):
            # `no_cuda: false` leaves the choice to the other settings.
            is_idle = statement.kind == SWITCH and not statement.for_cpu and _switch(name)
            heard += [] if is_idle else [statement]
    return sorted(heard, key=lambda each: (each.kind, not each.for_cpu))


def text_of(value: object) -> str | None:
    """A parsed value as it would be typed. None if it is more than a name, a number or a list of those."""
    if isinstance(value, (list, tuple)):
        first = value[0] if value else ""
        return None if isinstance(first, (list, tuple)) else text_of(first)
    if hasattr(type(value), "_member_map_"):  # an enum's member
        value = getattr(value, "name", None)
    return str(value) if isinstance(value, (str, int)) or type(value).__name__ == "device" else None


def is_config(word: str) -> bool:
    return word.lower().endswith(_CONFIGS)


def _is_output(name: str) -> bool:
    words = name.lower().replace("-", "_").strip("_").split("_")
    stems = (removesuffix(removesuffix(removesuffix(word, "s"), "put"), "file") for word in words)
    return words == ["o"] or any(stem in _OUTPUTS for stem in stems)


def _words_in(argument: str) -> list[str]:
    with isolation.View():
        from .config_files import content_of
    return content_of(argument[1:]).decode("utf-8-sig", "replace").split() if argument[:1] == "@" else [argument]


def _with_abbreviations(settings: list[Setting]) -> Iterator[Statement]:
    """What is typed, where `--dev cuda` may take back an earlier `--device cpu`."""
    names: set[str] = set()
    for name, value, is_option in settings:
        if heard := statements([(name, value, is_option)]):
            names.add(heard[0].name)
            yield heard[0]
        elif name.startswith("--") and (start := _plain(name)):
            meant = statements((each, value, True) for each in names if each.startswith(start))
            yield from (each for each in meant if not each.for_cpu)


def _possible_overrides(arguments: Sequence[str], stored: list[Statement]) -> Iterator[Statement]:
    """The choices of a GPU that only the program's parser can be sure of, such as `--use_g true` or `-d cuda`."""
    names = {*(statement.name for statement in stored), *_GPUS} if stored else ()
    for argument, following in zip(arguments, [*arguments[1:], None]):
        start, equals, attached = argument.partition("=")
        value, start, is_option = attached if equals else following, _plain(start), start.startswith("-")
        if stored and is_option and _device("", _word(value)) is False and value != "auto":
            yield Statement("device", DEVICE, False)
        elif start and not is_config(value or ""):
            meant = [name for name in names if name == start or (is_option and name.startswith(start))]
            yield from (each for each in statements((name, value, is_option) for name in meant) if not each.for_cpu)


def _plain(name: str) -> str:
    """Empty for a key inside a section that is about one part of the program."""
    section, _, name = name.lower().rpartition(".")
    # -oGlobal.use_gpu=False
    if section and section.lstrip("+-") not in _SECTIONS and (section[0] != "-" or section[2:] not in _SECTIONS):
        return ""
    return name.lstrip("+").replace("-", "").replace("_", "")


def _word(value: str | None) -> str | None:
    return None if value is None else value.strip(" '\"[]").lower()


def _hear(name: str, value: str | None, is_option: bool) -> Statement | None:
    """None for a setting that is about something else."""
    for_cpu: bool | None
    if name in _INDEXES + _DEVICE_INDEXES:
        kind, for_cpu = INDEX, _gpu_list(value)
    elif name in _COUNTS:
        kind, for_cpu = COUNT, value == "0" if value and value.isdigit() else None
    elif name in _OTHER_GPUS:
        kind, for_cpu = OTHER_GPU, not (value in _TRUE or (is_option and value not in _FALSE))
    elif name in _DEVICES:
        kind, for_cpu = DEVICE, _device(name, value)
    elif name in _GPUS and _gpu_list(value) is not None:
        kind, for_cpu = SWITCH if value in _FALSE[1:] else INDEX, _gpu_list(value)
    else:
        kind, for_cpu = SWITCH, _position(name, value, is_option)
    return None if for_cpu is None else Statement(name, kind, for_cpu)


def _position(name: str, value: str | None, is_option: bool) -> bool | None:
    """Whether a switch is set to the CPU."""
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
            before, found, after = removeprefix(name, negation).partition(device)
            if found and name.startswith(negation) and before in _BEFORE and after in _AFTER:
                return (device == "cpu") != bool(negation)
    return None
