"""What `--doctor` runs in its child processes, so that a crash there is only a finding."""

from __future__ import annotations

import ctypes
import importlib
import json
import os
from typing import Any

from .. import activation, frameworks, isolation
from ..accounting import policy

MARK = "forcecpu probe: "


def answer(subject: str) -> None:
    if not policy.on_cpu():
        raise SystemExit("forcecpu was loaded, but is off")
    findings = {}
    if subject in frameworks.NAMES:
        findings = _framework(subject)
    elif subject == "process":
        findings = _process()
    print(f"\n{MARK}{json.dumps(findings)}", flush=True)


def _process() -> dict[str, Any]:
    with isolation.View():
        from ..patching import proxy  # noqa: F401
    versions = {name: isolation.load(name).__version__ for name in ("wrapt", "loguru")}
    return {"versions": versions, "gpus": _gpus_seen()}


def _gpus_seen() -> int | None:
    """How many GPUs NVIDIA's driver shows to a script that asks for the first; None without a driver."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    count = ctypes.c_int(0)
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def _framework(name: str) -> dict[str, Any]:
    framework = importlib.import_module(name)
    assert activation.current is not None
    patches = activation.current.groups[name]
    steps = frameworks.steps(name) if patches.applied else []
    findings = {
        "version": str(framework.__version__),
        "build": _build(framework.version),
        "patches": len(patches.applied),
        "subjects": sorted({step.partition(".")[0] for step in steps} - {"core", "compat"}),
        "skipped": [skipped for skipped in patches.skipped if "._" in skipped[skipped.rindex(".") :]],
        "problems": list(patches.problems),
    }
    if not patches.applied:
        return {**findings, "redirected": False}
    findings["lacks"] = list(getattr(frameworks.package(f"{name}.compat"), "LACKS", ()))
    tensor = framework.ones([2]).cuda()
    place = str(tensor.device if name == "torch" else tensor.place)
    logged = any(attempt["kind"] == "allocation" for attempt in policy.attempts())
    return {**findings, "redirected": logged and "cpu" in place.lower()}


def _build(version: Any) -> str:
    for attribute, label in (("cuda", "CUDA"), ("hip", "ROCm"), ("xpu", "XPU")):
        # torch has values here, and Paddle has functions that return "False".
        value = getattr(version, attribute, None)
        value = value() if callable(value) else value
        if value not in (None, "", "False"):
            return f"{label} {value} build"
    return "CPU build"
