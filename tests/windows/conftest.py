"""These tests use forcecpu as someone on Windows does. Where plain Python has the answer, it is their control."""

import pytest

from tests.harness import systems
from tests.windows.helpers import FILES, WindowsRunner

if not systems.WINDOWS:
    raise pytest.UsageError("these tests need Windows; run: python3 scripts/wine.py")


@pytest.fixture
def run(request, tmp_path):
    runner = WindowsRunner(tmp_path, "cpu" if request.node.get_closest_marker("framework") else None)
    for name, text in FILES.items():
        runner.write(name, text)
    return runner
