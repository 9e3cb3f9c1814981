"""Writes docs/compatibility.md from the rules in forcecpu/libraries.

usage: python scripts/compatibility.py
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "compatibility.md"

INTRODUCTION = """\
# Compatibility

<!-- Written by scripts/compatibility.py from forcecpu/libraries. Edit those, not this page. -->

Any library that reaches the GPU through torch or Paddle is redirected, listed here or not. The versions of the
frameworks and of Python are in [torch.md](torch.md) and [paddle.md](paddle.md). The libraries below also have
[rules](rules.md), for what they decide above the framework. Triton, faiss, OpenCV, CuPy and the tools that
choose a GPU have [a page of their own](gpu-tools.md).

Each version listed was installed from PyPI, given tiny random weights and asked for the GPU, and gave the answer that
it gives on the CPU. That was checked with a fake GPU, never a real one. PaddleOCR 3 and PaddleX ran on Paddle's CPU
build, ONNX Runtime and XGBoost on their CPU wheels, and spaCy without CuPy.
The tests call the main constructors of each library; for
the other targets, they check that they exist and take the arguments named. On another version, a target or an argument
that is missing is passed over.

    python scripts/test.py tests/libraries            # the Paddle libraries, Transformers, Accelerate and safetensors
    python scripts/test.py --heavy tests/libraries    # the rest, in two environments of about 7 GB each
"""


def page() -> str:
    from forcecpu import libraries

    catalogue = list(libraries.catalogue().values())
    lines = [INTRODUCTION, "| Library | Versions tested |", "|---|---|"]
    for library in catalogue:
        versions = "; ".join(f"`{name}` {', '.join(tested)}" for name, tested in library.TESTED.items())
        lines.append(f"| [{library.NAME}](#{library.NAME.lower().replace(' ', '-')}) | {versions} |")
    lines += ["", 'An argument that "is read" is left as it is: it decides what is logged, and what follow mode does.']
    for library in catalogue:
        lines += ["", f"## {library.NAME}", "", library.__doc__, "", "| Target | Under forcecpu |", "|---|---|"]
        targets: dict[str, list[str]] = {}
        for rule in library.RULES:
            targets.setdefault(rule.summary, []).append(rule.name)
        lines += [f"| {_listed(names)} | {summary} |" for summary, names in targets.items()]
    return "\n".join(lines) + "\n"


def _listed(names: list[str]) -> str:
    """Gives the part that neighbours have in common only once."""
    shown, previous = [], None
    for name in names:
        owner, _, last = name.rpartition(".")
        shown.append(f"`.{last}`" if owner == previous else f"`{name}`")
        previous = owner
    return ", ".join(shown)


if __name__ == "__main__":
    os.environ["FORCECPU"] = "0"
    sys.path.insert(0, str(ROOT))
    PAGE.write_text(page(), encoding="utf-8")
