"""nvidia-smi for the virtual GPU. It runs as a script of its own, and imports nothing of forcecpu's.

usage: python smi_command.py FIGURES [nvidia-smi's options]
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

DRIVER = "580.65.06"
CUDA = "13.0"
MIB = 2**20
_ABSENT = "[N/A]"
# nvidia-smi's status for arguments that it does not take.
_INVALID = 2

_ALIASES = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_serial": "serial",
    "gpu_bus_id": "pci.bus_id",
    "clocks.gr": "clocks.current.graphics",
    "clocks.sm": "clocks.current.sm",
    "clocks.mem": "clocks.current.memory",
    "used_memory": "used_gpu_memory",
}
# Other fields that begin so exist, and have no value here.
_FAMILIES = (
    "accounting.",
    "clocks",
    "driver_model.",
    "ecc.",
    "encoder.",
    "gom.",
    "inforom.",
    "mig.",
    "pci.",
    "pcie.",
    "power.",
    "retired_pages.",
    "temperature.",
    "utilization.",
    "vbios_version",
)
# For each word of `-d`, its sections of the report.
_SECTIONS = {
    "MEMORY": ("FB Memory Usage", "BAR1 Memory Usage"),
    "UTILIZATION": ("Utilization",),
    "TEMPERATURE": ("Temperature",),
    "POWER": ("Power Readings",),
    "CLOCK": ("Clocks",),
    "COMPUTE": ("Compute Mode",),
    "PIDS": ("Processes",),
}
_XML_TAGS = {
    "Gpu": "gpu_util",
    "Memory": "memory_util",
    "GPU Current Temp": "gpu_temp",
    "GPU UUID": "uuid",
    "Serial Number": "serial",
    "Graphics": "graphics_clock",
    "SM": "sm_clock",
}


class Gpus(NamedTuple):
    """Every virtual GPU has the same figures. Memory is in bytes, and `used` is what process `pid` holds."""

    name: str
    capability: str
    number: int
    total: int
    free: int
    used: int
    pid: int

    @property
    def reserved(self) -> int:
        return max(0, self.total - self.free - self.used)

    def encoded(self) -> str:
        """One word, which no shell takes apart."""
        return json.dumps(self).encode().hex()


def uuid(index: int) -> str:
    return f"GPU-00000000-0000-0000-0000-{index:012x}"


def bus_id(index: int) -> str:
    return f"00000000:{index:02X}:00.0"


def index_of(name: str) -> int:
    """From an index, a UUID or a bus id. As in torch, any index names a virtual GPU."""
    if name.startswith("GPU-"):
        return int(name.rpartition("-")[2], 16)
    return int(name.split(":")[-2], 16) if ":" in name else int(name)


def _fields(gpus: Gpus, index: int) -> dict[str, tuple[object, str]]:
    """Each field's value and unit. Sensors read 0, and the power limit 1, since programs divide by it."""
    plain = {
        "timestamp": time.strftime("%Y/%m/%d %H:%M:%S.000"),
        "driver_version": DRIVER,
        "count": gpus.number,
        "name": gpus.name,
        "serial": _ABSENT,
        "uuid": uuid(index),
        "pci.bus_id": bus_id(index),
        "index": index,
        "compute_cap": gpus.capability,
        "compute_mode": "Default",
        "pstate": "P0",
        "temperature.gpu": 0,
        "pid": gpus.pid,
        "process_name": sys.executable,
        **dict.fromkeys(("display_mode", "display_active", "persistence_mode"), "Disabled"),
    }
    return {
        **{name: (value, "") for name, value in plain.items()},
        **{f"memory.{part}": (getattr(gpus, part) // MIB, "MiB") for part in ("total", "reserved", "used", "free")},
        **dict.fromkeys(("utilization.gpu", "utilization.memory", "fan.speed"), (0, "%")),
        **{f"clocks.current.{part}": (0, "MHz") for part in ("graphics", "sm", "memory")},
        **dict.fromkeys(("power.limit", "enforced.power.limit"), ("1.00", "W")),
        "power.draw": ("0.00", "W"),
        "used_gpu_memory": (gpus.used // MIB, "MiB"),
    }


def _csv(gpus: Gpus, indices: list[int], wanted: str, style: list[str], of_processes: bool) -> Iterator[str]:
    spelled = [name.strip() for name in wanted.split(",") if name.strip()]
    names = ["process_name" if of_processes and name == "name" else _ALIASES.get(name, name) for name in spelled]
    known = _fields(gpus, 0)
    for name in names:
        if name not in known and not name.startswith(_FAMILIES):
            raise ValueError(f'Field "{name}" is not a valid field to query.')
    if "csv" not in style:
        raise ValueError("The format must be csv, as in --format=csv,noheader,nounits.")
    if "noheader" not in style:
        units = [known.get(name, ("", ""))[1] for name in names]
        titles = [word if of_processes and word.startswith("gpu_") else name for word, name in zip(spelled, names)]
        yield ", ".join(f"{title} [{unit}]" if unit else title for title, unit in zip(titles, units))
    for index in _holding(gpus, indices) if of_processes else indices:
        cells = [_fields(gpus, index).get(name, (_ABSENT, "")) for name in names]
        yield ", ".join(f"{value} {unit}" if unit and "nounits" not in style else str(value) for value, unit in cells)


def _holding(gpus: Gpus, indices: list[int]) -> list[int]:
    """The program is listed as a process once it holds something."""
    return indices[:1] if gpus.used else []


def _report(gpus: Gpus, index: int) -> dict[str, Any]:
    def section(**rows: str) -> dict[str, str]:
        return {title.replace("_", " "): "{} {}".format(*fields[name]).strip() for title, name in rows.items()}

    fields = _fields(gpus, index)
    return {
        **section(Product_Name="name", Serial_Number="serial", GPU_UUID="uuid", Minor_Number="index"),
        **section(Fan_Speed="fan.speed", Performance_State="pstate"),
        # Programs pick these rows by their distance from the GPU's title, so the later one comes last.
        "FB Memory Usage": section(
            Total="memory.total", Used="memory.used", Free="memory.free", Reserved="memory.reserved"
        ),
        "BAR1 Memory Usage": dict.fromkeys(("Total", "Used", "Free"), "0 MiB"),
        **section(Compute_Mode="compute_mode"),
        "Utilization": section(Gpu="utilization.gpu", Memory="utilization.memory"),
        "Temperature": {"GPU Current Temp": "0 C"},
        "Power Readings": section(Power_Draw="power.draw", Power_Limit="power.limit"),
        "Clocks": section(Graphics="clocks.current.graphics", SM="clocks.current.sm"),
        "Processes": section(Process_ID="pid", Used_GPU_Memory="used_gpu_memory") if gpus.used else "None",
    }


def _rows(table: dict[str, Any], depth: int) -> Iterator[str]:
    for title, value in table.items():
        indented = "    " * depth + title
        yield from (indented, *_rows(value, depth + 1)) if isinstance(value, dict) else [f"{indented:42}: {value}"]


def _heading(gpus: Gpus) -> dict[str, object]:
    return {"Timestamp": time.ctime(), "Driver Version": DRIVER, "CUDA Version": CUDA, "Attached GPUs": gpus.number}


def _details(gpus: Gpus, indices: list[int], display: str | None) -> Iterator[str]:
    shown = display and [title for word in display.upper().split(",") for title in _SECTIONS.get(word, ())]
    yield from ("", "==============NVSMI LOG==============", "", *_rows(_heading(gpus), 0))
    for index in indices:
        report = {title: rows for title, rows in _report(gpus, index).items() if shown is None or title in shown}
        yield from (*_rows({f"GPU {bus_id(index)}": report}, 0), "")


def _elements(table: dict[str, Any], depth: int) -> Iterator[str]:
    for title, value in table.items():
        indent, tag = "\t" * depth, _XML_TAGS.get(title, title.lower().replace(" ", "_"))
        if isinstance(value, dict):
            yield from (f"{indent}<{tag}>", *_elements(value, depth + 1), f"{indent}</{tag}>")
        else:
            yield f"{indent}<{tag}>{value}</{tag}>"


def _xml(gpus: Gpus, indices: list[int]) -> Iterator[str]:
    yield from ('<?xml version="1.0" ?>', "<nvidia_smi_log>", *_elements(_heading(gpus), 1))
    for index in indices:
        processes = {"process_info": {"pid": gpus.pid, "type": "C", "used_memory": f"{gpus.used // MIB} MiB"}}
        report = {**_report(gpus, index), "Processes": processes if gpus.used else {}}
        yield from (f'\t<gpu id="{bus_id(index)}">', *_elements(report, 2), "\t</gpu>")
    yield "</nvidia_smi_log>"


def _table(gpus: Gpus, indices: list[int]) -> Iterator[str]:
    """Programs pick its rows and cells by their numbers."""

    def row(*cells: str) -> str:
        return "|" + "|".join(f" {cell}".ljust(width) for cell, width in zip(cells, widths(cells))) + "|"

    def widths(cells: tuple[str, ...]) -> tuple[int, ...]:
        return (31, 22, 22) if len(cells) == 3 else (77,)

    edge, rule = f"+{'-' * 77}+", "+".join("-" * width for width in (31, 22, 22))
    yield from (time.ctime(), edge, row(f"NVIDIA-SMI {DRIVER}    Driver Version: {DRIVER}    CUDA Version: {CUDA}"))
    yield f"|{rule}+"
    yield row("GPU  Name        Persistence-M", "Bus-Id        Disp.A", "Volatile Uncorr. ECC")
    yield row("Fan  Temp  Perf  Pwr:Usage/Cap", "        Memory-Usage", "GPU-Util  Compute M.")
    yield row("", "", f"{'MIG M.':>20}")
    yield f"|{rule.replace('-', '=')}|"
    for index in indices:
        yield row(f"{index:3}  {gpus.name:19} Off", f"{bus_id(index)} Off", f"{'N/A':>20}")
        memory = f"{gpus.used // MIB}MiB / {gpus.total // MIB}MiB"
        yield row(" 0%    0C    P0     0W /   1W", f"{memory:>20}", "     0%      Default")
        yield from (row("", "", f"{'N/A':>20}"), f"+{rule}+")
    yield from (" " * 79, edge, row("Processes:"))
    yield row(f" GPU   GI   CI        PID   Type   {'Process name':30}GPU Memory")
    yield from (row(f"       ID   ID{'':51}Usage"), f"|{'=' * 77}|")
    processes = [
        f"{index:4}   N/A  N/A {gpus.pid:9}      C   {'python':28}{gpus.used // MIB:9}MiB"
        for index in _holding(gpus, indices)
    ]
    yield from (*map(row, processes or [" No running processes found"]), edge)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("nvidia-smi", description="forcecpu's stand-in, which answers queries only.")
    for names in ("-L --list-gpus", "-q --query", "-x --xml-format", "--version"):
        parser.add_argument(*names.split(), action="store_true")
    for names in ("-i --id", "-d --display", "-f --filename", "--query-gpu", "--query-compute-apps"):
        parser.add_argument(*names.split())
    parser.add_argument("-a", dest="query", action="store_true")
    parser.add_argument("--format", default="")
    parser.add_argument("-l", "--loop", type=float, nargs="?", const=5)
    parser.add_argument("-lms", "--loop-ms", type=float, nargs="?", const=5000)
    return parser


def _lines(gpus: Gpus, options: argparse.Namespace) -> list[str]:
    indices = list(map(index_of, options.id.split(",")) if options.id else range(gpus.number))
    if options.version:
        return list(_rows({"NVIDIA-SMI version": DRIVER, "DRIVER version": DRIVER, "CUDA Version": CUDA}, 0))
    if options.list_gpus:
        return [f"GPU {index}: {gpus.name} (UUID: {uuid(index)})" for index in indices]
    if wanted := options.query_gpu or options.query_compute_apps:
        style = [word.strip() for word in options.format.split(",")]
        return list(_csv(gpus, indices, wanted, style, not options.query_gpu))
    if options.query:
        return list(_xml(gpus, indices) if options.xml_format else _details(gpus, indices, options.display))
    return list(_table(gpus, indices))


def main(figures: str, *arguments: str) -> int:
    gpus, options = Gpus(*json.loads(bytes.fromhex(figures))), _parser().parse_args(arguments)
    pause = options.loop or (options.loop_ms or 0) / 1000
    try:
        with open(options.filename or sys.stdout.fileno(), "w") as output:
            while True:
                output.writelines(f"{line}\n" for line in _lines(gpus, options))
                output.flush()
                if not pause:
                    return 0
                time.sleep(pause)
                options.format += ",noheader"
    except (BrokenPipeError, KeyboardInterrupt):
        return 0
    except (ValueError, OSError) as error:
        print(f"nvidia-smi (forcecpu): {error}", file=sys.stderr)
        return _INVALID


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
