"""Which tests fork from a warm parent, and on which builds. Each suite is one run of its environment's pytest."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Suite:
    venv: str
    framework: str
    patterns: tuple[str, ...]
    """Its test files, relative to tests/."""
    late: bool = False
    """Whether forcecpu is switched on only after the framework's import, which has seen the GPU by then."""
    import_from: str | None = None
    """A folder to put on sys.path, relative to tests/."""

    def files(self) -> list[Path]:
        return [path for pattern in self.patterns for path in sorted(TESTS.glob(pattern))]


SUITES = {
    "torch-cpu": Suite("cpu", "torch", ("torch/test_*.py", "cases/test_forked.py")),
    "torch-gpu": Suite("torch-gpu", "torch", ("torch/test_*.py", "cases/test_forked.py")),
    "kernels": Suite("torch-gpu", "torch", ("kernels/test_*.py",), import_from="kernels/uncompiled"),
    "paddle-cpu": Suite("cpu", "paddle", ("paddle/test_*.py", "cases/test_forked.py")),
    "paddle-gpu": Suite("paddle-gpu", "paddle", ("paddle/test_*.py", "cases/test_forked.py")),
    "paddle-gpu-late": Suite("paddle-gpu", "paddle", ("paddle/test_*.py",), late=True),
}
# Tests of the warm parent itself, which every suite runs.
PARENT_TESTS = TESTS / "harness" / "test_warm_parent.py"


def forked_files() -> set[Path]:
    return {PARENT_TESTS, *(path for suite in SUITES.values() for path in suite.files())}
